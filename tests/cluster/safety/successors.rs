//! Replacing a bootstrap-only rule.

use harness::NodeExt;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use super::NO_SETTLING;
use crate::promises::{CONDITION, Scene};

const STRICTER: &str = "example.com/Stricter";

impl Scene {
    /// The rule `<name>-v2`, with `spec` laid over it. It selects by a label of its own.
    async fn add_successor(&self, mut spec: Value) -> String {
        self.select(true).await;
        spec["nodeSelector"] = json!({"matchLabels": {"v2": self.name}, "unlessBootstrappedBy": self.name});
        spec["enforcementMode"] = "bootstrap-only".into();
        self.add_sibling("v2", STRICTER, spec).await
    }

    async fn select(&self, is_selected: bool) {
        self.set_label(&self.name, "v2", is_selected.then_some(&self.name)).await;
    }

    async fn pass_the_predecessor(&self, uid: &str) {
        self.report("True").await;
        self.annotated(&format!("bootstrap-completed-{uid}"), true).await;
    }

    /// Asserts that the successor `uid` holds the node, and lets go once the node passes it.
    async fn has_to_pass(&self, uid: &str) {
        let [held, marker] = ["held", "bootstrap-completed"].map(|it| format!("readiness.k8s.io/{it}-{uid}"));
        let is_judged = |node: &Node| node.annotation(&held).or(node.annotation(&marker)).is_some();
        let node = self.wait_node(&self.name, "the successor's decision", is_judged).await;
        assert_eq!((node.annotation(&marker), node.has_taint(&self.taint)), (None, true));
        self.set_condition(&self.name, STRICTER, "True").await;
        self.released().await;
    }
}

#[tokio::test]
async fn a_serving_node_is_spared_even_if_the_old_rule_goes_before_the_successor_is_enforced() {
    let scene = Scene::tainted().await;
    scene.report("True").await;
    let old = scene.add_rule(json!({"enforcementMode": "bootstrap-only"})).await;
    let agent = scene.launch().args(NO_SETTLING).start().await;
    scene.released().await;
    let (new, name) = (scene.add_successor(json!({"dryRun": true})).await, format!("{}-v2", scene.name));
    assert_eq!(scene.plugin(["status", &name, "-o", "json"]).await.json()["rules"][0]["wouldHold"], 0);
    scene.delete_rule(&scene.name).await;
    scene.settle().await;

    scene.patch_rule(&name, json!({"spec": {"dryRun": false}})).await;
    scene.annotated(&format!("bootstrap-completed-{new}"), true).await;
    scene.annotated(&format!("bootstrap-completed-{old}"), false).await;
    agent.wait_entry("the inheritance", |entry| entry["reason"] == "BootstrapInherited").await;
    assert_eq!(scene.taint_history().await, [true, false]);
}

#[tokio::test]
async fn a_node_that_is_still_starting_has_to_pass_both_rules_even_after_an_override() {
    let scene = Scene::tainted().await;
    let old = scene.add_rule(json!({"enforcementMode": "bootstrap-only"})).await;
    let new = scene.add_successor(json!({})).await;
    let _agent = scene.launch().args(NO_SETTLING).start().await;
    scene.set_condition(&scene.name, CONDITION, "True").await;
    scene.annotated(&format!("bootstrap-completed-{old}"), true).await;
    scene.settle().await;
    let node = scene.node(&scene.name).await;
    assert!(node.has_taint(&scene.taint));
    assert_eq!(node.annotation(&format!("readiness.k8s.io/bootstrap-completed-{new}")), None);

    scene.plugin(["release", &scene.name, "--for=2s", "--reason=a look"]).await.ok();
    scene.held().await;
    assert_eq!(scene.taint_history().await, [true, false, true]);
    scene.set_condition(&scene.name, STRICTER, "True").await;
    scene.released().await;
}

#[tokio::test]
async fn other_holds_during_an_override_do_not_make_it_inherit() {
    for is_stored_by_0_2_0 in [false, true] {
        let scene = Scene::tainted().await;
        let old = scene.add_rule(json!({"enforcementMode": "bootstrap-only"})).await;
        let new = scene.add_successor(json!({})).await;
        let mut agent = scene.launch().args(NO_SETTLING).start().await;
        scene.pass_the_predecessor(&old).await;
        scene
            .plugin(["release", &scene.name, "--for=1h", "--reason=a look", "--rule"])
            .arg(format!("{}-v2", scene.name))
            .await
            .ok();
        if is_stored_by_0_2_0 {
            agent.kill();
            let then = "2026-01-01T00:00:00Z";
            let hold = json!({"rule": format!("{}-v2", scene.name), "since": then, "until": then, "why": "", "endedBy": "Overridden", "uid": new});
            let stored = json!({
                "readiness.k8s.io/history": json!({"holds": [hold]}).to_string(),
                format!("readiness.k8s.io/bootstrap-completed-{old}"): json!({"rule-name": scene.name}).to_string(),
            });
            scene.patch_node(&scene.name, json!({"metadata": {"annotations": stored}})).await;
            agent.restart().await;
        }
        for _ in 0..5 {
            scene.settle().await;
        }
        scene.plugin(["release", &scene.name, "--undo"]).await.ok();
        scene.has_to_pass(&new).await;
    }
}

#[tokio::test]
async fn nor_does_a_label_that_is_missing_for_a_moment() {
    for passes_meanwhile in [false, true] {
        let scene = Scene::tainted().await;
        let old = scene.add_rule(json!({"enforcementMode": "bootstrap-only"})).await;
        let new = scene.add_successor(json!({})).await;
        let _agent = scene.launch().args(NO_SETTLING).start().await;
        if !passes_meanwhile {
            scene.pass_the_predecessor(&old).await;
        }
        scene.select(false).await;
        scene.annotated(&format!("held-{new}"), false).await;
        scene.pass_the_predecessor(&old).await;
        scene.select(true).await;
        scene.has_to_pass(&new).await;
    }
}

#[tokio::test]
async fn nor_does_a_predecessor_that_passes_before_the_successor_holds() {
    let scene = Scene::new().await;
    let old = scene.add_rule(json!({"enforcementMode": "bootstrap-only"})).await;
    let new = scene.add_successor(json!({"holdAfter": "2s"})).await;
    scene.report("True").await;
    let _agent = scene.launch().args(NO_SETTLING).start().await;
    scene.pass_the_predecessor(&old).await;
    scene.has_to_pass(&new).await;
}

#[tokio::test]
async fn a_bootstrap_that_a_reboot_has_voided_is_not_inherited_again() {
    let scene = Scene::tainted().await;
    let old = scene.add_rule(json!({"enforcementMode": "bootstrap-only"})).await;
    let mut agent = scene.launch().args(NO_SETTLING).start().await;
    scene.pass_the_predecessor(&old).await;
    let new = scene.add_successor(json!({"recheckOnReboot": true})).await;
    scene.annotated(&format!("bootstrap-completed-{new}"), true).await;
    agent.reboot().await;
    scene.held().await;
    scene.select(false).await;
    scene.released().await;
    scene.select(true).await;
    scene.has_to_pass(&new).await;
}

#[tokio::test]
async fn a_serving_node_is_spared_by_two_successors_that_came_while_its_agent_was_down() {
    let scene = Scene::tainted().await;
    let old = scene.add_rule(json!({"enforcementMode": "bootstrap-only"})).await;
    let mut agent = scene.launch().args(NO_SETTLING).start().await;
    scene.pass_the_predecessor(&old).await;
    agent.kill();
    scene.add_successor(json!({})).await;
    let selector =
        json!({"matchLabels": {"test": scene.name}, "unlessBootstrappedBy": format!("{}-v2", scene.name)});
    let spec = json!({"enforcementMode": "bootstrap-only", "nodeSelector": selector});
    let newest = scene.add_sibling("v3", STRICTER, spec).await;
    agent.restart().await;
    assert_eq!(scene.taint_history().await, [true, false]);
    scene.annotated(&format!("bootstrap-completed-{newest}"), true).await;
}
