//! The Nodes in the model of the API server. Each is JSON that patches change, and is read with the agent's parser.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use agent_core::{Change, NodeWrite};
use jiff::Timestamp;
use rules::{
    NodeView, SlimNode,
    client::{Event, Failure, FailureKind},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    escalations, patch, proving,
    safety::{self, Knowledge},
    scenario::{Adversary, FOREIGN_TAINT, Kind, PROBED, TAINTS, Theme, has_taint, one_in},
    service::{self, Counts},
    store::refusal,
    successors,
    world::World,
};

/// What [`Adversary::OlderFence`] answers.
pub const FENCED: &str = "an agent may not set this annotation";

/// A Node, and the truth about it that only the simulation knows.
#[derive(Clone, Default)]
pub struct Stored {
    pub json: Value,
    pub node: Option<Arc<NodeView>>,
    /// For each condition that another writer wrote last: in which boot of the host, and when.
    pub reported: BTreeMap<String, (u32, Duration)>,
    /// The UIDs of the rules that hold it at the expense of their budget.
    pub charged: BTreeSet<String>,
    /// By rule UID: when its last hold was decided on.
    pub held_at: BTreeMap<String, Duration>,
    /// What a person has overridden, by name or as `*`, and until when.
    pub overrides: Vec<(String, Timestamp)>,
    /// A bootstrap's marker and a successor that the node has to pass all the same, both by rule UID.
    pub must_pass: BTreeSet<(String, String)>,
    pub was_wiped: bool,
    pub was_ever_open: bool,
    /// By rule UID: whether its hold counts against its budget, where an agent can tell.
    pub counts: BTreeMap<String, Counts>,
    pub proving: proving::Truth,
}

/// Drops the empty maps and lists that the API server would, and parses the rest.
fn read(json: &mut Value) -> NodeView {
    for (parent, name) in [("metadata", "annotations"), ("spec", "taints"), ("status", "conditions")] {
        let parent = json[parent].as_object_mut().unwrap();
        let is_empty = |it: &Value| {
            it.as_object().is_some_and(Map::is_empty) || it.as_array().is_some_and(Vec::is_empty)
        };
        if parent.get(name).is_some_and(is_empty) {
            parent.remove(name);
        }
    }
    let node = NodeView::from(SlimNode::deserialize(&*json).unwrap());
    assert!(node.annotations.unreadable.is_empty(), "{:?}", node.annotations.unreadable);
    node
}

impl World {
    pub fn node(&self, host: usize) -> Option<&Arc<NodeView>> {
        self.store.nodes[host].node.as_ref()
    }

    /// A write by anyone but an agent.
    pub fn edit_node(&mut self, host: usize, edit: impl FnOnce(&mut Value)) {
        if self.node(host).is_some() {
            let mut json = self.store.nodes[host].json.take();
            edit(&mut json);
            let node = read(&mut json);
            self.put_node(host, json, node);
        }
    }

    pub fn patch_node(&mut self, host: usize, patch: Value) {
        let Some(old) = self.node(host).cloned() else { return };
        let mut json = self.store.nodes[host].json.take();
        let keeps_annotations = patch["metadata"].get("annotations").is_none();
        patch::merge(&mut json, patch);
        // Most such writes are heartbeats, and parsing the annotations would take most of their time.
        let kept = json["metadata"].get_mut("annotations").filter(|_| keeps_annotations).map(Value::take);
        let mut node = read(&mut json);
        if let Some(kept) = kept {
            (json["metadata"]["annotations"], node.annotations) = (kept, old.annotations.clone());
        }
        self.put_node(host, json, node);
    }

    pub fn create_node(&mut self, host: usize, mut json: Value) {
        let node = read(&mut json);
        self.put_node(host, json, node);
    }

    fn put_node(&mut self, host: usize, mut json: Value, mut node: NodeView) {
        node.resource_version = self.next_revision();
        json["metadata"]["resourceVersion"] = node.resource_version.as_str().into();
        let (node, stored) = (Arc::new(node), &mut self.store.nodes[host]);
        service::note_revision(stored, &node, self.now);
        if self.theme == Theme::Proving {
            proving::note_revision(&mut stored.proving, &node);
        }
        let ledger = &node.annotations.ledger;
        stored.charged.retain(|uid| ledger.held.get(uid).is_some_and(|held| node.has_taint(&held.taint)));
        stored.must_pass.retain(|(marker, _)| ledger.completed.contains_key(marker));
        (stored.json, stored.node) = (json, Some(node.clone()));
        self.announce_node(host, Event::Apply(node.name.clone(), node));
    }

    /// Carries out `write`, which is sent as `patch`: a strategic merge patch, or a JSON patch if it is a list.
    pub fn write_node(
        &mut self,
        host: usize,
        write: &NodeWrite,
        mut patch: Value,
        knowledge: &Knowledge,
    ) -> Result<Arc<NodeView>, Failure> {
        self.let_busy_writer_in(host);
        let before = self.node(host).cloned().ok_or_else(|| refusal(FailureKind::NotFound))?;
        let (old, is_narrow) = (&self.store.nodes[host].json, patch.is_array());
        let revision = patch.get("metadata").and_then(|it| it.get("resourceVersion"));
        let mut json = revision.is_none_or(|it| *it == before.resource_version).then(|| old.clone());
        match is_narrow {
            true => drop(json.take_if(|json| !patch::apply(json, &patch))),
            false => json.iter_mut().for_each(|json| patch::merge(json, patch.take())),
        }
        let Some(mut json) = json else {
            self.coverage.insert("a conflict");
            return Err(refusal(FailureKind::Conflict));
        };
        // Each subresource passes over what belongs to the other.
        let other = if matches!(write.change, Change::Conditions(..)) { "spec" } else { "status" };
        if json[other] != old[other] {
            json[other] = old[other].clone();
        }

        let after = read(&mut json);
        if let Err(failure) = self.admit(host, write, (&before, &after), &json, knowledge) {
            self.coverage.insert(if failure.message == FENCED {
                "an annotation refused"
            } else {
                "a refusal"
            });
            return Err(failure);
        }
        self.coverage.extend(is_narrow.then_some("a write on a narrow guard"));
        type Check = fn(&mut World, usize, &NodeView, &NodeView, &Knowledge);
        let checks: &[Check] = match self.theme {
            Theme::Proving => &[proving::check_write],
            _ => &[
                safety::check_write,
                escalations::check_write,
                service::check_write,
                successors::check_write,
            ],
        };
        checks.iter().for_each(|check| check(self, host, &before, &after, knowledge));
        let stored = &mut self.store.nodes[host];
        if let Change::Conditions(change) = &write.change {
            stored.reported.retain(|name, _| !change.set.contains_key(name) && !change.delete.contains(name));
        }
        if json != stored.json {
            self.put_node(host, json, after);
        }
        let reply = self.node(host).cloned().unwrap();
        self.undo(host);
        Ok(reply)
    }

    /// Validation, and the adversary's admission policy.
    fn admit(
        &self,
        host: usize,
        write: &NodeWrite,
        (before, after): (&NodeView, &NodeView),
        json: &Value,
        knowledge: &Knowledge,
    ) -> Result<(), Failure> {
        let is_twice = |kind: Kind| after.taints.iter().filter(|taint| kind.is(taint)).count() > 1;
        let is_refused = match (self.adversary_of(host), &write.change) {
            _ if TAINTS.into_iter().any(is_twice) => true,
            (Adversary::RefusesHold, _) => has_taint(after, TAINTS[0]) && !has_taint(before, TAINTS[0]),
            (Adversary::RefusesCondition, Change::Conditions(change)) => change.set.contains_key(PROBED[0]),
            (Adversary::OlderFence, _) => {
                let [old, new] =
                    [&self.store.nodes[host].json, json].map(|it| &it["metadata"]["annotations"]);
                let is_allowed = |key: &String| {
                    let name = key.strip_prefix("readiness.k8s.io/").unwrap_or_default();
                    name == "agent"
                        || ["held-", "pending-", "bootstrap-completed-"].iter().any(|it| name.starts_with(it))
                };
                let mut keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|all| all.keys());
                if keys.any(|key| old[key] != new[key] && !is_allowed(key)) {
                    let is_again = knowledge
                        .told
                        .fenced_at
                        .is_some_and(|at| knowledge.at < at + Duration::from_secs(30));
                    assert!(!is_again, "it holds up a write for an annotation that it knows to be refused");
                    return Err(Failure::new(FailureKind::Forbidden, FENCED));
                }
                false
            }
            _ => false,
        };
        if is_refused { Err(refusal(FailureKind::Refused)) } else { Ok(()) }
    }

    fn let_busy_writer_in(&mut self, host: usize) {
        if !self.afflicts(host, Adversary::BusyWriter) {
            return;
        }
        if self.now < self.calm_since && one_in(&mut self.rng, 4) {
            return self.toggle_taint(host, FOREIGN_TAINT);
        }
        let count = self.store.revision.to_string();
        self.patch_node(host, json!({"metadata": {"labels": {"example.com/count": count}}}));
    }
}
