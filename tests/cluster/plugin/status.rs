use harness::{Cluster, Process, eventually, rule, unique, yaml};
use serde_json::{Value, json};

use super::{CONDITION, assert_says, exits, key};

fn counts(status: &Value) -> [u64; 4] {
    ["matched", "held", "deferred", "failed"].map(|count| status["rules"][0][count].as_u64().unwrap())
}

#[tokio::test]
async fn it_counts_each_kind_of_node_and_ranks_conditions_and_waits() {
    let cluster = Cluster::shared().await;
    let id = unique("status");
    let [oldest, held, deferred, fine] =
        ["z-no-agent", "held", "deferred", "fine"].map(|name| format!("{id}-{name}"));
    let born = cluster
        .create_node(&oldest, &[("test", &id)], &[&key(&id)])
        .await
        .metadata
        .creation_timestamp
        .unwrap();
    let second = async || jiff::Timestamp::now().as_second();
    eventually("the next second", second, |now| *now > born.0.as_second()).await;
    cluster.create_node(&held, &[("test", &id)], &[&key(&id)]).await;
    cluster.create_node(&deferred, &[("test", &id), ("zone", "b")], &[]).await;
    cluster.create_node(&fine, &[("test", &id), ("zone", "b")], &[]).await;
    let mut agents = Vec::new();
    for (node, works) in [(&held, "False"), (&deferred, "False"), (&fine, "True")] {
        cluster.set_condition(node, CONDITION, works).await;
        cluster.set_condition(node, "example.com/Rare", "True").await;
        agents.push(cluster.agent(node).start().await);
    }
    let conditions =
        ["example.com/Rare", CONDITION].map(|name| json!({"type": name, "requiredStatus": "True"}));
    cluster.create_rule(rule(&id, CONDITION, json!({"conditions": conditions, "holdAfter": "1h"}))).await;

    let look = async || cluster.plugin(["status", &id, "-o", "json"]).await.json();
    let is_settled = |status: &Value| {
        counts(status) == [4, 2, 1, 1] && !status["rules"][0]["waiting"][2]["since"].is_null()
    };
    let status = eventually("the agents to act", look, is_settled).await;
    assert_eq!(
        status["rules"][0]["blocking"],
        json!([{"condition": CONDITION, "nodes": 3, "missing": 1}, {"condition": "example.com/Rare", "nodes": 1, "missing": 1}])
    );
    assert_eq!(status["rules"][0]["waiting"][0]["node"], oldest);
    assert_eq!(yaml(&cluster.plugin(["status", &id, "-o", "yaml"]).await.ok()), status);
    assert_eq!(
        counts(&cluster.plugin(["status", &id, "-l", "zone=b", "-o", "json"]).await.json()),
        [2, 0, 1, 0]
    );
    assert_says(
        &cluster.plugin(["status", &id, "-o", "wide"]).await.ok(),
        &[
            &format!("{id} enforcing 4 2 1 1"),
            &format!("continuous {}:NoSchedule", key(&id)),
            "but holdAfter has not passed",
            &format!("{oldest} {id} no agent has reported from it"),
        ],
    );
}

#[tokio::test]
async fn a_dry_run_holds_nothing_and_says_what_it_would() {
    let cluster = Cluster::shared().await;
    let id = unique("dry");
    cluster.create_node(&id, &[("test", &id)], &[]).await;
    cluster.create_rule(rule(&id, CONDITION, json!({"dryRun": true}))).await;
    assert_says(
        &cluster.plugin(["status", &id]).await.ok(),
        &[&format!("{id} dry-run 1 0 0"), "would hold 1 node."],
    );
    assert_says(&exits(2, cluster.plugin(["status", "no-such-rule"]).await), &["there is no rule"]);
}

#[tokio::test]
async fn watching_prints_once_for_each_change() {
    let cluster = Cluster::shared().await;
    let id = unique("watch");
    cluster.create_node(&id, &[("test", &id)], &[&key(&id)]).await;
    cluster.create_rule(rule(&id, CONDITION, json!({}))).await;
    let watch =
        Process::spawn("status", cluster.plugin(["status", &id, "-w", "-o", "json"]).into_command()).unwrap();
    let seen = async || -> Vec<[u64; 4]> {
        serde_json::Deserializer::from_str(&watch.log())
            .into_iter()
            .map_while(Result::ok)
            .map(|status| counts(&status))
            .collect()
    };
    harness::eventually_eq("the first report", seen, [[1, 1, 0, 1]]).await;
    cluster.delete_node(&id).await;
    harness::eventually_eq("the second report", seen, [[1, 1, 0, 1], [0, 0, 0, 0]]).await;
}

#[tokio::test]
async fn it_and_the_rules_status_show_a_rule_without_nodes_an_unclaimed_taint_and_a_dry_runs_nodes() {
    let cluster = Cluster::private().start().await;
    let _shim = cluster.shim().start().await;
    cluster.create_node("stray", &[], &["readiness.k8s.io/forgotten"]).await;
    assert_says(
        &cluster.plugin(["status"]).await.ok(),
        &["There are no rules", "stray readiness.k8s.io/forgotten:NoSchedule"],
    );
    cluster.create_rule(rule("gpu", CONDITION, json!({"dryRun": true}))).await;
    assert_says(&cluster.plugin(["status"]).await.ok(), &["gpu matches no node"]);
    let matches = |status| {
        move |rule: &Value| {
            rule["status"]["conditions"][3]["type"] == "NodesMatched"
                && rule["status"]["conditions"][3]["status"] == status
        }
    };
    cluster.wait_rule("gpu", "no match", matches("False")).await;

    cluster.create_node("failing", &[("test", "gpu")], &[]).await;
    cluster.create_node("passing", &[("test", "gpu")], &[&key("gpu")]).await;
    cluster.set_condition("passing", CONDITION, "True").await;
    let text = cluster.plugin(["status"]).await.ok();
    assert_says(&text, &["would hold 1 node. failing", "would release 1 node. passing"]);
    assert!(!text.contains("matches no node"), "{text}");
    let names = async || {
        let results = cluster.rule("gpu").await["status"]["dryRunResults"].take();
        json!([results["nodesToHold"], results["nodesToRelease"]])
    };
    harness::eventually_eq("the named nodes", names, json!([["failing"], ["passing"]])).await;
    cluster.wait_rule("gpu", "a match", matches("True")).await;
    cluster.delete_node("failing").await;
    harness::eventually_eq("the named nodes", names, json!([null, ["passing"]])).await;
}

#[tokio::test]
async fn it_counts_the_nodes_that_are_released_but_failing_now() {
    let (cluster, id) = (harness::Cluster::shared().await, harness::unique("spared"));
    cluster.create_node(&id, &[("test", &id)], &[&key(&id)]).await;
    cluster.create_rule(rule(&id, CONDITION, json!({"enforcementMode": "bootstrap-only"}))).await;
    let _agent = cluster.agent(&id).start().await;
    let count = async || {
        cluster.plugin(["status", &id, "-o", "json"]).await.json()["rules"][0]["releasedFailing"].take()
    };
    assert_eq!(count().await, 0, "a held node is not released");
    cluster.set_condition(&id, CONDITION, "True").await;
    cluster.wait_released(&id, &key(&id)).await;
    assert_eq!(count().await, 0);
    cluster.set_condition(&id, CONDITION, "False").await;
    assert_eq!(count().await, 1);
    assert_says(
        &cluster.plugin(["status", &id]).await.ok(),
        &[
            "has 1 node released, but failing now",
            "is False (set by another writer), but bootstrap is complete",
        ],
    );
}
