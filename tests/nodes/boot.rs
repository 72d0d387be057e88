//! The unit at boot: before kubelet, and never in its way for long.

use std::time::Duration;

use harness::{NodeExt, eventually, scratch};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use crate::gate::{self, CONDITION, TAINT};
use crate::lab::{AGENT, API_SERVER, Lab, Machine, is_ready};

/// Checks that the agent was active before kubelet began, and returns how long it took to get there.
async fn assert_the_agent_went_first(node: &Machine) -> Duration {
    let moment = async |unit, name| Duration::from_micros(node.property(unit, name).await.parse().unwrap());
    let started = moment(AGENT, "ExecMainStartTimestampMonotonic").await;
    let active = moment(AGENT, "ActiveEnterTimestampMonotonic").await;
    let kubelet = moment("kubelet", "InactiveExitTimestampMonotonic").await;
    assert!(started < active && active <= kubelet, "agent {started:?} to {active:?}, kubelet {kubelet:?}");
    assert_eq!(node.property(AGENT, "NRestarts").await, "0");
    active - started
}

async fn missed_the_gate(node: &Machine) -> bool {
    !node.journal(&format!("-t {AGENT} -p warning REASON=GateMissed")).await.is_empty()
}

/// A node in service: its probe passes, until a reboot empties `/run`.
async fn released_node(lab: &Lab, name: &str) -> Machine {
    let node = lab.machine(name).await;
    node.install_agent(gate::probes()).await;
    node.join(&[TAINT]).await;
    gate::open(lab, &node).await;
    node
}

#[tokio::test]
async fn a_bare_metal_node_boots_from_the_package_registers_held_and_is_released_by_its_probe() {
    let lab = Lab::for_systemd().await;
    gate::create_rule(&lab, json!({})).await;
    let mut node = lab.machine("metal").await;
    let recorder = lab.record_node(&node.name).await;

    // The steps of docs/tasks/install-systemd.md. The Node does not exist yet.
    let folder = scratch();
    let kubeconfig = folder.path().join("kubeconfig");
    lab.plugin(["enroll", &node.name, "--output"]).arg(&kubeconfig).await.ok();
    node.sh("apt-get install /opt/lab/agent.deb").await.ok();
    node.write("/etc/node-readiness/kubeconfig", std::fs::read_to_string(kubeconfig).unwrap()).await;
    node.write("/etc/node-readiness/probes.d/gate.yaml", gate::probes()).await;
    node.install_kubelet(&[TAINT]).await;
    // kubelet lowers the case of a host name, so the agent must.
    node.write("/etc/hostname", node.name.to_uppercase()).await;
    node.reboot().await;

    assert_the_agent_went_first(&node).await;
    assert!(!missed_the_gate(&node).await, "with no Node there is no gate to miss");
    assert_eq!(node.sh("hostname").await.ok().trim(), node.name.to_uppercase());
    node.ready().await;
    gate::close(&lab, &node).await;
    gate::create_pod_that_stays_pending(&lab, "work").await;
    node.wait_property(AGENT, "StatusText", |line| line.contains("is held by gate")).await;
    let status = node.sh("node-readiness-agent status").await.stdout;
    for expected in [node.name.as_str(), TAINT, CONDITION, "/run/open"] {
        assert!(status.contains(expected), "no {expected:?} in:\n{status}");
    }

    gate::open(&lab, &node).await;
    lab.wait_pod("work", "running", is_ready).await;
    assert_eq!(recorder.taint_history(TAINT).await, [true, false]);

    gate::close(&lab, &node).await;
    gate::assert_the_journal_has_adopt_release_hold(&node).await;
}

#[tokio::test]
async fn after_a_reboot_with_the_probe_failing_the_node_is_held_before_kubelet_starts() {
    let lab = Lab::for_systemd().await;
    gate::create_rule(&lab, json!({"enforcementMode": "bootstrap-only", "recheckOnReboot": true})).await;
    let mut node = released_node(&lab, "reboot").await;
    let boot_of = |node: &Node| json!(node.status)["nodeInfo"]["bootID"].clone();
    let last_boot = boot_of(&lab.node(&node.name).await);
    let recorder = lab.record_node(&node.name).await;

    node.reboot().await;

    gate::create_pod_that_stays_pending(&lab, "work").await;
    assert_the_agent_went_first(&node).await;
    assert!(!missed_the_gate(&node).await);
    let hold = &node.journal(&format!("-t {AGENT} DECISION=hold")).await[0];
    let kubelet = &node.journal("UNIT=kubelet.service").await[0];
    assert!(hold.sent() < kubelet.sent(), "{hold:#?} came after {kubelet:#?}");
    node.ready().await;
    let revisions = recorder.revisions().await;
    let of_this_boot: Vec<_> = revisions.iter().filter(|node| boot_of(node) != last_boot).collect();
    assert!(!of_this_boot.is_empty());
    for revision in of_this_boot {
        assert!(
            revision.has_taint(TAINT) && revision.condition_status(CONDITION) != Some("True"),
            "{revision:#?}"
        );
    }
    assert_eq!(lab.wait_pod("work", "there", |_| true).await["spec"]["nodeName"], Value::Null);

    gate::open(&lab, &node).await;
    lab.wait_pod("work", "running", is_ready).await;
}

#[tokio::test]
async fn with_the_api_server_down_kubelet_still_starts_and_the_node_converges_later() {
    let mut lab = Lab::for_systemd().await;
    gate::create_rule(&lab, json!({})).await;
    let mut node = released_node(&lab, "outage").await;
    lab.stop_api_server().await;

    node.reboot().await;

    let waited = assert_the_agent_went_first(&node).await;
    assert!(waited >= Duration::from_secs(10), "it gave up on the gate after only {waited:?}");
    assert!(missed_the_gate(&node).await);
    assert_eq!(node.property("kubelet", "ActiveState").await, "active");
    // Probes need no cluster, so someone at the console still gets an answer.
    let status = node.sh("node-readiness-agent status").await.stdout;
    assert!(
        status.contains(&format!("API server at {API_SERVER}")) && status.contains("/run/open"),
        "{status}"
    );

    lab.start_api_server().await;

    gate::close(&lab, &node).await;
    node.ready().await;
    gate::open(&lab, &node).await;
}

#[tokio::test]
async fn an_agent_that_cannot_start_does_not_keep_kubelet_back() {
    let lab = Lab::for_systemd().await;
    let mut node = lab.machine("broken").await;
    node.install_agent(gate::probes()).await;
    node.install_kubelet(&[]).await;
    node.write("/etc/node-readiness/probes.d/typo.yaml", "porbes: []").await;
    let setting = "[Service]\nEnvironment=NODE_READINESS_BOOT_ID_FILE=/etc/boot-id\n";
    node.write("/etc/systemd/system/node-readiness-agent.service.d/broken.conf", setting).await;

    node.reboot().await;

    node.wait_property("kubelet", "ActiveState", |state| state == "active").await;
    node.wait_log("cannot read the boot id").await;
    // systemd keeps trying, so the missing file is enough. A broken probe file stops no other.
    node.sh("echo one > /etc/boot-id").await.ok();
    node.wait_log("typo.yaml").await;
    lab.wait_condition(&node.name, CONDITION, "False").await;
}

#[tokio::test]
async fn wait_keeps_kubelet_back_on_a_local_probe_and_refuses_one_that_needs_kubelet() {
    let lab = Lab::for_systemd().await;
    let mut node = lab.machine("wait").await;
    let driver = json!({"condition": "example.com/Driver", "csi": {"driver": "disk.example.com"}});
    node.install_agent(json!({"probes": [gate::probe(), driver]})).await;
    node.install_kubelet(&[]).await;
    let refusal = node.sh("node-readiness-agent wait --for example.com/Driver --timeout 5m").await.err();
    assert!(refusal.contains("cluster"), "{refusal}");
    let wait = format!("/usr/bin/{AGENT} wait --for {CONDITION}");
    let timeout = node.sh(&format!("{wait} --timeout 1s")).await.err();
    assert!(timeout.contains("/run/open"), "{timeout}");
    node.drop_in("kubelet", &format!("ExecStartPre={wait} --timeout 5m\nTimeoutStartSec=6m")).await;

    node.begin_reboot().await;

    let waiting = async || node.journal("_SYSTEMD_UNIT=kubelet.service").await;
    eventually("wait to say what it waits for", waiting, |entries| !entries.is_empty()).await;
    assert_eq!(node.property("kubelet", "SubState").await, "start-pre");
    assert_eq!(lab.nodes().get_opt(&node.name).await.unwrap(), None);
    node.sh("touch /run/open").await.ok();
    node.ready().await;
    assert_eq!(node.property("kubelet", "NRestarts").await, "0");
}
