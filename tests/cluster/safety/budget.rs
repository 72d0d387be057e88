//! `maxHeld` on one node. The race for slots is in [`super::fleet`].

use harness::{Cluster, eventually, eventually_eq};
use http::Method;
use serde_json::json;

use super::{
    NO_SETTLING, assert_slows_down, leases,
    proxy::{Fault, Seen},
    says, slot_holders,
};
use crate::promises::{CONDITION, Scene};

async fn take_slot_as_another_node(scene: &Scene, uid: &str) {
    let metadata = json!({"name": format!("{uid}-0"), "labels": {"readiness.k8s.io/rule-uid": uid}});
    let lease = json!({"metadata": metadata, "spec": {"holderIdentity": "another"}});
    scene.rest().post(&leases(scene), &lease).await.unwrap();
}

async fn slots_become_free(scene: &Scene, uid: &str) {
    eventually("every slot to be free", async || slot_holders(scene, uid).await, Vec::is_empty).await;
}

fn takes_slot(seen: &Seen) -> bool {
    seen.method == Method::POST && seen.is_on("leases")
}

#[tokio::test]
async fn a_deferred_node_is_held_when_the_budget_is_raised_and_freed_when_the_rule_is_deleted() {
    let scene = Scene::new().await;
    let uid = scene.add_rule(json!({"maxHeld": 1})).await;
    take_slot_as_another_node(&scene, &uid).await;
    let agent = scene.launch().args(NO_SETTLING).start().await;
    scene.pending(&uid, "Budget").await;
    scene.deferred_metric(&agent, "budget", 1.0).await;
    says(&agent, "/status", "no slot of the rule's maxHeld is free").await;

    scene.edit_rule(json!({"maxHeld": 2})).await;
    scene.held().await;
    assert_eq!(slot_holders(&scene, &uid).await, ["another", &scene.name]);
    scene.deferred_metric(&agent, "budget", 0.0).await;
    scene.delete_rule(&scene.name).await;
    eventually_eq("the slots", async || slot_holders(&scene, &uid).await, ["another"]).await;
    scene.journal_is(&agent, ["defer Budget", "hold ConditionsUnmet", "release RuleDeleted"]).await;
}

#[tokio::test]
async fn a_node_that_registers_tainted_needs_no_slot() {
    let scene = Scene::tainted().await;
    let uid = scene.add_rule(json!({"maxHeld": 1})).await;
    let agent = scene.launch().start().await;
    scene.journal_is(&agent, ["adopt ConditionsUnmet"]).await;
    assert_eq!(slot_holders(&scene, &uid).await, [""; 0]);
}

#[tokio::test]
async fn failing_slots_defer_a_hold_once_and_never_stand_in_the_way_of_a_release() {
    let scene = Scene::new().await;
    let uid = scene.add_rule(json!({"maxHeld": 1})).await;
    let proxy = scene.proxy().await;
    proxy.inject(Fault::Status(500), takes_slot);
    let agent = scene.behind(&proxy).start().await;
    assert_slows_down(&proxy.spoiled(6, takes_slot).await);
    assert_eq!(scene.taint_history().await, [false]);
    proxy.heal();
    scene.held().await;

    proxy.inject(Fault::Status(500), |seen| seen.is_on("leases"));
    scene.report("True").await;
    scene.released().await;
    proxy.spoiled(1, |seen| seen.method == Method::DELETE).await;
    proxy.heal();
    slots_become_free(&scene, &uid).await;
    scene.journal_is(&agent, ["defer Budget", "hold ConditionsUnmet", "release ConditionsMet"]).await;
}

#[tokio::test]
async fn a_release_does_not_wait_for_a_list_of_slots_that_hangs() {
    let scene = Scene::tainted().await;
    scene.add_rule(json!({"maxHeld": 1})).await;
    let proxy = scene.proxy().await;
    proxy.inject(Fault::Hang, |seen| seen.is_on("leases"));
    let agent = scene.behind(&proxy).spawn().await;
    proxy.spoiled(1, |_| true).await;
    scene.report("True").await;
    scene.released().await;
    assert!(!agent.log().contains("did not answer in time"));
}

#[tokio::test]
async fn a_slot_whose_reply_was_lost_is_found_and_not_taken_twice() {
    let scene = Scene::new().await;
    let uid = scene.add_rule(json!({"maxHeld": 3})).await;
    let proxy = scene.proxy().await;
    proxy.inject(Fault::LoseReply, takes_slot);
    let _agent = scene.behind(&proxy).start().await;
    scene.held().await;
    assert_eq!(proxy.seen(takes_slot).len(), 1);
    assert_eq!(slot_holders(&scene, &uid).await, [scene.name.as_str()]);
}

#[tokio::test]
async fn a_daemonset_agent_frees_the_slot_that_a_host_agent_took_while_it_stood_by() {
    let scene = Scene::new().await;
    scene.report("True").await;
    let uid = scene.add_rule(json!({"maxHeld": 1})).await;
    let pod = scene.launch().daemonset().start().await;
    let mut host = scene.launch().args(NO_SETTLING).start().await;
    pod.wait_log("standing by").await;
    scene.report("False").await;
    scene.held().await;
    host.terminate().await;

    scene.set_annotation(&scene.name, "readiness.k8s.io/agent", None).await;
    scene.report("True").await;
    scene.released().await;
    slots_become_free(&scene, &uid).await;
}

#[tokio::test]
async fn an_agent_with_no_right_to_the_slots_defers_and_says_why() {
    let scene = Scene::new().await;
    let uid = scene.add_rule(json!({"maxHeld": 1})).await;
    let agent = scene.launch().args(["--namespace", "elsewhere"]).args(NO_SETTLING).start().await;
    scene.pending(&uid, "Budget").await;
    agent.wait_log("cannot use the slots of maxHeld").await;
    let cause = "is the agent's --namespace the chart's?";
    says(&agent, "/status", cause).await;
    let explained = scene.plugin(["explain", &scene.name, "-o", "json"]).await.stdout;
    assert!(explained.contains(cause) && !explained.contains("is free"), "{explained}");
    scene.edit_rule(json!({"maxHeld": null})).await;
    scene.held().await;
}

#[tokio::test]
async fn after_etcd_is_restored_a_hold_takes_a_slot_again() {
    let scene = Scene::on(Cluster::private().start().await, false).await;
    scene.create_node("other", &[("test", &scene.name)], &[]).await;
    scene.set_condition("other", CONDITION, "True").await;
    scene.signal(true);
    let uid = scene.add_rule(json!({"maxHeld": 1})).await;
    let _agents = [
        scene.probing().args(NO_SETTLING).start().await,
        scene.agent("other").args(NO_SETTLING).start().await,
    ];
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    scene.back_up_etcd().await;
    scene.signal(false);
    scene.held().await;

    scene.restore_etcd().await;
    scene.held().await;
    assert_eq!(slot_holders(&scene, &uid).await, [scene.name.as_str()]);
    scene.set_condition("other", CONDITION, "False").await;
    let key = format!("readiness.k8s.io/pending-{uid}");
    scene.wait_node("other", "deferred", |node| harness::NodeExt::annotation(node, &key).is_some()).await;
}

#[tokio::test]
async fn a_deletion_that_lands_late_does_not_free_the_slot_of_the_next_hold() {
    let scene = Scene::new().await;
    let uid = scene.add_rule(json!({"maxHeld": 1})).await;
    let proxy = scene.proxy().await;
    let _agent = scene.behind(&proxy).start().await;
    scene.held().await;
    let frees_slot = |seen: &Seen| seen.method == Method::DELETE;
    proxy.inject(Fault::Late, frees_slot);
    scene.report("True").await;
    scene.released().await;
    proxy.spoiled(1, frees_slot).await;

    scene.report("False").await;
    proxy.heal();
    scene.held().await;
    proxy.let_through().await;
    assert_eq!(slot_holders(&scene, &uid).await, [scene.name.as_str()]);
}

#[tokio::test]
async fn a_node_whose_hold_is_refused_leaves_the_slot_to_another() {
    let scene = Scene::new().await;
    scene.refuse_hold().await;
    scene.add_rule(json!({"maxHeld": 1})).await;
    let refused = scene.launch().args(NO_SETTLING).spawn().await;
    refused.wait_log("not on my watch").await;

    let other = format!("{}-other", scene.name);
    scene.create_node(&other, &[("test", &scene.name)], &[]).await;
    let _agent = scene.agent(&other).args(NO_SETTLING).start().await;
    scene.wait_held(&other, &scene.taint).await;
}

#[tokio::test]
async fn a_percentage_goes_by_the_count_in_the_status_at_the_time_and_is_one_node_without_it() {
    let scene = Scene::new().await;
    let uid = scene.add_rule(json!({"maxHeld": "30%"})).await;
    let status = format!("{}/{}/status", harness::RULES, scene.name);
    let count = async |served: u32| {
        let summary =
            json!({"matched": 99, "served": served, "held": 0, "released": 99, "deferred": 0, "failed": 0});
        scene.rest().merge_patch(&status, &json!({"status": {"summary": summary}})).await.unwrap();
    };
    take_slot_as_another_node(&scene, &uid).await;
    let mut agent = scene.launch().args(NO_SETTLING).start().await;
    scene.pending(&uid, "Budget").await;
    count(7).await;
    scene.held().await;

    // The pool shrinks while the agent has no cause to look, and 30% of 6 rounds down.
    scene.report("True").await;
    scene.released().await;
    agent.restart().await;
    agent.ready().await;
    count(6).await;
    scene.settle().await;
    scene.report("False").await;
    scene.pending(&uid, "Budget").await;
    assert_eq!(scene.taint_history().await, [false, true, false]);
}

#[tokio::test]
async fn a_percentage_follows_a_pool_that_grows() {
    let scene = Scene::on(Cluster::private().start().await, false).await;
    let _shim = scene.shim().start().await;
    let uid = scene.add_rule(json!({"maxHeld": "50%"})).await;
    take_slot_as_another_node(&scene, &uid).await;
    let _agent = scene.launch().args(NO_SETTLING).start().await;
    scene.pending(&uid, "Budget").await;
    for name in ["b", "c", "d"] {
        scene.create_node(name, &[("test", &scene.name)], &[]).await;
    }
    scene.held().await;
    assert_eq!(scene.plugin(["status", "-o", "json"]).await.json()["rules"][0]["maxHeld"], 2);
}
