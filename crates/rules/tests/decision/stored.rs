//! What is read from a Node, and the patches that are sent to it.

use rules::{
    AGENT_READY, Boot, Change, NodeView, SlimNode, Status, agenda,
    annotations::{Annotations, Override},
    overrule,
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
        [rule("r", json!({"taint": {"key": KEY, "value": "v", "effect": "NoExecute"}}))],
    );
    let mut agent = agent(Boot { id: "b".into(), time: at(0).wall }, at(0));
    agent.verdicts.insert("C".into(), Some(verdict(Status::False)));
    let now = at(5).wall;
    let held =
        json!({"rule-name": "r", "key": KEY, "effect": "NoExecute", "since": now, "why": "C is False"})
            .to_string();
    let record = json!({"mode": "host", "bootID": "b", "bootTime": at(0).wall, "conditions": ["C"], "heartbeatSeconds": 300, "written": {"C": 2754054061u32}});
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
        let change = agenda(&node, &rules, &agent, at(5)).writes.remove(0).change;
        assert_eq!(change.patch(&node), expected);
        let before = node.clone();
        match &change {
            Change::Taints(write) => write.apply(&mut node),
            Change::Conditions(write, _) => write.apply(&mut node),
        }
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
        let overruling = overrule(&node, &rules, &order, at(1).wall);
        assert_eq!(!overruling.node.taints.is_empty(), is_kept);
        assert_eq!(
            overruling.patch["metadata"]["annotations"]["readiness.k8s.io/override"],
            json!(order).to_string()
        );
    }
}

#[test]
fn an_override_lets_go_for_a_deleted_rule_only_if_it_names_it() {
    let mut node = listing(&[("False", 0)]);
    follow(&mut node, &[rule("gone", json!({}))], &mut agent(Boot::default(), at(0)), at(0));
    let taints_left = ["gone", "other"].map(|named| {
        let order = Override { rules: [named.into()].into(), until: at(9).wall, reason: String::new() };
        overrule(&node, &[], &order, at(1).wall).node.taints.len()
    });
    assert_eq!(taints_left, [0, 1]);
}
