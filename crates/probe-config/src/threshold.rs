//! How many lines or restarts make a failure.

use std::time::Duration;

use crate::values::{Count, Span};

const MAX_COUNT: usize = 10_000;

#[derive(Clone, Copy, Debug)]
pub struct Threshold {
    pub count: usize,
    pub within: Option<Duration>,
    pub ignore_first: Duration,
}

impl Threshold {
    pub(crate) fn new(count: Option<Count>, within: Option<Span>, ignore_first: Option<Span>) -> Self {
        Self {
            count: count.map_or(1, |count| count.0 as usize),
            within: within.map(|span| span.0),
            ignore_first: ignore_first.map_or(Duration::ZERO, |span| span.0),
        }
    }

    pub(crate) fn validate(self) -> Result<(), String> {
        (self.count <= MAX_COUNT)
            .then_some(())
            .ok_or_else(|| format!("`count` is over the limit of {MAX_COUNT}"))
    }

    /// What [`rules::bookmark::StandingFailure::cause`] is for a pattern, or for units.
    pub fn cause(self, what: &str) -> u32 {
        let within = self.within.unwrap_or_default().as_millis();
        rules::bookmark::digest(format!("{} {within} {what}", self.count))
    }
}
