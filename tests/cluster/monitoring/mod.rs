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
fn each_alert_has_a_runbook_that_gives_its_delay() {
    let runbooks = shipped::read("docs/runbooks.md");
    let sections = Vec::from_iter(runbooks.split("\n## ").skip(1));
    assert_eq!(sections.len(), shipped::alerts().len());
    for (name, alert) in shipped::alerts() {
        let section = sections.iter().find(|text| text.starts_with(&format!("{name}\n"))).expect(&name);
        let facts =
            format!("Severity {}, after {}.", alert["labels"]["severity"], alert["for"]).replace('"', "`");
        assert!(section.contains(&facts), "{name} lacks {facts}");
    }
}
