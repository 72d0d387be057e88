//! A budget is a share of the nodes that have served, and every hold of a serving node counts against it.

use harness::{Cluster, NodeExt, rule};
use serde_json::json;

use super::pool::Pool;
use crate::promises::CONDITION;

#[tokio::test]
async fn a_typo_under_no_execute_takes_a_tenth_of_the_pool_unless_the_budget_is_lifted() {
    let typo = json!([{"type": "example.com/Raedy", "requiredStatus": "True"}]);
    let spec = json!({"conditions": typo, "dryRun": true});
    let pool = Pool::new(Cluster::private().start().await, "NoExecute", spec, &["a", "b", "c", "d"]).await;
    for idle in 0..16 {
        pool.create_node(&format!("idle-{idle}"), &[("test", &pool.id)], &[]).await;
    }
    let _shim = pool.shim().start().await;
    pool.wait_rule(&pool.id, "the count", |rule| rule["status"]["summary"]["served"] == 20).await;
    pool.edit_rule(json!({"dryRun": false})).await;
    pool.counts_become([2, 2, 2]).await;
    let warning = format!("at most 10% of the nodes are held: {}", pool.id);
    assert!(pool.plugin(["doctor"]).await.stdout.contains(&warning));

    pool.edit_rule(json!({"maxHeld": "100%"})).await;
    pool.counts_become([4, 2, 0]).await;
    assert!(!pool.plugin(["doctor"]).await.stdout.contains(&warning));
}

#[tokio::test]
async fn nodes_that_have_never_served_do_not_raise_a_percentage() {
    let spec = json!({"maxHeld": "34%"});
    let mut pool = Pool::new(Cluster::private().start().await, "NoSchedule", spec, &["a", "b", "c"]).await;
    let _shim = pool.shim().start().await;
    let counted = async |pool: &Pool, matched: u32, served: u32| {
        let has_them = |rule: &serde_json::Value| {
            rule["status"]["summary"]["matched"] == matched && rule["status"]["summary"]["served"] == served
        };
        pool.wait_rule(&pool.id, "the counts", has_them).await;
    };
    let new = ["n1", "n2", "n3", "n4", "n5", "n6"];
    for node in new {
        pool.register(node).await;
    }
    for node in &new[..3] {
        pool.start_agent(node).await;
    }
    counted(&pool, 9, 3).await;
    pool.report(&["a", "b", "c"], "False").await;
    pool.counts_become([7, 1, 2]).await;
    assert_eq!(pool.plugin(["status", "-o", "json"]).await.json()["rules"][0]["maxHeld"], 1);

    // A node that has been open still counts once it is held again.
    pool.report(&new[..3], "True").await;
    pool.counts_become([5, 2, 1]).await;
    counted(&pool, 9, 6).await;
}

#[tokio::test]
async fn holds_from_before_the_budget_count_even_past_it_and_none_is_released() {
    let mut pool = Pool::new(Cluster::shared().await, "NoSchedule", json!({}), &["a", "b", "c", "d"]).await;
    pool.register("new").await;
    pool.start_agent("new").await;
    pool.report(&["a", "b", "c"], "False").await;
    pool.becomes(&["a", "b", "c", "new"], &[], &[]).await;
    let recorder = pool.record_node(&pool.name("c")).await;

    pool.edit_rule(json!({"maxHeld": 2})).await;
    pool.report(&["d"], "False").await;
    pool.becomes(&["a", "b", "c", "new"], &["a", "b", "c"], &["d"]).await;
    pool.report(&["a"], "True").await;
    pool.becomes(&["b", "c", "new"], &["b", "c"], &["d"]).await;
    pool.report(&["b"], "True").await;
    pool.becomes(&["c", "d", "new"], &["c", "d"], &[]).await;
    assert_eq!(recorder.taint_history(&pool.taint).await, [true]);
}

#[tokio::test]
async fn a_successor_counts_the_holds_that_it_adopts_before_a_deferred_node_can_have_its_slot() {
    let (spec, nodes) = (json!({"maxHeld": 1}), ["a", "b", "c", "d"]);
    let mut pool = Pool::new(Cluster::shared().await, "NoSchedule", spec.clone(), &nodes).await;
    pool.report(&["a"], "False").await;
    pool.becomes(&["a"], &["a"], &[]).await;
    pool.report(&nodes, "False").await;
    pool.becomes(&["a"], &["a"], &nodes[1..]).await;
    let recorder = pool.record_nodes(&format!("test={}", pool.id)).await;

    let mut successor = rule(&pool.id, CONDITION, spec);
    successor["metadata"]["name"] = pool.name("v2").into();
    pool.uid = pool.create_rule(successor).await;
    pool.becomes(&["a"], &["a"], &nodes[1..]).await;
    pool.delete_rule(&pool.id).await;
    pool.agents["a"].wait_log("the rule was deleted").await;
    pool.becomes(&["a"], &["a"], &nodes[1..]).await;
    for node in recorder.revisions().await {
        assert_eq!(node.has_taint(&pool.taint), node.metadata.name == Some(pool.name("a")));
    }
}
