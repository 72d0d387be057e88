//! The model of the API server: what it stores, and how it answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use agent_core::{Change, Guard, Lease, Listing, NodeWrite, Reply, Request};
use rules::{
    NodeView, Rule,
    client::{Event, Failure, FailureKind},
    slots::Slot,
};

use crate::{
    escalations,
    safety::{self, Knowledge},
    scenario::{self, Adversary, KEYS, PROBED, has_taint},
    world::World,
};

/// All that a restore of etcd takes back.
#[derive(Clone, Default)]
pub struct Store {
    pub revision: u64,
    /// By host.
    pub nodes: Vec<Stored>,
    pub rules: BTreeMap<String, (Rule, Listing)>,
    /// With the time at which each was created.
    pub leases: Vec<(Lease, Duration)>,
    /// For each Node that was deleted while it was escalated: its UID, and the rule's.
    pub replaced: BTreeSet<(String, String)>,
}

/// A Node, and the truth about it that only the simulation knows.
#[derive(Clone, Default)]
pub struct Stored {
    pub node: Option<Arc<NodeView>>,
    /// For each condition that another writer wrote last: in which boot of the host, and when.
    pub reported: BTreeMap<String, (u32, Duration)>,
    /// The UIDs of the rules that hold it at the expense of their budget.
    pub charged: BTreeSet<String>,
    /// By rule UID: when its last hold was decided on.
    pub held_at: BTreeMap<String, Duration>,
}

fn refusal(kind: FailureKind) -> Failure {
    Failure::new(kind, format!("{kind:?}"))
}

impl World {
    /// After a restore revisions count from lower down, but no number is used twice.
    pub fn next_revision(&mut self) -> String {
        self.store.revision += 1;
        (self.store.revision * 100 + self.restores).to_string()
    }

    pub fn node(&self, host: usize) -> Option<&Arc<NodeView>> {
        self.store.nodes[host].node.as_ref()
    }

    pub fn edit_node(&mut self, host: usize, edit: impl FnOnce(&mut NodeView)) {
        let Some(old) = self.node(host) else { return };
        let mut node = NodeView::clone(old);
        edit(&mut node);
        if node != **old {
            self.put_node(host, node);
        }
    }

    pub fn put_node(&mut self, host: usize, node: NodeView) {
        let node = Arc::new(NodeView { resource_version: self.next_revision(), ..node });
        let stored = &mut self.store.nodes[host];
        let held = &node.annotations.ledger.held;
        stored.charged.retain(|uid| held.get(uid).is_some_and(|held| node.has_taint(&held.taint)));
        stored.node = Some(node.clone());
        self.announce_node(host, Event::Apply(node.name.clone(), node));
    }

    pub fn delete_node(&mut self, host: usize) {
        let Some(node) = std::mem::take(&mut self.store.nodes[host]).node else { return };
        let last = NodeView { resource_version: self.next_revision(), ..NodeView::clone(&node) };
        self.announce_node(host, Event::Delete(node.name.clone(), Arc::new(last)));
        for uid in
            node.annotations.ledger.held.keys().filter(|uid| node.annotations.ledger.stuck(uid).is_some())
        {
            self.coverage.insert("an escalated Node replaced");
            self.store.replaced.insert((node.uid.clone(), uid.clone()));
        }
        if self.rng.bool() {
            // The garbage collector is quick. Otherwise it is the agent that frees them.
            self.delete_leases(|slot| slot.node_uid == node.uid && !slot.is_for_escalation());
        }
    }

    pub fn free_slots_of_deleted_nodes(&mut self) {
        let nodes =
            Vec::from_iter(self.store.nodes.iter().filter_map(|it| Some(it.node.as_ref()?.uid.clone())));
        self.delete_leases(|slot| slot.is_for_escalation() && !nodes.contains(&slot.node_uid));
        self.store.replaced.clear();
    }

    pub fn put_rule(&mut self, rule: Rule) {
        let resource_version = self.next_revision();
        let (uid, generation, terminating) = (rule.uid.clone(), rule.generation, rule.terminating);
        let listing = Listing { uid, resource_version, generation, terminating };
        let ceiling = self.ceilings.entry(rule.uid.clone()).or_default();
        *ceiling = scenario::budget(&rule).unwrap_or(u32::MAX).max(*ceiling);
        self.announce_rule(Event::Apply(rule.name.clone(), listing.clone()));
        self.store.rules.insert(rule.name.clone(), (rule, listing));
    }

    pub fn delete_rule(&mut self, name: &str) {
        if let Some((_, listing)) = self.store.rules.remove(name) {
            self.announce_rule(Event::Delete(name.to_owned(), listing));
        }
    }

    fn delete_leases(&mut self, is_chosen: impl Fn(&Slot) -> bool) -> usize {
        let deleted: Vec<_> = self.store.leases.extract_if(.., |(lease, _)| is_chosen(&lease.slot)).collect();
        for (lease, _) in &deleted {
            self.announce_lease(Event::Delete(lease.slot.lease_uid.clone(), Some(lease.clone())));
        }
        deleted.len()
    }

    /// Carries out a request of an agent of `host`.
    pub fn serve(&mut self, host: usize, request: &Request, knowledge: Option<&Knowledge>) -> Reply {
        let missing = || refusal(FailureKind::NotFound);
        match request {
            Request::ReadNode => Reply::Node(self.node(host).cloned().ok_or_else(missing)),
            Request::WriteNode { before, write, guard } => {
                Reply::Node(self.write_node(host, before, write, guard, knowledge.unwrap()))
            }
            Request::ReadRule(query) => {
                let rule = self.store.rules.get(query.name()).map(|(rule, _)| Box::new(rule.clone()));
                Reply::Rule(query.clone(), rule.ok_or_else(missing))
            }
            _ if self.afflicts(host, Adversary::WrongNamespace) => {
                Reply::Slots(Err(refusal(FailureKind::Forbidden)))
            }
            Request::ListSlots => {
                Reply::Slots(Ok(self.store.leases.iter().map(|(lease, _)| lease.clone()).collect()))
            }
            Request::CreateSlot { rule_uid, index, node_uid } => {
                let mut taken = self.store.leases.iter().map(|(lease, _)| &lease.slot);
                if taken.any(|slot| (&slot.rule_uid, &slot.index) == (rule_uid, index)) {
                    return Reply::Slots(Err(refusal(FailureKind::Conflict)));
                }
                let lease_uid = self.next_revision();
                let slot =
                    Slot { rule_uid: rule_uid.clone(), index: *index, node_uid: node_uid.clone(), lease_uid };
                let lease = Lease { slot, holder: self.hosts[host].name.clone() };
                self.store.leases.push((lease.clone(), self.now));
                self.announce_lease(Event::Apply(lease.slot.lease_uid.clone(), Some(lease.clone())));
                Reply::Slots(Ok(vec![lease]))
            }
            Request::DeleteSlot(slot) => {
                let deleted = self.delete_leases(|stored| stored == slot);
                Reply::Slots(if deleted == 0 { Err(missing()) } else { Ok(Vec::new()) })
            }
        }
    }

    fn write_node(
        &mut self,
        host: usize,
        planned_on: &NodeView,
        write: &NodeWrite,
        guard: &Guard,
        knowledge: &Knowledge,
    ) -> Result<Arc<NodeView>, Failure> {
        if self.afflicts(host, Adversary::BusyWriter) {
            self.edit_node(host, |node| node.unschedulable ^= true);
        }
        let before = self.node(host).cloned().ok_or_else(|| refusal(FailureKind::NotFound))?;
        let is_unchanged = match guard {
            Guard::Revision => before.resource_version == planned_on.resource_version,
            Guard::Only(dependencies) => dependencies.hold(planned_on, &before),
        };
        if !is_unchanged {
            self.coverage.insert("a conflict");
            return Err(refusal(FailureKind::Conflict));
        }

        let mut after = NodeView::clone(&before);
        let is_refused = match &write.change {
            Change::Conditions(change) => {
                change.apply(&mut after);

                self.afflicts(host, Adversary::RefusesCondition) && change.set.contains_key(PROBED[0])
            }
            Change::Taints(change) => {
                change.apply(&mut after);
                if let Guard::Only(_) = guard {
                    // Such a write adds and removes its own taints, and leaves the rest of the list as it finds it.
                    after.taints.retain(|taint| KEYS.contains(&taint.key.as_str()));
                    after
                        .taints
                        .extend(before.taints.iter().filter(|t| !KEYS.contains(&t.key.as_str())).cloned());
                }
                self.afflicts(host, Adversary::RefusesHold)
                    && has_taint(&after, KEYS[0])
                    && !has_taint(&before, KEYS[0])
            }
        };
        if is_refused {
            self.coverage.insert("a refusal");
            return Err(refusal(FailureKind::Refused));
        }
        self.coverage.extend(matches!(guard, Guard::Only(_)).then_some("a write on a narrow guard"));
        safety::check_write(self, host, &before, &after, knowledge);
        escalations::check_write(self, host, &before, &after, knowledge);
        if let Change::Conditions(change) = &write.change {
            let reported = &mut self.store.nodes[host].reported;
            reported.retain(|name, _| !change.set.contains_key(name) && !change.delete.contains(name));
        }
        if after != *before {
            self.put_node(host, after);
        }
        let reply = self.node(host).cloned().unwrap();
        self.undo(host);
        Ok(reply)
    }
}
