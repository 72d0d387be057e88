use futures_util::future::BoxFuture;
use probe_config::kinds::clock::Clock;
use rules::duration::Human;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::systemd::Bus;
use crate::probes::host::timeouts;
use crate::probes::outcome::{Outcome, Problem};

impl Local for Clock {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(run(cx))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown("systemd-timedated", limit)
    }
}

/// Asking the kernel itself would take `unsafe`, and a call that the unit's `ProtectClock=` forbids.
async fn run(cx: &mut Context) -> Outcome {
    match Bus::connect(cx).await?.is_clock_synchronized().await? {
        true => Ok("the clock is synchronized".into()),
        false => Err(Problem::fail(
            "NotSynchronized",
            "the clock is not synchronized; does chronyd, ntpd or systemd-timesyncd run, and reach its server?",
        )),
    }
}
