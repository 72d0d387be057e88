//! Only a change of the pattern that matched can change what a line means.

use std::fs;

use harness::{Sandbox, binary, eventually};
use serde_json::json;

use super::*;

fn patterns(all: &[&str]) -> Value {
    all.iter().map(|matches| json!({"matches": matches})).collect()
}

#[tokio::test]
async fn adding_a_pattern_neither_ends_a_failure_nor_brings_an_acknowledged_one_back() {
    for window in [json!(null), json!("1h")] {
        let scene = Scene::new().await;
        let with =
            |all: &[&str]| file_of(probe(&scene, json!({"within": window, "patterns": patterns(all)})));
        let mut agent = start(&scene, json!({"within": window})).await;
        append(&scene, "bad 1");
        shows(&scene, "False", "bad 1").await;
        reload(&scene, &agent, with(&["^worse", "^bad"])).await;
        assert_eq!(scene.taint_history().await, [false, true]);
        acknowledge(&scene).await.ok();
        scene.released().await;
        reload(&scene, &agent, with(&["^worst", "^worse", "^bad"])).await;
        restart(&scene, &mut agent).await;
        assert_eq!(scene.taint_history().await, [false, true, false]);
    }
}

#[tokio::test]
async fn a_new_pattern_judges_the_past_and_the_old_ones_do_not() {
    let scene = Scene::new().await;
    let with = |all: &[&str]| file_of(probe(&scene, json!({"patterns": patterns(all)})));
    let agent = start(&scene, json!({"ignore": "but harmless"})).await;
    append(&scene, "bad\ngood\nworst 1\nbad, but harmless\nworse 2");
    eventually("the lines", async || record(&scene).await, |record| record.contains("endedThrough")).await;
    reload(&scene, &agent, with(&["^bad", "^unrelated"])).await;
    shows(&scene, "True", "").await;
    reload(&scene, &agent, with(&["^bad", "^worst"])).await;
    shows(&scene, "False", "worst 1").await;
}

#[tokio::test]
async fn a_line_is_judged_again_when_its_pattern_changes_even_if_the_log_has_gone() {
    let scene = Scene::new().await;
    let with = |all: &[&str]| file_of(probe(&scene, json!({"patterns": patterns(all)})));
    let agent = start(&scene, json!({"patterns": patterns(&["^bad", "^worse"])})).await;
    append(&scene, "bad 1\nworse 2");
    shows(&scene, "False", "worse 2").await;
    fs::write(scene.file("log"), "").unwrap();
    reload(&scene, &agent, with(&["^bad", r"^worse \d"])).await;
    shows(&scene, "False", "worse 2").await;
    reload(&scene, &agent, with(&["^bad"])).await;
    assert_eq!(scene.taint_history().await, [false, true], "the earlier line still stands");
    reload(&scene, &agent, with(&["^bad 2"])).await;
    scene.released().await;
}

#[tokio::test]
async fn a_failure_and_its_acknowledgement_outlast_a_change_of_labels_and_a_copy_of_the_log() {
    let scene = Scene::new().await;
    let mut selective = probe(&scene, json!({}));
    selective["nodeSelector"] = json!({"matchExpressions": [{"key": "away", "operator": "DoesNotExist"}]});
    let mut agent = start(&scene, json!({})).await;
    reload(&scene, &agent, file_of(selective)).await;
    let blip = async |agent: &mut Agent| {
        let path = format!("/api/v1/nodes/{}", scene.name);
        scene.rest().merge_patch(&path, &json!({"metadata": {"labels": {"away": "yes"}}})).await.unwrap();
        scene.wait_node(&scene.name, "no condition", |node| node.condition(CONDITION).is_none()).await;
        restart(&scene, agent).await;
        scene.rest().merge_patch(&path, &json!({"metadata": {"labels": {"away": null}}})).await.unwrap();
    };
    append(&scene, "bad 1");
    shows(&scene, "False", "bad 1").await;
    fs::write(scene.file("log"), "").unwrap();
    blip(&mut agent).await;
    shows(&scene, "False", "bad 1").await;

    append(&scene, "bad 2");
    shows(&scene, "False", "bad 2").await;
    acknowledge(&scene).await.ok();
    shows(&scene, "True", "").await;
    fs::copy(scene.file("log"), scene.file("copy")).unwrap();
    fs::rename(scene.file("copy"), scene.file("log")).unwrap();
    blip(&mut agent).await;
    shows(&scene, "True", "").await;
    settle(&scene, &agent).await;
    assert!(!scene.node(&scene.name).await.has_taint(&scene.taint));
}

#[tokio::test]
async fn a_line_within_ignore_first_stays_ignored_when_the_agent_restarts() {
    // A boot that is 1,000 s old, however long this machine has been up.
    let uptime =
        || fs::read_to_string("/proc/uptime").unwrap().split('.').next().unwrap().parse::<i64>().unwrap();
    let (scene, booted) = (Scene::new().await, uptime() - 1000);
    let offsets = [format!("--boottime={}", -booted), format!("--monotonic={}", -booted)];
    let sandbox = Sandbox::start(&["--time", &offsets[0], &offsets[1]], "", "sleep 1d").await;
    append(&scene, "bad while booting");
    let ignored = uptime() - booted + 3;
    let launch = scene.launch().program(sandbox.beside(&binary("node-readiness-agent")));
    let mut agent = launch.probes(file_of(probe(&scene, json!({"ignoreFirst": ignored})))).start().await;
    shows(&scene, "True", "").await;
    scene.add_rule(json!({})).await;
    eventually("the time to pass", async || uptime() - booted, |uptime| *uptime > ignored).await;
    append(&scene, "harmless");
    restart(&scene, &mut agent).await;
    assert_eq!(scene.taint_history().await, [false]);
    append(&scene, "bad later");
    scene.held().await;
}
