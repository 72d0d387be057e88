//! How long to wait before trying again. The only module that knows the `backoff` crate.

use std::time::{Duration, Instant};

use ::backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};

use crate::Failure;

const FIRST: Duration = Duration::from_millis(200);
/// With jitter, 5 s at most, so that a fleet is back soon after the API server restarts.
const LONGEST: Duration = Duration::from_secs(4);
const EAGER: Duration = Duration::from_secs(1);
/// A server that asks for more is not obeyed: a node would stay held, or open, for that long.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

/// Growing, jittered delays that never give up.
#[derive(Clone, Debug)]
pub struct Backoff {
    delays: ExponentialBackoff,
    eager_until: Option<Instant>,
}

impl Default for Backoff {
    fn default() -> Self {
        let delays = ExponentialBackoffBuilder::new()
            .with_initial_interval(FIRST)
            .with_multiplier(2.0)
            .with_randomization_factor(0.25)
            .with_max_interval(LONGEST)
            .with_max_elapsed_time(None)
            .build();
        Self { delays, eager_until: None }
    }
}

impl Backoff {
    /// Waits a second at most, until `deadline` or the first success.
    pub fn eager_until(deadline: Instant) -> Self {
        Self { eager_until: Some(deadline), ..Self::default() }
    }

    pub fn next_delay(&mut self) -> Duration {
        let delay = self.delays.next_backoff().unwrap_or(LONGEST);
        if self.eager_until.is_some_and(|deadline| Instant::now() < deadline) {
            delay.min(EAGER)
        } else {
            delay
        }
    }

    /// The next delay, or the server's `Retry-After` if that is longer.
    pub fn after(&mut self, failure: &Failure) -> Duration {
        let delay = self.next_delay();
        // The same figure goes to every agent, so it needs jitter too.
        let asked = failure.retry_after.map(|asked| asked.min(LONGEST_RETRY_AFTER) + delay / 4);
        delay.max(asked.unwrap_or_default())
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FailureKind;

    #[test]
    fn delays_grow_to_about_five_seconds_and_stay_there() {
        let mut backoff = Backoff::default();
        let delays: Vec<Duration> = (0..1000).map(|_| backoff.next_delay()).collect();
        assert!(delays[0] < Duration::from_millis(300));
        assert!(delays[5..].iter().all(|delay| (2.9..5.1).contains(&delay.as_secs_f64())));
        assert_ne!(delays[998], delays[999], "no jitter");
    }

    #[test]
    fn retry_after_is_obeyed_up_to_a_minute() {
        let wait = |seconds| {
            let retry_after = Some(Duration::from_secs(seconds));
            Backoff::default()
                .after(&Failure { retry_after, ..Failure::new(FailureKind::Unavailable, "busy") })
        };
        assert_eq!(wait(7).as_secs(), 7);
        assert_eq!(wait(86_400).as_secs(), 60);
    }

    #[test]
    fn an_eager_backoff_retries_every_second_until_it_has_succeeded() {
        let mut backoff = Backoff::eager_until(Instant::now() + Duration::from_secs(3600));
        assert_eq!((0..20).map(|_| backoff.next_delay()).max(), Some(EAGER));
        backoff.reset();
        assert!((0..20).any(|_| backoff.next_delay() > EAGER));
    }
}
