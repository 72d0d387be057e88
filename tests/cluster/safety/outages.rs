//! An API outage is not a fault of the node.

use std::time::{Duration, Instant};

use harness::{Agent, Launch, NodeExt, eventually};
use serde_json::json;
use tokio::time::sleep;

use super::{
    file_probe, says,
    wire::{State, Wire},
    with_heartbeats, with_max_age,
};
use crate::promises::Scene;

const PROBED: &str = "example.com/Probed";
/// Any loss of contact is an outage, and settling outlasts the test.
const ALWAYS_SETTLING: [&str; 4] = ["--outage", "0s", "--settle", "1h"];

fn over<'a>(scene: &'a Scene, wire: &Wire) -> Launch<'a, Agent> {
    scene.launch().identity(scene.host_identity(&scene.name).via(&wire.url()))
}

#[tokio::test]
async fn an_outage_longer_than_max_age_in_which_a_probe_fails_too_taints_nothing() {
    let scene = Scene::new().await;
    let wire = Wire::to(scene.address()).await;
    scene.signal(true);
    let launch = over(&scene, &wire).probes(file_probe(PROBED, &scene.file("signal")));
    let agent = launch.args(["--outage", "3s", "--settle", "1h"]).start().await;
    scene.report("True").await;
    let stale = scene.add_rule(with_max_age("10s")).await;
    let probed = scene.add_sibling("probed", PROBED, json!({})).await;
    with_heartbeats(&scene, scene.settle()).await;

    wire.set(State::Cut).await;
    says(&agent, "/readyz", "cannot watch the Node").await;
    scene.signal(false);
    says(&agent, "/status", "has had no heartbeat").await;
    wire.set(State::Up).await;

    // The API server is back first, and both the probe and the writer only after it.
    let node = scene.pending(&probed, "Settling").await;
    let deferred = node.annotation(&format!("readiness.k8s.io/pending-{stale}"));
    assert_eq!(deferred, None, "only settling kept the stale condition from holding the node");
    with_heartbeats(&scene, async {
        scene.signal(true);
        scene.annotated(&format!("pending-{probed}"), false).await;
    })
    .await;
    assert_eq!(scene.taint_history().await, [false]);
    assert_eq!(scene.recorder.condition_history(PROBED).await, ["absent", "True", "False", "True"]);
}

#[tokio::test]
async fn a_fault_that_outlasts_settling_holds_the_node() {
    let scene = Scene::new().await;
    let wire = Wire::to(scene.address()).await;
    scene.report("True").await;
    scene.add_rule(json!({})).await;
    let agent = over(&scene, &wire).args(["--outage", "0s", "--settle", "4s"]).start().await;
    wire.set(State::Cut).await;
    scene.report("False").await;
    let back = Instant::now();
    wire.set(State::Up).await;
    scene.held().await;
    assert!(back.elapsed() >= Duration::from_secs(4));
    agent.wait_log("adding no taint for 4s").await;
}

#[tokio::test]
async fn a_short_break_is_no_outage() {
    let scene = Scene::new().await;
    let wire = Wire::to(scene.address()).await;
    scene.report("True").await;
    scene.add_rule(json!({})).await;
    let agent = over(&scene, &wire).args(["--outage", "1m", "--settle", "1h"]).start().await;
    wire.set(State::Cut).await;
    says(&agent, "/readyz", "cannot watch the Node").await;
    scene.report("False").await;
    wire.set(State::Up).await;
    scene.journal_is(&agent, ["hold ConditionsUnmet"]).await;
}

#[tokio::test]
async fn settling_delays_no_first_hold_no_release_and_no_hold_after_a_reboot() {
    let scene = Scene::new().await;
    let uid = scene.add_rule(json!({})).await;
    let mut agent = scene.launch().args(ALWAYS_SETTLING).start().await;
    scene.held().await;

    // An agent that starts in the boot that the Node records may have been restarted during an outage.
    agent.restart().await;
    agent.wait_log("adding no taint for 1h").await;
    scene.report("True").await;
    scene.released().await;
    scene.report("False").await;
    scene.pending(&uid, "Settling").await;
    scene.deferred_metric(&agent, "settling", 1.0).await;
    scene.journal_is(&agent, ["hold ConditionsUnmet", "release ConditionsMet", "defer Settling"]).await;

    agent.reboot().await;
    scene
        .journal_is(
            &agent,
            ["hold ConditionsUnmet", "release ConditionsMet", "defer Settling", "hold Rebooted"],
        )
        .await;
}

#[tokio::test]
async fn a_stall_too_short_to_time_out_does_not_make_a_writer_look_dead() {
    let scene = Scene::new().await;
    let wire = Wire::to(scene.address()).await;
    let agent = over(&scene, &wire).start().await;
    scene.report("True").await;
    with_heartbeats(&scene, async {
        scene.add_rule(with_max_age("8s")).await;
        scene.settle().await;
    })
    .await;
    // The agent must have seen the last heartbeat, or its write would merely conflict.
    scene.report("True").await;
    let key = "readiness.k8s.io/seen";
    scene.patch_node(&scene.name, json!({"spec": {"taints": [harness::taint(key)]}})).await;
    says(&agent, "/status", key).await;

    wire.set(State::Frozen).await;
    says(&agent, "/status", "has had no heartbeat").await;
    sleep(Duration::from_secs(3)).await;
    let back = Instant::now();
    wire.set(State::Up).await;
    scene.held().await;
    assert!(back.elapsed() >= Duration::from_secs(8), "the writer was not given a full maxAge");
}

#[tokio::test]
async fn a_connection_that_goes_silent_is_noticed_within_a_minute_and_counts_as_an_outage() {
    let scene = Scene::new().await;
    let wire = Wire::to(scene.address()).await;
    scene.add_rule(json!({})).await;
    let agent = over(&scene, &wire).start().await;
    scene.held().await;
    let has_event =
        async || scene.requests_by(&agent.identity).iter().any(|request| request.resource == "events");
    eventually("the agent to send its Event", has_event, |sent| *sent).await;

    // Only the open connection dies, so nothing but a ping can tell.
    wire.set(State::Silent).await;
    wire.set(State::Up).await;
    scene.report("True").await;
    scene.released().await;
    agent.wait_log("adding no taint for 30s").await;
    assert_eq!(scene.taint_history().await, [false, true, false]);
}
