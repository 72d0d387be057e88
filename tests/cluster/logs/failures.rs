//! A line in a log holds the node until something ends that, and nothing else does.

use std::fs;

use harness::eventually_eq;

use super::*;

fn probes(scene: &Scene, mut probe: Value, matches: &str) -> Value {
    probe["log"] =
        json!({"from": scene.file("log"), "patterns": [{"matches": matches, "reason": "GPULost"}]});
    // Neither a poll nor a threshold may be needed.
    (probe["interval"], probe["retryInterval"], probe["failureThreshold"]) =
        (json!("1h"), json!("1h"), json!(9));
    json!({"probes": [probe]})
}

/// An agent on a log in which `lost 1` has been written, and the node held.
async fn held_by_a_line(scene: &Scene) -> Agent {
    append(scene, "started");
    let agent = scene.launch().probes(probes(scene, json!({"condition": CONDITION}), "^lost")).start().await;
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    scene.add_rule(json!({})).await;
    append(scene, "lost 1");
    scene.held().await;
    let condition = json!(scene.wait_condition(&scene.name, CONDITION, "False").await.condition(CONDITION));
    assert_eq!([&condition["reason"], &condition["message"]], ["GPULost", "lost 1"]);
    agent
}

#[tokio::test]
async fn a_hold_outlasts_the_agent_and_the_log_and_an_acknowledged_line_never_counts_again() {
    let scene = Scene::new().await;
    let mut agent = held_by_a_line(&scene).await;
    assert_eq!(agent.metric("problem_gauge", &[("type", CONDITION), ("reason", "GPULost")]).await, Some(1.0));
    assert!(scene.plugin(["explain", &scene.name]).await.ok().contains("kubectl readiness acknowledge"));
    agent.kill();
    fs::write(scene.file("log"), "").unwrap();
    restart(&scene, &mut agent).await;
    assert_eq!(scene.taint_history().await, [false, true]);

    assert!(acknowledge(&scene).await.ok().contains("GPULost: lost 1"));
    scene.released().await;
    assert_eq!(agent.metric("problem_gauge", &[("type", CONDITION)]).await, Some(0.0));
    assert_eq!(acknowledge(&scene).await.code, Some(1));

    append(&scene, "lost 2");
    scene.wait_condition(&scene.name, CONDITION, "False").await;
    acknowledge(&scene).await.ok();
    scene.released().await;
    restart(&scene, &mut agent).await;
    assert_eq!(scene.taint_history().await, [false, true, false, true, false]);

    // Written and rotated while no agent ran.
    agent.kill();
    append(&scene, "lost 3");
    fs::rename(scene.file("log"), scene.file("log.1")).unwrap();
    append(&scene, "started");
    agent.restart().await;
    scene.held().await;
}

#[tokio::test]
async fn a_line_that_nobody_has_seen_is_not_acknowledged_and_no_agent_can_acknowledge() {
    let scene = Scene::new().await;
    let mut agent = held_by_a_line(&scene).await;
    agent.kill();
    append(&scene, "lost 2");
    acknowledge(&scene).await.ok();
    restart(&scene, &mut agent).await;
    let message =
        |node: &k8s_openapi::api::core::v1::Node| json!(node.condition(CONDITION))["message"] == "lost 2";
    scene.wait_node(&scene.name, "the later line", message).await;
    assert_eq!(scene.taint_history().await, [false, true]);

    for value in [json!("{}"), json!(null)] {
        let patch = json!({"metadata": {"annotations": {"readiness.k8s.io/acknowledged": value}}});
        let refusal =
            agent.identity.rest().await.merge_patch(&format!("/api/v1/nodes/{}", scene.name), &patch).await;
        assert!(refusal.unwrap_err().to_string().contains("only the annotations"));
    }
}

#[tokio::test]
async fn a_reboot_ends_a_failure_and_so_does_taking_its_pattern_away() {
    let scene = Scene::new().await;
    let mut agent = held_by_a_line(&scene).await;
    agent.reboot().await;
    scene.released().await;
    append(&scene, "lost 2");
    scene.held().await;
    agent.write_probes(probes(&scene, json!({"condition": CONDITION}), "^fell off"));
    scene.released().await;
}

#[tokio::test]
async fn an_event_probe_counts_every_line_makes_few_events_and_repeats_none_after_a_restart() {
    let scene = Scene::new().await;
    append(&scene, "killed before the agent");
    let mut agent =
        scene.launch().probes(probes(&scene, json!({"event": "Killed"}), "^killed")).start().await;
    let path = format!(
        "/api/v1/namespaces/default/events?fieldSelector=reason=Killed,involvedObject.name={}",
        scene.name
    );
    let events = async || {
        let list = scene.rest().get(&path).await.unwrap();
        let line = |event: &Value| {
            format!("{} {} {}", event["type"], event["count"], event["message"]).replace('"', "")
        };
        std::collections::BTreeSet::from_iter(list["items"].as_array().unwrap().iter().map(line))
    };
    eventually("the first Event", &events, |events| events.contains("Warning 1 killed before the agent"))
        .await;
    append(&scene, &["killed again"; 5000].join("\n"));
    eventually_eq(
        "the count",
        async || agent.metric("problem_counter", &[("reason", "Killed")]).await,
        Some(5001.0),
    )
    .await;
    eventually("one for the flood", &events, |events| events.contains("Warning 5000 killed again")).await;

    restart(&scene, &mut agent).await;
    append(&scene, "killed once more");
    let events =
        eventually("the last Event", &events, |events| events.contains("Warning 1 killed once more")).await;
    assert_eq!(events.len(), 3, "{events:?}");
    assert_eq!(scene.node(&scene.name).await.condition("Killed"), None);
}
