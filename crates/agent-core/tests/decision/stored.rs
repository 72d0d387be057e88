//! What is read from a Node, and the patches that are sent to it.

use agent_core::plan;
use rules::{
    AGENT_READY, AgentState, Boot, NodeView, Satisfaction, SlimNode, Status, annotations::Annotations, judge,
    overrides::Override, set_overrides,
};
use serde_json::{Value, json};

use crate::fixtures::*;

fn read(node: Value) -> NodeView {
    serde_json::from_value::<SlimNode>(node).unwrap().into()
}

/// A Node that lists `C` with each of these statuses and heartbeats.
fn listing(entries: &[(&str, u64)]) -> NodeView {
    let entry =
        |&(status, second)| json!({"type": "C", "status": status, "lastHeartbeatTime": at(second).wall});
    let metadata = json!({"resourceVersion": "7", "labels": {"pool": "x"}});
    read(json!({"metadata": metadata, "status": {"conditions": Vec::from_iter(entries.iter().map(entry))}}))
}

#[test]
fn of_two_entries_the_later_stands_and_a_tie_that_disagrees_is_unknown() {
    for (entries, status) in [
        ([("True", 2), ("False", 1)], Status::True),
        ([("False", 2), ("True", 1)], Status::False),
        ([("True", 1), ("True", 1)], Status::True),
        ([("True", 1), ("False", 1)], Status::Unknown),
    ] {
        for node in [listing(&entries), listing(&[entries[1], entries[0]])] {
            assert_eq!((node.conditions["C"].status, node.duplicates.len()), (status, 1), "{entries:?}");
            assert_eq!(node.conditions["C"].message.contains("twice"), status == Status::Unknown);
        }
    }
}

#[test]
fn a_node_is_read_with_what_kubelet_says_of_it() {
    for (ready, boot) in [("True", "b"), ("yes", "")] {
        let metadata = json!({"name": "n", "uid": "u", "creationTimestamp": at(1).wall, "annotations": {"readiness.k8s.io/agent": "{"}});
        let status =
            json!({"conditions": [{"type": "Ready", "status": ready}], "nodeInfo": {"bootID": boot}});
        let node = read(json!({"metadata": metadata, "status": status}));
        assert_eq!((&*node.name, &*node.uid, node.created), ("n", "u", Some(at(1).wall)));
        assert_eq!((node.is_ready(), node.kubelet_boot_id.is_some()), (ready == "True", ready == "True"));
        assert_eq!(json!(node.annotations.erasure()), json!({"readiness.k8s.io/agent": null}));
    }
    let keys = ["readiness.k8s.io/agent", "readiness.k8s.io/held-u", "readiness.k8s.io/other", "agent"];
    assert_eq!(keys.map(Annotations::is_ours), [true, true, false, false]);
}

/// The fingerprint is on users' Nodes, so the way to it must never change.
#[test]
fn each_write_is_one_guarded_patch_that_is_known_when_it_has_landed() {
    let (mut node, rules) = (
        listing(&[("True", 0), ("True", 0)]),
        [rule("r", json!({"taint": {"key": KEY, "value": "v", "effect": "NoExecute"}, "maxHeld": "100%"}))],
    );
    let mut agent = agent(Boot { id: "b".into(), time: at(0).wall }, at(0));
    agent.verdicts.insert("C".into(), Some(verdict(Status::False)));
    let now = at(5).wall;
    let held =
        json!({"rule-name": "r", "key": KEY, "effect": "NoExecute", "since": now, "why": "C is False", "service": "Serving", "closedSince": now})
            .to_string();
    let record = json!({"format": 3, "mode": "host", "bootID": "b", "bootTime": at(0).wall, "conditions": ["C"], "heartbeatSeconds": 300, "written": {"C": 2754054061u32}});
    let entry = |name, status| json!({"type": name, "status": status, "reason": "Probed", "message": "", "lastHeartbeatTime": now, "lastTransitionTime": now});
    for expected in [
        json!({
            "metadata": {"resourceVersion": "7", "annotations": {"readiness.k8s.io/held-uid-r": held}},
            "spec": {"taints": [{"key": KEY, "value": "v", "effect": "NoExecute", "timeAdded": now}]},
        }),
        json!({
            "metadata": {"resourceVersion": "7", "annotations": {"readiness.k8s.io/agent": record.to_string()}},
            "status": {"conditions": [{"type": "C", "$patch": "delete"}, entry("C", "False"), entry(AGENT_READY, "True")]},
        }),
    ] {
        let change = plan(&node, &rules, &agent, 1, at(5)).writes.remove(0).change;
        assert_eq!(change.patch(&node), expected);
        let before = node.clone();
        change.apply(&mut node);
        assert!(change.has_landed(&node));
        let halves = [
            NodeView { annotations: before.annotations, ..node.clone() },
            NodeView { taints: before.taints, conditions: before.conditions, ..node.clone() },
        ];
        assert!(halves.iter().all(|half| !change.has_landed(half)));
    }
}

#[test]
fn an_override_takes_a_taint_off_at_once_unless_another_rule_wants_it() {
    let rules = [rule("r", json!({})), rule("other", json!({}))];
    for (named, is_kept) in [("r", true), ("*", false)] {
        let node = NodeView { taints: vec![taint(KEY, "NoSchedule")], ..listing(&[("False", 0)]) };
        let order = Override { rules: [named.into()].into(), until: at(9).wall, reason: String::new() };
        let patch = set_overrides(&node, &rules, &order.clone().into(), at(1).wall).unwrap();
        assert_eq!(patch["spec"]["taints"] != json!([]), is_kept);
        assert_eq!(patch["metadata"]["annotations"]["readiness.k8s.io/override"], json!(order).to_string());
    }
}

#[test]
fn an_override_lets_go_for_a_deleted_rule_only_if_it_names_it() {
    let mut node = listing(&[("False", 0)]);
    follow(&mut node, &[rule("gone", json!({}))], &mut agent(Boot::default(), at(0)), at(0));
    let is_released = ["gone", "other"].map(|named| {
        let order = Override { rules: [named.into()].into(), until: at(9).wall, reason: String::new() };
        set_overrides(&node, &[], &order.into(), at(1).wall).unwrap()["spec"]["taints"] == json!([])
    });
    assert_eq!(is_released, [true, false]);
}

/// A Node on which release 0.1.0 probes `A`, rebooted at second 3 and last wrote at second 5.
fn left_by_0_1(condition: &str, second: u64) -> NodeView {
    let record = json!({"mode": "host", "bootID": "b", "bootTime": at(3).wall, "rebooted": true, "conditions": ["A"], "heartbeatSeconds": 300});
    let entry = |name, second| json!({"type": name, "status": "True", "lastHeartbeatTime": at(second).wall});
    let metadata =
        json!({"labels": {"pool": "x"}, "annotations": {"readiness.k8s.io/agent": record.to_string()}});
    read(
        json!({"metadata": metadata, "status": {"conditions": [entry(AGENT_READY, 5), entry(condition, second)]}}),
    )
}

#[test]
fn under_the_record_of_release_0_1_a_probed_condition_is_the_agents_if_it_is_no_later_than_its_heartbeat() {
    let is_ours = |(name, second)| AgentState::default().wrote(&left_by_0_1(name, second), name);
    assert_eq!([("A", 5), ("A", 6), ("Other", 5)].map(is_ours), [true, false, false]);
}

#[test]
fn under_the_record_of_release_0_1_a_report_counts_from_the_second_of_the_boot() {
    let rule = rule("r", json!({"recheckOnReboot": true}));
    let found =
        [2, 3].map(|second| judge(&rule, &left_by_0_1("C", second), None, at(9)).assessment.satisfaction);
    assert_eq!(found, [Satisfaction::Unmet, Satisfaction::Met]);
}

#[test]
fn each_form_of_override_is_read_and_an_edited_top_level_beats_the_list() {
    let one = |rule: &str, second| json!({"rules": [rule], "until": at(second).wall, "reason": "", "author": "ann"});
    let each = json!([one("a", 5), one("b", 9)]);
    let with_summary =
        |second| json!({"rules": ["a", "b"], "until": at(second).wall, "reason": "", "each": each});
    for (stored, written_back) in [
        (one("a", 5), one("a", 5)),
        (json!({"each": each}), json!({"each": each})),
        (with_summary(9), json!({"each": each})),
        (with_summary(20), json!({"rules": ["a", "b"], "until": at(20).wall, "reason": ""})),
    ] {
        let annotations = Annotations::read(&[(Override::key(), stored.to_string())].into());
        assert_eq!(annotations.overrides(at(1).wall).stored(), Some(written_back.to_string()), "{stored}");
    }
}
