//! No write waits behind another that it does not depend on.

use std::time::Duration;

use harness::{Agent, NodeExt, PATIENCE, eventually, eventually_eq, eventually_within};
use serde_json::json;

use super::{
    NO_SETTLING, file_probe,
    proxy::{Fault, Proxy},
    slot_holders, touch, with_max_age,
};
use crate::promises::{CONDITION, Scene};

const OTHER: &str = "example.com/Other";

#[tokio::test]
async fn a_refused_hold_blocks_neither_a_release_nor_a_condition_and_explain_names_it() {
    let scene = Scene::new().await;
    let other_taint = format!("{}-other", scene.taint);
    scene.add_sibling("other", OTHER, json!({"taint": {"key": other_taint, "effect": "NoSchedule"}})).await;
    let agent =
        scene.launch().probes(file_probe(OTHER, &scene.file("other"))).args(NO_SETTLING).start().await;
    scene.wait_held(&scene.name, &other_taint).await;
    scene.refuse_hold().await;
    scene.add_rule(json!({})).await;
    agent.wait_log("not on my watch").await;

    touch(&scene.file("other"));
    let node = scene.wait_released(&scene.name, &other_taint).await;
    assert_eq!(node.condition_status(OTHER), Some("True"));
    let explain = async || scene.plugin(["explain", &scene.name, "-o", "json"]).await.stdout;
    eventually("explain to name the policy's words", explain, |text| text.contains("not on my watch")).await;
}

#[tokio::test]
async fn a_release_gets_between_heartbeats_that_are_always_due() {
    let scene = Scene::tainted().await;
    scene.add_rule(with_max_age("5s")).await;
    let proxy = scene.proxy().await;
    let _agent = scene.probing().identity(proxy.identity.clone()).args(NO_SETTLING).start().await;
    proxy.inject(Fault::Slow(Duration::from_secs(2)), |_| true);
    scene.signal(true);
    scene.released().await;
}

#[tokio::test]
async fn a_release_does_not_wait_for_flapping_probes_that_no_rule_names() {
    let scene = Scene::tainted().await;
    scene.add_rule(json!({})).await;
    let flapping = |n: u64| {
        let command = json!(["/bin/sh", "-c", r#"rm "$0" || ! touch "$0""#, scene.file(&n.to_string())]);
        let interval = format!("{}ms", 100 + 37 * n);
        json!({"condition": format!("example.com/Noise{n}"), "exec": {"command": command}, "interval": interval, "failureThreshold": 1})
    };
    let proxy = scene.proxy().await;
    let agent = scene.behind(&proxy).start().await;
    proxy.inject(Fault::Slow(Duration::from_millis(500)), |_| true);
    agent.write_probes(json!({"probes": Vec::from_iter((0..10).map(flapping))}));
    proxy.spoiled(3, |seen| seen.is_on("status")).await;
    scene.report("True").await;
    assert_eq!(scene.released().await.condition_status(CONDITION), Some("True"));
}

/// A released node whose agent is about to write a condition, which meets `fault`.
async fn with_spoiled_conditions(scene: &Scene, fault: Fault, args: &[&str]) -> (Proxy, Agent) {
    scene.report("True").await;
    let proxy = scene.proxy().await;
    let agent = scene.launch().identity(proxy.identity.clone()).args(args).start().await;
    proxy.inject(fault, |seen| seen.is_on("status"));
    agent.write_probes(file_probe(OTHER, &scene.file("other")));
    proxy.spoiled(1, |_| true).await;
    (proxy, agent)
}

#[tokio::test]
async fn a_hold_does_not_wait_out_the_retry_after_of_a_condition() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let (proxy, _agent) = with_spoiled_conditions(&scene, Fault::Busy(3600), &NO_SETTLING).await;
    scene.report("False").await;
    scene.held().await;
    let taint = format!("{}-second", scene.taint);
    scene.add_sibling("second", CONDITION, json!({"taint": {"key": taint, "effect": "NoSchedule"}})).await;
    scene.wait_held(&scene.name, &taint).await;
    assert_eq!(proxy.seen(|seen| seen.is_on("status")).len(), 1, "the pause ended first, or was ignored");
}

#[tokio::test]
async fn a_slot_is_taken_while_a_write_of_conditions_is_open_and_the_hold_goes_next() {
    let scene = Scene::new().await;
    let uid = scene.add_rule(json!({"maxHeld": 1})).await;
    let (proxy, _agent) = with_spoiled_conditions(&scene, Fault::Detained, &NO_SETTLING).await;
    scene.report("False").await;
    eventually_eq("the slot", async || slot_holders(&scene, &uid).await, [scene.name.as_str()]).await;
    assert_eq!(proxy.seen(|seen| seen.is_on("status")).len(), 1, "the slot waited for the write to time out");
    proxy.heal();
    proxy.let_through().await;
    scene.held().await;
}

#[tokio::test]
async fn conditions_that_always_time_out_are_one_outage_and_not_one_each() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let (proxy, _agent) = with_spoiled_conditions(&scene, Fault::Hang, &["--settle", "10s"]).await;
    scene.report("False").await;
    let is_held = async || scene.node(&scene.name).await.has_taint(&scene.taint);
    eventually_within(2 * PATIENCE, "the hold", is_held, |is_held| *is_held).await;
    assert!(proxy.seen(|seen| seen.is_on("status")).len() <= 3);
}
