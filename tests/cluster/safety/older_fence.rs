//! An agent that is newer than its chart, whose fence refuses the annotations that it does not know.

use harness::NodeExt;
use serde_json::json;

use super::NO_SETTLING;
use crate::promises::{CONDITION, Scene};

/// What the fence of release 0.1.0 asks of an agent's annotations, here of every writer's.
const FIRST_FENCE: &str = "object.metadata.?annotations.orValue({}).all(key, \
    key.matches('^readiness[.]k8s[.]io/(agent$|held-|pending-|bootstrap-completed-)'))";

#[tokio::test]
async fn an_annotation_that_it_refuses_holds_up_neither_a_release_nor_a_hold() {
    let scene = Scene::new().await;
    scene.refuse(FIRST_FENCE, json!({"metadata": {"annotations": {"readiness.k8s.io/history": "{}"}}})).await;
    scene.report("False").await;
    scene.add_rule(json!({})).await;
    // It holds when the first rule releases, so that one write does both.
    let other = format!("{}-other", scene.taint);
    let opposite = json!({
        "conditions": [{"type": CONDITION, "requiredStatus": "False"}],
        "taint": {"key": other, "effect": "NoSchedule"},
    });
    scene.add_sibling("other", CONDITION, opposite).await;
    let agent = scene.launch().args(NO_SETTLING).start().await;
    scene.held().await;

    for (status, taint) in [("True", &other), ("False", &scene.taint), ("True", &other)] {
        scene.report(status).await;
        let node = scene.wait_held(&scene.name, taint).await;
        assert_eq!(node.taint_keys(), [taint]);
        assert_eq!(node.annotation("readiness.k8s.io/history"), None);
    }
    let requests = scene.requests_by(&agent.identity);
    assert_eq!(requests.iter().filter(|request| [403, 422].contains(&request.code)).count(), 1);
    let warning = agent.wait_entry("the warning", |entry| entry["reason"] == "AnnotationRefused").await;
    assert!(warning.to_string().contains("readiness.k8s.io/history"), "{warning}");
}
