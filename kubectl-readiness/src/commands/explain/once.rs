//! The node's tests, which are the probes with `once`.

use rules::{NodeView, SKIPPED, TEST_RUNNING, WAITING};
use serde::Serialize;

use crate::{describe, output::clean};

#[derive(Serialize)]
pub struct TestView {
    condition: String,
    /// waiting, running, skipped, passed or failed.
    state: &'static str,
    runs: u32,
    message: String,
}

pub fn all(node: &NodeView) -> Vec<TestView> {
    let records = node.annotations.agent.iter().flat_map(|record| &record.tests);
    let shown = records.filter(|(name, _)| node.has_test(name));
    let shown = shown.filter_map(|(name, test)| Some((name, test, node.conditions.get(name)?)));
    let views = shown.map(|(name, test, shown)| TestView {
        condition: clean(name),
        state: match shown.reason.as_str() {
            WAITING => "waiting",
            TEST_RUNNING => "running",
            SKIPPED => "skipped",
            _ if describe::passes(node, name) => "passed",
            _ => "failed",
        },
        runs: test.runs,
        message: clean(&shown.message),
    });
    views.collect()
}

impl TestView {
    pub fn row(&self) -> Vec<String> {
        vec![self.condition.clone(), self.state.into(), self.runs.to_string(), self.message.clone()]
    }

    pub fn cure(&self, node: &str) -> Option<String> {
        let command = format!("kubectl readiness recheck {node} --condition {} --reason ...", self.condition);
        (self.state == "failed").then(|| format!("A failed test stands. Once the node is mended: {command}"))
    }
}
