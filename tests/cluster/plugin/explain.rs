use harness::{Cluster, NodeExt, eventually, rule, scratch, unique};
use serde_json::json;

use super::{CONDITION, assert_says, exits, key};

#[tokio::test]
async fn it_names_the_rule_the_condition_the_probes_words_and_a_taint_of_nobodys() {
    let (cluster, folder) = (Cluster::shared().await, scratch());
    let id = unique("explain");
    cluster.create_node(&id, &[("test", &id)], &["readiness.k8s.io/stray=yes", "dedicated=gpu"]).await;
    cluster.create_rule(rule(&id, CONDITION, json!({}))).await;
    let probes = json!({"probes": [{"condition": CONDITION, "file": {"path": folder.path().join("ready")}}]});
    let agent = cluster.agent(&id).probes(probes).start().await;
    let node = cluster.wait_condition(&id, CONDITION, "False").await;
    let message = node.condition(CONDITION).unwrap().message.clone().unwrap();

    assert_says(
        &cluster.plugin(["explain", &format!("node/{id}")]).await.ok(),
        &[
            &format!("Node {id} is held by {id}."),
            "Agent: alive (host mode)",
            &format!("Rule {id}: held for"),
            &format!("{CONDITION} is False ({message})"),
            "it has the taint dedicated=gpu:NoSchedule",
            &format!("kubectl taint node {id} readiness.k8s.io/stray=yes:NoSchedule-"),
        ],
    );
    let explained = cluster.plugin(["explain", &id, "-o", "json"]).await.json();
    assert_eq!(explained["unclaimedTaints"], json!(["readiness.k8s.io/stray=yes:NoSchedule"]));
    assert_eq!(explained["rules"][0]["conditions"][0]["message"], message);
    assert!(explained["rules"][0]["since"].is_string());

    agent.write_probes("probes: [{condition: example.com/Works}]");
    let look = async || cluster.plugin(["explain", &id]).await.ok();
    eventually("the broken file to show", look, |text| text.contains("probes.yaml:1")).await;
}

#[tokio::test]
async fn it_shows_a_silent_agent_and_what_that_has_left_undone() {
    let cluster = Cluster::shared().await;
    let id = unique("silent");
    cluster.create_node(&id, &[("test", &id)], &[]).await;
    cluster.create_rule(rule(&id, CONDITION, json!({}))).await;
    let agent = cluster.agent(&id).start().await;
    cluster.wait_held(&id, &key(&id)).await;
    cluster.wait_condition(&id, rules::AGENT_READY, "True").await;
    drop(agent);
    let long_ago = json!({"type": rules::AGENT_READY, "lastHeartbeatTime": "2020-01-01T00:00:00Z"});
    cluster.patch_node_status(&id, json!({"conditions": [long_ago]})).await;

    cluster.set_condition(&id, CONDITION, "True").await;
    assert_says(&cluster.plugin(["explain", &id]).await.ok(), &["Agent: silent", "the taint should be gone"]);
    cluster.delete_rule(&id).await;
    assert_says(
        &cluster.plugin(["explain", &id]).await.ok(),
        &["held, though by no rule", &format!("is left from rule {id}")],
    );
}

#[tokio::test]
async fn a_reporters_message_reaches_the_terminal_as_one_line_of_text() {
    let cluster = Cluster::shared().await;
    let id = unique("noisy");
    cluster.create_node(&id, &[("test", &id)], &[&key(&id)]).await;
    cluster.create_rule(rule(&id, CONDITION, json!({}))).await;
    let condition =
        json!({"type": CONDITION, "status": "False", "reason": "a\rb", "message": "one\n\u{1b}[31mtwo\u{7}"});
    cluster.patch_node_status(&id, json!({"conditions": [condition]})).await;
    for command in ["explain", "status"] {
        // Forcing colour turns off the filter that would otherwise hide a slip.
        let text = cluster
            .plugin([command, &id, "-o", "wide"])
            .env("NO_COLOR", "")
            .env("CLICOLOR_FORCE", "1")
            .await
            .ok();
        assert!(text.contains("one [31mtwo") && !text.contains(['\r', '\u{7}']), "{text:?}");
    }
    assert_says(
        &exits(2, cluster.plugin(["explain", "no-such-node"]).await),
        &["\"no-such-node\" not found"],
    );
}
