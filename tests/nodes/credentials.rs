//! The host agent's certificate: wrong, refused and renewed.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use harness::{NodeExt, Run, eventually, scratch};
use serde_json::json;

use crate::gate::{self, CONDITION, TAINT};
use crate::lab::{AGENT, Lab, Machine};

const KUBECONFIG: &str = "/etc/node-readiness/kubeconfig";

/// When the certificate in use expires, by the agent's metric.
async fn expiry(node: &Machine) -> Option<f64> {
    let metrics = node.sh("busybox wget -qO- http://127.0.0.1:9861/metrics").await.ok();
    let line = metrics
        .lines()
        .find(|line| line.starts_with("node_readiness_certificate_expiry_timestamp_seconds"))?;
    line.rsplit(' ').next()?.parse().ok()
}

#[tokio::test]
async fn a_refused_certificate_delays_kubelet_only_for_the_bound_and_a_good_one_needs_no_restart() {
    let lab = Lab::for_systemd().await;
    gate::create_rule(&lab, json!({})).await;
    let mut node = lab.machine("refused").await;
    node.install_agent(gate::probes()).await;
    node.install_kubelet(&[]).await;
    node.sh("echo NODE_READINESS_GATE_TIMEOUT=2s >>/etc/default/node-readiness-agent").await.ok();
    let good = lab.host_identity(&node.name).config();
    let stranger = rcgen::generate_simple_self_signed([]).unwrap();
    let mut bad = good.clone();
    bad["users"][0]["user"] = json!({
        "client-certificate-data": BASE64_STANDARD.encode(stranger.cert.pem()),
        "client-key-data": BASE64_STANDARD.encode(stranger.signing_key.serialize_pem()),
    });
    node.write(KUBECONFIG, bad).await;

    node.reboot().await;

    assert_eq!(node.property(AGENT, "ActiveState").await, "active");
    node.wait_log("the gate was missed").await;
    node.wait_log("kubectl readiness enroll").await;
    assert!(node.ready().await.condition(CONDITION).is_none());
    let process = node.property(AGENT, "InvocationID").await;

    node.write(KUBECONFIG, good).await;

    gate::close(&lab, &node).await;
    assert_eq!(node.property(AGENT, "InvocationID").await, process);
}

#[tokio::test]
async fn given_kubelets_kubeconfig_the_agent_names_the_cause_and_the_cure() {
    let lab = Lab::for_systemd().await;
    gate::create_rule(&lab, json!({})).await;
    let node = lab.machine("borrowed").await;
    node.install_agent(gate::probes()).await;
    let settings = "KUBECONFIG=/etc/kubernetes/kubelet.conf\nNODE_READINESS_GATE_TIMEOUT=1s\n";
    node.write("/etc/default/node-readiness-agent", settings).await;

    node.join(&[TAINT]).await;

    let complaint = node.wait_log("kubelet's").await;
    assert!(complaint.message().contains("kubectl readiness enroll"), "{complaint:#?}");
    assert!(complaint.field("PRIORITY") <= "4", "{complaint:#?}");
    node.wait_property(AGENT, "StatusText", |line| line.contains("kubelet's")).await;
}

#[tokio::test]
async fn a_certificate_near_its_end_is_a_warning_and_a_renewed_one_is_used_without_a_restart() {
    let lab = Lab::for_systemd().await;
    gate::create_rule(&lab, json!({})).await;
    let node = lab.machine("renewal").await;
    let folder = scratch();
    let file = folder.path().join("kubeconfig");
    let (key, request) = (folder.path().join("key"), folder.path().join("request"));
    let openssl =
        Run::new("openssl").args("req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split(' '));
    let subject = format!("/O=node-readiness:agents/CN=node-readiness:agent:{}", node.name);
    openssl.args(["-subj", &subject, "-keyout"]).arg(&key).arg("-out").arg(&request).await.ok();
    let enroll = async |flags: &[&str]| {
        lab.plugin(["enroll", &node.name, "--csr"])
            .arg(&request)
            .arg("--output")
            .arg(&file)
            .args(flags)
            .await
            .ok();
        fs::read_to_string(&file).unwrap()
    };
    node.install_agent(gate::probes()).await;
    let short_lived = enroll(&["--duration", "1h", "--renew-before", "1m"]).await;
    assert!(!short_lived.contains("client-key-data"), "the key stays on the node");
    node.receive(&key, "/etc/node-readiness/agent.key").await;
    node.write(KUBECONFIG, &short_lived).await;
    // The agent needs a Node, and no kubelet.
    lab.create_node(&node.name, &[], &[]).await;
    node.sh(&format!("systemctl start {AGENT}")).await.ok();
    gate::close(&lab, &node).await;
    assert_eq!(node.wait_log("expires").await.field("PRIORITY"), "4");
    let first = expiry(&node).await.expect("no expiry metric");
    let process = node.property(AGENT, "InvocationID").await;

    assert_eq!(enroll(&["--renew-before", "1m"]).await, short_lived, "it was not due");
    node.write(KUBECONFIG, enroll(&["--renew-before", "720h"]).await).await;

    let a_month = 720.0 * 3600.0;
    eventually("a later expiry", async || expiry(&node).await, |now| *now > Some(first + a_month)).await;
    gate::open(&lab, &node).await;
    assert_eq!(node.property(AGENT, "InvocationID").await, process);
}
