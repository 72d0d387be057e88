//! What must hold of escalations: at each write, and once the disturbances have stopped.

use std::time::Duration;

use rules::{
    NodeView,
    slots::{self, Slot},
};

use crate::{
    promises::{Case, Sight},
    safety::Knowledge,
    scenario::{ALARMS, Adversary, ESCALATE_AFTER, Kind, TAINTS, has_taint, is_cordoned},
    world::{Process, World},
};

fn calls_for(node: &NodeView, alarm: &str) -> bool {
    node.annotations.ledger.held.values().any(|held| {
        held.stuck.as_ref().is_some_and(|stuck| stuck.condition == alarm)
            && has_taint(node, Kind::of(&held.taint))
    })
}

pub fn check_write(world: &mut World, host: usize, before: &NodeView, after: &NodeView, agent: &Knowledge) {
    let (was, is, truth) = (&before.annotations.ledger, &after.annotations.ledger, &world.store.nodes[host]);
    let sight = Sight { node: before, truth, agent, clock_was_set: world.hosts[host].clock_was_set };
    for (uid, held) in is.held.iter().filter(|(uid, _)| is.stuck(uid).is_some() && was.stuck(uid).is_none()) {
        let case =
            sight.cases(Kind::of(&held.taint)).find(|case| case.rule.uid == *uid).expect("it has no say");
        assert!(
            case.is_live() && case.may_be_unmet() && has_taint(before, Kind::of(&held.taint)),
            "{uid} escalated without cause"
        );
        assert!(agent.at >= truth.held_at[uid] + ESCALATE_AFTER, "{uid} escalated early");
        // A narrow guard cannot test that an autoscaler's taint is still absent.
        assert!(!before.unschedulable && !agent.saw_cordon, "{uid} escalated a cordoned node");
        world.coverage.extend(held.uncordoned.map(|_| "an escalation after an uncordon"));
        assert!(agent.at >= agent.told.settles_until, "{uid} escalated while settling");
        if agent.told.thawed.1.contains(uid) {
            check_after_freeze(&case);
            world.coverage.insert("an escalation after a freeze");
        }
        world.coverage.insert("an escalation");
        world
            .coverage
            .extend(is.held[uid].adopted.then_some("an escalation of a node that registered tainted"));
    }
    for alarm in ALARMS {
        let [was, is] = [before, after].map(|node| node.conditions.get(alarm));
        let is_void = is.is_none() && before.annotations.agent != after.annotations.agent;
        assert!(
            was == is || is_void || is.is_some() == calls_for(before, alarm),
            "{alarm} does not follow the record"
        );
    }
    for (uid, _) in
        is.held.iter().filter(|(uid, held)| was.held.get(*uid).is_none_or(|old| old.since != held.since))
    {
        world.store.nodes[host].held_at.insert(uid.clone(), agent.at);
    }
}

fn check_after_freeze(case: &Case) {
    let (mut agent, name) = (case.sight.agent.clone(), &case.rule.name);
    assert!(
        agent.at >= agent.told.thawed.0 + Duration::from_secs(3),
        "{name} gave other writers no time to report"
    );
    for (probe, found) in &case.sight.agent.told.missed {
        if let Some(Some((status, _))) = agent.told.verdicts.get_mut(probe) {
            *status = *found;
        }
    }
    let sight = Sight { agent: &agent, ..*case.sight };
    assert!(
        Case { sight: &sight, ..*case }.may_be_unmet(),
        "{name} escalated a node that was cured during a freeze"
    );
}

/// A node that is being drained may yet be replaced, so its agent must not let another node have its slot.
pub fn check_free(world: &mut World, process: Process, slot: &Slot) {
    let leases = world.store.leases.iter().map(|(lease, _)| &lease.slot);
    let is_its_only =
        leases.filter(|it| (&it.rule_uid, &it.node_uid) == (&slot.rule_uid, &slot.node_uid)).eq([slot]);
    let running = world.running(process).unwrap();
    let is_first_try = running.freed.insert(slot.lease_uid.clone());
    let is_drained = running.core.node().is_some_and(|node| node.uid == slot.node_uid && is_cordoned(node));
    assert!(!(slot.is_for_escalation() && is_its_only && is_first_try && is_drained), "it frees {slot:?}");
}

/// Every rule here may escalate one node, and one that has been replaced still counts.
pub fn check_bound(world: &World) {
    let nodes = world.store.nodes.iter().filter_map(|stored| stored.node.as_ref());
    let escalated = nodes.flat_map(|node| {
        let ledger = &node.annotations.ledger;
        ledger.held.keys().filter(|uid| ledger.stuck(uid).is_some()).map(|uid| (&node.uid, uid))
    });
    for (node, rule) in escalated.chain(world.store.replaced.iter().map(|(node, rule)| (node, rule))) {
        let slots = world.store.leases.iter().map(|(lease, _)| &lease.slot);
        let holders =
            slots.filter(|slot| slot.rule_uid == slots::of_escalations(rule)).map(|slot| &slot.node_uid);
        assert_eq!(Vec::from_iter(holders), [node], "{rule} has escalated {node} without the one slot");
    }
}

/// Returns whether an escalation waits for a slot.
pub fn check_outcome(world: &World, sight: &Sight, adversary: Adversary) -> bool {
    use Adversary::*;
    let (node, ledger) = (sight.node, &sight.node.annotations.ledger);
    for alarm in ALARMS {
        assert!(
            calls_for(node, alarm) || !node.conditions.contains_key(alarm),
            "{alarm} has outlived its hold"
        );
    }
    if matches!(
        adversary,
        RefusesHold | RefusesCondition | RemovesTaint | RemovesOwners | RemovesRecord | WrongNamespace
    ) {
        return false;
    }
    for alarm in ALARMS {
        assert!(!calls_for(node, alarm) || node.conditions.contains_key(alarm), "{alarm} is missing");
    }
    let cases = Vec::from_iter(
        TAINTS.into_iter().flat_map(|kind| sight.cases(kind)).filter(|case| case.is_live() && case.owns()),
    );
    for uid in ledger.held.keys().filter(|uid| ledger.stuck(uid).is_some()) {
        assert!(
            cases.iter().any(|case| case.rule.uid == *uid),
            "the escalation by {uid} has outlived its hold"
        );
    }
    let mut waits = false;
    for case in
        cases.iter().filter(|case| case.rule.escalate().is_some() && ledger.stuck(&case.rule.uid).is_none())
    {
        let is_overdue =
            sight.truth.held_at[&case.rule.uid] + ESCALATE_AFTER + Duration::from_secs(15) < world.now;
        if is_overdue && !is_cordoned(node) && case.may_be_unmet() && !case.may_be_met() {
            let is_rivals =
                |slot: &Slot| slot.rule_uid == case.rule.escalation_slots() && slot.node_uid != node.uid;
            assert!(
                world.store.leases.iter().any(|(lease, _)| is_rivals(&lease.slot)),
                "{} is not escalated",
                case.rule.name
            );
            waits = true;
        }
    }
    waits
}
