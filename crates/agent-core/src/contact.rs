//! Whether the API server is there, and what its return from an outage means: many health endpoints fail
//! when it does, so for a while the node is not blamed for them.

use std::time::Duration;

use rules::client::{Failure, FailureKind};
use rules::{AgentState, Evidence, Intent, Judgement, NodeView};

use crate::Report;

/// A timeout is noticed at least this long after the server went quiet.
pub const UNNOTICED: Duration = Duration::from_secs(10);
/// How recent an answer must be to show that the server is there, and how much slower than the last it may be.
const PROMPT: Duration = Duration::from_secs(1);

pub struct Contact {
    outage: Duration,
    /// The agent starts out of contact.
    lost_at: Option<Duration>,
    is_first: bool,
    /// When the check in flight was sent.
    asked_at: Option<Duration>,
    /// When the last check was answered, and how long it took.
    answered: Option<(Duration, Duration)>,
}

impl Contact {
    pub fn new(outage: Duration, now: Duration) -> Self {
        Self { outage, lost_at: Some(now), is_first: true, asked_at: None, answered: None }
    }

    /// Whether to read the Node before holding it for a stale condition. If the API server has just gone silent,
    /// the condition only looks stale, and a taint sent now would land when the server is back.
    pub fn check<'a>(
        &mut self,
        mut judgements: impl Iterator<Item = &'a Judgement<'a>>,
        now: Duration,
    ) -> bool {
        let adds_for_staleness = |judgement: &Judgement| {
            let is_stale =
                judgement.assessment.deciding().any(|found| matches!(found.evidence, Evidence::Stale(_)));
            judgement.intent == Intent::Hold && !judgement.tainted && is_stale
        };
        let is_checked = self.answered.is_some_and(|(at, _)| now < at + PROMPT);
        self.asked_at = (!is_checked && judgements.any(adds_for_staleness)).then_some(now);
        self.asked_at.is_some()
    }

    /// The Node has been read. A slow answer to a check is a break in contact, unless the server is always slow.
    pub fn hear(&mut self, state: &mut AgentState, now: Duration) {
        let Some(took) = self.asked_at.take().map(|asked_at| now.saturating_sub(asked_at)) else { return };
        let usual = self.answered.replace((now, took)).map_or(Duration::ZERO, |(_, took)| took);
        if took > usual + PROMPT {
            state.connected_since = None;
        }
    }

    pub fn lose(&mut self, failure: &Failure, state: &mut AgentState, now: Duration) {
        (state.connected_since, self.asked_at) = (None, None);
        match failure.kind {
            // A 429 shows that the server is there. That ends a break, unless it is already long enough to be an
            // outage.
            _ if failure.is_throttled => drop(self.lost_at.take_if(|at| now <= *at + self.outage)),
            FailureKind::Expired => {}
            FailureKind::TimedOut => drop(self.lost_at.get_or_insert(now.saturating_sub(UNNOTICED))),
            _ => drop(self.lost_at.get_or_insert(now)),
        }
    }

    /// The last failure lay with the request, and was no break in contact.
    pub fn excuse(&mut self) {
        self.lost_at = None;
    }

    pub fn regain(
        &mut self,
        node: Option<&NodeView>,
        settle: Duration,
        state: &mut AgentState,
        now: Duration,
    ) -> Option<Report> {
        state.connected_since.get_or_insert(now);
        let is_first = std::mem::take(&mut self.is_first);
        let away = now.saturating_sub(self.lost_at.take()?);
        // At the start, being away counts as an outage only if an agent has already run in this boot.
        let record = node.and_then(|node| node.annotations.agent.as_ref());
        let had_it = !is_first || record.is_some_and(|record| record.boot_id == state.boot.id);
        (had_it && away > self.outage).then(|| {
            state.settling_until = now + settle;
            Report::Settling { away, settle }
        })
    }
}
