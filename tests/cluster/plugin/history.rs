//! What a Node remembers, as `explain` and `status` show it.

use harness::{Cluster, eventually, rule, unique};
use serde_json::{Value, json};

use super::{CONDITION, assert_says};
use crate::promises::{self, Scene};

#[tokio::test]
async fn flaps_are_all_counted_and_push_no_other_fault_out_with_the_agent_gone_and_at_no_extra_write() {
    let scene = Scene::new().await;
    scene.report("True").await;
    scene.add_rule(json!({})).await;
    let agent = scene.launch().args(["--outage=1h"]).start().await;
    let before = scene.recorder.revisions().await.len();
    for round in 1..=20 {
        let message = if round == 1 { "a GPU is lost".into() } else { format!("no answer in {round} ms") };
        let fault = json!({"type": promises::CONDITION, "status": "False", "message": message});
        scene.patch_node_status(&scene.name, json!({"conditions": [fault]})).await;
        scene.held().await;
        scene.report("True").await;
        scene.released().await;
    }
    assert_eq!(scene.recorder.revisions().await.len() - before, 20 * 4, "two reports and two taints a round");
    drop(agent);

    let timeline = scene.plugin(["history", &scene.name, "--since=12h", "-o", "json"]).await.json();
    let entries = timeline["entries"].as_array().unwrap();
    let times = |entry: &Value| entry["times"].as_u64().unwrap();
    assert_eq!((entries.len(), entries.iter().map(times).sum::<u64>()), (8, 20));
    assert_eq!(
        (&entries[0]["why"], times(&entries[0])),
        (&json!("example.com/Ready is False (a GPU is lost)"), 1)
    );
    let nothing = scene.plugin(["history", &scene.name, "--since=0s"]).await.ok();
    assert_says(&nothing, &["remember nothing from that time"]);

    let text = scene.plugin(["explain", &scene.name]).await.ok();
    assert_says(
        &text,
        &["Earlier holds", "ConditionsMet", "a GPU is lost", "flapping: 20 holds in the last"],
    );
    assert_says(
        &scene.plugin(["status", &scene.name]).await.ok(),
        &["Flapping nodes", &format!("{0} {0} 20", scene.name)],
    );
}

#[tokio::test]
async fn a_deferral_that_came_to_nothing_is_remembered_with_its_cause() {
    let scene = Scene::new().await;
    let uid = scene.add_rule(json!({"holdAfter": "1h"})).await;
    let _agent = scene.launch().start().await;
    scene.annotated(&format!("pending-{uid}"), true).await;
    let history = async || scene.plugin(["history", &scene.name]).await.ok();
    assert_says(&history().await, &["deferral", "(goes on) HoldAfter: example.com/Ready is missing"]);
    scene.report("True").await;
    scene.annotated(&format!("pending-{uid}"), false).await;
    assert_says(&history().await, &["deferral", "Ended HoldAfter: example.com/Ready is missing"]);
}

#[tokio::test]
async fn a_startup_taint_that_comes_back_has_a_reason_and_an_age() {
    let scene = Scene::tainted().await;
    scene.report("True").await;
    scene.add_rule(json!({"enforcementMode": "bootstrap-only"})).await;
    let agent = scene.launch().start().await;
    scene.released().await;
    scene.report("False").await;
    scene.add_taint(&scene.name, &scene.taint).await;
    agent.wait_entry("the warning", |entry| entry["reason"] == "TaintReturned").await;

    let why = "something has put the taint back after bootstrap, and example.com/Ready is False";
    assert_says(&scene.plugin(["explain", &scene.name]).await.ok(), &[": held for", why]);
    let waiting =
        scene.plugin(["status", &scene.name, "-o", "json"]).await.json()["rules"][0]["waiting"][0].take();
    assert!(waiting["since"].is_string() && waiting["why"].as_str().unwrap().starts_with(why), "{waiting}");
    scene.report("True").await;
    scene.released().await;
    assert_says(&scene.plugin(["explain", &scene.name]).await.ok(), &["the taint came back after bootstrap"]);
}

#[tokio::test]
async fn the_wait_of_a_new_node_is_put_down_to_the_condition_that_came_last() {
    let (cluster, id) = (Cluster::shared().await, unique("startup"));
    let (new, old, key) = (format!("{id}-new"), format!("{id}-old"), super::key(&id));
    let next_second = async || {
        let then = jiff::Timestamp::now().as_second();
        eventually("the next second", async || jiff::Timestamp::now().as_second(), |now| *now > then).await;
    };
    cluster.create_node(&old, &[("test", &id)], &[&key]).await;
    next_second().await;
    let conditions =
        ["example.com/Slow", CONDITION].map(|name| json!({"type": name, "requiredStatus": "True"}));
    cluster.create_rule(rule(&id, CONDITION, json!({"conditions": conditions}))).await;
    cluster.create_node(&new, &[("test", &id)], &[&key]).await;
    for node in [&new, &old] {
        let _agent = cluster.agent(node).args(["--outage=1h"]).start().await;
        cluster.set_condition(node, CONDITION, "True").await;
        next_second().await;
        cluster.set_condition(node, "example.com/Slow", "True").await;
        cluster.wait_released(node, &key).await;
        // A later hold is no part of the node's start.
        cluster.set_condition(node, CONDITION, "False").await;
        cluster.wait_held(node, &key).await;
        cluster.set_condition(node, CONDITION, "True").await;
        cluster.wait_released(node, &key).await;
    }
    let startup = cluster.plugin(["status", &id, "-o", "json"]).await.json()["rules"][0]["startup"].take();
    let seconds = startup[0]["longestSeconds"].as_u64().unwrap();
    assert!(seconds >= 1);
    assert_eq!(
        startup,
        json!([{"condition": "example.com/Slow", "nodes": 1, "medianSeconds": seconds, "longestSeconds": seconds}])
    );
    assert!(!cluster.plugin(["status", &id]).await.ok().contains("From registration"));
    assert_says(
        &cluster.plugin(["status", &id, "--startup"]).await.ok(),
        &["From registration to release", &format!("{id} example.com/Slow 1")],
    );
}
