//! When a probe runs: after its interval, and sooner when what it looks at changes.

use std::time::Duration;

/// The rest after a run that a change brought on. It doubles while changes keep coming and alter nothing.
const SHORTEST_REST: Duration = Duration::from_millis(4);
const LONGEST_REST: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct RunSchedule {
    /// The end of the last run that counted towards a threshold.
    counted_at: Option<Duration>,
    /// A run ahead of time is wanted then.
    early_at: Option<Duration>,
    rest: Duration,
    rests_until: Duration,
    pub in_flight: Option<Run>,
}

#[derive(Clone, Copy)]
pub struct Run {
    pub started: Duration,
    /// Its interval had passed.
    pub is_on_time: bool,
}

impl RunSchedule {
    /// `None` while one is in flight: runs never overlap.
    pub fn next_run(&self, interval: Duration) -> Option<Duration> {
        let early = self.early_at.map_or(Duration::MAX, |at| at.max(self.rests_until));
        self.in_flight.is_none().then(|| self.due(interval).min(early))
    }

    pub fn run_early(&mut self, at: Duration) {
        self.early_at = Some(self.early_at.map_or(at, |other| other.min(at)));
    }

    /// Begins a run if one is due.
    pub fn begin(&mut self, interval: Duration, now: Duration) -> bool {
        let is_due = self.next_run(interval).is_some_and(|at| at <= now);
        if is_due {
            self.early_at.take_if(|at| *at <= now);
            self.in_flight = Some(Run { started: now, is_on_time: self.due(interval) <= now });
        }
        is_due
    }

    pub fn count(&mut self, now: Duration) {
        (self.counted_at, self.rest) = (Some(now), Duration::ZERO);
    }

    /// After a run that was ahead of time.
    pub fn rest(&mut self, now: Duration) {
        let has_been_calm = now > self.rests_until + 2 * LONGEST_REST;
        self.rest =
            if has_been_calm { SHORTEST_REST } else { (self.rest * 2).clamp(SHORTEST_REST, LONGEST_REST) };
        self.rests_until = now + self.rest;
    }

    fn due(&self, interval: Duration) -> Duration {
        self.counted_at.map_or(Duration::ZERO, |at| at + interval)
    }
}
