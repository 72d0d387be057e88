//! An API server that misbehaves. The agent converges, releases nothing by mistake, and backs off.

use std::time::Duration;

use harness::{Agent, NodeExt, eventually};
use http::Method;
use serde_json::json;

use super::{
    NO_SETTLING, assert_slows_down, journal,
    proxy::{Fault, Proxy, Seen},
    says, slot_holders,
};
use crate::promises::{CONDITION, Scene};

const RULES: &str = "nodereadinessrules";
const ONE_HOLD: [&str; 2] = ["hold ConditionsUnmet", "release ConditionsMet"];

/// A held node whose agent is behind a proxy.
async fn held_node() -> (Scene, Proxy, Agent) {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let proxy = scene.proxy().await;
    let agent = scene.behind(&proxy).start().await;
    scene.held().await;
    (scene, proxy, agent)
}

/// The fault has released nothing, and once it is over the agent works as before.
async fn recovers(scene: &Scene, proxy: &Proxy, agent: &Agent) {
    proxy.heal();
    agent.ready().await;
    assert_eq!(scene.taint_history().await, [false, true]);
    scene.report("True").await;
    scene.journal_is(agent, ONE_HOLD).await;
    assert_eq!(scene.taint_history().await, [false, true, false]);
}

fn on_nodes(seen: &Seen) -> bool {
    seen.is_on("nodes")
}

#[tokio::test]
async fn in_a_storm_of_500s_it_asks_ever_less_often_and_says_so_once() {
    let (scene, proxy, agent) = held_node().await;
    proxy.inject(Fault::Status(500), |_| true);
    proxy.end_watches();
    assert_slows_down(&proxy.spoiled(6, on_nodes).await);
    assert_slows_down(&proxy.spoiled(6, |seen| seen.path.ends_with(RULES)).await);
    assert_eq!([agent.get("/healthz").await.0, agent.get("/readyz").await.0], [200, 503]);
    assert_eq!(agent.log().matches("cannot watch the Node").count(), 1);
    recovers(&scene, &proxy, &agent).await;
}

#[tokio::test]
async fn in_a_storm_of_429s_watches_and_writes_wait_as_long_as_they_are_told() {
    let (scene, proxy, agent) = held_node().await;
    let obeys = |pauses: Vec<Duration>| assert!(pauses[0] >= Duration::from_secs(3), "{pauses:?}");
    proxy.inject(Fault::Busy(3), |_| true);
    proxy.end_watches();
    obeys(proxy.spoiled(2, on_nodes).await);
    recovers(&scene, &proxy, &agent).await;

    proxy.inject(Fault::Busy(3), Seen::writes_taints);
    scene.report("False").await;
    obeys(proxy.spoiled(2, on_nodes).await);
    proxy.heal();
    scene.held().await;
}

#[tokio::test]
async fn a_write_that_keeps_failing_is_retried_ever_less_often_and_counted_but_not_announced() {
    // A conflict that no newer revision explains is a failure like any other.
    let fail_with = async |code| {
        let (scene, proxy, agent) = held_node().await;
        proxy.inject(Fault::Status(code), Seen::writes_taints);
        scene.report("True").await;
        assert_slows_down(&proxy.spoiled(7, on_nodes).await[1..]);
        let labels = [("rule", scene.name.as_str()), ("reason", "RemoveTaintError")];
        assert!(agent.metric("node_readiness_failures_total", &labels).await >= Some(5.0));
        assert_eq!(journal(&agent, &scene.name), ONE_HOLD[..1]);
        proxy.heal();
        scene.journal_is(&agent, ONE_HOLD).await;
    };
    futures_util::future::join_all([403, 409, 500].map(fail_with)).await;
}

#[tokio::test]
async fn after_410_gone_it_lists_again_and_backs_off_if_that_goes_on() {
    let (scene, proxy, agent) = held_node().await;
    proxy.inject(Fault::Expired, |seen| seen.is_watch);
    proxy.end_watches();
    assert_slows_down(&proxy.spoiled(7, on_nodes).await[1..]);
    assert!(proxy.seen(|seen| seen.path.ends_with("nodes") && !seen.is_watch).len() >= 6);
    recovers(&scene, &proxy, &agent).await;
}

#[tokio::test]
async fn watches_that_end_at_once_are_opened_ever_less_often() {
    let (scene, proxy, agent) = held_node().await;
    proxy.inject(Fault::Empty, |seen| seen.is_watch);
    proxy.end_watches();
    assert_slows_down(&proxy.spoiled(6, on_nodes).await);
    recovers(&scene, &proxy, &agent).await;
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_made_once_and_announced_once() {
    let scene = Scene::new().await;
    scene.signal(true);
    scene.add_rule(json!({})).await;
    let proxy = scene.proxy().await;
    let agent = scene.probing().identity(proxy.identity.clone()).args(NO_SETTLING).start().await;
    scene.wait_condition(&scene.name, CONDITION, "True").await;

    for round in 1..=2 {
        proxy.inject(Fault::LoseReply, Seen::writes_taints);
        scene.signal(false);
        scene.wait_condition(&scene.name, CONDITION, "False").await;
        assert_eq!(proxy.seen(Seen::writes_taints).len(), 1);
        // The reply about the conditions too: the agent must not take that write for another writer's.
        proxy.inject(Fault::LoseReply, |seen| seen.method == Method::PATCH);
        scene.signal(true);
        eventually("the release", async || journal(&agent, &scene.name), |said| said.len() == 2 * round)
            .await;
        assert_eq!(proxy.seen(|seen| seen.method == Method::PATCH).len(), 2);
    }
    proxy.heal();
    scene.signal(false);
    scene.wait_condition(&scene.name, CONDITION, "False").await;
    scene.settle().await;
    assert_eq!(journal(&agent, &scene.name)[..4], ONE_HOLD.repeat(2));
    assert!(!agent.log().contains("keeps overwriting"));
}

#[tokio::test]
async fn a_request_that_is_never_answered_is_given_up_and_made_again() {
    let (scene, proxy, agent) = held_node().await;
    proxy.inject_once(Fault::Hang, Seen::writes_taints);
    scene.report("True").await;
    proxy.spoiled(1, on_nodes).await;
    assert_eq!(agent.get("/healthz").await.0, 200);
    agent.wait_log("did not answer in time").await;
    scene.journal_is(&agent, ONE_HOLD).await;
}

#[tokio::test]
async fn a_rule_api_that_is_not_served_releases_nothing_even_across_a_restart() {
    let (scene, proxy, mut agent) = held_node().await;
    proxy.inject(Fault::NotServed, |seen| seen.is_on(RULES));
    proxy.end_watches();
    assert_slows_down(&proxy.spoiled(6, |seen| seen.path.ends_with(RULES)).await);
    agent.kill();
    agent.respawn();
    says(&agent, "/readyz", "is the NodeReadinessRule CRD installed?").await;
    recovers(&scene, &proxy, &agent).await;
}

#[tokio::test]
async fn a_rule_missing_from_the_list_is_not_gone_until_the_api_says_so_of_that_rule() {
    let (scene, proxy, mut agent) = held_node().await;
    agent.kill();
    scene.delete_rule(&scene.name).await;
    let name = scene.name.clone();
    proxy.inject(Fault::NotServed, move |seen| seen.is_on(RULES) && seen.is_on(&name));
    agent.respawn();
    proxy.spoiled(3, |_| true).await;
    assert_eq!(scene.taint_history().await, [false, true]);
    proxy.heal();
    scene.released().await;
}

#[tokio::test]
async fn nothing_is_decided_while_a_listed_rule_cannot_be_read() {
    let scene = Scene::tainted().await;
    scene.report("True").await;
    scene.add_rule(json!({})).await;
    let unread = scene.add_sibling("unread", "example.com/Never", json!({})).await;
    let proxy = scene.proxy().await;
    let name = format!("{}-unread", scene.name);
    proxy.inject(Fault::Status(500), move |seen| seen.is_on(&name));
    let agent = scene.behind(&proxy).spawn().await;
    assert_slows_down(&proxy.spoiled(6, |_| true).await);
    says(&agent, "/readyz", "cannot read a rule").await;
    assert!(proxy.seen(|seen| seen.method != Method::GET).is_empty());
    proxy.heal();
    scene.annotated(&format!("held-{unread}"), true).await;

    // The same for a running agent: the successor cannot be read when the rule that holds is deleted.
    let name = format!("{}-successor", scene.name);
    proxy.inject(Fault::Status(500), move |seen| seen.is_on(&name));
    let successor = scene.add_sibling("successor", "example.com/Never", json!({})).await;
    scene.delete_rule(&format!("{}-unread", scene.name)).await;
    let so_far = proxy.seen(|seen| seen.fault.is_some()).len();
    proxy.spoiled(so_far + 3, |_| true).await;
    proxy.heal();
    scene.annotated(&format!("held-{successor}"), true).await;
    assert_eq!(scene.taint_history().await, [true]);
}

#[tokio::test]
async fn a_node_replaced_while_the_agent_cannot_watch_keeps_its_taint_and_leaves_no_slot() {
    let scene = Scene::new().await;
    let uid = scene.add_rule(json!({"maxHeld": 1})).await;
    scene.report("False").await;
    let proxy = scene.proxy().await;
    let agent = scene.behind(&proxy).start().await;
    scene.held().await;
    proxy.inject(Fault::Status(503), |_| true);
    proxy.end_watches();
    says(&agent, "/readyz", "cannot watch the Node").await;

    // The old Node passes at the last moment. The new one knows nothing of that.
    scene.report("True").await;
    scene.delete_node(&scene.name).await;
    scene.create_node(&scene.name, &[("test", &scene.name)], &[&scene.taint]).await;
    proxy.heal();
    let node = scene.annotated(&format!("held-{uid}"), true).await;
    assert!(node.has_taint(&scene.taint));
    // No garbage collector runs here, so it is the agent that frees the old Node's slot.
    eventually("the slot to be freed", async || slot_holders(&scene, &uid).await, Vec::is_empty).await;
    assert_eq!(scene.taint_history().await, [false, true]);
}
