//! When to fetch a rule that has changed.
//!
//! Every agent hears of the change at the same instant. The API server decrypts and authenticates a request before
//! it queues it, so no priority level keeps such a crowd from delaying everyone else.

use std::time::Duration;

use rules::client::Event;

use crate::{Input, Listing};

pub struct RuleFetchJitter {
    /// This agent's place in [`crate::Config::rule_spread`].
    wait: Duration,
    pub comes_at: Duration,
}

impl RuleFetchJitter {
    pub fn new(wait: Duration) -> Self {
        Self { wait, comes_at: Duration::ZERO }
    }

    /// No taint moves until the rule is fetched, so the wait ends before the agent's `next_work` is due.
    pub fn queue_up(&mut self, next_work: Option<Duration>, now: Duration) {
        self.comes_at = next_work.unwrap_or(Duration::MAX).min(now.saturating_add(self.wait));
    }

    /// For the same reason, any other news ends it. Whether the probes have any is known only later.
    pub fn note(&mut self, input: &Input) {
        match input {
            Input::Rules(event) if is_edit(event) => {}
            Input::Probes(_) => {}
            _ => self.end(),
        }
    }

    pub fn end(&mut self) {
        self.comes_at = Duration::ZERO;
    }
}

/// A deletion that waits for a finalizer looks like one too, but may be how somebody ends an outage.
pub fn is_edit(event: &Event<Listing>) -> bool {
    matches!(event, Event::Apply(_, listing) if !listing.terminating)
}
