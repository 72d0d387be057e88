//! The unit and the DaemonSet on one node.

use harness::{NodeExt, eventually, rule};
use serde_json::json;

use crate::gate::{self, CONDITION, TAINT};
use crate::lab::{AGENT, Lab, is_ready};

#[tokio::test]
async fn the_host_agent_enforces_beside_a_daemonset_and_restarting_it_moves_nothing() {
    // The pod's probes would fail the gate, and publish a condition of their own.
    const THEIRS: &str = "example.com/OnlyInThePod";
    let lab = Lab::with_chart(json!({"probes": [
        {"condition": CONDITION, "file": {"path": "/run/never"}},
        {"condition": THEIRS, "file": {"path": "/etc/hostname"}},
    ]}))
    .await;
    gate::create_rule(&lab, json!({})).await;
    let node = lab.machine("both").await;
    let recorder = lab.record_node(&node.name).await;
    node.install_agent(gate::probes()).await;
    node.join(&[TAINT]).await;
    gate::open(&lab, &node).await;
    lab.agent_pod(&node, "ready while it stands by", is_ready).await;
    let steady = lab.record_node(&node.name).await;

    for restart in ["systemctl restart", "systemctl kill --signal KILL"] {
        let before = node.property(AGENT, "InvocationID").await;
        node.sh(&format!("{restart} {AGENT}")).await.ok();
        node.wait_property(AGENT, "InvocationID", |id| id != before).await;
        node.wait_property(AGENT, "ActiveState", |state| state == "active").await;
    }
    node.sh(&format!("systemctl stop {AGENT}")).await.ok();
    // A new rule makes the pod look at the Node again while it is the only agent there.
    let nudge =
        json!({"dryRun": true, "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": node.name}}});
    lab.create_rule(rule("nudge", CONDITION, nudge)).await;
    let status = async || node.sh("node-readiness-agent status --listen 127.0.0.1:9862").await.stdout;
    eventually("the pod to stand by", status, |status| {
        status.contains("standing by") && status.contains("nudge")
    })
    .await;
    node.sh(&format!("systemctl start {AGENT}")).await.ok();

    let history = steady.history(gate::standing).await;
    assert_eq!(history.len(), 1, "{history:#?}");
    gate::close(&lab, &node).await;
    gate::open(&lab, &node).await;
    assert!(!recorder.revisions().await.iter().any(|node| node.condition(THEIRS).is_some()));

    // The documented way to hand the node over.
    node.sh(&format!("systemctl stop {AGENT}")).await.ok();
    lab.kubectl(["annotate", "node", &node.name, "readiness.k8s.io/agent-"]).await.ok();
    lab.wait_condition(&node.name, THEIRS, "True").await;
    lab.wait_held(&node.name, TAINT).await;
}
