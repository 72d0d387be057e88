use std::time::Duration;

use futures_util::future::BoxFuture;
use probe_config::kinds::restarts::Restarts;
use probe_config::occurrences::Occurrence;
use rules::bookmark::digest;
use rules::duration::Human;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::lines::monotonic_now;
use crate::probes::host::systemd::{Bus, Unit, unit_name};
use crate::probes::host::timeouts;
use crate::probes::host::worker::lock;
use crate::probes::outcome::{Outcome, Problem};

const SOURCE: &str = "systemd's restarts";

impl Local for Restarts {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(run(self, cx))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown("systemd", limit)
    }
}

async fn run(restarts: &Restarts, cx: &mut Context) -> Outcome {
    let (threshold, names) = (restarts.threshold(), Vec::from_iter(restarts.units.iter().map(unit_name)));
    let cause = threshold.cause(&names.join(" "));
    if !lock(&cx.history).has_begun() {
        lock(&cx.history).begin(digest(SOURCE), threshold, &[cause]);
    }
    let looked = look(restarts, names, cause, cx).await;
    lock(&cx.history).conclude(monotonic_now())?;
    looked
}

/// Records the restarts since the last look.
async fn look(restarts: &Restarts, names: Vec<String>, cause: u32, cx: &mut Context) -> Outcome {
    let bus = Bus::connect(cx).await?;
    let mut units = bus.units(names.clone()).await?;
    units.retain(|unit| unit.load == "loaded");
    let (last_look, last_counts) = cx.restart_counts.clone();
    let (mut counts, mut times) = (last_counts.clone(), Vec::new());
    for unit in &units {
        let count = bus.number(unit, "NRestarts").await?;
        let new =
            count.checked_sub(counts.insert(unit.name.clone(), count).unwrap_or(0)).unwrap_or_else(|| {
                // A start by hand sets systemd's count back, and so ours: somebody has seen to it.
                lock(&cx.history).clear_through((last_look.as_micros() as u64).saturating_sub(1));
                count
            });
        if new > 0 {
            // systemd knows the time of the last one. The others count as early as they can have been.
            let started = Duration::from_micros(bus.number(unit, "ExecMainStartTimestampMonotonic").await?);
            times.extend((1..new).take(restarts.count.0 as usize).map(|_| (last_look, &unit.name)));
            times.push((started.max(last_look), &unit.name));
        }
    }
    times.sort();
    let within = restarts.within.map_or("in this boot".into(), |span| format!("within {}", Human(span.0)));
    for (time, name) in times {
        let message =
            format!("systemd has restarted {name}, which makes {} restarts {within}", restarts.count.0);
        let (position, reason) = (time.as_micros() as u64, "FrequentRestarts".into());
        lock(&cx.history).record(Occurrence { position, time, cause, reason, message });
    }
    let is_given_up =
        |unit: &&Unit| unit.active == "failed" && counts.get(&unit.name).is_some_and(|count| *count > 0);
    let given_up =
        units.iter().find(is_given_up).filter(|_| units.iter().all(|unit| unit.active != "active"));
    cx.restart_counts = (monotonic_now(), counts);
    lock(&cx.history).reading = Some(Ok(()));
    match given_up {
        Some(unit) => Err(Problem::fail(
            "GivenUp",
            format!("{} has failed, and systemd restarts it no more", unit.name),
        )),
        None if units.is_empty() => {
            Err(Problem::unknown("NotFound", format!("there is no unit {}", names.join(" or "))))
        }
        None => {
            let names = Vec::from_iter(units.iter().map(|unit| &*unit.name)).join(", ");
            Ok(format!("fewer than {} restarts of {names} count {within}", restarts.count.0))
        }
    }
}
