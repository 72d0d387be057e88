//! What must hold after every request that the API server carries out.

use std::time::Duration;

use jiff::Timestamp;
use rules::{AGENT_READY, Mode, NodeView, Rule, Status};

use crate::{
    agent::Told,
    promises::{Case, Sight},
    scenario::{self, ALARMS, KEYS, PROBED, has_taint},
    world::{Coverage, World},
};

/// What an agent knew when it sent a write. It answers for that, and for the Node as the write finds it.
pub struct Knowledge {
    pub rules: Vec<Rule>,
    pub told: Told,
    pub mode: Mode,
    pub boot: u32,
    pub cannot_start: bool,
    pub at: Duration,
    pub wall: Timestamp,
    /// Another writer's report from before this may have been taken for the last boot's.
    pub reports_count_from: Duration,
}

pub fn check_write(world: &mut World, host: usize, before: &NodeView, after: &NodeView, agent: &Knowledge) {
    let truth = &world.store.nodes[host];
    let sight = Sight { node: before, truth, agent, clock_was_set: world.hosts[host].clock_was_set };
    let host_enforces = before.annotations.agent.as_ref().is_some_and(|record| record.mode == Mode::Host)
        && before.conditions.get(AGENT_READY).is_none_or(|own| own.status == Status::True);
    assert!(agent.mode == Mode::Host || !host_enforces || sight.has_just_rebooted(), "it did not stand by");
    assert!(agent.told.node_is_watched, "it wrote while it could not watch the Node");
    let foreign = |node: &NodeView| {
        Vec::from_iter(node.taints.iter().filter(|t| !KEYS.contains(&t.key.as_str())).cloned())
    };
    assert_eq!(foreign(after), foreign(before), "someone else's taint was touched");

    let (mut coverage, mut charged) = (Coverage::new(), Vec::new());
    check_conditions(&sight, after, &mut coverage);
    for key in KEYS {
        let (was, is) = (has_taint(before, key), has_taint(after, key));
        assert!(was == is || agent.told.rules_are_watched, "{key} moved while the rules were in doubt");
        match (was, is) {
            (true, false) => check_release(&sight, key, after, &mut coverage),
            (false, true) => charged.extend(check_hold(&sight, key, after, &mut coverage)),
            _ => {}
        }
        for case in sight.cases(key) {
            let completes = after.annotations.ledger.completed.contains_key(&case.rule.uid)
                && !before.annotations.ledger.completed.contains_key(&case.rule.uid);
            coverage.extend((completes && case.is_complete()).then_some("a bootstrap inherited"));
            let is_earned = case.may_be_met() || case.is_complete();
            assert!(!completes || is_earned, "{} completed bootstrap without a pass", case.rule.name);
            let is_inheritance_lost = case.is_complete() && !case.is_complete_on(after);
            assert!(!is_inheritance_lost || sight.has_just_rebooted(), "{} lost a bootstrap", case.rule.name);
        }
    }
    if sight.has_just_rebooted() && after.annotations.agent != before.annotations.agent {
        check_new_boot(&sight, after, &mut coverage);
    }
    let mut causes = after.annotations.ledger.pending.values().filter_map(|it| it.cause.as_ref());
    coverage
        .extend(causes.any(|cause| cause.contains("last readiness taint")).then_some("a last taint kept"));
    world.coverage.extend(coverage);
    world.store.nodes[host].charged.extend(charged);
}

fn check_conditions(sight: &Sight, after: &NodeView, coverage: &mut Coverage) {
    let (before, verdicts) = (sight.node, &sight.agent.told.verdicts);
    let own = if sight.agent.cannot_start { Status::False } else { Status::True };
    for (name, shown) in after.conditions.iter().filter(|(name, shown)| {
        before.conditions.get(*name) != Some(shown) && !ALARMS.contains(&name.as_str())
    }) {
        let verdict = verdicts.get(name.as_str()).copied().flatten().map(|(status, _)| status);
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

fn check_release(sight: &Sight, key: &str, after: &NodeView, coverage: &mut Coverage) {
    coverage.insert("a release");
    assert!(
        !sight.agent.cannot_start && !sight.has_just_rebooted(),
        "{key} was released before the boot was recorded"
    );
    assert!(!sight.cases(key).any(|case| case.keeps_the_taint()), "{key} was released while a rule holds it");
    for case in sight.cases(key).filter(Case::is_live) {
        check_timer(&case, case.spec.release_after, coverage);
    }
    let owners = sight.node.annotations.ledger.held.iter().filter(|(_, held)| held.taint.key == key);
    if { owners }.any(|(uid, _)| sight.agent.rules.iter().all(|rule| rule.uid != *uid)) {
        coverage.insert("a release for a deleted rule");
    }
    let is_ordered = sight.agent.rules.iter().any(|rule| sight.is_overridden(rule));
    let awaits = KEYS.into_iter().flat_map(|key| sight.cases(key)).any(|case| case.awaits_a_first_verdict());
    let is_open = !KEYS.iter().any(|key| has_taint(after, key));
    assert!(!(is_open && awaits) || is_ordered, "the last taint went while a rule awaits a first verdict");
}

/// Returns the UIDs of the rules whose budget the hold is charged to.
fn check_hold(sight: &Sight, key: &str, after: &NodeView, coverage: &mut Coverage) -> Vec<String> {
    let (was, is) = (&sight.node.annotations.ledger.held, &after.annotations.ledger.held);
    let adds = |case: &Case| case.is_live() && case.may_be_unmet() && is.contains_key(&case.rule.uid);
    let adders: Vec<Case> = sight.cases(key).filter(adds).collect();
    assert!(!adders.is_empty(), "{key} was added without cause, or without an owner");
    if sight.has_just_rebooted() {
        coverage.insert("a hold after a reboot");
        return Vec::new();
    }
    coverage.insert("a hold");
    assert!(sight.agent.at >= sight.agent.told.settles_until, "{key} was added while settling");
    coverage.extend(adders.iter().any(Case::may_be_met).then_some("a hold for a stale condition"));
    if let [case] = adders.as_slice() {
        check_timer(case, case.spec.hold_after, coverage);
    }
    if adders.iter().any(|case| case.spec.max_held.is_none()) {
        return Vec::new();
    }
    coverage.insert("a hold within a budget");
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
    for (key, case) in KEYS.into_iter().flat_map(|key| sight.cases(key).map(move |case| (key, case))) {
        let is_voided = case.is_live() && after.annotations.ledger.completed.contains_key(&case.rule.uid);
        assert!(!(is_voided && case.is_bootstrap()), "{} kept its marker through a reboot", case.rule.name);
        let must_hold =
            case.is_live() && case.may_be_unmet() && !case.may_be_met() && case.watched_for().is_some();
        let has_tried = told.failed_holds >= 3 || told.is_contested;
        assert!(
            !must_hold || has_taint(after, key) || has_tried,
            "a new boot was recorded before {key} was added"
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
