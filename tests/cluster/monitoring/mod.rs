//! Metrics, alerts and the dashboard.

mod chart;
mod fleet;
mod prometheus;
mod shipped;

use std::fs;

use harness::{Run, repo, tools, yaml};

#[tokio::test]
async fn each_alert_has_a_unit_test_in_which_it_fires_and_all_pass() {
    let path = repo("tests/cluster/monitoring/alerts.test.yaml");
    Run::new(tools::find("promtool").unwrap()).args(["test", "rules"]).arg(&path).await.ok();

    let file = yaml(&fs::read_to_string(path).unwrap());
    let cases =
        file["tests"].as_array().unwrap().iter().flat_map(|t| t["alert_rule_test"].as_array().unwrap());
    let firing: Vec<_> = cases.filter(|case| case["exp_alerts"].is_array()).collect();
    for name in shipped::alerts().keys() {
        assert!(firing.iter().any(|case| case["alertname"] == *name), "{name} fires in no test");
    }
}

#[tokio::test]
async fn by_default_an_agent_serves_every_metric_but_no_bucket_and_few_zeros() {
    let scene = crate::promises::Scene::tainted().await;
    scene.add_rule(serde_json::json!({})).await;
    scene.signal(true);
    let lean = scene.probing().start().await;
    scene.released().await;
    let page = lean.get("/metrics").await.1;
    let (rule, name) = (format!("rule=\"{}\"", scene.name), "node_readiness_");
    for series in [
        format!("{name}rule_nodes{{{rule},state=\"held\"}} 0"),
        format!("{name}taint_operations_total{{{rule},operation=\"remove\"}} 1"),
        format!("{name}reconciliation_latency_seconds_count{{{rule},operation=\"remove_taint\"}} 1"),
        format!("{name}taint_operations_total{{{rule},operation=\"add\"}} 0"),
        format!("# TYPE {name}probe_duration_seconds summary"),
    ] {
        assert!(page.lines().any(|line| line == series), "no {series} in\n{page}");
    }
    assert!(
        !page.contains("_bucket") && !page.contains("add_taint") && !page.contains("reason=\"budget\""),
        "{page}"
    );
    prometheus::Prometheus::scraping(&[lean.address().await])
        .await
        .wait_value("node_readiness_agent_ready", 1.0)
        .await;
}

#[test]
fn each_alert_has_a_runbook_that_gives_its_delay() {
    let runbooks = shipped::read("docs/tasks/runbooks.md");
    let sections = Vec::from_iter(runbooks.split("\n## ").skip(1));
    assert_eq!(sections.len(), shipped::alerts().len());
    for (name, alert) in shipped::alerts() {
        let section = sections.iter().find(|text| text.starts_with(&format!("{name}\n"))).expect(&name);
        let facts =
            format!("Severity {}, after {}.", alert["labels"]["severity"], alert["for"]).replace('"', "`");
        assert!(section.contains(&facts), "{name} lacks {facts}");
    }
}
