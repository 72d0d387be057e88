//! The `nvidia` preset on lines about several GPUs, and what becomes of a failure when its patterns are upgraded.

use std::{
    fs,
    time::{Instant, SystemTime},
};

use harness::{Journald, binary, eventually, yaml};
use probe_config::presets::Preset;
use serde_json::json;

use super::*;

const NO_ACTION: &str = "154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)";
const RESET: &str = "154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)";
const TIMEOUT: &str = "119, pid=4077, name=python, Timeout waiting for RPC from GSP0";

fn xid(bus: &str, text: &str) -> String {
    format!("NVRM: Xid (PCI:0000:{bus}:00): {text}")
}

/// GPUHealthy's patterns, on another log than the kernel's.
fn preset(scene: &Scene, from: Value) -> Value {
    let mut log = yaml(Preset::Nvidia.text())["probes"][0]["log"].take();
    log["from"] = from;
    file_of(probe(scene, log))
}

/// Those of release 0.2.0, in short.
fn earlier_preset(scene: &Scene) -> Value {
    let pattern = |xids| json!({"matches": format!(r"^NVRM: Xid \([^)]+\): (?:{xids}),")});
    let patterns = [pattern("48|63"), pattern("119")];
    file_of(probe(scene, json!({"from": "journal", "patterns": patterns, "clearedBy": null})))
}

#[tokio::test]
async fn when_one_gpu_needs_no_more_action_only_its_failure_ends_also_after_a_restart_with_no_log() {
    let scene = Scene::new().await;
    let mut agent = start(&scene, json!({})).await;
    reload(&scene, &agent, preset(&scene, json!(scene.file("log")))).await;
    let lost = "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.";
    append(&scene, &[lost, &xid("3b", RESET), &xid("5e", TIMEOUT), &xid("86", RESET)].join("\n"));
    shows(&scene, "False", &format!("{} (also failing: 0000:3b:00, 0000:5e:00)", xid("86", RESET))).await;
    eventually("the bookmark", async || record(&scene).await, |record| record.contains("0000:86:00")).await;

    agent.kill();
    fs::write(scene.file("log"), "").unwrap();
    append(&scene, &[xid("86", NO_ACTION), xid("af", NO_ACTION)].join("\n"));
    restart(&scene, &mut agent).await;
    shows(&scene, "False", &format!("{} (also failing: 0000:3b:00)", xid("5e", TIMEOUT))).await;
    append(&scene, &xid("5e", NO_ACTION));
    shows(&scene, "False", lost).await;
    assert_eq!(scene.taint_history().await, [false, true]);

    append(&scene, &xid("3b", NO_ACTION));
    scene.released().await;
    restart(&scene, &mut agent).await;
    assert_eq!(scene.taint_history().await, [false, true, false]);
    append(&scene, &xid("5e", TIMEOUT));
    scene.held().await;
}

/// An agent with the earlier patterns, on a node that these lines hold.
async fn held_by(scene: &Scene, journald: &Journald, lines: &[String], shown: &str) -> Agent {
    journald.write(lines.to_vec()).await;
    let launch = scene.launch().program(journald.beside(&binary("node-readiness-agent")));
    let agent = launch.probes(earlier_preset(scene)).start().await;
    shows(scene, "False", shown).await;
    scene.add_rule(json!({})).await;
    scene.held().await;
    agent
}

/// Leaves on the Node what release 0.2.0 would have: a bookmark only for a failure, and no position.
async fn upgrade(scene: &Scene, agent: &mut Agent) {
    agent.kill();
    let mut stored: Value = serde_json::from_str(&record(scene).await).unwrap();
    let bookmark = stored["bookmarks"][CONDITION].take();
    stored["bookmarks"] = match &bookmark["failure"] {
        Value::Null => json!({}),
        failure => json!({CONDITION: {"source": bookmark["source"], "failure": failure}}),
    };
    let patch = json!({"metadata": {"annotations": {"readiness.k8s.io/agent": stored.to_string()}}});
    scene.rest().merge_patch(&format!("/api/v1/nodes/{}", scene.name), &patch).await.unwrap();
    agent.write_probes(preset(scene, json!("journal")));
    // The journal's times go by this machine's boot.
    agent.set_boot_time(SystemTime::now() - agent::probes::clock::uptime());
    restart(scene, agent).await;
}

#[tokio::test]
async fn an_upgrade_does_not_fail_a_node_for_the_rest_of_an_acknowledged_incident() {
    let (scene, journald) = (Scene::new().await, Journald::start().await);
    let mut agent = held_by(&scene, &journald, &[xid("3b", TIMEOUT), xid("3b", RESET)], TIMEOUT).await;
    // The Node has the times of the boot and of an acknowledgement in whole seconds.
    let written = Instant::now();
    eventually("a later second", async || written.elapsed().as_secs(), |seconds| *seconds >= 3).await;
    acknowledge(&scene).await.ok();
    scene.released().await;
    upgrade(&scene, &mut agent).await;
    restart(&scene, &mut agent).await;
    assert_eq!(scene.taint_history().await, [false, true, false]);
    journald.write([xid("3b", RESET), "stored".into()]).await;
    shows(&scene, "False", RESET).await;
}

#[tokio::test]
async fn an_upgrade_ends_a_false_alarm_and_no_failure_that_is_still_right() {
    let (error, repair) = (xid("3b", "48, An uncorrectable error"), xid("3b", "63, Row Remapper: New row"));
    for (lines, is_vacuumed, stands) in [
        (vec![error.clone(), repair.clone()], false, true),
        (vec![error.clone()], true, true),
        (vec![repair], false, false),
    ] {
        let (scene, journald) = (Scene::new().await, Journald::start().await);
        let mut agent = held_by(&scene, &journald, &lines, lines.last().unwrap()).await;
        if is_vacuumed {
            journald.sh("journalctl --rotate; journalctl --vacuum-time=1us").await.ok();
            journald.write(["harmless".into()]).await;
        }
        upgrade(&scene, &mut agent).await;
        if stands {
            shows(&scene, "False", &error).await;
            assert_eq!(scene.taint_history().await, [false, true]);
        } else {
            scene.released().await;
        }
    }
}
