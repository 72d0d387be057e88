//! Which nodes have served, and which holds count against a budget: at each write, and in the end.

use std::time::Duration;

use agent_core::Request;
use rules::{NodeView, Service, slots};

use crate::{
    nodes::Stored,
    promises::Sight,
    safety::Knowledge,
    scenario::{self, Adversary, Kind, TAINTS, has_taint, is_cordoned},
    world::{Coverage, World},
};

/// An agent that takes a slot has listed the Leases within this time.
const LIST_AGE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counts {
    Yes,
    /// It began on a cordoned node, which has stayed so.
    NotYet,
    /// It began on a cordoned node, which has been uncordoned since. An agent may have missed that.
    UnlessCordoned,
}

fn is_open(node: &NodeView) -> bool {
    !TAINTS.into_iter().any(|kind| has_taint(node, kind))
}

/// Call it before `node` replaces the stored revision.
pub fn note_revision(stored: &mut Stored, node: &NodeView, now: Duration) {
    let held = &node.annotations.ledger.held;
    stored.was_ever_open |= is_open(node);
    stored.counts.retain(|uid, _| held.get(uid).is_some_and(|held| node.has_taint(&held.taint)));
    if stored.node.as_deref().is_some_and(is_cordoned) && !is_cordoned(node) {
        let waiting = stored.counts.values_mut().filter(|counts| **counts == Counts::NotYet);
        waiting.for_each(|counts| *counts = Counts::UnlessCordoned);
        // The time to an escalation starts again, if an agent has seen the cordon.
        stored
            .held_at
            .extend(held.iter().filter(|(_, held)| held.cordoned).map(|(uid, _)| (uid.clone(), now)));
    }
}

pub fn check_write(world: &mut World, host: usize, before: &NodeView, after: &NodeView, agent: &Knowledge) {
    let truth = &world.store.nodes[host];
    let sight = Sight { node: before, truth, agent, clock_was_set: false };
    // An agent remembers what a restore of etcd has taken back.
    let may_have_served = truth.was_ever_open || is_open(after) || world.restores > 0;
    assert!(may_have_served || !after.has_served(), "it has never been open, yet counts as having served");
    let has_surely_served = is_open(before) || !truth.counts.is_empty();

    let (was, mut new) = (&before.annotations.ledger.held, Vec::new());
    for (uid, held) in after.annotations.ledger.held.iter().filter(|(_, it)| after.has_taint(&it.taint)) {
        let (kind, is_serving) = (Kind::of(&held.taint), held.service == Some(Service::Serving));
        if has_taint(before, kind) {
            assert!(!is_serving || truth.counts.get(uid) != Some(&Counts::NotYet), "{uid} counts too early");
            let mut owners =
                was.iter().filter(|(_, it)| kind == it.taint).map(|(uid, _)| truth.counts.get(uid));
            if !was.contains_key(uid) && owners.any(|counts| counts == Some(&Counts::Yes)) {
                new.push((uid.clone(), Counts::Yes));
            }
        } else if has_surely_served && was.get(uid) != Some(held) {
            assert!(after.has_served(), "{uid} forgets that the node has served");
            if sight.has_just_rebooted() {
                continue;
            }
            let is_spared = agent.saw_cordon && !kind.evicts();
            new.push((uid.clone(), if is_spared { Counts::NotYet } else { Counts::Yes }));
        }
    }
    world.store.nodes[host].counts.extend(new);
}

/// Extra slots take up room like any other.
pub fn check_request(world: &World, request: &Request, sent_at: Duration) {
    let Request::CreateSlot { rule_uid, index, .. } = request else { return };
    let Some(ceiling) = world.ceilings.get(rule_uid).filter(|_| !slots::EXTRA.contains(index)) else {
        return;
    };
    let known = world
        .store
        .leases
        .iter()
        .filter(|(it, at)| it.slot.rule_uid == *rule_uid && *at + LIST_AGE < sent_at);
    assert!(known.count() < *ceiling as usize, "it asks for a slot of {rule_uid}, which has no room");
}

pub fn check_outcome(world: &World, sight: &Sight, adversary: Adversary, coverage: &mut Coverage) {
    use Adversary::*;
    if matches!(adversary, RefusesCondition | RemovesTaint | RemovesOwners | RemovesRecord | WrongNamespace) {
        return;
    }
    let node = sight.node;
    for case in TAINTS.into_iter().flat_map(|kind| sight.cases(kind)) {
        let (uid, name) = (&case.rule.uid, &case.rule.name);
        let held = node.annotations.ledger.held.get(uid).filter(|held| node.has_taint(&held.taint));
        let Some(held) = held else { continue };
        assert_eq!(held.cordoned, is_cordoned(node), "the hold by {name} is wrong about the cordon");
        let counts = sight.truth.counts.get(uid).copied();
        let is_uncordoned = counts == Some(Counts::UnlessCordoned) && !is_cordoned(node);
        if scenario::budget(case.rule).is_some() && (counts == Some(Counts::Yes) || is_uncordoned) {
            let mut all = world.store.leases.iter().map(|(lease, _)| &lease.slot);
            let slot = all.find(|slot| (&slot.rule_uid, &slot.node_uid) == (uid, &node.uid));
            let slot = slot.unwrap_or_else(|| panic!("the hold by {name} does not count"));
            coverage.extend(
                slots::EXTRA.contains(&slot.index).then_some("a slot for a hold that began without one"),
            );
            coverage.extend(is_uncordoned.then_some("a hold that counts since an uncordon"));
            coverage.extend(held.adopted.then_some("an adopted hold that counts"));
        }
    }
}
