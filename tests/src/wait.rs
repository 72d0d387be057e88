//! Waiting on a condition instead of sleeping.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Generous, because CI machines are busy; a passing test never waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Calls `look` until `accept` likes what it sees, and returns that. Panics with the last sight otherwise.
pub async fn eventually<T: Debug>(
    what: &str,
    look: impl AsyncFnMut() -> T,
    accept: impl Fn(&T) -> bool,
) -> T {
    eventually_within(PATIENCE, what, look, accept).await
}

/// Calls `look` until it returns `expected`.
pub async fn eventually_eq<T: Debug + PartialEq<E>, E: Debug>(
    what: &str,
    look: impl AsyncFnMut() -> T,
    expected: E,
) {
    eventually(&format!("{what} to be {expected:?}"), look, |seen| *seen == expected).await;
}

/// [`eventually`] with a limit other than [`PATIENCE`].
pub async fn eventually_within<T: Debug>(
    limit: Duration,
    what: &str,
    mut look: impl AsyncFnMut() -> T,
    accept: impl Fn(&T) -> bool,
) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_millis(20);
    loop {
        let seen = look().await;
        if accept(&seen) {
            return seen;
        }
        assert!(start.elapsed() < limit, "waited {limit:?} for {what}; last saw {seen:?}");
        tokio::time::sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_millis(250));
    }
}
