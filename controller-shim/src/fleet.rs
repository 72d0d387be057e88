//! The shim's copy of the cluster: as little of each Node and rule as status needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use kube::{Resource, ResourceExt, core::ObjectMeta, runtime::watcher::Event};
use plumbing::{Failure, Trouble};
use rules::{NodeReadinessRule, Rule, TaintId, api::status::RuleStatus, names::is_readiness_key};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// The objects of one watch, by name.
pub struct Mirror<T> {
    pub items: BTreeMap<String, T>,
    /// Names that the list in progress has not shown yet. Updating in place avoids a second copy.
    unlisted: BTreeSet<String>,
    pub is_current: bool,
    pub trouble: Trouble,
}

impl<T> Mirror<T> {
    pub fn new(work: &'static str) -> Self {
        Self {
            items: BTreeMap::new(),
            unlisted: BTreeSet::new(),
            is_current: false,
            trouble: Trouble::new(work),
        }
    }

    /// `keep` makes the item from the object and the item's last version.
    pub fn take<K: Resource>(
        &mut self,
        event: Result<Event<K>, Failure>,
        keep: impl FnOnce(K, Option<T>) -> T,
    ) {
        match event {
            Ok(Event::Init) => self.unlisted = self.items.keys().cloned().collect(),
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                let name = object.name_any();
                self.unlisted.remove(&name);
                let item = keep(object, self.items.remove(&name));
                self.items.insert(name, item);
            }
            Ok(Event::Delete(object)) => drop(self.items.remove(&object.name_any())),
            Ok(Event::InitDone) => {
                self.items.retain(|name, _| !self.unlisted.contains(name));
                self.is_current = true;
                self.trouble.clear();
            }
            Err(failure) => {
                self.is_current = false;
                self.trouble.report(&failure);
            }
        }
    }
}

/// A rule as it is stored, trusting neither its spec nor its status.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = NodeReadinessRule)]
pub struct WholeRule {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default, deserialize_with = "status_or_default")]
    status: RuleStatus,
}

/// At once, so that a list does not hold every rule's status as a tree of values.
fn status_or_default<'de, D: Deserializer<'de>>(from: D) -> Result<RuleStatus, D::Error> {
    Ok(RuleStatus::deserialize(Value::deserialize(from)?).unwrap_or_default())
}

pub struct Tracked {
    pub rule: Rule,
    pub resource_version: Option<String>,
    pub finalizers: Vec<String>,
    /// The taint that DaemonSets should tolerate. A frozen rule may still own its taint.
    pub tolerated: Option<TaintId>,
    pub stored: RuleStatus,
    /// Since when each node's taint has disagreed with the rule.
    pub disagreeing: BTreeMap<String, Instant>,
    /// Rules take turns by this, so that one whose status is refused holds up no other.
    pub tried_at: Option<Instant>,
    pub written_at: Option<Instant>,
}

impl Tracked {
    pub fn new(WholeRule { metadata, spec, status }: WholeRule, last: Option<Self>) -> Self {
        let rule = Rule::read(&metadata, &spec);
        let last = last.filter(|last| last.rule.uid == rule.uid);
        let taint = TaintId::deserialize(&spec["taint"]).ok().filter(|taint| is_readiness_key(&taint.key));
        Self {
            resource_version: metadata.resource_version,
            finalizers: metadata.finalizers.unwrap_or_default(),
            tolerated: taint.filter(|_| !rule.terminating && spec["dryRun"] != true),
            stored: status,
            tried_at: last.as_ref().and_then(|last| last.tried_at),
            written_at: last.as_ref().and_then(|last| last.written_at),
            disagreeing: last.map(|last| last.disagreeing).unwrap_or_default(),
            rule,
        }
    }
}
