//! One tick for the checks that go on for ever. Waking is most of what a resting process costs, so they wake together.

use std::{sync::LazyLock, time::Duration};

use tokio::time::Instant;

const PERIOD: Duration = Duration::from_secs(5);

pub fn until_shared_tick() -> Duration {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    rest_of_period(FIRST.elapsed())
}

fn rest_of_period(elapsed: Duration) -> Duration {
    PERIOD - Duration::new(elapsed.as_secs() % PERIOD.as_secs(), elapsed.subsec_nanos())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_end_together_and_none_is_empty_or_over_a_period() {
        for (now, end) in [(0, 5000), (1, 5000), (4999, 5000), (5000, 10_000), (86_401_250, 86_405_000)] {
            let now = Duration::from_millis(now);
            assert_eq!(now + rest_of_period(now), Duration::from_millis(end));
        }
    }
}
