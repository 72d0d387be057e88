//! A node that has the package and its probes, but no credentials of its own.

use harness::NodeExt;
use jiff::civil::date;
use serde_json::json;

use crate::gate::{self, CONDITION, TAINT};
use crate::lab::{AGENT, Lab, Machine, is_ready};

/// Whether the agent has missed the gate in this boot. kubelet has started in either case.
async fn has_missed_the_gate(node: &Machine) -> bool {
    node.wait_property("kubelet", "InvocationID", |id| !id.is_empty()).await;
    let invocation = node.property(AGENT, "InvocationID").await;
    !node.journal(&format!("_SYSTEMD_INVOCATION_ID={invocation} REASON=GateMissed")).await.is_empty()
}

#[tokio::test]
async fn it_joins_is_released_outlasts_its_pod_and_is_closed_across_a_reboot() {
    let mut lab = Lab::with_chart(gate::probes()).await;
    gate::create_rule(&lab, json!({})).await;
    let mut node = lab.machine("bare").await;
    node.sh("dpkg --install /opt/lab/agent.deb").await.ok();
    node.write("/etc/node-readiness/probes.d/test.yaml", gate::probes()).await;
    node.sh(&format!("systemctl start {AGENT}")).await.ok();
    let names_the_paths =
        |status: &str| status.contains("/etc/node-readiness/kubeconfig, /etc/kubernetes/kubelet.conf");
    node.wait_property(AGENT, "StatusText", names_the_paths).await;

    node.join(&[TAINT]).await;
    let is_hosts = |node: &_| {
        NodeExt::annotation(node, "readiness.k8s.io/agent").is_some_and(|it| it.contains(r#""mode":"host""#))
    };
    lab.wait_node(&node.name, "the host agent to enforce", is_hosts).await;
    gate::open(&lab, &node).await;

    let first = lab.agent_pod(&node, "ready", is_ready).await["metadata"]["name"].take();
    lab.kubectl(["rollout", "restart", "daemonset/node-readiness-agent", "--namespace", lab.namespace()])
        .await
        .ok();
    let second = lab.agent_pod(&node, "replaced", |pod| pod["metadata"]["name"] != first).await;
    node.wait_log(second["metadata"]["name"].as_str().unwrap()).await;
    gate::close(&lab, &node).await;
    gate::open(&lab, &node).await;

    // No revision shows kubelet's new boot on an open node.
    let recorder = lab.record_node(&node.name).await;
    node.reboot().await;
    let boot = json!(node.ready().await.status)["nodeInfo"]["bootID"].take();
    for revision in
        recorder.revisions().await.iter().filter(|it| json!(it.status)["nodeInfo"]["bootID"] == boot)
    {
        assert!(revision.has_taint(TAINT) && revision.condition_status(CONDITION) != Some("True"));
    }
    assert!(!has_missed_the_gate(&node).await);
    gate::open(&lab, &node).await;

    // Were it to wait for a pod, systemd would give up on it first.
    lab.upgrade(json!({"agent": {"enabled": false}})).await;
    lab.kubectl([
        "delete",
        "pods",
        "--force",
        "-l",
        "app.kubernetes.io/component=agent",
        "--namespace",
        lab.namespace(),
    ])
    .await
    .ok();
    node.write(&format!("/etc/default/{AGENT}"), "NODE_READINESS_GATE_TIMEOUT=1h").await;
    node.reboot().await;
    node.ready().await;
    assert!(has_missed_the_gate(&node).await);
    assert_eq!(node.property(AGENT, "NRestarts").await, "0");

    node.write(&format!("/etc/default/{AGENT}"), "NODE_READINESS_GATE_TIMEOUT=2s").await;
    node.write(
        "/etc/kubernetes/kubelet.conf",
        lab.expiring_kubelet_identity(&node.name, date(2020, 1, 1)).config(),
    )
    .await;
    node.reboot().await;
    assert!(has_missed_the_gate(&node).await);
    node.wait_property(AGENT, "StatusText", |status| status.contains("check kubelet's certificate")).await;
}
