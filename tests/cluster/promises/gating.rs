//! The main job: conditions in, taints out.

use harness::{NodeExt, eventually_eq};
use serde_json::json;

use super::{CONDITION, Scene, decisions};

#[tokio::test]
async fn a_hold_writes_the_taint_first_and_a_release_the_condition_first() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let agent = scene.probing().start().await;
    scene.wait_condition(&scene.name, CONDITION, "False").await;
    scene.signal(true);
    scene.released().await;
    scene.signal(false);
    scene.wait_condition(&scene.name, CONDITION, "False").await;

    assert_eq!(
        scene.story().await,
        ["free absent", "held absent", "held False", "held True", "free True", "held True", "held False"]
    );
    assert_eq!(decisions(&agent, &scene.name, 3).await, ["hold", "release", "hold"]);
}

#[tokio::test]
async fn a_daemonset_agent_gates_on_another_writers_condition_and_records_events() {
    let scene = Scene::tainted().await;
    scene.add_rule(json!({"taint": {"key": scene.taint, "value": "pending", "effect": "NoSchedule"}})).await;
    let _agent = scene.launch().daemonset().start().await;
    scene.report("True").await;
    scene.released().await;
    scene.report("Unknown").await;
    assert_eq!(scene.held().await.taints()[0].value.as_deref(), Some("pending"));

    let path = format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={}", scene.name);
    let reasons = async || {
        let events = scene.rest().get(&path).await.unwrap();
        let mut reasons: Vec<_> =
            events["items"].as_array().unwrap().iter().map(|e| e["reason"].to_string()).collect();
        reasons.sort();
        reasons.join(" ")
    };
    eventually_eq("the Events", reasons, r#""TaintAdded" "TaintAdopted" "TaintRemoved""#).await;
}

#[tokio::test]
async fn all_of_needs_every_condition_and_counts_a_missing_one_by_its_default() {
    let scene = Scene::new().await;
    let conditions = json!([
        {"type": CONDITION, "requiredStatus": "True"},
        {"type": "example.com/Problem", "requiredStatus": "False", "defaultStatus": "False"},
    ]);
    scene.add_rule(json!({"conditions": conditions})).await;
    let _agent = scene.launch().start().await;
    scene.held().await;
    scene.report("True").await;
    scene.released().await;
    scene.set_condition(&scene.name, "example.com/Problem", "True").await;
    scene.held().await;
}

#[tokio::test]
async fn any_of_needs_one_condition() {
    let scene = Scene::new().await;
    let conditions =
        [CONDITION, "example.com/Other"].map(|name| json!({"type": name, "requiredStatus": "True"}));
    scene.add_rule(json!({"conditions": conditions, "conditionPolicy": "anyOf"})).await;
    scene.report("False").await;
    let _agent = scene.launch().start().await;
    scene.held().await;
    scene.set_condition(&scene.name, "example.com/Other", "True").await;
    scene.released().await;
}

#[tokio::test]
async fn bootstrap_completes_in_the_write_that_releases_and_never_holds_again() {
    let scene = Scene::tainted().await;
    let uid = scene.add_rule(json!({"enforcementMode": "bootstrap-only"})).await;
    let marker = format!("readiness.k8s.io/bootstrap-completed-{uid}");
    let _agent = scene.launch().start().await;
    scene.report("True").await;
    let node = scene.released().await;
    assert_eq!(node.annotation(&marker), Some(format!(r#"{{"rule-name":"{}"}}"#, scene.name).as_str()));

    scene.report("False").await;
    scene.settle().await;
    let history =
        scene.recorder.history(|node| (node.has_taint(&scene.taint), node.annotation(&marker).is_some()));
    assert_eq!(history.await, [(true, false), (false, true)]);

    // A provisioner puts the startup taint back: it is not adopted, and goes when the conditions are met.
    scene.add_taint(&scene.name, &scene.taint).await;
    scene.settle().await;
    let node = scene.node(&scene.name).await;
    assert!(
        node.has_taint(&scene.taint) && node.annotation(&format!("readiness.k8s.io/held-{uid}")).is_none()
    );
    scene.report("True").await;
    scene.released().await;

    scene.delete_rule(&scene.name).await;
    scene.annotated(&format!("bootstrap-completed-{uid}"), false).await;
}

#[tokio::test]
async fn the_older_bootstrap_marker_is_honoured_until_its_rule_is_deleted() {
    let scene = Scene::new().await;
    let marker = format!("bootstrap-completed-{}", scene.name);
    scene.set_annotation(&scene.name, &format!("readiness.k8s.io/{marker}"), Some("true")).await;
    scene.add_rule(json!({"enforcementMode": "bootstrap-only"})).await;
    let _agent = scene.launch().start().await;
    scene.settle().await;
    assert_eq!(scene.taint_history().await, [false]);
    scene.delete_rule(&scene.name).await;
    scene.annotated(&marker, false).await;
}

#[tokio::test]
async fn a_dry_run_only_talks_and_deleting_it_changes_nothing() {
    let scene = Scene::tainted().await;
    let agent = scene.launch().start().await;
    let before = scene.node(&scene.name).await;
    scene.add_rule(json!({"dryRun": true})).await;
    assert_eq!(decisions(&agent, &scene.name, 1).await, ["would-hold"]);
    scene.report("True").await;
    assert_eq!(decisions(&agent, &scene.name, 2).await, ["would-hold", "would-release"]);
    assert_eq!(scene.node(&scene.name).await.metadata.annotations, before.metadata.annotations);

    scene.delete_rule(&scene.name).await;
    scene.settle().await;
    assert_eq!(scene.taint_history().await, [true]);
    // Settling was a hold of its own.
    let after = scene.set_annotation(&scene.name, "readiness.k8s.io/history", None).await;
    assert_eq!(after.metadata.annotations, before.metadata.annotations);
}

#[tokio::test]
async fn a_rule_turned_into_a_dry_run_keeps_what_it_owns_until_it_is_deleted() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let _agent = scene.launch().start().await;
    scene.held().await;
    scene.patch_rule(&scene.name, json!({"spec": {"dryRun": true}})).await;
    scene.settle().await;
    scene.report("True").await;
    scene.settle().await;
    assert_eq!(scene.taint_history().await, [false, true]);
    scene.delete_rule(&scene.name).await;
    scene.released().await;
}
