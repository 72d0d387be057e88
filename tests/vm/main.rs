//! What only a kernel of its own can show: cgroup v2, AppArmor, its own faults and a real power cycle. Run with `make test-vm`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod guest;
mod hardware;
mod kernel;

use harness::{Cluster, NodeExt, eventually_within, rule};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use crate::guest::{API_SERVER, Guest, NAME, PATIENCE};

const AGENT: &str = "node-readiness-agent";
const TAINT: &str = "readiness.k8s.io/gate";
const OPEN: &str = "example.com/Open";

async fn cluster(mut values: Value) -> Cluster {
    values["image"] = json!({"repository": "localhost/node-readiness", "tag": "lab"});
    values["apiServer"] = json!({"host": API_SERVER, "port": 443});
    values["shim"] = json!({"nodeSelector": {"runs": "nowhere"}});
    // No node controller runs here to lift the taint that this plugin gives every new Node.
    let options = Cluster::private().api_server_arg("--disable-admission-plugins=TaintNodesByCondition");
    options.controllers().values(values).start().await
}

/// A cluster whose one rule holds a node, in each boot, until it has `/run/open`.
async fn gated_cluster(values: Value) -> Cluster {
    let cluster = cluster(values).await;
    let selector = json!({"matchLabels": {"kubernetes.io/os": "linux"}});
    let spec =
        json!({"nodeSelector": selector, "enforcementMode": "bootstrap-only", "recheckOnReboot": true});
    cluster.create_rule(rule("gate", OPEN, spec)).await;
    cluster
}

/// The gate's probe, and some that a confined agent might be kept from. All but the first pass on a healthy node.
fn probes() -> Vec<Value> {
    vec![
        json!({"condition": OPEN, "file": {"path": "/run/open"}, "interval": "1s"}),
        json!({"condition": "example.com/Unit", "systemd": {"unit": "containerd.service"}}),
        json!({"condition": "example.com/Process", "process": {"name": "containerd"}}),
        json!({"condition": "example.com/Mount", "mount": {"path": "/sys/fs/cgroup", "type": "cgroup2"}}),
        json!({"condition": "example.com/Disk", "mount": {"path": "/var/lib", "orParent": true, "writable": true}}),
        json!({"condition": "example.com/Memory", "memory": {"minTotal": "1Gi"}}),
    ]
}

async fn wait_node(cluster: &Cluster, what: &str, accept: impl Fn(&Node) -> bool) -> Node {
    let look = async || cluster.nodes().get(NAME).await.ok();
    eventually_within(PATIENCE, what, look, |node| node.as_ref().is_some_and(&accept)).await.unwrap()
}

/// Waits until every probe but the gate's passes, and then opens the gate.
async fn see_it_held_and_release_it(cluster: &Cluster, guest: &Guest, probes: &[Value]) -> Node {
    let status = |node: &Node, probe: &Value| {
        node.condition_status(probe["condition"].as_str().unwrap()).map(String::from)
    };
    let node = wait_node(cluster, "the probes", |node| {
        node.condition_status(OPEN) == Some("False")
            && probes[1..].iter().all(|it| status(node, it).as_deref() == Some("True"))
    });
    assert!(node.await.has_taint(TAINT));
    guest.sh("touch /run/open").await;
    wait_node(cluster, "the release", |node| !node.has_taint(TAINT)).await
}

#[tokio::test]
async fn the_daemon_set_works_under_cgroup_v2_and_the_runtimes_apparmor_profile() {
    let cluster = gated_cluster(json!({"probes": probes()})).await;
    let guest = Guest::boot(&cluster).await;
    guest.join(TAINT).await;

    see_it_held_and_release_it(&cluster, &guest, &probes()).await;

    let pid = guest.sh(&format!("pidof {AGENT}")).await;
    assert_eq!(
        guest.sh(&format!("cat /proc/{pid}/attr/current")).await,
        "cri-containerd.apparmor.d (enforce)"
    );
    let limit = guest.sh(&format!("cat /sys/fs/cgroup$(sed s/^0:://  /proc/{pid}/cgroup)/memory.max")).await;
    assert_eq!(limit, (128 << 20).to_string());
    guest.wait_for(&format!("journalctl -t {AGENT} DECISION=release | grep {TAINT}")).await;
}

#[tokio::test]
async fn the_unit_works_beside_apparmor_and_its_gate_stays_closed_across_a_power_cut() {
    let cluster = gated_cluster(json!({"agent": {"enabled": false}})).await;
    let mut guest = Guest::boot(&cluster).await;
    let cat =
        |name: &str, path: &str| json!({"condition": name, "exec": {"command": ["/opt/confined/cat", path]}});
    let mut probes = probes();
    probes.push(cat("example.com/Allowed", "/run/allowed"));
    let denied = cat("example.com/Denied", "/etc/hostname");
    guest.sh("dpkg --install /opt/lab/agent.deb; touch /run/allowed").await;
    guest.write_kubeconfig("/etc/node-readiness/kubeconfig", cluster.host_identity(NAME)).await;
    guest
        .write(
            "/etc/node-readiness/probes.d/test.yaml",
            json!({"probes": ([&probes[..], &[denied]].concat())}),
        )
        .await;
    guest.join(TAINT).await;
    let released = see_it_held_and_release_it(&cluster, &guest, &probes).await;
    // The unit's sandbox does not keep a program from entering its profile.
    let confined = |node: &Node| {
        json!(node.condition("example.com/Denied"))["message"].to_string().contains("Permission denied")
    };
    wait_node(&cluster, "AppArmor's denial", confined).await;
    assert_eq!(
        guest.sh(&format!("cat /sys/fs/cgroup/system.slice/{AGENT}.service/memory.low")).await,
        (32 << 20).to_string()
    );
    guest.sh("sync").await;
    let recorder = cluster.record_node(NAME).await;

    guest.cycle_power().await;

    let boot_of = |node: &Node| json!(node.status)["nodeInfo"]["bootID"].clone();
    let is_new_boot = |node: &Node| boot_of(node) != boot_of(&released);
    wait_node(&cluster, "Ready again", |node| {
        is_new_boot(node) && node.condition_status("Ready") == Some("True")
    })
    .await;
    for revision in recorder.revisions().await.iter().filter(|node| is_new_boot(node)) {
        assert!(
            revision.has_taint(TAINT) && revision.condition_status(OPEN) != Some("True"),
            "{revision:#?}"
        );
    }
    guest.sh("touch /run/allowed").await;
    see_it_held_and_release_it(&cluster, &guest, &probes).await;
    assert_eq!(recorder.taint_history(TAINT).await, [false, true, false]);
}
