//! Whether the API server is there, and what its return from an outage means: many health endpoints fail
//! when it does, so for a while the node is not blamed for them.

use std::time::Duration;

use plumbing::{Failure, FailureKind};
use rules::{AgentState, NodeView, duration::Human};
use tracing::info;

/// A timeout is noticed at least this long after the server went quiet.
const UNNOTICED: Duration = Duration::from_secs(10);

pub struct Contact {
    outage: Duration,
    settle: Duration,
    /// Uptime; the agent starts out of contact.
    lost_at: Option<Duration>,
    is_first: bool,
}

impl Contact {
    pub fn new(outage: Duration, settle: Duration) -> Self {
        Self { outage, settle, lost_at: Some(Duration::ZERO), is_first: true }
    }

    pub fn lose(&mut self, failure: &Failure, state: &mut AgentState, now: Duration) {
        let since = match failure.kind {
            FailureKind::Expired => return,
            FailureKind::TimedOut => now.saturating_sub(UNNOTICED),
            _ => now,
        };
        self.lost_at.get_or_insert(since);
        state.connected_since = None;
    }

    pub fn regain(&mut self, node: Option<&NodeView>, state: &mut AgentState, now: Duration) {
        let Some(lost_at) = self.lost_at.take() else { return };
        state.connected_since = Some(now);
        // An agent restarted in the middle of an outage has lost the server too. A new one never had it.
        let record = node.and_then(|node| node.annotations.agent.as_ref());
        let had_it = !std::mem::take(&mut self.is_first)
            || record.is_some_and(|record| record.boot_id == state.boot.id);
        let away = now.saturating_sub(lost_at);
        if had_it && away > self.outage {
            state.settling_until = now + self.settle;
            info!("the API server is back after {}; adding no taint for {}", Human(away), Human(self.settle));
        }
    }
}
