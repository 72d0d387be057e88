//! Whether a log's reader can see. A pass needs its report that it has lately read all there is.

use std::time::Duration;

use rules::duration::Human;

use super::Problem;
use crate::logs::Progress;

/// How long a pass lasts without that report. A working reader makes it every ten seconds.
pub const BLIND_AFTER: Duration = Duration::from_secs(45);
/// A failure counts only if another comes this much later: journalctl may die once, and a rotation takes a moment.
const SECOND_CHANCE: Duration = Duration::from_millis(1500);

pub struct ReaderHealth {
    /// The longest that the first reading may take. `None` once that is done.
    first_reading: Option<Duration>,
    /// Or when the reader started.
    caught_up_at: Duration,
    advanced_at: Duration,
    trouble: Option<Problem>,
    is_absent: bool,
    /// When the first and the latest attempt failed, since one last went well.
    failed: Option<(Duration, Duration)>,
}

impl ReaderHealth {
    pub fn new(timeout: Duration, now: Duration) -> Self {
        Self {
            first_reading: Some(timeout),
            caught_up_at: now,
            advanced_at: now,
            trouble: None,
            is_absent: false,
            failed: None,
        }
    }

    pub fn note(&mut self, progress: Progress, now: Duration) {
        self.is_absent = matches!(progress, Progress::Absent(_));
        self.advanced_at = if self.is_absent { now } else { self.advanced_at };
        match progress {
            Progress::CaughtUp => *self = Self { first_reading: None, ..Self::new(Duration::ZERO, now) },
            Progress::Behind => (self.advanced_at, self.trouble) = (now, None),
            Progress::Waiting(problem) => self.trouble = Some(problem),
            Progress::Failed(problem) | Progress::Absent(problem) => {
                (self.trouble, self.failed) =
                    (Some(problem), Some((self.failed.map_or(now, |it| it.0), now)));
            }
        }
    }

    /// The reader was frozen with the rest of the agent, and is not to blame for that time.
    pub fn discount_freeze(&mut self, frozen: Duration, now: Duration) {
        for time in [&mut self.caught_up_at, &mut self.advanced_at] {
            *time = now.min(*time + frozen);
        }
    }

    pub fn has_caught_up(&self) -> bool {
        self.first_reading.is_none()
    }

    /// Why it cannot see, if it cannot.
    pub fn problem(&self, log: &str, now: Duration) -> Option<Problem> {
        let limit = self.limit();
        if now < self.caught_up_at + limit {
            let has_failed_again = self.failed.is_some_and(|(first, last)| last >= first + SECOND_CHANCE);
            return self.trouble.clone().filter(|_| has_failed_again);
        }
        let is_silent = now >= self.advanced_at + limit;
        let message = match is_silent {
            true => {
                format!("nothing has been read from {log} for {}; is its file system hung?", Human(limit))
            }
            false => format!("reading {log} takes over {}, and goes on", Human(limit)),
        };
        let problem = self.trouble.clone().unwrap_or_else(|| Problem::unknown("Timeout", message));
        // A long past or a missing file hides nothing, so those are left to the probe's threshold.
        Some(Problem { conclusive: is_silent || (self.has_caught_up() && !self.is_absent), ..problem })
    }

    /// When time alone will change [`Self::problem`], or half-way there: a freeze shows only as a missed deadline.
    pub fn deadline(&self, now: Duration) -> Option<Duration> {
        let limit = self.limit();
        let times = [self.caught_up_at + limit / 2, self.caught_up_at + limit, self.advanced_at + limit];
        times.into_iter().find(|at| now < *at)
    }

    fn limit(&self) -> Duration {
        self.first_reading.unwrap_or(BLIND_AFTER)
    }
}
