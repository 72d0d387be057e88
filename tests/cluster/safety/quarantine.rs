//! A node that is held again and again stays out (docs/tasks/quarantine.md).

use harness::{Cluster, eventually_eq};
use rules::api::STUCK;
use serde_json::{Value, json};

use super::{pool::Pool, slot_holders};

async fn pool(holds: u32, max_held: u32, nodes: &[&'static str]) -> Pool {
    let spec = json!({"maxHeld": max_held, "quarantine": {"holds": holds, "within": "24h"}});
    Pool::new(Cluster::shared().await, "NoSchedule", spec, nodes).await
}

impl Pool {
    async fn fail(&self, node: &str) {
        self.report(&[node], "False").await;
        self.wait_held(&self.name(node), &self.taint).await;
    }

    async fn flap(&self, node: &str) {
        self.fail(node).await;
        self.report(&[node], "True").await;
        self.wait_released(&self.name(node), &self.taint).await;
    }

    async fn quarantined(&self) -> Value {
        self.plugin(["status", &self.id, "-o", "json"]).await.json()["rules"][0]["quarantinedNodes"].take()
    }
}

#[tokio::test]
async fn the_third_hold_outlasts_a_pass_a_reboot_and_an_override_and_ends_with_an_acknowledgement() {
    let mut pool = pool(3, 2, &["a"]).await;
    let node = pool.name("a");
    let acknowledge =
        ["acknowledge", &node, "--rule", &pool.id.clone(), "--reason=a new cable"].map(String::from);
    pool.flap("a").await;
    pool.flap("a").await;
    assert_eq!(pool.plugin(&acknowledge).await.code, Some(1));
    pool.fail("a").await;
    let recorder = pool.record_node(&node).await;
    pool.report(&["a"], "True").await;
    pool.agents["a"].wait_entry("the quarantine", |entry| entry["reason"] == "Quarantined").await;
    pool.agents.get_mut("a").unwrap().reboot().await;
    pool.becomes(&["a"], &["a"], &[]).await;
    assert_eq!(pool.quarantined().await, json!([node]));
    assert_eq!(
        pool.agents["a"].metric("node_readiness_rule_quarantined_nodes", &[("rule", &pool.id)]).await,
        Some(1.0)
    );
    let explained = pool.plugin(["explain", &node]).await.ok();
    assert!(
        explained.contains("is quarantined") && explained.contains(&format!("--rule {}", pool.id)),
        "{explained}"
    );
    assert_eq!(recorder.taint_history(&pool.taint).await, [true]);

    pool.plugin(["release", &node, "--for=1h", "--reason=a look"]).await.ok();
    assert_eq!(pool.plugin(["wait", &node, "--timeout=0"]).await.code, Some(1));
    pool.plugin(["release", &node, "--undo"]).await.ok();
    pool.becomes(&["a"], &["a"], &[]).await;
    pool.edit_rule(json!({"escalate": {"after": "1s"}})).await;
    pool.wait_condition(&node, STUCK, "True").await;

    pool.plugin(&acknowledge).await.ok();
    pool.becomes(&[], &[], &[]).await;
    let slots = format!("{}-quarantine", pool.uid);
    eventually_eq("the quarantine's slot", async || slot_holders(&pool, &slots).await.len(), 0).await;
    let history = pool.plugin(["history", "-l", &format!("test={}", pool.id), "--since=1h"]).await.ok();
    for word in ["quarantine", "a new cable", "escalation", "override", "a look", "ConditionsMet"] {
        assert!(history.contains(word), "no {word} in\n{history}");
    }
    // The count has started again.
    pool.flap("a").await;
}

#[tokio::test]
async fn start_ups_reboots_and_cordons_do_not_count() {
    let spec = json!({"maxHeld": 2, "recheckOnReboot": true, "quarantine": {"holds": 1, "within": "24h"}});
    let mut pool = Pool::new(Cluster::shared().await, "NoSchedule", spec, &[]).await;
    pool.register("a").await;
    pool.start_agent("a").await;
    pool.flap("a").await;

    pool.agents.get_mut("a").unwrap().reboot_later().await;
    pool.becomes(&["a"], &[], &[]).await;
    pool.flap("a").await;

    pool.cordon("a", true).await;
    pool.flap("a").await;
    pool.cordon("a", false).await;
    pool.fail("a").await;
    eventually_eq("the quarantined", async || pool.quarantined().await, json!([pool.name("a")])).await;
}

#[tokio::test]
async fn a_dependency_that_flaps_everywhere_quarantines_at_most_half_of_the_budget() {
    let nodes = ["a", "b", "c", "d"];
    let pool = pool(1, 5, &nodes).await;
    pool.report(&nodes, "False").await;
    pool.counts_become([4, 4, 0]).await;
    pool.report(&nodes, "True").await;
    pool.counts_become([2, 2, 0]).await;
    assert_eq!(pool.quarantined().await.as_array().unwrap().len(), 2);

    pool.edit_rule(json!({"quarantine": null})).await;
    pool.counts_become([0, 0, 0]).await;
}

#[tokio::test]
async fn a_dip_after_a_reboot_does_not_count_and_a_label_that_comes_and_goes_ends_nothing() {
    let mut pool = pool(1, 2, &["a"]).await;
    pool.agents.get_mut("a").unwrap().reboot_later().await;
    let (node, is_recorded) = (pool.name("a"), |node: &_| json!(node).to_string().contains("rebooted"));
    pool.wait_node(&node, "the new boot", is_recorded).await;
    pool.flap("a").await;

    pool.fail("a").await;
    pool.report(&["a"], "True").await;
    eventually_eq("the quarantined", async || pool.quarantined().await, json!([node])).await;
    pool.patch_node(&node, json!({"metadata": {"labels": {"test": null}}})).await;
    pool.wait_released(&node, &pool.taint).await;
    pool.patch_node(&node, json!({"metadata": {"labels": {"test": pool.id}}})).await;
    pool.wait_held(&node, &pool.taint).await;
}
