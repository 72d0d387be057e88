//! What must hold after every request that the API server carries out.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rules::{AGENT_READY, Mode, NodeView, Rule, Status, Target, slots};

use crate::{
    agent::Told,
    promises::{Case, Sight},
    scenario::{self, ALARMS, Kind, PROBED, TAINTS, has_taint, is_cordoned},
    world::{Coverage, World},
};

/// What an agent knew when it sent a write. It answers for that, and for the Node as the write finds it.
#[derive(Clone)]
pub struct Knowledge {
    pub rules: Vec<Arc<Rule>>,
    pub told: Told,
    pub mode: Mode,
    pub boot: u32,
    pub cannot_start: bool,
    pub at: Duration,
    pub wall: Timestamp,
    /// Another writer's report from before this may have been taken for the last boot's.
    pub reports_count_from: Duration,
    pub saw_cordon: bool,
}

pub fn check_write(world: &mut World, host: usize, before: &NodeView, after: &NodeView, agent: &Knowledge) {
    let truth = &world.store.nodes[host];
    let sight = Sight { node: before, truth, agent, clock_was_set: world.hosts[host].clock_was_set };
    let host_enforces = before.annotations.agent.as_ref().is_some_and(|record| record.mode == Mode::Host)
        && before.conditions.get(AGENT_READY).is_none_or(|own| own.status == Status::True);
    assert!(agent.mode == Mode::Host || !host_enforces || sight.has_just_rebooted(), "it did not stand by");
    assert!(agent.told.node_is_watched, "it wrote while it could not watch the Node");
    let foreign = |node: &NodeView| {
        Vec::from_iter(node.taints.iter().filter(|t| TAINTS.iter().all(|kind| !kind.is(t))).cloned())
    };
    assert_eq!(foreign(after), foreign(before), "someone else's taint was touched");
    assert_eq!(after.labels, before.labels);
    let [was, is] = [before, after].map(|node| &node.annotations);
    assert_eq!(was.overrides, is.overrides);
    // Only a restore of etcd brings back a rule that an agent has found to be gone.
    for (uid, _) in was.ledger.held.iter().filter(|(uid, _)| !is.ledger.held.contains_key(*uid)) {
        let is_known = agent.rules.iter().any(|rule| rule.uid == *uid);
        let exists = world.store.rules.values().any(|(rule, _)| rule.uid == *uid);
        assert!(is_known || !exists || world.restores > 0, "{uid} was taken for deleted");
    }

    let (mut coverage, mut charged) = (Coverage::new(), Vec::new());
    check_conditions(&sight, after, &mut coverage);
    for kind in TAINTS {
        let (was, is) = (has_taint(before, kind), has_taint(after, kind));
        assert!(was == is || agent.told.rules_are_watched, "{kind} moved while the rules were in doubt");
        match (was, is) {
            (true, false) => check_release(&sight, kind, after, &mut coverage),
            (false, true) => charged.extend(check_hold(&sight, kind, after, &mut coverage)),
            _ => {}
        }
        let [old, new] = [before, after].map(|node| node.taints.iter().find(|taint| kind.is(taint)));
        match (old, new) {
            (Some(old), Some(new)) => assert_eq!(old, new, "a taint that stays was changed"),
            // Evictions count from this time.
            (None, Some(new)) => {
                let added = kind.evicts().then(|| agent.wall.as_second());
                assert_eq!(new.time_added.as_ref().map(|time| time.0.as_second()), added, "{kind}");
                coverage.extend(kind.evicts().then_some("a NoExecute hold"));
            }
            _ => {}
        }
    }
    if sight.has_just_rebooted() && after.annotations.agent != before.annotations.agent {
        check_new_boot(&sight, after, &mut coverage);
    }
    let mut causes = after.annotations.ledger.pending.values().filter_map(|it| it.cause.as_ref());
    coverage
        .extend(causes.any(|cause| cause.contains("last readiness taint")).then_some("a last taint kept"));
    world.coverage.extend(coverage);
    // A taint that someone has removed goes back on the slot that it had, even if that is an extra one.
    let extra = world.store.leases.iter().map(|(lease, _)| &lease.slot);
    let extra = extra.filter(|slot| slot.node_uid == after.uid && slots::EXTRA.contains(&slot.index));
    charged.retain(|uid| extra.clone().all(|slot| slot.rule_uid != *uid));
    world.store.nodes[host].charged.extend(charged);
}

fn check_conditions(sight: &Sight, after: &NodeView, coverage: &mut Coverage) {
    let (before, verdicts) = (sight.node, &sight.agent.told.verdicts);
    let own = if sight.agent.cannot_start { Status::False } else { Status::True };
    for (name, shown) in after.conditions.iter().filter(|(name, shown)| {
        before.conditions.get(*name) != Some(shown) && !ALARMS.contains(&name.as_str())
    }) {
        let verdict = verdicts.get(name.as_str()).copied().flatten().map(|(status, _)| status);
        if name == crate::scenario::NOISE && shown.status != Status::True {
            // A probe that flaps is damped, and fails for longer than its check does.
            continue;
        }
        assert_eq!(if name == AGENT_READY { Some(own) } else { verdict }, Some(shown.status), "{name}");
    }
    for name in before.conditions.keys().filter(|name| !after.conditions.contains_key(*name)) {
        coverage.insert("a condition deleted");
        let is_probed = verdicts.contains_key(name.as_str());
        let is_void = sight.has_just_rebooted() && (is_probed || name == AGENT_READY);
        assert!(is_void || !sight.truth.reported.contains_key(name), "another writer's {name} was deleted");
        assert!(is_void || !is_probed, "{name} was deleted while it is probed");
    }
}

fn check_release(sight: &Sight, kind: Kind, after: &NodeView, coverage: &mut Coverage) {
    coverage.insert("a release");
    assert!(
        !sight.agent.cannot_start && !sight.has_just_rebooted(),
        "{kind} was released before the boot was recorded"
    );
    assert!(
        !sight.cases(kind).any(|case| case.keeps_the_taint()),
        "{kind} was released while a rule holds it"
    );
    for case in sight.cases(kind).filter(Case::is_live) {
        check_timer(&case, case.spec.release_after, coverage);
    }
    let owners = sight.node.annotations.ledger.held.iter().filter(|(_, held)| kind == held.taint);
    if { owners }.any(|(uid, _)| sight.agent.rules.iter().all(|rule| rule.uid != *uid)) {
        coverage.insert("a release for a deleted rule");
    }
    for case in sight.openers(kind) {
        coverage.insert("a release for the override on a rule");
        coverage
            .extend((case.is_frozen() && !case.owns()).then_some("a release of a new node by a frozen rule"));
    }
    let is_ordered = sight.agent.rules.iter().any(|rule| sight.is_overridden(rule));
    let has_several = sight.node.annotations.overrides.as_ref().is_some_and(|all| all.iter().count() > 1);
    coverage.extend((is_ordered && has_several).then_some("a release for one of several overrides"));
    let awaits =
        TAINTS.into_iter().flat_map(|kind| sight.cases(kind)).any(|case| case.awaits_a_first_verdict());
    let is_open = !TAINTS.into_iter().any(|kind| has_taint(after, kind));
    assert!(!(is_open && awaits) || is_ordered, "the last taint went while a rule awaits a first verdict");
}

/// Returns the UIDs of the rules whose budget the hold is charged to.
fn check_hold(sight: &Sight, kind: Kind, after: &NodeView, coverage: &mut Coverage) -> Vec<String> {
    let (was, is) = (&sight.node.annotations.ledger.held, &after.annotations.ledger.held);
    let adds = |case: &Case| case.is_live() && case.may_be_unmet() && is.contains_key(&case.rule.uid);
    let adders: Vec<Case> = sight.cases(kind).filter(adds).collect();
    assert!(!adders.is_empty(), "{kind} was added without cause, or without an owner");
    if sight.has_just_rebooted() {
        coverage.insert("a hold after a reboot");
        return Vec::new();
    }
    if is_cordoned(sight.node) && !kind.evicts() {
        coverage.insert("a hold of a cordoned node");
        return Vec::new();
    }
    coverage.insert("a hold");
    assert!(sight.agent.at >= sight.agent.told.settles_until, "{kind} was added while settling");
    coverage.extend(adders.iter().any(Case::may_be_met).then_some("a hold for a stale condition"));
    if let [case] = adders.as_slice() {
        check_timer(case, case.spec.hold_after, coverage);
    }
    if adders.iter().any(Case::is_unlimited) {
        return Vec::new();
    }
    coverage.insert("a hold within a budget");
    for Case { rule, spec, .. } in &adders {
        coverage.extend(spec.max_held.is_none().then_some("a hold within the default budget"));
        let was_overridden = rule.stored_override.is_some();
        coverage.extend(was_overridden.then_some("a hold within a budget after the override on a rule"));
    }
    for case in adders.iter().filter(|case| case.rule.has_percentage()) {
        coverage.insert("a hold within a percentage");
        coverage.extend((scenario::budget(case.rule) > Some(1)).then_some("a second slot from a percentage"));
    }
    // A record that is left from before someone removed the taint says nothing about who has added it now.
    let uids = adders.iter().map(|case| case.rule.uid.clone());
    uids.filter(|uid| adders.len() == 1 || was.get(uid) != is.get(uid)).collect()
}

fn check_timer(case: &Case, timer: Option<Duration>, coverage: &mut Coverage) {
    if let Some((timer, watched_for)) = timer.zip(case.watched_for()) {
        coverage.insert("a timer that ran out");
        assert!(watched_for >= timer, "{} waited for only {watched_for:?} of its timer", case.rule.name);
    }
}

fn check_new_boot(sight: &Sight, after: &NodeView, coverage: &mut Coverage) {
    let told = &sight.agent.told;
    coverage.extend(sight.agent.cannot_start.then_some("a gate closed by an agent that cannot start"));
    for name in PROBED.into_iter().filter(|name| after.conditions.contains_key(*name)) {
        let is_others = sight.truth.reported.contains_key(name) && !told.verdicts.contains_key(name);
        let is_new = told.verdicts.get(name).is_some_and(Option::is_some);
        let written = sight.node.annotations.agent.as_ref().map(|record| &record.written);
        let is_on_record =
            written.is_some_and(|written| written.contains_key(name)) || told.verdicts.contains_key(name);
        assert!(is_others || is_new || !is_on_record, "the last boot's {name} sits under the new boot id");
    }
    for (kind, case) in TAINTS.into_iter().flat_map(|kind| sight.cases(kind).map(move |case| (kind, case))) {
        let is_voided = case.is_live() && after.annotations.ledger.completed.contains_key(&case.rule.uid);
        assert!(!(is_voided && case.is_bootstrap()), "{} kept its marker through a reboot", case.rule.name);
        let must_hold =
            case.is_live() && case.may_be_unmet() && !case.may_be_met() && case.watched_for().is_some();
        let target = Target::Taint(case.spec.taint.id());
        let has_tried =
            told.failed_holds.get(&target) >= Some(&3) || told.is_fighting(&target, sight.agent.at);
        // An override has opened it since it booted, so the rule's timer and budget apply.
        let booted = after.annotations.agent.as_ref().unwrap().boot_time;
        let covers =
            |(name, until): &(String, Timestamp)| (*name == case.rule.name || name == "*") && booted < *until;
        let has_served = sight.truth.overrides.iter().any(covers);
        assert!(
            !must_hold || has_taint(after, kind) || has_tried || has_served,
            "a new boot was recorded before {kind} was added"
        );
    }
}

pub fn check_budgets(world: &World) {
    for stored in &world.store.nodes {
        for uid in &stored.charged {
            let holders = world.store.nodes.iter().filter(|other| other.charged.contains(uid)).count();
            assert!(holders <= world.ceilings[uid] as usize, "{uid} holds {holders} nodes");
            let node = stored.node.as_ref().unwrap();
            let mut slots = world.store.leases.iter().map(|(lease, _)| &lease.slot);
            let has_slot = slots.any(|slot| (&slot.rule_uid, &slot.node_uid) == (uid, &node.uid));
            assert!(has_slot, "{uid} holds {} without a slot", node.name);
        }
    }
}
