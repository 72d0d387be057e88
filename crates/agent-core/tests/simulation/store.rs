//! The model of the API server: what it stores, and how it answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use agent_core::{Lease, Listing, Reply, Request};
use rules::{
    NodeView, Rule,
    client::{Event, Failure, FailureKind},
    slots::Slot,
};

use crate::{
    network::Sent,
    nodes::Stored,
    scenario::{self, Adversary, Theme, one_in},
    world::{Happening, World},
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

pub fn refusal(kind: FailureKind) -> Failure {
    Failure::new(kind, format!("{kind:?}"))
}

impl World {
    /// After a restore revisions count from lower down, but no number is used twice.
    pub fn next_revision(&mut self) -> String {
        self.store.revision += 1;
        (self.store.revision * 100 + self.restores).to_string()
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
        let listing = Listing {
            uid,
            resource_version,
            generation,
            terminating,
            stored_override: rule.stored_override.clone(),
        };
        let ceiling = self.ceilings.entry(rule.uid.clone()).or_default();
        *ceiling = scenario::budget(&rule).unwrap_or(0).max(*ceiling);
        self.announce_rule(Event::Apply(rule.name.clone(), listing.clone()));
        self.versions.push((Arc::new(rule.clone()), listing.clone()));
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
    pub fn serve(&mut self, host: usize, sent: &mut Sent) -> Reply {
        let missing = || refusal(FailureKind::NotFound);
        match &sent.request {
            Request::ReadNode => Reply::Node(self.node(host).cloned().ok_or_else(missing)),
            Request::WriteNode { before, write, .. } => {
                let patch = sent.json_patch.take().unwrap_or_else(|| write.change.patch(before));
                Reply::Node(self.write_node(host, write, patch, sent.knowledge.as_ref().unwrap()))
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
                // A restore at random would hardly ever fall between a slot and the write that rests on it.
                if self.theme != Theme::Proving && self.now < self.calm_since && one_in(&mut self.rng, 30) {
                    self.backup = Some(self.store.clone());
                    let after = scenario::millis(&mut self.rng, 0..100);
                    self.schedule(after, Happening::Restore);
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
}
