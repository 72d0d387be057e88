//! `escalate`: a hold that lasts too long says so, on no more nodes than the rule allows.

use std::time::Duration;

use harness::{Agent, Cluster, NodeExt, Signal, eventually, eventually_eq, repo, yaml};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use rules::api::STUCK;
use serde_json::{Value, json};

use super::{NO_SETTLING, file_probe, slot_holders};
use crate::promises::{CONDITION, Scene};

impl Scene {
    async fn stuck(&self, node: &str) -> Node {
        self.wait_condition(node, STUCK, "True").await
    }

    async fn unstuck(&self) {
        self.wait_node(&self.name, "no escalation", |node| node.condition(STUCK).is_none()).await;
    }

    /// Another node of the rule's, which registers with its taint.
    async fn newcomer(&self, name: &str) -> Agent {
        self.create_node(name, &[("test", &self.name)], &[&self.taint]).await;
        self.agent(name).args(NO_SETTLING).start().await
    }

    async fn wipe_annotations(&self) {
        self.patch_node(&self.name, json!({"metadata": {"annotations": null}})).await;
    }

    /// Has a rule with `after: 8s` hold the node, and keeps the agent frozen for longer than that.
    async fn freeze_past_the_escalation(&self, agent: &mut Agent) {
        self.add_rule(json!({"escalate": {"after": "8s"}})).await;
        self.held().await;
        agent.signal(Signal::STOP);
        let_pass(Duration::from_secs(11)).await;
    }
}

/// For tests of what the passing of time does.
async fn let_pass(time: Duration) {
    tokio::time::sleep(time).await;
}

#[tokio::test]
async fn it_names_the_rule_lasts_through_a_restart_and_a_reboot_and_ends_with_the_release() {
    let scene = Scene::tainted().await;
    let uid = scene.add_rule(json!({"escalate": {"after": "1h"}})).await;
    let mut agent = scene.launch().args(NO_SETTLING).start().await;
    scene.settle().await;
    assert_eq!(scene.recorder.condition_history(STUCK).await, ["absent"]);
    assert!(scene.plugin(["explain", &scene.name]).await.ok().contains("to be escalated at"));

    scene.edit_rule(json!({"escalate": {"after": "1s"}})).await;
    let first = scene.stuck(&scene.name).await.condition(STUCK).unwrap().clone();
    assert!(first.message.as_ref().unwrap().contains(&format!("rule {} has held", scene.name)), "{first:?}");
    agent
        .wait_entry("the escalation", |entry| entry["reason"] == "Escalated" && entry["rule"] == scene.name)
        .await;
    assert!(
        scene
            .plugin(["explain", &scene.name])
            .await
            .ok()
            .contains("escalated with readiness.k8s.io/Stuck=True")
    );
    assert!(scene.plugin(["status", &scene.name]).await.ok().contains("held, escalated"));

    agent.restart().await;
    scene.settle().await;
    let after_restart = scene.node(&scene.name).await;
    assert_eq!(after_restart.condition(STUCK).unwrap().last_transition_time, first.last_transition_time);
    agent.reboot().await;
    scene.settle().await;
    scene.report("True").await;
    scene.unstuck().await;
    assert_eq!(scene.recorder.condition_history(STUCK).await, ["absent", "True", "absent"]);
    eventually(
        "the slot to be free",
        async || slot_holders(&scene, &format!("{uid}-stuck")).await,
        Vec::is_empty,
    )
    .await;
}

#[tokio::test]
async fn a_replaced_node_uses_up_the_limit_until_its_time_is_over() {
    let scene = Scene::on(Cluster::private().start().await, true).await;
    let slots = format!("{}-stuck", scene.add_rule(json!({"escalate": {"after": "1s"}})).await);
    let _shim = scene.shim().start().await;
    let first = scene.launch().args(NO_SETTLING).start().await;
    scene.stuck(&scene.name).await;
    let second = scene.newcomer("second").await;
    second.wait_log("escalate.maxNodes is used up").await;

    // A repair tool replaces the node, and its successor has the same name and the same fault.
    drop(first);
    scene.delete_node(&scene.name).await;
    let successor = scene.newcomer(&scene.name).await;
    successor.wait_log("escalate.maxNodes is used up").await;
    assert_eq!(slot_holders(&scene, &slots).await, [scene.name.as_str()]);
    assert!(scene.plugin(["explain", "second"]).await.ok().contains("escalate.maxNodes (1) may be used up"));
    let escalated = async || {
        let nodes = scene.nodes().list(&Default::default()).await.unwrap();
        nodes.iter().filter(|node| node.condition(STUCK).is_some()).count()
    };
    assert_eq!(escalated().await, 0);

    scene.edit_rule(json!({"escalate": {"per": "1s"}})).await;
    eventually_eq("the escalated nodes", escalated, 1).await;
    scene.edit_rule(json!({"escalate": {"maxNodes": 2}})).await;
    eventually_eq("the escalated nodes", escalated, 2).await;
}

#[tokio::test]
async fn a_node_that_recovers_because_it_is_being_drained_keeps_its_slot() {
    let scene = Scene::tainted().await;
    let slots = format!("{}-stuck", scene.add_rule(json!({"escalate": {"after": "1s"}})).await);
    let _agent = scene.launch().args(NO_SETTLING).start().await;
    scene.stuck(&scene.name).await;
    scene.patch_node(&scene.name, json!({"spec": {"unschedulable": true}})).await;
    scene.report("True").await;
    scene.unstuck().await;
    scene.settle().await;
    assert_eq!(slot_holders(&scene, &slots).await, [scene.name.as_str()]);
    scene.patch_node(&scene.name, json!({"spec": {"unschedulable": false}})).await;
    eventually("the slot to be free", async || slot_holders(&scene, &slots).await, Vec::is_empty).await;
}

#[tokio::test]
async fn a_node_that_is_deleted_with_an_old_slot_counts_for_all_of_per() {
    const PER: Duration = Duration::from_secs(8);
    let scene = Scene::on(Cluster::private().start().await, true).await;
    scene.add_rule(json!({"escalate": {"after": "1s", "per": format!("{PER:?}")}})).await;
    let mut shim = scene.shim().start().await;
    let first = scene.launch().args(NO_SETTLING).start().await;
    scene.stuck(&scene.name).await;
    let _second = scene.newcomer("second").await;
    scene.patch_node(&scene.name, json!({"spec": {"unschedulable": true}})).await;
    scene.report("True").await;
    scene.unstuck().await;
    let_pass(PER).await;

    drop(first);
    let replaced_at = Timestamp::now();
    scene.delete_node(&scene.name).await;
    // A shim that never runs for as long as `per` must still free the slot.
    let look = async || {
        shim.restart().await;
        let_pass(PER / 2).await;
        scene.node("second").await.condition(STUCK).and_then(|it| it.last_transition_time.clone())
    };
    let next_at = eventually("the next escalation", look, Option::is_some).await.unwrap().0;
    // A condition's times are cut to whole seconds.
    assert!(next_at + Duration::from_secs(1) >= replaced_at + PER, "{replaced_at} and then {next_at}");
}

#[tokio::test]
async fn a_restarted_agent_does_not_give_up_the_slot_of_a_node_that_is_being_drained() {
    let scene = Scene::tainted().await;
    let slots = format!("{}-stuck", scene.add_rule(json!({"escalate": {"after": "1s"}})).await);
    let mut agent = scene.launch().args(NO_SETTLING).start().await;
    scene.stuck(&scene.name).await;
    scene.patch_node(&scene.name, json!({"spec": {"unschedulable": true}})).await;
    scene.report("True").await;
    scene.unstuck().await;
    agent.restart().await;
    scene.report("False").await;
    scene.held().await;
    scene.settle().await;
    assert_eq!(slot_holders(&scene, &slots).await, [scene.name.as_str()]);
    assert!(scene.requests_by(&agent.identity).iter().all(|request| request.verb != "delete"));
}

#[tokio::test]
async fn it_ends_with_the_hold_although_the_annotations_were_wiped() {
    for (condition, status, is_down) in
        [(STUCK, "True", false), (STUCK, "True", true), ("StorageReady", "False", true)]
    {
        let scene = Scene::tainted().await;
        scene.add_rule(json!({"escalate": {"after": "1s", "condition": condition, "status": status}})).await;
        let mut agent = scene.launch().args(NO_SETTLING).start().await;
        scene.wait_condition(&scene.name, condition, status).await;
        agent.signal(if is_down { Signal::KILL } else { Signal::STOP });
        scene.wipe_annotations().await;
        scene.report("True").await;
        if is_down {
            agent.respawn()
        } else {
            agent.signal(Signal::CONT)
        }
        scene.released().await;
        scene.wait_node(&scene.name, "the condition to go", |node| node.condition(condition).is_none()).await;
    }
}

#[tokio::test]
async fn it_ends_when_the_taint_is_removed_and_cannot_be_put_back() {
    let scene = Scene::tainted().await;
    scene.add_rule(json!({"escalate": {"after": "1s"}})).await;
    let mut agent = scene.launch().args(NO_SETTLING).start().await;
    scene.stuck(&scene.name).await;
    agent.kill();
    scene.remove_taint(&scene.name, &scene.taint).await;
    scene.refuse_hold().await;
    agent.respawn();
    scene.unstuck().await;
}

#[tokio::test]
async fn a_node_that_was_cured_while_its_agent_was_frozen_is_not_escalated() {
    let scene = Scene::new().await;
    // A run takes a while and nothing settles, so the agent has time to act on the old verdict.
    let check = json!(["/bin/sh", "-c", r#"sleep 1; test -e "$0""#, scene.file("signal")]);
    let probes = json!({"probes": [{"condition": CONDITION, "exec": {"command": check}, "timeout": "10m"}]});
    let mut agent = scene.launch().probes(probes).args(NO_SETTLING).args(["--settle=0s"]).start().await;
    scene.wait_condition(&scene.name, CONDITION, "False").await;
    scene.freeze_past_the_escalation(&mut agent).await;
    scene.signal(true);
    agent.signal(Signal::CONT);
    scene.released().await;
    assert_eq!(scene.recorder.condition_history(STUCK).await, ["absent"]);
}

#[tokio::test]
async fn another_writer_that_was_frozen_with_the_agent_gets_time_to_report_but_no_more() {
    let scene = Scene::new().await;
    scene.report("False").await;
    let mut agent = scene.launch().args(NO_SETTLING).args(["--settle=5s"]).start().await;
    scene.freeze_past_the_escalation(&mut agent).await;
    let thawed_at = Timestamp::now();
    agent.signal(Signal::CONT);
    let node = scene.stuck(&scene.name).await;
    let escalated_at = node.condition(STUCK).unwrap().last_transition_time.as_ref().unwrap().0;
    assert!(escalated_at >= thawed_at + Duration::from_secs(4), "{thawed_at} and then {escalated_at}");
}

#[tokio::test]
async fn suspending_the_rule_ends_it_and_so_does_an_override_with_the_agent_dead() {
    let scene = Scene::tainted().await;
    scene.add_rule(json!({"escalate": {"after": "1s"}})).await;
    let agent = scene.launch().args(NO_SETTLING).start().await;
    scene.stuck(&scene.name).await;
    scene.edit_rule(json!({"suspend": true})).await;
    scene.unstuck().await;
    scene.edit_rule(json!({"suspend": false})).await;
    scene.stuck(&scene.name).await;
    drop(agent);
    scene.plugin(["release", &scene.name, "--for=1h", "--reason=it is fine"]).await.ok();
    assert_eq!(scene.node(&scene.name).await.condition(STUCK), None);
}

#[tokio::test]
async fn it_leaves_a_probes_condition_alone_and_says_so() {
    let scene = Scene::tainted().await;
    scene.signal(true);
    scene.add_rule(json!({"escalate": {"after": "1s", "condition": "KernelReady", "status": "False"}})).await;
    let agent = scene.launch().probes(file_probe("KernelReady", &scene.file("signal"))).start().await;
    agent.wait_log("a probe writes KernelReady").await;
    scene.wait_condition(&scene.name, "KernelReady", "True").await;
    assert!(scene.plugin(["explain", &scene.name]).await.ok().contains("cannot be escalated"));
}

/// No repair tool runs here. Each goes by a condition's type, status and transition time.
#[tokio::test]
async fn each_example_of_the_manual_sets_what_its_repair_tool_looks_for() {
    let page = std::fs::read_to_string(repo("docs/tasks/escalation.md")).unwrap();
    let wanted_by = |tool: &Value| match tool["kind"].as_str() {
        Some("MachineHealthCheck") => tool["spec"]["checks"]["unhealthyNodeConditions"][0].clone(),
        Some("NodeHealthCheck") => tool["spec"]["unhealthyConditions"][0].clone(),
        _ => json!({"type": "AcceleratedHardwareReady", "status": "False"}),
    };
    for tool in ["Karpenter", "Cluster API", "medik8s"] {
        let section = page.split_once(&format!("### {tool}\n")).unwrap().1.split("\n#").next().unwrap();
        let blocks = Vec::from_iter(
            section.split("```yaml\n").skip(1).map(|it| yaml(it.split("```").next().unwrap())),
        );
        let (mut spec, wanted) = (blocks[0].clone(), wanted_by(blocks.last().unwrap()));
        spec["escalate"]["after"] = "1s".into();
        let scene = Scene::tainted().await;
        scene.add_rule(spec).await;
        let _agent = scene.launch().args(NO_SETTLING).start().await;
        let [kind, status] = ["type", "status"].map(|field| wanted[field].as_str().unwrap());
        let node = scene.wait_condition(&scene.name, kind, status).await;
        assert!(node.condition(kind).unwrap().last_transition_time.is_some());
        scene.set_condition(&scene.name, CONDITION, "True").await;
        scene.wait_node(&scene.name, "the condition to go", |node| node.condition(kind).is_none()).await;
    }
}
