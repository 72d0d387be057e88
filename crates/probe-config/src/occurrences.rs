//! From occurrences, such as matching lines or restarts, to a failure that stands until something ends it.
//!
//! Every time is the node's monotonic clock, which starts at its boot.

use std::collections::VecDeque;
use std::time::Duration;

use rules::bookmark::StandingFailure;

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

    /// What [`StandingFailure::cause`] is for an occurrence of `what`.
    pub fn cause(self, what: &str) -> u32 {
        let within = self.within.unwrap_or_default().as_millis();
        rules::bookmark::digest(format!("{} {within} {what}", self.count))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Occurrence {
    pub position: u64,
    pub time: Duration,
    pub cause: u32,
    pub reason: String,
    pub message: String,
}

pub struct Occurrences {
    threshold: Threshold,
    /// The position and time of the last few that count.
    recent: VecDeque<(u64, Duration)>,
    failure: Option<StandingFailure>,
    ended_through: Option<u64>,
}

impl Occurrences {
    /// `inherited` is what an earlier agent found in this boot.
    pub fn new(threshold: Threshold, inherited: Option<StandingFailure>) -> Self {
        Self { threshold, recent: VecDeque::new(), failure: inherited, ended_through: None }
    }

    /// Returns whether it reaches the threshold. Positions must not decrease.
    pub fn record(&mut self, Occurrence { position, time, cause, reason, message }: Occurrence) -> bool {
        let Threshold { count, within, ignore_first } = self.threshold;
        if time < ignore_first || self.ended_through >= Some(position) {
            return false;
        }
        if self.recent.len() == count {
            self.recent.pop_front();
        }
        self.recent.push_back((position, time));
        let oldest = self.recent.front().map_or(time, |(_, time)| *time);
        let end = within.map(|within| oldest + within);
        let is_reached = self.recent.len() == count && end.is_none_or(|end| time < end);
        // While a log is read again, the inherited failure is ahead of it.
        if is_reached && self.failure.as_ref().is_none_or(|failure| failure.position < position) {
            let until = end.map(|end| end.as_secs() + u64::from(end.subsec_nanos() > 0));
            let until = until.max(self.failure.as_ref().and_then(|failure| failure.until));
            self.failure = Some(StandingFailure { position, cause, reason, message, until });
        }
        is_reached
    }

    /// Nothing up to `position` counts any more: a line there has cleared it, or a person has acknowledged it.
    pub fn end_through(&mut self, position: u64) {
        self.ended_through = self.ended_through.max(Some(position));
        let before = self.recent.len();
        self.recent.retain(|(counted, _)| *counted > position);
        let is_too_few_now = self.recent.len() < before;
        self.failure.take_if(|failure| {
            failure.position <= position
                || is_too_few_now && self.recent.back().is_some_and(|(last, _)| *last == failure.position)
        });
    }

    pub fn failure(&self, now: Duration) -> Option<&StandingFailure> {
        self.failure.as_ref().filter(|failure| failure.until.is_none_or(|until| now.as_secs() < until))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `x` occurs and `.` does not, a second each, and `a` acknowledges all so far. Returns when it was failing.
    fn play(count: usize, within: Option<u64>, inherited: Option<StandingFailure>, script: &str) -> String {
        let threshold =
            Threshold { count, within: within.map(Duration::from_secs), ignore_first: Duration::ZERO };
        let mut occurrences = Occurrences::new(threshold, inherited);
        let step = |(step, position)| {
            let time = Duration::from_secs(position);
            match step {
                'x' => _ = occurrences.record(occurrence(position)),
                'a' => occurrences.end_through(position),
                _ => {}
            }
            if occurrences.failure(time).is_some() { '#' } else { '-' }
        };
        script.chars().zip(0..).map(step).collect()
    }

    fn occurrence(position: u64) -> Occurrence {
        let time = Duration::from_secs(position);
        Occurrence { position, time, cause: 0, reason: String::new(), message: String::new() }
    }

    #[test]
    fn a_failure_stands_until_it_is_ended_and_the_count_then_starts_again() {
        assert_eq!(play(1, None, None, ".x..a.x"), "-###--#");
        assert_eq!(play(2, None, None, "x..x.ax.x"), "---##---#");
    }

    #[test]
    fn the_window_slides() {
        assert_eq!(play(1, Some(3), None, "x...x.x...."), "###-#####--");
        assert_eq!(play(3, Some(4), None, "x.x.x.x.xxx.."), "---------###-");
    }

    #[test]
    fn an_inherited_failure_outlasts_its_lines_and_an_end_that_came_before_it() {
        let failure = |until| {
            Some(StandingFailure {
                position: 4,
                cause: 0,
                reason: String::new(),
                message: String::new(),
                until,
            })
        };
        assert_eq!(play(2, None, failure(None), "xxa...a"), "######-");
        assert_eq!(play(2, Some(9), failure(Some(3)), "...."), "###-");
    }

    #[test]
    fn an_acknowledgement_leaves_later_occurrences_to_count_by_themselves() {
        for (count, fails) in [(1, true), (2, false)] {
            let mut occurrences = Occurrences::new(Threshold::new(Some(Count(count)), None, None), None);
            (1..=3).for_each(|position| _ = occurrences.record(occurrence(position)));
            occurrences.end_through(2);
            assert_eq!(occurrences.failure(Duration::ZERO).is_some(), fails);
        }
    }

    #[test]
    fn the_start_of_a_boot_can_be_left_out() {
        let threshold = Threshold::new(None, None, Some(Span(Duration::from_secs(5))));
        let mut occurrences = Occurrences::new(threshold, None);
        assert_eq!([4, 5].map(|position| occurrences.record(occurrence(position))), [false, true]);
    }
}
