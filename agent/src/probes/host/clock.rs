//! The node's clocks. Every time that the core is given is an uptime.

use std::time::Duration;

use jiff::Timestamp;
use rules::Moment;
use rustix::time::{ClockId, clock_gettime};

/// Unlike `Instant`, it runs on while the machine is suspended, so the core sees that as a freeze.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

pub fn now() -> Moment {
    Moment { wall: Timestamp::now(), uptime: uptime() }
}

pub fn until(time: Duration) -> Duration {
    time.saturating_sub(uptime())
}

/// The clock of the journal and of systemd, which stops while the machine is suspended.
pub fn monotonic() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// The uptime at a time of that clock. In whole seconds of suspension, so that it is the same whenever it is asked.
pub fn uptime_at(micros: u64) -> Duration {
    let suspended = (uptime() + Duration::from_millis(500)).saturating_sub(monotonic());
    Duration::from_micros(micros).saturating_add(Duration::from_secs(suspended.as_secs()))
}
