//! The earlier release brings each node of the fleet into its state.

use std::path::{Path, PathBuf};
use std::{env, fs};

use harness::fleet::{
    CNI, DRIVER, ESCALATION, FIRST, FLAPS, FORMAT_2, FORMAT_3, Fleet, LOG, PCI, PROVE, REPAIR, SUCCESSOR,
    nodes_in,
};
use harness::{Cluster, Daemon, Run, rule, sysfs};
use serde_json::{Value, json};

pub const AGENT: &str = "node-readiness-agent";
pub const SHIM: &str = "node-readiness-shim";
pub const PLUGIN: &str = "kubectl-readiness";
pub const BOOT: &str = "second-boot";

/// A part of the earlier release.
pub fn old(name: &str) -> PathBuf {
    let folder = env::var_os("NODE_READINESS_TEST_OLD").filter(|folder| !folder.is_empty());
    let folder = folder.expect("name the earlier release's folder: make test-upgrade OLD=dir");
    let path = Path::new(&folder).join(name);
    assert!(path.exists(), "{} is missing; tests/fixtures/README.md says what OLD holds", path.display());
    path
}

pub async fn start() -> (Fleet, Daemon) {
    let cluster = Cluster::private().without_chart().start().await;
    cluster.install_chart_from(&old("deploy/chart"), &json!({})).await;
    let shim = cluster.shim().program(old(SHIM)).start().await;
    let is_older = Run::new(old(AGENT)).arg("--version").await.ok().contains(" 0.2.");
    let format = if is_older { FORMAT_2 } else { FORMAT_3 };
    let mut fleet = Fleet::new(&cluster, format);
    // A startup is recorded only for a rule that is older than the Node.
    create_rules(&cluster).await;
    if format.has("unproved") {
        let pool = |pool| json!({"matchLabels": {"pool": pool}});
        cluster
            .create_rule(rule("prove", "example.com/Test", json!({"nodeSelector": pool("proving")})))
            .await;
        let spec = json!({"nodeSelector": pool("flapping"), "maxHeld": 2, "quarantine": {"holds": 1, "within": "24h"}});
        cluster.create_rule(rule("flaps", "example.com/GPU", spec)).await;
        for (name, condition, label) in
            [("pci", "example.com/PCI", "hardware"), ("emergency", "example.com/GPU", "emergency")]
        {
            cluster.create_rule(rule(name, condition, json!({"nodeSelector": pool(label)}))).await;
        }
        fleet.sysfs().plug(2, sysfs::GPU);
    }
    for member in format.members {
        let taints: &[_] = match member.state() {
            "booting" | "bootstrapped" => &[CNI],
            "unescalated" => &[REPAIR],
            "succeeding" => &[DRIVER, SUCCESSOR],
            "waiting" => &[FIRST],
            "unproved" | "proved" => &[PROVE],
            _ => &[],
        };
        cluster.create_node(member.name, &[("pool", member.pool)], taints).await;
    }
    let plugin = || Run::new(old(PLUGIN)).env("KUBECONFIG", &cluster.admin().kubeconfig);
    let release = |state| plugin().arg("release").args(nodes_in(state));
    release("overridden").args(["--rule=gpu", "--for=24h", "--reason=a repair"]).await.ok();

    let completing = [nodes_in("bootstrapped"), nodes_in("retainted")].concat();
    completing.iter().for_each(|node| fleet.set_file(node, "cni", true));
    let (log, rotated) =
        (fleet.log("rotated-daemonset"), fleet.log("rotated-daemonset").with_extension("new"));
    fs::rename(&log, &rotated).unwrap();
    fs::write(&log, "started\nlost 1\n").unwrap();
    fleet.run(&nodes_in("rebooted"), &old(AGENT), "first-boot").await;

    // These must find the slots taken, or the successor created.
    let late = ["deferred", "unescalated", "succeeding"].map(nodes_in).concat();
    let early = Vec::from_iter(format.nodes().into_iter().filter(|node| !late.contains(node)));
    fleet.run(&early, &old(AGENT), BOOT).await;
    fleet.wait_slots("held").await;
    cluster.wait_condition("escalated-host", ESCALATION, "False").await;
    for node in completing {
        wait_annotation(&cluster, node, "bootstrap-completed-").await;
        fleet.set_file(node, "cni", false);
        cluster.wait_condition(node, "example.com/CNI", "False").await;
    }
    for node in nodes_in("rebooted") {
        cluster.wait_released(node, CNI).await;
    }

    for node in ["failed", "rotated", "acknowledged", "stalled", "counted"].map(nodes_in).concat() {
        cluster.wait_held(node, LOG).await;
    }
    fs::rename(&rotated, &log).unwrap();
    plugin()
        .args(["acknowledge", "acknowledged-host", "--condition=example.com/Log", "--reason=reseated"])
        .await
        .ok();
    cluster.wait_released("acknowledged-host", LOG).await;

    let selector = json!({"matchLabels": {"pool": "driver"}, "unlessBootstrappedBy": "driver"});
    let spec = json!({"enforcementMode": "bootstrap-only", "nodeSelector": selector});
    let successor = cluster.create_rule(rule("driver-v2", "example.com/GPU", spec)).await;
    wait_annotation(&cluster, "retainted-daemonset", &format!("bootstrap-completed-{successor}")).await;
    cluster.add_taint("retainted-daemonset", DRIVER).await;
    wait_annotation(&cluster, "retainted-daemonset", "taintBackSince").await;

    fleet.run(&late, &old(AGENT), BOOT).await;
    cluster.wait_released("succeeding-host", DRIVER).await;
    release("succeeding").args(["--rule=driver-v2", "--for=24h", "--reason=a look"]).await.ok();
    release("succeeding").args(["--rule=driver", "--for=23h", "--reason=another look"]).await.ok();
    wait_annotation(&cluster, "succeeding-host", "Overridden").await;
    wait_annotation(&cluster, "waiting-host", "awaits a first verdict").await;
    if format.has("unproved") {
        cluster.wait_condition("reduced-host", "example.com/PCI", "True").await;
        fleet.sysfs().unplug(2);
        cluster.wait_held("reduced-host", PCI).await;
        cluster.wait_held("opened-daemonset", "readiness.k8s.io/emergency").await;
        plugin().args(["release", "--all", "--rule=emergency", "--for=24h", "--reason=a typo"]).await.ok();
        cluster.wait_released("opened-daemonset", "readiness.k8s.io/emergency").await;
        cluster.wait_condition("unproved-host", "example.com/Test", "False").await;
        cluster.wait_released("proved-daemonset", PROVE).await;
        plugin()
            .args([
                "recheck",
                "proved-daemonset",
                "--condition=example.com/Test",
                "--reason=a doubt",
                "--force",
            ])
            .await
            .ok();
        cluster.wait_released("proved-daemonset", PROVE).await;
        for ends in [true, false] {
            fleet.set_file("quarantined-host", "gpu", false);
            cluster.wait_held("quarantined-host", FLAPS).await;
            wait_annotation(&cluster, "quarantined-host", r#"\"quarantined\""#).await;
            fleet.set_file("quarantined-host", "gpu", true);
            cluster.wait_condition("quarantined-host", "example.com/GPU", "True").await;
            if ends {
                plugin()
                    .args(["acknowledge", "quarantined-host", "--rule=flaps", "--reason=reseated"])
                    .await
                    .ok();
                cluster.wait_released("quarantined-host", FLAPS).await;
            }
        }
    }
    wait_for_status(&cluster).await;
    (fleet, shim)
}

async fn create_rules(cluster: &Cluster) {
    let (gpu, cni) = ("example.com/GPU", "example.com/CNI");
    let is_true = |name| json!({"type": format!("example.com/{name}"), "requiredStatus": "True"});
    let trial = json!({
        "dryRun": true, "conditionPolicy": "anyOf", "holdAfter": "30s", "releaseAfter": "2m",
        "conditions": [
            is_true("GPU"),
            {"type": "example.com/Broken", "requiredStatus": "False", "defaultStatus": "True", "maxAge": "5m"},
        ],
        "taint": {"key": "readiness.k8s.io/trial", "value": "yes", "effect": "NoExecute"},
    });
    let escalate =
        json!({"after": "1s", "condition": ESCALATION, "status": "False", "maxNodes": 1, "per": "12h"});
    let for_autoscaler = json!({"key": "status-taint.cluster-autoscaler.kubernetes.io/readiness-patient", "effect": "NoSchedule"});
    for (name, pool, condition, mut spec) in [
        ("gpu", "a", gpu, json!({"maxHeld": 2})),
        ("cni", "a", cni, json!({"enforcementMode": "bootstrap-only", "recheckOnReboot": true})),
        ("paused", "a", gpu, json!({"suspend": true})),
        ("trial", "a", "", trial),
        ("log", "logs", "", json!({"conditions": (["Log", "LogWindow", "LogCount"].map(is_true))})),
        ("repair", "repair", gpu, json!({"maxHeld": "50%", "escalate": escalate})),
        ("patient", "repair", gpu, json!({"holdAfter": "1h", "taint": for_autoscaler})),
        ("driver", "driver", cni, json!({"enforcementMode": "bootstrap-only"})),
        ("first", "slow", cni, json!({})),
        ("slow", "slow", "example.com/Slow", json!({})),
    ] {
        let zone = json!({"key": "zone", "operator": "NotIn", "values": ["b"]});
        spec["nodeSelector"] = json!({"matchLabels": {"pool": pool}, "matchExpressions": [zone]});
        cluster.create_rule(rule(name, condition, spec)).await;
    }
}

/// Waits for `text` in the key or the value of an annotation.
async fn wait_annotation(cluster: &Cluster, node: &str, text: &str) {
    cluster.wait_node(node, text, |node| json!(node.metadata.annotations).to_string().contains(text)).await;
}

pub async fn wait_for_status(cluster: &Cluster) {
    let summary = json!({"matched": 12, "held": 2, "deferred": 2, "released": 8, "failed": 0});
    let counts = summary.as_object().unwrap();
    let has_it = |rule: &Value| counts.iter().all(|(name, count)| rule["status"]["summary"][name] == *count);
    cluster.wait_rule("gpu", "the whole fleet in its status", has_it).await;
}
