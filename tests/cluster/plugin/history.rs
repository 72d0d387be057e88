//! What a Node remembers, as `explain` and `status` show it.

use harness::{Cluster, eventually, rule, unique};
use serde_json::{Value, json};

use super::{CONDITION, assert_says};
use crate::promises::{self, Scene};

#[tokio::test]
async fn a_node_that_flaps_shows_its_last_five_holds_with_the_agent_gone_and_at_no_extra_write() {
    let scene = Scene::new().await;
    scene.report("True").await;
    scene.add_rule(json!({})).await;
    let agent = scene.launch().args(["--outage=1h"]).start().await;
    let before = scene.recorder.revisions().await.len();
    for round in 1..=6 {
        let fault =
            json!({"type": promises::CONDITION, "status": "False", "message": format!("fault {round}")});
        scene.patch_node_status(&scene.name, json!({"conditions": [fault]})).await;
        scene.held().await;
        scene.report("True").await;
        scene.released().await;
    }
    assert_eq!(scene.recorder.revisions().await.len() - before, 6 * 4, "two reports and two taints a round");
    drop(agent);

    let explained = scene.plugin(["explain", &scene.name, "-o", "json"]).await.json();
    let why = |hold: &Value| hold["why"].as_str().unwrap().rsplit('(').next().unwrap().to_owned();
    let history = explained["history"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(history.iter().map(why)),
        [6, 5, 4, 3, 2].map(|round| format!("fault {round})"))
    );
    assert!(history[0]["since"].is_string() && history[0]["seconds"].is_u64());
    let text = scene.plugin(["explain", &scene.name]).await.ok();
    assert_says(&text, &["Earlier holds", "ConditionsMet", "flapping: 5 holds in the last hour"]);
    assert_says(
        &scene.plugin(["status", &scene.name]).await.ok(),
        &["Flapping nodes", &format!("{0} {0} 5", scene.name)],
    );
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
