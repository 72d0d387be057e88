//! What a Node remembers of its *tests*, the probes with `once`. It is part of the `agent` annotation.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::history::{Episodes, is_default};

/// By condition type.
pub type TestRecords = BTreeMap<String, TestRecord>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TestRecord {
    /// How many runs have begun on this Node. Each is on record before it begins.
    #[serde(skip_serializing_if = "is_default")]
    pub runs: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_since: Option<Timestamp>,
    /// How many runs in a row have ended without a verdict.
    #[serde(skip_serializing_if = "is_default")]
    pub cut_short: u32,
    /// The time of the last [`super::orders::Recheck`] that has been carried out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rechecked: Option<Timestamp>,
    /// A failure stays here until another run has a verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<TestVerdict>,
    #[serde(skip_serializing_if = "Episodes::is_empty")]
    pub history: Episodes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestVerdict {
    pub result: TestResult,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
    pub message: String,
    /// Which run gave it, of which revision of the probe, and the digest of the boot's id.
    pub run: u32,
    pub revision: u32,
    pub boot: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TestResult {
    Passed,
    Failed,
    /// It could not tell, which stands as a failure does.
    Unknown,
}

impl TestRecord {
    /// Of two records of one test, the later has made more.
    pub fn progress(&self) -> (u32, u32) {
        (self.runs, self.verdict.as_ref().map_or(0, |verdict| verdict.run))
    }
}

pub fn is_any_running(tests: &TestRecords) -> bool {
    tests.values().any(|test| test.running_since.is_some())
}

/// When a run last ended.
pub fn last_end(tests: &TestRecords) -> Option<Timestamp> {
    tests.values().filter_map(|test| Some(test.history.iter().next_back()?.until)).max()
}
