//! However many lines and probes there are, the Node stays small and the writes few.

use harness::eventually;
use serde_json::json;

use super::*;

#[tokio::test]
async fn five_hundred_failures_with_long_lines_leave_room_for_a_hold_and_outlast_a_restart() {
    let scene = Scene::new().await;
    append(&scene, "started");
    let log = probe(&scene, json!({}))["log"].take();
    let mut probes =
        Vec::from_iter((0..500).map(|n| json!({"condition": format!("example.com/Log{n}"), "log": log})));
    probes
        .push(json!({"condition": CONDITION, "file": {"path": scene.file("signal")}, "failureThreshold": 1}));
    scene.signal(true);
    let mut agent = scene.launch().probes(json!({"probes": probes})).start().await;
    scene.add_rule(json!({})).await;
    let line = format!("bad {}", "x".repeat(500));
    let all_show = async |status: &str, words: &str| {
        let shows = |it: &&k8s_openapi::api::core::v1::NodeCondition| {
            it.type_.contains("/Log") && it.status == status && it.message.as_ref().unwrap().contains(words)
        };
        let count = async || scene.node(&scene.name).await.conditions().iter().filter(shows).count();
        eventually("every condition", count, |count| *count == 500).await;
    };
    all_show("True", "").await;
    append(&scene, &line);
    all_show("False", &line).await;
    assert!(record(&scene).await.len() <= 160 << 10);
    scene.signal(false);
    scene.held().await;

    agent.kill();
    std::fs::write(scene.file("log"), "").unwrap();
    restart(&scene, &mut agent).await;
    assert_eq!(agent.log_of_this_run().matches(&format!("is False: {line}")).count(), 500);
    assert!(
        scene
            .plugin(["acknowledge", &scene.name, "--condition", "example.com/Log499", "--reason", "x"])
            .await
            .succeeded()
    );
    scene.wait_condition(&scene.name, "example.com/Log499", "True").await;
}

#[tokio::test]
async fn a_log_that_keeps_failing_and_clearing_stays_failed_until_it_stops() {
    let scene = Scene::new().await;
    let agent = start(&scene, json!({})).await;
    let runs = async |result| agent.metric("node_readiness_probe_results_total", &[("result", result)]).await;
    for round in 0..50 {
        for (line, result) in [("bad", "fail"), ("good", "pass")] {
            let before = runs(result).await;
            append(&scene, &format!("{line} {round}"));
            eventually("the line to be read", async || runs(result).await, |now| *now > before).await;
        }
    }
    settle(&scene, &agent).await;
    shows(&scene, "True", "").await;
    scene.released().await;
    let changes = agent.log().matches(&format!("{CONDITION} is False: bad")).count();
    assert!((6..=10).contains(&changes), "it failed {changes} times");
}
