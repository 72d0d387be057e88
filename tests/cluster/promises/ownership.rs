//! Whose taint it is, and what is not the agent's at all.

use harness::{Cluster, NodeExt, RULES, eventually, taint};
use serde_json::json;

use super::{CONDITION, Scene, decisions};

#[tokio::test]
async fn relabelling_a_node_releases_it() {
    let scene = Scene::tainted().await;
    let uid = scene.add_rule(json!({})).await;
    let agent = scene.launch().start().await;
    scene.annotated(&format!("held-{uid}"), true).await;
    scene.set_label(&scene.name, "test", None).await;
    scene.released().await;
    scene.annotated(&format!("held-{uid}"), false).await;
    assert_eq!(decisions(&agent, &scene.name, 2).await, ["adopt", "release"]);
}

#[tokio::test]
async fn a_rule_deleted_while_the_agent_is_down_is_confirmed_gone_and_released() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let mut agent = scene.launch().start().await;
    scene.held().await;
    agent.kill();
    scene.delete_rule(&scene.name).await;
    agent.restart().await;
    scene.released().await;

    let asked = async || {
        scene.requests_by(&agent.identity).into_iter().find(|r| r.name == scene.name && r.code == 404)
    };
    let read = eventually("a live read of the rule", asked, Option::is_some).await.unwrap();
    assert_eq!(read.resource, "nodereadinessrules");
    assert!(!read.uri.contains("resourceVersion"), "{}", read.uri);
}

#[tokio::test]
async fn a_rule_recreated_while_the_agent_is_down_takes_over_without_a_gap() {
    let scene = Scene::new().await;
    let old = scene.add_rule(json!({})).await;
    let mut agent = scene.launch().start().await;
    scene.held().await;
    agent.kill();
    scene.delete_rule(&scene.name).await;
    let new = scene.add_rule(json!({})).await;
    agent.restart().await;
    scene.annotated(&format!("held-{new}"), true).await;
    scene.annotated(&format!("held-{old}"), false).await;
    assert_eq!(scene.taint_history().await, [false, true]);
}

#[tokio::test]
async fn a_terminating_rule_counts_as_gone() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    scene.patch_rule(&scene.name, json!({"metadata": {"finalizers": ["example.com/stuck"]}})).await;
    let _agent = scene.launch().start().await;
    scene.held().await;
    scene.delete_rule(&scene.name).await;
    scene.released().await;
    scene.patch_rule(&scene.name, json!({"metadata": {"finalizers": null}})).await;
}

#[tokio::test]
async fn two_rules_that_share_a_taint_never_flap() {
    let scene = Scene::new().await;
    let other = "example.com/Other";
    let first = scene.add_rule(json!({"enforcementMode": "bootstrap-only"})).await;
    let _agent = scene.launch().start().await;
    scene.held().await;
    let second = scene.add_sibling("b", other, json!({})).await;
    scene.annotated(&format!("held-{second}"), true).await;

    scene.report("True").await;
    scene.annotated(&format!("bootstrap-completed-{first}"), true).await;
    // A successor comes, and its predecessor goes at once.
    scene.add_sibling("c", other, json!({})).await;
    scene.delete_rule(&format!("{}-b", scene.name)).await;
    scene.annotated(&format!("held-{second}"), false).await;
    assert_eq!(scene.taint_history().await, [false, true]);

    scene.set_condition(&scene.name, other, "True").await;
    scene.released().await;
    scene.settle().await;
    assert_eq!(scene.taint_history().await, [false, true, false]);
}

#[tokio::test]
async fn another_writers_taints_and_conditions_survive_a_race() {
    const ROUNDS: usize = 25;
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let agent = scene.launch().args(["--heartbeat", "1s"]).start().await;

    let flip = async {
        for _ in 0..ROUNDS {
            scene.report("True").await;
            scene.released().await;
            scene.report("False").await;
            scene.held().await;
        }
    };
    let intrude = async {
        for round in 0..3 * ROUNDS {
            scene.add_taint(&scene.name, &format!("example.com/t{round}=v:NoExecute")).await;
            scene.set_condition(&scene.name, &format!("example.com/C{round}"), "True").await;
        }
    };
    tokio::join!(flip, intrude);

    let node = scene.node(&scene.name).await;
    let foreign: Vec<_> = node.taints().iter().filter(|taint| taint.key != scene.taint).cloned().collect();
    assert_eq!(
        foreign,
        (0..3 * ROUNDS).map(|round| taint(&format!("example.com/t{round}=v:NoExecute"))).collect::<Vec<_>>()
    );
    assert!((0..3 * ROUNDS).all(|round| node.condition(&format!("example.com/C{round}")).is_some()));
    assert!(
        scene.requests_by(&agent.identity).iter().any(|request| request.code == 409),
        "there was no race"
    );
}

#[tokio::test]
async fn a_readiness_taint_that_no_rule_claims_stays_with_a_warning() {
    let scene = Scene::new().await;
    let same_key = format!("{}:NoExecute", scene.taint);
    scene.add_taint(&scene.name, &same_key).await;
    scene.report("True").await;
    scene.add_rule(json!({})).await;
    let agent = scene.launch().start().await;
    let warning = agent.wait_log(&format!("no rule claims the taint {same_key}")).await;
    assert_eq!(warning["level"], "WARN");
    scene.settle().await;
    assert_eq!(scene.node(&scene.name).await.taints(), [taint(&same_key)]);
    assert_eq!(agent.log().matches("no rule claims").count(), 1);
}

#[tokio::test]
async fn of_rules_stored_without_our_checks_the_impossible_are_reported_and_the_rest_enforced() {
    let scene = Scene::on(Cluster::private().start().await, false).await;
    let own_taint = |name: &str, value: &str| json!({"key": format!("readiness.k8s.io/{name}"), "value": value, "effect": "NoSchedule"});
    let bad_selector = json!({"matchExpressions": [{"key": "test", "operator": "Near"}]});
    crate::crd::without_checks(&scene, async || {
        scene.add_sibling("value", CONDITION, json!({"taint": own_taint("value", "not valid!")})).await;
        scene
            .add_sibling(
                "selector",
                CONDITION,
                json!({"taint": own_taint("selector", ""), "nodeSelector": bad_selector}),
            )
            .await;
        scene
            .add_rule(
                json!({"nodeSelector": {}, "enforcementMode": "bootstrap-only", "conditionPolicy": "anyOf"}),
            )
            .await;
    })
    .await;

    let agent = scene.launch().start().await;
    assert_eq!(scene.held().await.taint_keys(), [&scene.taint]);
    for (rule, field) in [("value", "spec.taint.value"), ("selector", "Near")] {
        let name = format!("{}-{rule}", scene.name);
        let entry = agent
            .wait_entry("the defect", |entry| entry["rule"] == name && entry["reason"] == "RuleInvalid")
            .await;
        assert!(entry["message"].as_str().unwrap().contains(field), "{entry}");
    }

    // Deleting the CRD deletes the rules, in sight of the agent.
    scene.kubectl(["delete", "crd", "nodereadinessrules.readiness.node.x-k8s.io"]).await.ok();
    scene.released().await;
    assert!(scene.rest().get(RULES).await.is_err());
}
