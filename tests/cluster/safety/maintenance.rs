//! Planned work is not a failure (docs/tasks/maintenance.md).

use std::time::Duration;

use harness::{Cluster, NodeExt, eventually_eq};
use jiff::Timestamp;
use rules::api::STUCK;
use serde_json::json;

use super::pool::Pool;

#[tokio::test]
async fn cordoned_nodes_leave_the_slots_to_one_that_really_fails_and_count_from_their_uncordon() {
    let spec = json!({"maxHeld": 2});
    let mut pool = Pool::new(Cluster::shared().await, "NoSchedule", spec, &["a", "b", "c", "d"]).await;
    pool.cordon("a", true).await;
    pool.cordon("b", true).await;
    pool.report(&["a", "b", "c"], "False").await;
    pool.becomes(&["a", "b", "c"], &["c"], &[]).await;
    let explained = pool.plugin(["explain", &pool.name("a")]).await.ok();
    assert!(explained.contains("counts once the node is uncordoned"), "{explained}");

    // The work on one went wrong, and its agent is away when the cordon is lifted.
    pool.agents.remove("a");
    pool.cordon("a", false).await;
    pool.start_agent("a").await;
    pool.becomes(&["a", "b", "c"], &["a", "c"], &[]).await;
    pool.cordon("c", true).await;
    pool.report(&["d"], "False").await;
    pool.becomes(&["a", "b", "c"], &["a", "c"], &["d"]).await;
    pool.cordon("b", false).await;
    pool.becomes(&["a", "b", "c"], &["a", "b", "c"], &["d"]).await;
}

#[tokio::test]
async fn a_node_that_an_autoscaler_is_removing_is_never_deferred() {
    let spec = json!({"maxHeld": 1, "holdAfter": "1h"});
    let pool = Pool::new(Cluster::shared().await, "NoSchedule", spec, &["a", "b", "c"]).await;
    pool.report(&["a", "b", "c"], "False").await;
    eventually_eq("the deferred", async || pool.deferred("HoldAfter").await, ["a", "b", "c"]).await;
    pool.add_taint(&pool.name("c"), "DeletionCandidateOfClusterAutoscaler=1:PreferNoSchedule").await;
    pool.add_taint(&pool.name("a"), "karpenter.sh/disrupted").await;
    pool.add_taint(&pool.name("b"), "ToBeDeletedByClusterAutoscaler=1").await;
    pool.becomes(&["a", "b"], &[], &[]).await;
}

#[tokio::test]
async fn under_no_execute_a_cordoned_node_needs_a_slot() {
    let pool = Pool::new(Cluster::shared().await, "NoExecute", json!({"maxHeld": 1}), &["a", "b"]).await;
    pool.cordon("a", true).await;
    pool.cordon("b", true).await;
    pool.report(&["a", "b"], "False").await;
    pool.counts_become([1, 1, 1]).await;
}

#[tokio::test]
async fn no_escalation_begins_under_a_cordon_its_time_starts_at_the_uncordon_and_one_that_was_made_stands() {
    const AFTER: Duration = Duration::from_secs(4);
    let spec = json!({"escalate": {"after": format!("{AFTER:?}"), "maxNodes": 2}});
    let pool = Pool::new(Cluster::shared().await, "NoSchedule", spec, &["a", "b"]).await;
    let [a, b] = ["a", "b"].map(|node| pool.name(node));
    pool.cordon("a", true).await;
    pool.report(&["a"], "False").await;
    pool.becomes(&["a"], &[], &[]).await;
    // By the time that this later hold is escalated, the first is overdue.
    pool.report(&["b"], "False").await;
    pool.wait_condition(&b, STUCK, "True").await;
    assert!(pool.plugin(["explain", &a]).await.ok().contains("not escalated while the node is cordoned"));

    let recorder = pool.record_node(&b).await;
    pool.cordon("b", true).await;
    let uncordoned_at = Timestamp::now();
    pool.cordon("a", false).await;
    let node = pool.wait_condition(&a, STUCK, "True").await;
    let escalated_at = node.condition(STUCK).unwrap().last_transition_time.as_ref().unwrap().0;
    // A condition's times are cut to whole seconds.
    assert!(
        escalated_at + Duration::from_secs(1) >= uncordoned_at + AFTER,
        "{uncordoned_at}, {escalated_at}"
    );
    assert_eq!(recorder.condition_history(STUCK).await, ["True"]);
}
