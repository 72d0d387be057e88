//! Reads the alerts, the dashboard and the manual as they are shipped.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use harness::{repo, yaml};
use serde_json::Value;

pub fn read(path: &str) -> String {
    fs::read_to_string(repo(path)).unwrap()
}

pub fn rules_file() -> Value {
    yaml(&read("deploy/chart/monitoring/alerts.yaml"))
}

/// By name.
pub fn alerts() -> BTreeMap<String, Value> {
    let file = rules_file();
    let rules =
        file["groups"].as_array().unwrap().iter().flat_map(|group| group["rules"].as_array().unwrap());
    rules.map(|rule| (rule["alert"].as_str().unwrap().to_owned(), rule.clone())).collect()
}

pub fn alert_query(name: &str) -> String {
    alerts()[name]["expr"].as_str().unwrap().to_owned()
}

pub fn dashboard() -> Value {
    serde_json::from_str(&read("deploy/chart/monitoring/dashboard.json")).unwrap()
}

/// As Grafana would with all rules selected and no `cluster` label.
fn fill_in(query: &Value) -> String {
    let query = query.as_str().unwrap();
    query.replace("$__rate_interval", "5m").replace("$cluster", "").replace("$rule", ".+")
}

/// The panel's title, and the query.
pub fn panel_queries() -> Vec<(String, String)> {
    fn collect(panels: &Value, queries: &mut Vec<(String, String)>) {
        for panel in panels.as_array().into_iter().flatten() {
            for target in panel["targets"].as_array().into_iter().flatten() {
                queries.push((panel["title"].as_str().unwrap().to_owned(), fill_in(&target["expr"])));
            }
            collect(&panel["panels"], queries);
        }
    }
    let mut queries = Vec::new();
    collect(&dashboard()["panels"], &mut queries);
    queries
}

pub fn panel_query(title: &str) -> String {
    panel_queries().into_iter().find(|(panel, _)| panel == title).expect(title).1
}

/// The selector of each variable's `label_values(selector, label)`.
pub fn variable_queries() -> Vec<String> {
    let dashboard = dashboard();
    let variables = dashboard["templating"]["list"].as_array().unwrap().iter();
    let selector =
        |call: String| call.strip_prefix("label_values(").unwrap().rsplit_once(',').unwrap().0.to_owned();
    variables.filter(|v| v["type"] == "query").map(|v| selector(fill_in(&v["query"]))).collect()
}

pub fn manual_queries() -> Vec<String> {
    let manual = read("docs/reference/metrics.md");
    manual.split("```promql").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// The body rows of the manual's tables that have this many columns, without backticks.
pub fn table_rows(columns: usize) -> Vec<Vec<String>> {
    let manual = read("docs/reference/metrics.md");
    let cells = |line: &str| line.trim_matches('|').split('|').map(|c| c.trim().replace('`', "")).collect();
    let rows = manual.lines().filter(|line| line.starts_with("| `")).map(cells);
    rows.filter(|row: &Vec<String>| row.len() == columns).collect()
}

/// The type and the label names of each metric.
pub type Catalogue = BTreeMap<String, (String, BTreeSet<String>)>;

/// What the manual says that `program` serves.
pub fn documented(program: &str) -> Catalogue {
    let rows = table_rows(5).into_iter().filter(|row| row[3] == program || row[3] == "both");
    let entry = |row: Vec<String>| {
        let labels = row[2].split(", ").filter(|label| !label.is_empty()).map(str::to_owned).collect();
        let prefix = if row[0].starts_with("problem_") { "" } else { "node_readiness_" };
        (format!("{prefix}{}", row[0]), (row[1].clone(), labels))
    };
    rows.map(entry).collect()
}
