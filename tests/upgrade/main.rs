//! Upgrades from a real earlier release. Run with `make test-upgrade OLD=dir`; see `tests/fixtures/README.md`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod old_fleet;
mod override_all;

use std::fs;
use std::path::{Path, PathBuf};

use harness::fleet::{FORMAT_1, FORMAT_2, Fleet, SUCCESSOR};
use harness::{Cluster, Daemon, RULES, Run, binary, eventually, repo};
use old_fleet::{AGENT, BOOT, PLUGIN, SHIM, old, wait_for_status};
use serde_json::json;

/// Installs a chart, and replaces the shim as its Deployment would.
async fn install(cluster: &Cluster, chart: &Path, shim: &mut Daemon, program: PathBuf) {
    cluster.install_chart_from(chart, &json!({})).await;
    shim.terminate().await;
    let erase = json!({"status": {"summary": null}});
    cluster.rest().merge_patch(&format!("{RULES}/gpu/status"), &erase).await.unwrap();
    *shim = cluster.shim().program(program).start().await;
    wait_for_status(cluster).await;
}

/// The CRD, the chart, the agents.
async fn upgrade(fleet: &mut Fleet, shim: &mut Daemon) {
    let cluster = fleet.cluster.clone();
    let apply = cluster.kubectl(["apply", "--server-side", "--force-conflicts", "-f"]);
    apply.arg(repo("deploy/chart/crds")).await.ok();
    install(&cluster, &repo("deploy/chart"), shim, binary(SHIM)).await;

    // Half at a time, so that old and new agents share the budget.
    let (first, second): (Vec<_>, Vec<_>) =
        fleet.format.nodes().into_iter().partition(|it| it.ends_with("host"));
    fleet.run(&first, &binary(AGENT), BOOT).await;
    // Until a release is made, today's programs have the last one's version.
    let version = async |program| Run::new(program).arg("--version").await.ok();
    let are_mixed = version(old(AGENT)).await != version(binary(AGENT)).await;
    let doctor = cluster.plugin(["doctor"]).await.stdout;
    assert_eq!(doctor.contains("mixed versions: "), are_mixed, "{doctor}");
    fleet.run(&second, &binary(AGENT), BOOT).await;
    wait_for_status(&cluster).await;
}

#[tokio::test]
async fn an_upgrade_moves_no_taint_and_each_node_carries_on() {
    let (mut fleet, mut shim) = old_fleet::start().await;
    let (recorder, slots) = (fleet.cluster.record_nodes("").await, fleet.slots().await);
    upgrade(&mut fleet, &mut shim).await;

    fleet.assert_nothing_moved(&recorder).await;
    assert_eq!(fleet.slots().await, slots);
    fleet.pass_the_slots_on().await;
    fleet.move_the_others_on(&binary(PLUGIN)).await;
}

/// The agents, then the chart. The CRD stays, as it does under `helm rollback`.
#[tokio::test]
async fn a_rollback_moves_no_taint_and_each_node_carries_on() {
    let (mut fleet, mut shim) = old_fleet::start().await;
    let (recorder, slots) = (fleet.cluster.record_nodes("").await, fleet.slots().await);
    upgrade(&mut fleet, &mut shim).await;
    fleet.run(&fleet.format.nodes(), &old(AGENT), BOOT).await;
    install(&fleet.cluster, &old("deploy/chart"), &mut shim, old(SHIM)).await;

    fleet.assert_nothing_moved(&recorder).await;
    assert_eq!(fleet.slots().await, slots);
    fleet.pass_the_slots_on().await;
    fleet.move_the_others_on(&old(PLUGIN)).await;
}

/// What it saves can become the fixtures of that release.
#[tokio::test]
async fn the_earlier_release_accepts_the_probe_fixtures_and_its_objects_are_saved() {
    for format in [FORMAT_1, FORMAT_2] {
        Run::new(old(PLUGIN)).arg("lint").arg(format.path("probes")).await.ok();
    }

    let (fleet, _shim) = old_fleet::start().await;
    let (cluster, folder) = (&fleet.cluster, Path::new(env!("CARGO_TARGET_TMPDIR")).join("fixtures"));
    fs::create_dir_all(&folder).unwrap();
    for (name, field, count) in [
        ("cni", "held", 2),
        ("trial", "failed", 0),
        ("paused", "failed", 0),
        ("log", "held", 4),
        ("repair", "held", 2),
        ("patient", "deferred", 2),
        ("driver-v2", "released", 2),
    ] {
        cluster.wait_rule(name, "its status", |rule| rule["status"]["summary"][field] == count).await;
    }
    let map = format!(
        "/api/v1/namespaces/{}/configmaps?fieldSelector=metadata.name%3Dreadiness-taints",
        cluster.namespace()
    );
    let look = async || cluster.rest().get(&map).await.unwrap().to_string();
    eventually("the ConfigMap", look, |map| map.contains(SUCCESSOR)).await;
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
