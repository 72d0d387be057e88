use futures_util::future::BoxFuture;
use probe_config::kinds::systemd::Systemd;
use rules::duration::Human;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::systemd::{Bus, Unit};
use crate::probes::host::timeouts;
use crate::probes::outcome::{Outcome, Problem};

impl Local for Systemd {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(run(self, cx))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown("systemd", limit)
    }
}

async fn run(systemd: &Systemd, cx: &mut Context) -> Outcome {
    let unit = systemd.unit.unit();
    let units = Bus::connect(cx).await?.units(vec![unit.clone()]).await?;
    let Some(Unit { load, active, sub, .. }) = units.first() else {
        return Err(Problem::fail("NotFound", format!("{unit} is not a valid name for a unit")));
    };
    match (load.as_str(), active.as_str()) {
        (_, "active" | "reloading" | "refreshing") => Ok(format!("{unit} is {active} ({sub})")),
        ("not-found", _) => Err(Problem::fail("NotFound", format!("there is no unit {unit}"))),
        ("loaded", _) => Err(Problem::fail("NotActive", format!("{unit} is {active} ({sub})"))),
        _ => Err(Problem::fail("NotActive", format!("{unit} is {active} ({load})"))),
    }
}
