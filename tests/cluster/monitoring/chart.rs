//! The chart's objects for the Prometheus Operator and Grafana.

use serde_json::{Value, json};

use super::shipped;
use crate::chart::{render, try_render};

#[tokio::test]
async fn the_chart_carries_the_shipped_files_and_monitors_that_find_its_pods() {
    let on = json!({"enabled": true});
    let monitors = json!({"enabled": true, "interval": "1m30s"});
    let values =
        json!({"labels": {"release": "stack"}, "podMonitors": monitors, "alerts": on, "dashboard": on});
    let objects = render(&json!({"monitoring": values}).to_string()).await;

    let rules = objects.get("PrometheusRule", "node-readiness");
    assert_eq!(rules["spec"], shipped::rules_file());
    assert_eq!(rules["metadata"]["labels"]["release"], "stack");
    let dashboard = objects.get("ConfigMap", "node-readiness-dashboard");
    let text = dashboard["data"]["node-readiness.json"].as_str().unwrap();
    assert_eq!(serde_json::from_str::<Value>(text).unwrap(), shipped::dashboard());
    assert_eq!(dashboard["metadata"]["labels"]["grafana_dashboard"], "1");

    for (kind, name) in [("DaemonSet", "node-readiness-agent"), ("Deployment", "node-readiness-shim")] {
        let (monitor, workload) = (objects.get("PodMonitor", name), &objects.get(kind, name)["spec"]);
        let port = &workload["template"]["spec"]["containers"][0]["ports"][0]["name"];
        assert_eq!(monitor["spec"]["selector"], workload["selector"]);
        assert_eq!(monitor["spec"]["podMetricsEndpoints"], json!([{"port": port, "interval": "1m30s"}]));
        assert_eq!(monitor["metadata"]["labels"]["release"], "stack");
    }
}

#[tokio::test]
async fn the_agents_monitor_can_be_left_out_and_goes_with_the_daemonset() {
    for values in [
        "monitoring: {podMonitors: {enabled: true, agents: false}}",
        "{monitoring: {podMonitors: {enabled: true}}, agent: {enabled: false}}",
    ] {
        let mut names = render(values).await.names();
        names.retain(|name| name.starts_with("PodMonitor"));
        assert_eq!(names, ["PodMonitor node-readiness-shim"], "{values}");
    }
}

#[tokio::test]
async fn an_override_changes_only_what_it_names_and_a_misspelt_one_is_refused() {
    let values =
        |overrides: &str| format!("monitoring: {{alerts: {{enabled: true, overrides: {{ {overrides} }}}}}}");
    let overrides =
        "NodeReadinessHeldTooLong: {for: 1h, labels: {team: gpu}}, NodeReadinessShimDown: {enabled: false}";
    let objects = render(&values(overrides)).await;

    let mut expected = shipped::rules_file();
    let rules = expected["groups"][0]["rules"].as_array_mut().unwrap();
    rules.retain(|rule| rule["alert"] != "NodeReadinessShimDown");
    rules[0]["for"] = json!("1h");
    rules[0]["labels"]["team"] = json!("gpu");
    assert_eq!(objects.get("PrometheusRule", "node-readiness")["spec"], expected);

    let error = try_render(&values("HeldTooLong: {for: 1h}"), &[]).await.unwrap_err();
    assert!(
        error.contains(r#"no alert "HeldTooLong""#) && error.contains("NodeReadinessHeldTooLong"),
        "{error}"
    );
    let error = try_render(&values("NodeReadinessHeldTooLong: {for: an hour}"), &[]).await.unwrap_err();
    assert!(error.contains("schema") && error.contains("for"), "{error}");
}
