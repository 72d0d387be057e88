//! The warning for a `NoExecute` rule with no budget.

use harness::{eventually, rule, unique};
use serde_json::json;

use super::cluster;

#[tokio::test]
async fn only_a_no_execute_rule_without_a_budget_draws_a_warning_and_it_is_still_admitted() {
    let (cluster, name) = (cluster().await, unique("evict"));
    let warnings = async |effect: &str, budget: Option<u32>, dry_run: &str| {
        let spec = json!({"taint": {"key": "readiness.k8s.io/evict", "effect": effect}, "maxHeld": budget});
        let apply = cluster.kubectl(["apply", "--server-side", dry_run, "-f", "-"]);
        let output = apply.stdin(rule(&name, "example.com/A", spec)).await;
        assert!(output.succeeded(), "{output:?}");
        output.stderr
    };
    let warned = |text: &String| text.starts_with("Warning:") && text.contains("no spec.maxHeld");

    eventually("a warning", async || warnings("NoExecute", None, "--dry-run=server").await, warned).await;
    assert_eq!(warnings("NoSchedule", None, "--dry-run=server").await, "");
    assert_eq!(warnings("NoExecute", Some(2), "--dry-run=none").await, "");
    assert!(warned(&warnings("NoExecute", None, "--dry-run=none").await), "removing the budget warns too");
}
