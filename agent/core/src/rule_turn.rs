//! When to fetch a rule that has changed.
//!
//! Every agent hears of the change at the same instant. The API server decrypts and authenticates a request before
//! it queues it, so no priority level keeps such a crowd from delaying everyone else.

use std::time::Duration;

use client_state::Event;
use rules::Verdicts;

use crate::Input;

pub struct RuleTurn {
    /// This agent's place in [`crate::Config::rule_spread`].
    wait: Duration,
    pub comes_at: Duration,
}

impl RuleTurn {
    pub fn new(wait: Duration) -> Self {
        Self { wait, comes_at: Duration::ZERO }
    }

    /// No taint moves until the rule is fetched, so the wait ends before the agent's `next_work` is due.
    pub fn queue_up(&mut self, next_work: Option<Duration>, now: Duration) {
        self.comes_at = next_work.unwrap_or(Duration::MAX).min(now.saturating_add(self.wait));
    }

    /// For the same reason, any other news ends it.
    pub fn note(&mut self, input: &Input, known: &Verdicts) {
        let is_news = match input {
            Input::Rules(Event::Apply(..)) => false,
            Input::Verdicts { verdicts, .. } => verdicts.iter().any(|(name, it)| known.get(name) != Some(it)),
            _ => true,
        };
        if is_news {
            self.comes_at = Duration::ZERO;
        }
    }
}
