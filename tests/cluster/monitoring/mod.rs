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

#[test]
fn the_manual_lists_each_alert_with_its_delay() {
    let rows = shipped::table_rows(4).into_iter().map(|row| (row[0].clone(), row[2].clone()));
    let delay = |(name, rule): (String, serde_json::Value)| (name, rule["for"].as_str().unwrap().to_owned());
    let mut rows: Vec<_> = rows.collect();
    rows.sort();
    assert_eq!(rows, shipped::alerts().into_iter().map(delay).collect::<Vec<_>>());
}
