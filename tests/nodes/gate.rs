//! The one rule and probe that most tests need: a node is open while it has the file `/run/open`.

use harness::{NodeExt, eventually, rule};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use crate::lab::{AGENT, Entry, Lab, Machine, pod_condition};

pub const RULE: &str = "gate";
pub const TAINT: &str = "readiness.k8s.io/gate";
pub const CONDITION: &str = "example.com/Open";

pub fn probe() -> Value {
    json!({"condition": CONDITION, "file": {"path": "/run/open"}, "interval": "1s", "failureThreshold": 1})
}

/// A probe file, and equally the chart's values.
pub fn probes() -> Value {
    json!({"probes": [probe()]})
}

/// A continuous rule for every node; `spec` adds or replaces fields.
pub async fn create_rule(lab: &Lab, mut spec: Value) {
    spec["nodeSelector"] = json!({"matchLabels": {"kubernetes.io/os": "linux"}});
    lab.create_rule(rule(RULE, CONDITION, spec)).await;
}

pub async fn open(lab: &Lab, node: &Machine) {
    node.sh("touch /run/open").await.ok();
    let open = |node: &Node| node.condition_status(CONDITION) == Some("True") && !node.has_taint(TAINT);
    lab.wait_node(&node.name, "open", open).await;
}

pub async fn close(lab: &Lab, node: &Machine) {
    node.sh("rm -f /run/open").await.ok();
    let closed = |node: &Node| node.condition_status(CONDITION) == Some("False") && node.has_taint(TAINT);
    lab.wait_node(&node.name, "closed", closed).await;
}

/// All that an agent's restart must leave alone: the taints, and each condition's status.
pub fn standing(node: &Node) -> (Vec<String>, Vec<String>) {
    let mut conditions: Vec<_> =
        node.conditions().iter().map(|c| format!("{}={}", c.type_, c.status)).collect();
    conditions.sort();
    (node.taint_keys().into_iter().map(String::from).collect(), conditions)
}

/// Creates an ordinary pod, and waits until the scheduler has refused it for a taint.
pub async fn create_pod_that_stays_pending(lab: &Lab, name: &str) {
    lab.create_pod(name).await;
    let pod = lab.wait_pod(name, "judged", |pod| !pod_condition(pod, "PodScheduled").is_null()).await;
    let scheduled = pod_condition(&pod, "PodScheduled");
    assert_eq!(scheduled["reason"], "Unschedulable", "{pod:#}");
    assert!(scheduled["message"].as_str().unwrap().contains("untolerated taint"), "{scheduled:#}");
}

/// Checks the journal's account of a node that registered tainted, was opened, and was closed again.
pub async fn assert_the_journal_has_adopt_release_hold(node: &Machine) {
    let look = async || node.journal(&format!("-t {AGENT} RULE={RULE}")).await;
    let entries = eventually("three decisions", look, |entries: &Vec<Entry>| entries.len() >= 3).await;
    let told: Vec<_> =
        entries.iter().map(|entry| (entry.field("DECISION"), entry.field("PRIORITY"))).collect();
    assert_eq!(told, [("adopt", "6"), ("release", "6"), ("hold", "4")], "{entries:#?}");
    for entry in &entries {
        assert_eq!(entry.field("NODE"), node.name);
        assert_eq!(entry.field("TAINT"), TAINT);
        assert_eq!(entry.field("CONDITION"), CONDITION);
        assert_ne!(entry.field("REASON"), "");
        assert!(entry.message().contains(TAINT) && entry.message().contains(CONDITION), "{entry:#?}");
    }
    let all = node.journal(&format!("-t {AGENT}")).await;
    let copies = all.iter().filter(|entry| entry.message().contains(entries[1].message())).count();
    assert_eq!(copies, 1, "an entry must not also arrive through stderr: {all:#?}");
}
