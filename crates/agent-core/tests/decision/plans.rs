//! Which writes are planned, and which conditions are the agent's to delete.

use std::time::Duration;

use agent_core::{Change, plan};
use rules::{
    AGENT_READY, AgentState, Boot, Condition, MaxHeld, NodeView, PROBE_PASSED, Rule, Spec, Status, Target,
    WriteBackoff, judge, slots::Slot,
};
use serde_json::json;

use crate::fixtures::*;

const OTHER_KEY: &str = "readiness.k8s.io/b";

/// The rules `a` and `b` have a taint each, and want the probed conditions `A` and `B`.
fn two_gates(statuses: [Option<Status>; 2]) -> ([Rule; 2], AgentState) {
    let gate = |name, condition, key| {
        let conditions = json!([{"type": condition, "requiredStatus": "True"}]);
        rule(name, json!({"conditions": conditions, "taint": {"key": key, "effect": "NoSchedule"}}))
    };
    let mut agent = agent(Boot::default(), at(0));
    agent.verdicts.extend(
        ["A", "B"].into_iter().zip(statuses).map(|(name, status)| (name.into(), status.map(verdict))),
    );
    ([gate("a", "A", KEY), gate("b", "B", OTHER_KEY)], agent)
}

#[test]
fn a_hold_that_keeps_failing_is_written_alone_and_nothing_waits_for_it() {
    let ((rules, mut agent), mut node) = (two_gates([Some(Status::True); 2]), node());
    follow(&mut node, &rules, &mut agent, at(0));
    agent.verdicts = two_gates([Some(Status::False); 2]).1.verdicts;
    let mut writes = |backoff: Option<(u64, bool)>| {
        let backoff =
            backoff.map(|(until, is_lasting)| WriteBackoff { until: Duration::from_secs(until), is_lasting });
        agent.backoffs = backoff.map(|backoff| (Target::of(&rules[0], &node), backoff)).into_iter().collect();
        let name = |target: &Target| match target {
            Target::Taint(taint) => taint.key.replace("readiness.k8s.io/", ""),
            Target::Condition(name) => name.replace(AGENT_READY, "own"),
            Target::Records => "records".into(),
        };
        let writes = plan(&node, &rules, &agent, 1, at(1)).writes;
        Vec::from_iter(writes.iter().map(|write| Vec::from_iter(write.targets.iter().map(name)).join("+")))
    };
    assert_eq!(writes(None), ["a+b"]);
    assert_eq!(writes(Some((2, false))), ["b"]);
    assert_eq!(writes(Some((2, true))), ["b", "A+own"]);
    assert_eq!(writes(Some((1, true))), ["b", "a", "A+own"]);
}

#[test]
fn the_last_taint_waits_for_a_first_verdict_and_says_so() {
    for (taints, is_kept) in [
        (&["NoSchedule"][..], true),
        (&["NoSchedule", "NoExecute"], false),
        (&["NoSchedule", "PreferNoSchedule"], true),
    ] {
        let (rules, mut agent) = two_gates([Some(Status::True), None]);
        let mut node =
            NodeView { taints: taints.iter().map(|effect| taint(KEY, effect)).collect(), ..node() };
        follow(&mut node, &rules, &mut agent, at(0));
        assert_eq!(node.taints.len() == taints.len(), is_kept, "{taints:?}");
        let words = judge(&rules[0], &node, None, at(0)).explain(&node.annotations.ledger);
        assert_eq!(
            words.ends_with("last readiness taint, and rule b awaits a first verdict"),
            is_kept,
            "{words}"
        );
    }
}

#[test]
fn without_a_record_a_probes_pass_is_the_agents_if_it_is_no_later_than_its_heartbeat() {
    let ((_, mut agent), mut node) = (two_gates([Some(Status::True); 2]), node());
    follow(&mut node, &[], &mut agent, at(5));
    let unrecorded = NodeView { annotations: Default::default(), ..node.clone() };
    let is_ours = |node: &NodeView, name: &str, reason: &str, second| {
        let mut node = node.clone();
        node.conditions
            .insert(name.into(), Condition { reason: reason.into(), ..condition(Status::True, at(second)) });
        AgentState::default().wrote(&node, name)
    };
    let cases =
        [("A", PROBE_PASSED, 5), ("A", PROBE_PASSED, 6), ("A", "Sidecar", 5), ("Ready", PROBE_PASSED, 5)];
    assert_eq!(
        cases.map(|(name, reason, second)| is_ours(&unrecorded, name, reason, second)),
        [true, false, false, false]
    );
}

#[test]
fn a_probe_resumes_from_what_the_node_shows_unless_it_has_rebooted() {
    let ((_, mut agent), mut node) = (two_gates([Some(Status::False), None]), node());
    follow(&mut node, &[], &mut agent, at(5));
    let next = Boot { id: "next".into(), ..Boot::default() };
    assert_eq!([&agent.boot, &next].map(|boot| node.published("A", boot)), [Some(Status::False), None]);
    assert!(
        judge(&two_gates([None; 2]).0[1], &node, None, at(5)).assessment.findings[0].evidence.is_lacking()
    );
}

#[test]
fn a_slot_backs_only_its_own_rule_on_its_own_node() {
    let backs = |(rule_uid, node_uid): (&str, &str)| {
        let slot =
            Slot { rule_uid: rule_uid.into(), index: 0, node_uid: node_uid.into(), lease_uid: String::new() };
        slot.backs(&rule("r", json!({})), &node())
    };
    assert_eq!([("uid-r", "uid-n"), ("other", "uid-n"), ("uid-r", "other")].map(backs), [true, false, false]);
}

#[test]
fn the_last_taint_stays_while_another_rule_gets_its_slot() {
    let ([first, second], mut agent) = two_gates([Some(Status::True), Some(Status::False)]);
    let rules = [
        first,
        Rule::new("b", "uid-b", Spec { max_held: Some(MaxHeld::Nodes(1)), ..second.spec().unwrap().clone() }),
    ];
    let mut node = node();
    follow(&mut node, &[], &mut agent, at(0));
    node.taints.push(taint(KEY, "NoSchedule"));
    let plan = plan(&node, &rules, &agent, 1, at(0));
    assert_eq!((plan.slots_wanted.len(), plan.writes.len()), (1, 0));
}

#[test]
fn a_rule_whose_taint_was_edited_trades_the_old_for_the_new() {
    let ((rules, mut agent), mut node) = (two_gates([Some(Status::False); 2]), node());
    follow(&mut node, &rules[..1], &mut agent, at(0));
    let edited = Rule::new("a", "uid-a", rules[1].spec().unwrap().clone());
    follow(&mut node, &[edited], &mut agent, at(1));
    assert_eq!(node.taints, [taint(OTHER_KEY, "NoSchedule")]);
}

#[test]
fn a_bootstrap_that_completes_on_an_untainted_node_is_no_release() {
    let (mut node, mut agent) = (node(), agent(Boot::default(), at(0)));
    node.conditions.insert("C".into(), condition(Status::True, at(0)));
    let steps =
        follow(&mut node, &[rule("r", json!({"enforcementMode": "bootstrap-only"}))], &mut agent, at(0));
    assert!(
        matches!(&steps[1], Step::Write(Change::Taints(write)) if write.decisions.is_empty() && write.completes == ["r"])
    );
    let Step::Write(write) = &steps[0] else { panic!("{steps:?}") };
    assert_eq!(write.patch(&node)["status"]["conditions"][0]["type"], AGENT_READY);
}

#[test]
fn a_fresh_condition_says_when_it_will_be_stale() {
    let (rule, mut node) =
        (rule("r", json!({"conditions": [{"type": "C", "requiredStatus": "True", "maxAge": "9s"}]})), node());
    node.conditions.insert("C".into(), condition(Status::True, at(0)));
    assert_eq!(judge(&rule, &node, None, at(2)).changes_in, Some(Duration::from_secs(7)));
}

#[test]
fn after_a_reboot_a_refused_hold_keeps_neither_its_marker_nor_the_boot_off_the_record() {
    let rules = [rule("r", json!({"enforcementMode": "bootstrap-only", "recheckOnReboot": true}))];
    let (mut node, mut agent) = (node(), agent(Boot::default(), at(0)));
    node.conditions.insert("C".into(), condition(Status::True, at(0)));
    follow(&mut node, &rules, &mut agent, at(0));
    agent.boot = Boot { id: "next".into(), time: at(10).wall };
    let backoff = WriteBackoff { until: Duration::from_secs(99), is_lasting: true };
    agent.backoffs.insert(Target::of(&rules[0], &node), backoff);
    agent.observe(&node, &rules, at(11));
    let Change::Taints(write) = plan(&node, &rules, &agent, 1, at(11)).writes.remove(0).change else {
        panic!()
    };
    write.apply(&mut node);
    assert!(node.taints.is_empty() && node.annotations.ledger.completed.is_empty());

    let Change::Conditions(write) = plan(&node, &rules, &agent, 1, at(11)).writes.remove(0).change else {
        panic!()
    };
    assert_eq!(Vec::from_iter(write.record.last_boot.unwrap().into_keys()), ["C"]);
}

#[test]
fn heartbeats_leave_the_record_as_it_is_but_another_writers_heartbeat_takes_a_condition_over() {
    let ((_, agent), mut node) = (two_gates([Some(Status::True); 2]), node());
    let records = [0, 300, 600].map(|second| {
        let Change::Conditions(write) = plan(&node, &[], &agent, 1, at(second)).writes.remove(0).change
        else {
            panic!()
        };
        write.apply(&mut node);

        node.annotations.clone()
    });
    assert!(records[0] == records[1] && records[1] == records[2]);
    node.conditions.get_mut("A").unwrap().heartbeat = Some(at(601).wall);
    assert_eq!(["A", "B"].map(|name| agent.wrote(&node, name)), [false, true]);
}
