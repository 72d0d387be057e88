//! Whether the API server is there, and what its return from an outage means: many health endpoints fail
//! when it does, so for a while the node is not blamed for them.

use std::time::Duration;

use plumbing::{Failure, FailureKind};
use rules::{AgentState, Evidence, Judgement, NodeView, Stance, duration::Human};
use tracing::info;

/// A timeout is noticed at least this long after the server went quiet.
const UNNOTICED: Duration = Duration::from_secs(10);
/// How fast, and how recent, an answer must be to show that the server is there.
const PROMPT: Duration = Duration::from_secs(1);

pub struct Contact {
    outage: Duration,
    settle: Duration,
    /// Uptime; the agent starts out of contact.
    lost_at: Option<Duration>,
    is_first: bool,
    /// When the check in flight was sent, and when the last one was answered.
    asked_at: Option<Duration>,
    answered_at: Option<Duration>,
}

impl Contact {
    pub fn new(outage: Duration, settle: Duration) -> Self {
        Self {
            outage,
            settle,
            lost_at: Some(Duration::ZERO),
            is_first: true,
            asked_at: None,
            answered_at: None,
        }
    }

    /// Whether to read the Node before acting on these judgements. A server that has just gone silent looks
    /// like a writer that has died, and a write sent into the silence would land on its return.
    pub fn check<'a>(&mut self, mut judgements: impl Iterator<Item = Judgement<'a>>, now: Duration) -> bool {
        let adds_for_staleness = |judgement: Judgement| {
            matches!(judgement.stance, Stance::Hold | Stance::NeedsSlot)
                && !judgement.tainted
                && judgement
                    .assessment
                    .deciding()
                    .any(|finding| matches!(finding.evidence, Evidence::Stale(_)))
        };
        let is_checked = self.answered_at.is_some_and(|at| now.saturating_sub(at) < PROMPT);
        self.asked_at = (!is_checked && judgements.any(adds_for_staleness)).then_some(now);
        self.asked_at.is_some()
    }

    /// The Node has been read. A slow answer to a check is a break in contact.
    pub fn hear(&mut self, state: &mut AgentState, now: Duration) {
        let Some(asked_at) = self.asked_at.take() else { return };
        self.answered_at = Some(now);
        if now.saturating_sub(asked_at) > PROMPT {
            state.connected_since = state.connected_since.and(Some(now));
        }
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
