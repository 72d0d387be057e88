//! Runs one probe: once, or on and on.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use probe_config::{Check, Probe};
use rules::duration::Human;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::cluster_outcome::ClusterOutcome;
use super::tracker::Tracker;
use crate::probes::host::cluster::Cluster;
use crate::probes::host::context::{Context, Shared};
use crate::probes::host::history::History;
use crate::probes::host::lines::monotonic_now;
use crate::probes::host::worker::lock;
use crate::probes::kinds::{Kind, kind_of};
use crate::probes::outcome::{Outcome, Problem};

/// The cooldown after a run that an event brought on. It doubles while events keep coming and change nothing.
const MIN_COOLDOWN: Duration = Duration::from_millis(4);
const MAX_COOLDOWN: Duration = Duration::from_millis(500);

pub struct Runner {
    probe: Arc<Probe>,
    wake: Arc<Notify>,
    /// One for each of the check's parts.
    contexts: Vec<Context>,
    from_cluster: Option<ClusterOutcome>,
}

impl Runner {
    pub fn new(probe: Arc<Probe>, shared: Arc<Shared>) -> Self {
        Self::in_agent(probe, &shared, Arc::default(), &Arc::default(), None)
    }

    /// `wake` brings on a run ahead of time. `cluster` is for a probe that needs it.
    pub(super) fn in_agent(
        probe: Arc<Probe>,
        shared: &Arc<Shared>,
        wake: Arc<Notify>,
        history: &Arc<Mutex<History>>,
        cluster: Option<&Cluster>,
    ) -> Self {
        let from_cluster = cluster.map(|cluster| ClusterOutcome::follow(cluster, &probe, wake.clone()));
        let context = |_| Context::new(shared.clone(), wake.clone(), history.clone());
        Self { contexts: probe.check.parts().into_iter().map(context).collect(), probe, wake, from_cluster }
    }

    pub async fn once(&mut self) -> Outcome {
        if let Some(outcome) = &mut self.from_cluster {
            return outcome.current().await;
        }
        let (probe, limit) = (&self.probe, self.probe.timeout);
        let runs =
            probe.check.parts().into_iter().zip(&mut self.contexts).map(|(check, cx)| run(check, limit, cx));
        combine(&probe.check, join_all(runs).await)
    }

    /// Feeds `tracker` for ever, and tells `ran` each outcome and how long it took.
    pub async fn repeat(
        mut self,
        tracker: &Mutex<Tracker>,
        mut ran: impl FnMut(&Outcome, Duration),
    ) -> Infallible {
        let (mut counted, mut on_time, mut cooldown) = (Instant::now(), true, MIN_COOLDOWN);
        loop {
            let started = Instant::now();
            let outcome = self.once().await;
            let ended = Instant::now();
            // A threshold stands for a stretch of time, which a burst of events must not cut short.
            if on_time || !lock(tracker).continues(&outcome) {
                lock(tracker).record(outcome.clone(), ended);
                (counted, cooldown) = (ended, MIN_COOLDOWN);
            } else {
                lock(tracker).refresh(outcome.clone());
                cooldown = MAX_COOLDOWN.min(cooldown * 2);
            }
            ran(&outcome, ended - started);

            let due = || counted + lock(tracker).pause();
            if !on_time {
                sleep_until(due().min(ended + cooldown)).await;
            }
            // Reading the Node for the first time can put `due` off.
            while Instant::now() < due() && timeout_at(due(), self.wake.notified()).await.is_err() {}
            on_time = Instant::now() >= due();
            if ended.elapsed() > 2 * MAX_COOLDOWN {
                cooldown = MIN_COOLDOWN;
            }
        }
    }
}

async fn run(check: &Check, limit: Duration, cx: &mut Context) -> Outcome {
    let Kind::Local(kind) = kind_of(check) else {
        return Err(Problem::unknown("NoCluster", "needs the cluster, so only `run` can probe it"));
    };
    let Ok(outcome) = timeout(limit, kind.run(cx)).await else {
        if check.counts_occurrences() {
            lock(&cx.history).conclude(monotonic_now())?;
        }
        return Err(kind.timed_out(Human(limit)));
    };
    outcome
}

/// From the outcomes of a check's parts. The surest problem wins, and of those the first.
fn combine(check: &Check, mut outcomes: Vec<Outcome>) -> Outcome {
    if let Kind::All(all) = kind_of(check) {
        for (member, outcome) in all.0.iter().zip(&mut outcomes) {
            if let (Some(reason), Err(problem @ Problem { certain: true, .. })) =
                (&member.fail_reason, outcome)
            {
                problem.reason = reason.0.clone().into();
            }
        }
    }
    let problems = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    match problems.min_by_key(|problem| (!problem.recorded, !problem.certain)) {
        Some(problem) => Err(problem.clone()),
        None => Ok(Vec::from_iter(outcomes.into_iter().flatten()).join("; ")),
    }
}
