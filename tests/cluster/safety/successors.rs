//! Replacing a bootstrap-only rule.

use harness::NodeExt;
use serde_json::json;

use super::NO_SETTLING;
use crate::promises::{CONDITION, Scene};

const STRICTER: &str = "example.com/Stricter";

impl Scene {
    async fn add_successor(&self, dry_run: bool) -> String {
        let selector = json!({"matchLabels": {"test": self.name}, "unlessBootstrappedBy": self.name});
        let spec = json!({"enforcementMode": "bootstrap-only", "nodeSelector": selector, "dryRun": dry_run});
        self.add_sibling("v2", STRICTER, spec).await
    }
}

#[tokio::test]
async fn a_serving_node_is_spared_even_if_the_old_rule_goes_before_the_successor_is_enforced() {
    let scene = Scene::tainted().await;
    scene.report("True").await;
    let old = scene.add_rule(json!({"enforcementMode": "bootstrap-only"})).await;
    let agent = scene.launch().args(NO_SETTLING).start().await;
    scene.released().await;
    let (new, name) = (scene.add_successor(true).await, format!("{}-v2", scene.name));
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
    let new = scene.add_successor(false).await;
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
