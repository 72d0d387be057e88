//! What must hold of tests and quarantines, going by what has really happened to each Node.

use std::collections::BTreeMap;

use agent_core::Role;
use jiff::Timestamp;
use probe_config::Probe;
use rules::{
    NodeView, SKIPPED, Status, TEST_RUNNING, WAITING,
    bookmark::digest,
    test_record::{TestRecord, TestResult},
};

use super::TEST;
use crate::{
    promises::{Case, Sight},
    safety::Knowledge,
    scenario::{ESCALATE_AFTER, Kind, PROBED, TAINTS, has_taint},
    world::{Process, World, wall},
};

#[derive(Clone, Default)]
pub struct Truth {
    pub may_have_pods: bool,
    /// A person's request that has had no verdict, while the node has been held ever since.
    pub asked_at: Option<Timestamp>,
    /// It has been held ever since a boot under a cordon was recorded.
    has_rebooted_cordoned: bool,
    /// The last verdict to land: whether it was a pass, and the digest of its boot and the revision of its probe.
    verdict: Option<(bool, u32, u32)>,
    /// Holds of it in service, since the last acknowledgement.
    pub faults: u32,
    pub is_quarantined: bool,
    /// For each revision: whether it may have had pods, and whether a run was asked for. An agent may be behind.
    by_revision: BTreeMap<String, (bool, bool)>,
}

fn is_open(node: &NodeView) -> bool {
    !TAINTS.into_iter().any(|kind| has_taint(node, kind))
}

fn is_held(node: &NodeView) -> bool {
    node.annotations.ledger.held.values().any(|held| node.has_taint(&held.taint))
}

fn record(node: &NodeView) -> Option<&TestRecord> {
    node.annotations.agent.as_ref()?.tests.get(TEST)
}

pub fn note_revision(truth: &mut Truth, node: &NodeView) {
    truth.may_have_pods |= is_open(node) && !node.unschedulable;
    truth.has_rebooted_cordoned &= is_held(node);
    truth.asked_at.take_if(|at| !is_held(node) || record(node).is_some_and(|it| it.rechecked == Some(*at)));
    truth.by_revision.insert(node.resource_version.clone(), (truth.may_have_pods, truth.asked_at.is_some()));
}

pub(super) fn check_start(world: &mut World, process: Process, probe: &Probe) {
    let host = world.agents[process.0].host;
    let (running, stored) = (world.agents[process.0].running.as_ref().unwrap(), &world.store.nodes[host]);
    let (seen, truth) = (running.core.node().unwrap(), &stored.proving);
    assert_eq!(running.core.role(), Role::Enforcing, "an agent that stands by runs the test");
    assert!(has_taint(seen, TAINTS[0]), "the test starts on a node that its rule does not hold");
    let cheap = running.told.verdicts[PROBED[0]].map(|(status, _)| status);
    let is_behind = running.has_backlog();
    assert!(cheap == Some(Status::True) || is_behind, "the test starts before the cheap probe passes");
    // Otherwise its Node has been replaced since.
    let Some(&(may_have_pods, is_asked)) = truth.by_revision.get(&seen.resource_version) else { return };
    assert!(!may_have_pods || is_asked, "the test starts on a serving node unasked");

    let boot = digest(world.hosts[host].boot.to_string());
    let in_this_boot = truth.verdict.filter(|(_, of, _)| *of == boot);
    let is_edited = in_this_boot.is_some_and(|(passed, _, revision)| !passed && revision != probe.revision);
    assert!(in_this_boot.is_none() || is_asked || is_edited, "the test runs twice in a boot");
    world.coverage.insert(match (is_asked, may_have_pods) {
        (true, true) => "a test beside workloads, as forced",
        (true, false) => "a test that was asked for",
        _ if is_edited => "a failed test run again after an edit",
        _ if stored.was_ever_open => "a test after a reboot under a cordon",
        _ => "a test of a new node",
    });
}

pub fn check_write(world: &mut World, host: usize, before: &NodeView, after: &NodeView, agent: &Knowledge) {
    check_test(world, host, before, after, agent);
    check_quarantine(world, host, before, after, agent);
}

fn check_test(world: &mut World, host: usize, before: &NodeView, after: &NodeView, agent: &Knowledge) {
    let stored = &world.store.nodes[host];
    let (sight, truth) =
        (Sight { node: before, truth: stored, agent, clock_was_set: false }, &stored.proving);
    let is_required = sight.cases(TAINTS[0]).any(|case| case.names(TEST) && case.is_live());
    let has_failed = truth.verdict.is_some_and(|(passed, ..)| !passed);
    let is_due = !stored.was_ever_open || truth.has_rebooted_cordoned;
    let [was, is] = [before, after]
        .map(|node| node.annotations.ledger.held.contains_key("uid-r0") && has_taint(node, TAINTS[0]));
    // An override of the other rule may take the last taint off while this rule's hold is being refused.
    let is_obeyed = TAINTS
        .into_iter()
        .flat_map(|kind| sight.cases(kind))
        .filter(|case| case.rule.name == "r1")
        .any(|case| case.is_live());
    let is_released = (was && !is) || (is_open(after) && !is_open(before) && is_obeyed);
    if is_required && is_released {
        let passed = world.hosts[host].bench.passed;
        let has_passed_since = |asked| passed.is_some_and(|(_, at)| asked < at);
        assert!(
            truth.asked_at.is_none_or(has_passed_since),
            "it is released before the test that was asked for"
        );
        // A rule that does not hold it yet is subject to its timer and its budget.
        assert!(!(was && has_failed), "it is released although its test has failed");
        let has_passed = passed.is_some_and(|(boot, _)| boot == agent.boot);
        assert!(
            !is_due || has_passed || (has_failed && !was),
            "it is due a test, and released without its pass"
        );
        world.coverage.extend(is_due.then_some("a release on a pass"));
    }

    let [old, new] = [before, after].map(|node| node.conditions.get(TEST));
    let reason = new.filter(|_| old != new).map(|shown| shown.reason.as_str());
    assert!(reason != Some(SKIPPED) || !has_failed, "a skip has replaced a failure");
    let is_new_boot = sight.has_just_rebooted() && before.annotations.agent != after.annotations.agent;
    world.coverage.extend(match reason {
        Some(SKIPPED) => Some("a skip"),
        Some(WAITING) => Some("a test that waited"),
        Some("CutShort") => Some("a test cut short too often"),
        Some("Failed") if is_new_boot => Some("a failure that outlasts a reboot"),
        _ => None,
    });

    if before.annotations.ledger.stuck("uid-r0").is_none()
        && after.annotations.ledger.stuck("uid-r0").is_some()
    {
        let runs = |agent: usize| world.agents[agent].running.as_ref().is_some_and(|it| it.test.is_some());
        assert!(!world.agents_of(host).into_iter().any(runs), "it is escalated while its test runs");
        let ended = record(before).and_then(|it| Some(it.history.iter().next_back()?.until));
        assert!(
            ended.is_none_or(|ended| agent.wall >= ended + ESCALATE_AFTER),
            "the time of its test has counted"
        );
        world.coverage.extend(ended.map(|_| "an escalation after a test"));
    }

    let booted_at = wall(world.hosts[host].booted_at, 0);
    let was_cordoned =
        before.taints.iter().any(|it| it.time_added.as_ref().is_some_and(|at| at.0 <= booted_at));
    let is_this_boot = agent.boot == world.hosts[host].boot;
    let truth = &mut world.store.nodes[host].proving;
    truth.has_rebooted_cordoned |= is_new_boot && is_this_boot && before.unschedulable && was_cordoned;
    let [old, new] = [before, after].map(|node| record(node).and_then(|it| it.verdict.as_ref()));
    if let Some(verdict) = new.filter(|_| old != new) {
        truth.verdict = Some((verdict.result == TestResult::Passed, verdict.boot, verdict.revision));
    } else if new.is_none() {
        // A run that is announced voids a pass, even one that has not been recorded yet.
        let has_just_passed = world.hosts[host].bench.has_just_passed;
        truth.verdict.take_if(|(passed, ..)| (*passed || has_just_passed) && truth.asked_at.is_some());
    }
}

fn check_quarantine(world: &mut World, host: usize, before: &NodeView, after: &NodeView, agent: &Knowledge) {
    let stored = &world.store.nodes[host];
    let (sight, truth) =
        (Sight { node: before, truth: stored, agent, clock_was_set: false }, &stored.proving);
    let cases = Vec::from_iter(TAINTS.into_iter().flat_map(|kind| sight.cases(kind)));
    let is_live = cases.iter().any(|case: &Case| case.rule.name == "r1");
    let [was, is] = [before, after].map(|node| node.annotations.ledger.held.get("uid-r1"));
    assert!(
        !(truth.is_quarantined
            && is_live
            && was.is_some_and(|held| before.has_taint(&held.taint))
            && is.is_none()),
        "a quarantined node is released"
    );
    let begins = is.is_some_and(|held| was.is_none() && !before.has_taint(&held.taint));
    world.coverage.extend(
        (begins && truth.is_quarantined).then_some("a quarantined node held again after an override"),
    );

    let [was_out, is_out] = [before, after]
        .map(|node| node.annotations.ledger.recent.get("uid-r1").and_then(|it| it.quarantined));
    if is_out.is_some() && is_out != was_out {
        assert!(truth.faults >= 2, "it is quarantined for start-ups, reboots or cordons");
        world.coverage.insert("a quarantine");
    }
    assert!(!truth.is_quarantined || is_out.is_some(), "a quarantine has ended by itself");
    let counts = begins && stored.was_ever_open && !before.unschedulable && !sight.has_just_rebooted();
    let truth = &mut world.store.nodes[host].proving;
    truth.faults += u32::from(counts);
    truth.is_quarantined = is_out.is_some() && (truth.is_quarantined || is_out != was_out);
}

/// Half of each budget here is one node.
pub fn check_bound(world: &World) {
    let quarantined = world.store.nodes.iter().filter(|stored| stored.proving.is_quarantined);
    let slots = world.store.leases.iter().map(|(lease, _)| &lease.slot);
    let holders =
        Vec::from_iter(slots.filter(|slot| slot.rule_uid == "uid-r1-quarantine").map(|slot| &slot.node_uid));
    for node in quarantined.filter_map(|stored| stored.node.as_ref()) {
        assert_eq!(holders, [&node.uid], "{} is quarantined without the one slot", node.name);
    }
}

pub fn check_outcome(world: &mut World) {
    let (rule, _) = &world.store.rules["r1"];
    let slot = world
        .store
        .leases
        .iter()
        .map(|(lease, _)| &lease.slot)
        .find(|it| it.rule_uid == rule.quarantine_slots());
    for (stored, host) in world.store.nodes.iter().zip(&world.hosts) {
        let (node, truth) = (stored.node.as_ref().unwrap(), &stored.proving);
        let reason = node.conditions[TEST].reason.as_str();
        assert_ne!(reason, TEST_RUNNING, "the test of {} never ends", node.name);
        assert!(
            reason != WAITING || host.probes[PROBED[0]] != Status::True,
            "the test of {} never starts",
            node.name
        );

        let (ledger, kind) = (&node.annotations.ledger, Kind::of(&rule.spec().unwrap().taint.id()));
        let is_overridden = rule.overridden(wall(world.now, 0)).is_some();
        let is_out = has_taint(node, kind) || ledger.pending.contains_key(&rule.uid) || is_overridden;
        let is_selected = node.labels["pool"] == "x";
        assert!(
            !truth.is_quarantined || is_out || !is_selected,
            "{} serves in spite of its quarantine",
            node.name
        );
        assert_eq!(
            slot.is_some_and(|slot| slot.node_uid == node.uid),
            truth.is_quarantined,
            "the slot of {}",
            node.name
        );
        let is_counted = ledger.held.get(&rule.uid).is_some_and(|held| held.counted);
        let is_due = is_counted && ledger.recent.get(&rule.uid).is_some_and(|it| it.holds.len() >= 2);
        if is_due && !truth.is_quarantined {
            assert!(slot.is_some(), "{} is not quarantined", node.name);
            world.coverage.insert("a quarantine that found no slot");
        }
        let must_be_released = !truth.is_quarantined && host.probes[PROBED[1]] == Status::True;
        assert!(!must_be_released || !ledger.held.contains_key(&rule.uid), "{} stays held", node.name);
    }
}
