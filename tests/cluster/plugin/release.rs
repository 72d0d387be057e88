use harness::{Agent, Cluster, NodeExt, eventually, rule, unique};
use serde_json::json;

use super::{CONDITION, assert_says, exits, key};

const OVERRIDE: &str = "readiness.k8s.io/override";

/// A node that a rule of the same name holds.
async fn held_node(cluster: &Cluster, id: &str) -> Agent {
    cluster.create_node(id, &[("test", id)], &["dedicated=gpu"]).await;
    cluster.create_rule(rule(id, CONDITION, json!({}))).await;
    let agent = cluster.agent(id).start().await;
    cluster.wait_held(id, &key(id)).await;
    cluster.wait_condition(id, rules::AGENT_READY, "True").await;
    agent
}

#[tokio::test]
async fn it_frees_a_node_whose_agent_is_dead_in_one_write_and_the_agent_respects_it_until_the_undo() {
    let cluster = Cluster::shared().await;
    let id = unique("release");
    let mut agent = held_node(&cluster, &id).await;
    agent.kill();
    let recorder = cluster.record_node(&id).await;
    let release = || cluster.plugin(["release", &id, "--for", "2h", "--reason", "bad probe"]);
    assert_says(&release().arg("--dry-run").await.ok(), &["(dry run)", &format!("removed {}", key(&id))]);
    assert_eq!(recorder.revisions().await.len(), 1);

    assert_says(&release().await.ok(), &["released from every rule until"]);
    let revisions = recorder.revisions().await;
    assert_eq!((revisions.len(), revisions[1].taint_keys()), (2, vec!["dedicated"]));
    assert_says(
        &cluster.plugin(["explain", &id]).await.ok(),
        &["is not held", "Override: every rule", "bad probe"],
    );

    agent.set_boot_id("next");
    agent.restart().await;
    let wait = async || exits(1, cluster.plugin(["wait", &id, "--boot-id=next", "--timeout=0"]).await);
    eventually("the new boot", wait, |said| said.contains("only an override keeps it open")).await;
    cluster.plugin(["release", &id, "--undo", "--dry-run=client"]).await.ok();
    assert_eq!(recorder.taint_history(&key(&id)).await, [true, false]);
    assert_says(&cluster.plugin(["release", &id, "--undo"]).await.ok(), &["override ended"]);
    assert_eq!(cluster.wait_held(&id, &key(&id)).await.annotation(OVERRIDE), None);
}

#[tokio::test]
async fn the_hold_comes_back_when_the_time_is_up() {
    let cluster = Cluster::shared().await;
    let id = unique("brief");
    let _agent = held_node(&cluster, &id).await;
    let recorder = cluster.record_node(&id).await;
    cluster.plugin(["release", "-l", &format!("test={id}"), "--for", "2s", "--reason", "a look"]).await.ok();
    cluster.wait_held(&id, &key(&id)).await;
    assert_eq!(recorder.taint_history(&key(&id)).await, [true, false, true]);
}

#[tokio::test]
async fn a_shared_taint_stays_until_each_rule_that_wants_it_is_overruled() {
    let cluster = Cluster::shared().await;
    let (id, twin) = (unique("shared"), unique("twin"));
    // No agent has ever run here, so neither rule owns the taint.
    cluster.create_node(&id, &[("test", &id)], &[&key(&id)]).await;
    let first = rule(&id, CONDITION, json!({}));
    cluster.create_rule(rule(&twin, CONDITION, first["spec"].clone())).await;
    cluster.create_rule(first).await;
    let release =
        |rule| cluster.plugin(["release", &id, "--rule", rule, "--for", "1h", "--reason", "r", "-o", "json"]);

    assert_eq!(release(&id).await.json()["nodes"][0]["removedTaints"], json!([]));
    assert!(cluster.node(&id).await.has_taint(&key(&id)));
    assert_eq!(release(&twin).await.json()["nodes"][0]["rules"], json!([id, twin]));
    assert!(!cluster.node(&id).await.has_taint(&key(&id)));
}

#[tokio::test]
async fn the_taint_of_a_deleted_rule_goes_and_one_of_nobodys_too_unless_a_rule_is_named() {
    let cluster = Cluster::shared().await;
    let id = unique("orphan");
    drop(held_node(&cluster, &id).await);
    cluster.delete_rule(&id).await;
    cluster.add_taint(&id, "readiness.k8s.io/stray").await;
    let release = || cluster.plugin(["release", &id, "--for", "1h", "--reason", "r"]);
    assert_says(
        &release().args(["--rule", &id]).await.ok(),
        &["still has readiness.k8s.io/stray:NoSchedule"],
    );
    assert_eq!(cluster.node(&id).await.taint_keys(), ["dedicated", "readiness.k8s.io/stray"]);
    assert_says(&release().await.ok(), &["removed readiness.k8s.io/stray:NoSchedule"]);
    assert_eq!(cluster.node(&id).await.taint_keys(), ["dedicated"]);
}

#[tokio::test]
async fn a_slip_of_the_hand_changes_nothing() {
    let cluster = Cluster::shared().await;
    let id = unique("slip");
    cluster.create_node(&id, &[], &[]).await;
    let slips: [(&[&str], &str); 10] = [
        (&[&id, "--for", "1h"], "--reason"),
        (&[&id, "--reason", "r"], "--for"),
        (&[&id, "--for", "2", "--reason", "r"], "not a duration"),
        (&[&id, "zz-typo", "--for", "1h", "--reason", "r"], "\"zz-typo\" not found"),
        (&[&id, "--rule", "typo", "--for", "1h", "--reason", "r"], "there is no rule"),
        (&["--all", "--for", "1h", "--reason", "r"], "--rule"),
        (&["--all", "--rule", "typo", "--for", "1h", "--reason", "r"], "there is no rule"),
        (&[&id, "--all", "--rule", "typo", "--for", "1h", "--reason", "r"], "cannot be used with"),
        (&["-l", "", "--for", "1h", "--reason", "r", "--dry-run"], "it is empty"),
        (&["-l", "no=such", "--for", "1h", "--reason", "r"], "no node has the labels"),
    ];
    for (args, complaint) in slips {
        assert_says(&exits(2, cluster.plugin(["release"]).args(args).await), &[complaint]);
    }
    assert_eq!(cluster.node(&id).await.annotation(OVERRIDE), None);
}

#[tokio::test]
async fn each_override_has_its_own_author_reason_and_end_and_can_be_undone_alone() {
    let cluster = Cluster::shared().await;
    let (id, other) = (unique("teams"), unique("other"));
    let agent = held_node(&cluster, &id).await;
    cluster
        .create_rule(rule(&other, CONDITION, json!({"nodeSelector": {"matchLabels": {"test": id}}})))
        .await;
    cluster.wait_held(&id, &key(&other)).await;
    let release = |user: &str, args: &[&str]| {
        let identity = cluster.certificate_identity(user, "system:masters");
        cluster.plugin(["release", &id]).args(args).env("KUBECONFIG", identity.kubeconfig)
    };
    release("team-a", &["--rule", &id, "--for=2h", "--reason=a driver rollout"]).await.ok();
    release("team-b", &["--rule", &other, "--for=1h", "--reason=a bad probe"]).await.ok();
    assert_says(
        &cluster.plugin(["status", &id, &other]).await.ok(),
        &[&format!("{id} {id} team-a"), "a driver rollout", &format!("{id} {other} team-b"), "a bad probe"],
    );
    assert_says(
        &cluster.plugin(["explain", &id]).await.ok(),
        &["by team-a: a driver rollout", "by team-b: a bad probe"],
    );
    agent.wait_log(&format!("team-a has overridden {id} until")).await;

    release("team-b", &["--rule", &other, "--for=1s", "--reason=nearly done"]).await.ok();
    assert!(!cluster.wait_held(&id, &key(&other)).await.has_taint(&key(&id)), "the other team's ended too");
    assert_says(&release("team-b", &["--undo", "--rule", &other]).await.ok(), &["has no such override"]);

    release("on-call", &["--for=3h", "--reason=an incident"]).await.ok();
    assert_says(
        &release("team-a", &["--undo", "--rule", &id]).await.ok(),
        &[&format!("still released from {other}")],
    );
    assert!(!cluster.wait_held(&id, &key(&id)).await.has_taint(&key(&other)));
    let overrides = cluster.plugin(["status", &other, "-o", "json"]).await.json()["overrides"].take();
    assert_eq!(
        overrides,
        json!([{"node": id, "rules": [other], "author": "on-call", "reason": "an incident", "until": overrides[0]["until"]}])
    );
}

#[tokio::test]
async fn it_says_beforehand_which_deferred_node_will_be_held_in_the_released_ones_place() {
    let (cluster, id) = (Cluster::shared().await, unique("budget"));
    let next = format!("{id}-next");
    let uid = cluster.create_rule(rule(&id, CONDITION, json!({"maxHeld": 1}))).await;
    let mut agents = Vec::new();
    for (node, record) in [(&id, "held"), (&next, "pending")] {
        cluster.create_node(node, &[("test", &id)], &[]).await;
        agents.push(cluster.agent(node).args(["--outage=1h"]).start().await);
        cluster
            .wait_node(node, record, |node| node.annotation(&key(&format!("{record}-{uid}"))).is_some())
            .await;
    }
    let release = || cluster.plugin(["release", &id, "--for=1h", "--reason=r"]);
    let warning = format!(
        "frees 1 slot of rule {id}'s maxHeld, so 1 deferred node will be held instead, from among: {next}"
    );
    assert_says(&release().arg("--dry-run").await.stderr, &[&warning]);
    assert_eq!(release().args(["--dry-run", &next]).await.stderr, "");
    let report = release().args(["-o", "json"]).await.json();
    assert_eq!(report["nextInLine"], json!([{"rule": id, "slots": 1, "deferred": [next]}]));
    cluster.wait_held(&next, &key(&id)).await;
}
