//! Upgrades from a real earlier release. Run with `make test-upgrade OLD=dir`; see `tests/fixtures/README.md`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::path::{Path, PathBuf};
use std::{env, fs};

use harness::fleet::{CNI, Fleet, GPU, all_nodes, assert_no_taint_moved, nodes_in};
use harness::{Cluster, Daemon, RULES, Run, binary, eventually, repo, rule};
use serde_json::json;

const AGENT: &str = "node-readiness-agent";
const BOOT: &str = "second-boot";

/// A part of the earlier release.
fn old(name: &str) -> PathBuf {
    let folder = env::var_os("NODE_READINESS_TEST_OLD").filter(|folder| !folder.is_empty());
    let folder = folder.expect("name the earlier release's folder: make test-upgrade OLD=dir");
    let path = Path::new(&folder).join(name);
    assert!(path.exists(), "{} is missing; tests/fixtures/README.md says what OLD holds", path.display());
    path
}

/// The earlier release brings each node into its state.
async fn old_fleet() -> (Fleet, Daemon) {
    let (agent, chart) = (old(AGENT), old("deploy/chart"));
    let cluster = Cluster::private().without_chart().start().await;
    cluster.install_chart_from(&chart, &json!({})).await;
    let shim = cluster.shim().program(old("node-readiness-shim")).start().await;
    let mut fleet = Fleet::new(&cluster);
    for node in all_nodes() {
        let taints: &[_] = if node.starts_with("boot") { &[CNI] } else { &[] };
        cluster.create_node(&node, &[("pool", "a")], taints).await;
    }
    let rules = [
        ("gpu", "example.com/GPU", json!({"maxHeld": 2})),
        ("cni", "example.com/CNI", json!({"enforcementMode": "bootstrap-only", "recheckOnReboot": true})),
        ("paused", "example.com/GPU", json!({"suspend": true})),
        (
            "trial",
            "",
            json!({
                "dryRun": true, "conditionPolicy": "anyOf", "holdAfter": "30s", "releaseAfter": "2m",
                "conditions": [
                    {"type": "example.com/GPU", "requiredStatus": "True"},
                    {"type": "example.com/Broken", "requiredStatus": "False", "defaultStatus": "True", "maxAge": "5m"},
                ],
                "taint": {"key": "readiness.k8s.io/trial", "value": "yes", "effect": "NoExecute"},
            }),
        ),
    ];
    for (name, condition, mut spec) in rules {
        spec["nodeSelector"] = json!({"matchLabels": {"pool": "a"}, "matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["b"]}]});
        cluster.create_rule(rule(name, condition, spec)).await;
    }
    let plugin = Run::new(old("kubectl-readiness")).env("KUBECONFIG", &cluster.admin().kubeconfig);
    plugin
        .arg("release")
        .args(nodes_in("overridden"))
        .args(["--rule=gpu", "--for=24h", "--reason=a repair"])
        .await
        .ok();

    nodes_in("bootstrapped").iter().for_each(|node| fleet.set_file(node, "cni", true));
    fleet.run(&nodes_in("rebooted"), &agent, "first-boot").await;
    let (deferred, others): (Vec<_>, Vec<_>) =
        all_nodes().into_iter().partition(|node| node.starts_with("deferred"));
    fleet.run(&others, &agent, BOOT).await;
    fleet.wait_slots(nodes_in("held")).await;
    for node in nodes_in("bootstrapped") {
        cluster.wait_released(&node, CNI).await;
        fleet.set_file(&node, "cni", false);
        cluster.wait_condition(&node, "example.com/CNI", "False").await;
    }
    for node in nodes_in("rebooted") {
        cluster.wait_released(&node, CNI).await;
    }
    fleet.run(&deferred, &agent, BOOT).await;
    wait_for_status(&cluster).await;
    (fleet, shim)
}

async fn wait_for_status(cluster: &Cluster) {
    let summary = json!({"matched": 12, "held": 2, "deferred": 2, "released": 8, "failed": 0});
    cluster
        .wait_rule("gpu", "the whole fleet in its status", |rule| rule["status"]["summary"] == summary)
        .await;
}

async fn upgrade_chart_and_shim(cluster: &Cluster, mut shim: Daemon) -> Daemon {
    let apply = cluster.kubectl(["apply", "--server-side", "--force-conflicts", "-f"]);
    apply.arg(repo("deploy/chart/crds")).await.ok();
    cluster.install_chart(&json!({})).await;
    shim.terminate().await;
    let erase = json!({"status": {"summary": null}});
    cluster.rest().merge_patch(&format!("{RULES}/gpu/status"), &erase).await.unwrap();
    let shim = cluster.shim().start().await;
    wait_for_status(cluster).await;
    shim
}

async fn upgrade(chart_first: bool) {
    let (mut fleet, mut shim) = old_fleet().await;
    let cluster = fleet.cluster.clone();
    let (recorder, slots) = (cluster.record_nodes("").await, fleet.slots().await);
    if chart_first {
        shim = upgrade_chart_and_shim(&cluster, shim).await;
    }
    // One node of each state at a time, so that old and new agents share the budget.
    let mode = if chart_first { "host" } else { "daemonset" };
    let (first, second): (Vec<_>, Vec<_>) = all_nodes().into_iter().partition(|node| node.ends_with(mode));
    fleet.run(&first, &binary(AGENT), BOOT).await;
    let doctor = cluster.plugin(["doctor"]).await.stdout;
    assert!(doctor.contains("mixed versions: "), "{doctor}");
    fleet.run(&second, &binary(AGENT), BOOT).await;
    wait_for_status(&cluster).await;
    let _shim = if chart_first { shim } else { upgrade_chart_and_shim(&cluster, shim).await };
    fleet.run(&first, &old(AGENT), BOOT).await;
    wait_for_status(&cluster).await;

    assert_no_taint_moved(&recorder).await;
    assert_eq!(fleet.slots().await, slots);
    fleet.pass_the_slots_on().await;
}

#[tokio::test]
async fn no_taint_moves_when_the_chart_goes_first_and_agents_are_rolled_back() {
    upgrade(true).await;
}

#[tokio::test]
async fn no_taint_moves_when_the_agents_go_first_and_are_rolled_back() {
    upgrade(false).await;
}

#[tokio::test]
async fn an_older_agent_leaves_a_rule_with_an_autoscaler_key_alone() {
    let cluster = Cluster::private().start().await;
    let key = "status-taint.cluster-autoscaler.kubernetes.io/readiness-disk";
    cluster
        .create_rule(rule("disk", "example.com/Disk", json!({"taint": {"key": key, "effect": "NoSchedule"}})))
        .await;
    for (node, status, taints) in [("passing", "True", &[key][..]), ("failing", "False", &[])] {
        cluster.create_node(node, &[("test", "disk")], taints).await;
        cluster.set_condition(node, "example.com/Disk", status).await;
        let recorder = cluster.record_node(node).await;
        let agent = cluster.agent(node).program(old(AGENT)).start().await;
        agent.wait_log("spec.taint.key").await;
        assert_eq!(recorder.taint_history(key).await, [!taints.is_empty()]);
    }
}

#[tokio::test]
async fn an_older_agent_holds_no_node_for_a_percentage_or_a_successor_and_passes_over_escalate() {
    let cluster = Cluster::private().start().await;
    let selector = json!({"matchLabels": {"test": "successor"}, "unlessBootstrappedBy": "old"});
    for (name, spec, complaint) in [
        ("percent", json!({"maxHeld": "30%"}), Some("30%")),
        (
            "successor",
            json!({"enforcementMode": "bootstrap-only", "nodeSelector": selector}),
            Some("unlessBootstrappedBy"),
        ),
        ("escalating", json!({"escalate": {"after": "1s"}}), None),
    ] {
        cluster.create_rule(rule(name, "example.com/Missing", spec)).await;
        cluster.create_node(name, &[("test", name)], &[]).await;
        let recorder = cluster.record_node(name).await;
        let agent = cluster.agent(name).program(old(AGENT)).start().await;
        agent.wait_log(complaint.unwrap_or("holding with")).await;
        let was_held = recorder.taint_history(&format!("readiness.k8s.io/{name}")).await.contains(&true);
        assert_eq!(was_held, complaint.is_none(), "{name}");
    }
}

/// What it saves can become the fixtures of that release.
#[tokio::test]
async fn the_earlier_release_accepts_the_probe_fixtures_and_its_objects_are_saved() {
    let probes = repo("tests/fixtures/format-1/probes");
    Run::new(old("kubectl-readiness")).arg("lint").arg(probes).await.ok();

    let (fleet, _shim) = old_fleet().await;
    let (cluster, folder) = (&fleet.cluster, Path::new(env!("CARGO_TARGET_TMPDIR")).join("fixtures"));
    fs::create_dir_all(&folder).unwrap();
    for (name, field, count) in [("cni", "held", 2), ("trial", "failed", 0), ("paused", "failed", 0)] {
        cluster.wait_rule(name, "its status", |rule| rule["status"]["summary"][field] == count).await;
    }
    let map = format!(
        "/api/v1/namespaces/{}/configmaps?fieldSelector=metadata.name%3Dreadiness-taints",
        cluster.namespace()
    );
    let look = async || cluster.rest().get(&map).await.unwrap().to_string();
    eventually("the ConfigMap", look, |map| map.contains(GPU)).await;
    for (name, path) in
        [("nodes", "/api/v1/nodes"), ("rules", RULES), ("leases", &fleet.leases_path()), ("configmaps", &map)]
    {
        let mut items = cluster.rest().get(path).await.unwrap()["items"].take();
        for item in items.as_array_mut().unwrap() {
            item["metadata"].as_object_mut().unwrap().remove("managedFields");
        }
        fs::write(folder.join(name).with_extension("json"), format!("{items:#}\n")).unwrap();
    }
}
