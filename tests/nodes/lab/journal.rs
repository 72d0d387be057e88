//! Reading a machine's journal.

use harness::eventually;
use serde_json::Value;

use super::{AGENT, Machine};

#[derive(Debug)]
pub struct Entry(Value);

impl Entry {
    /// Empty if the entry has no such field.
    pub fn field(&self, name: &str) -> &str {
        self.0[name].as_str().unwrap_or_default()
    }

    pub fn message(&self) -> &str {
        self.field("MESSAGE")
    }

    /// When it was sent, in microseconds.
    pub fn sent(&self) -> u64 {
        self.field("_SOURCE_REALTIME_TIMESTAMP").parse().unwrap()
    }
}

impl Machine {
    /// What `journalctl` finds in this boot with these arguments.
    pub async fn journal(&self, arguments: &str) -> Vec<Entry> {
        let lines = self.sh(&format!("journalctl --boot --all --output json {arguments}")).await.ok();
        lines.lines().map(|line| Entry(serde_json::from_str(line).unwrap())).collect()
    }

    /// Waits for an entry of the agent's, in this boot, whose message has `text`.
    pub async fn wait_log(&self, text: &str) -> Entry {
        let look = async || {
            let entries = self.journal(&format!("-t {AGENT}")).await;
            entries.into_iter().find(|entry| entry.message().contains(text))
        };
        eventually(&format!("the agent to log {text:?}"), look, Option::is_some).await.unwrap()
    }
}
