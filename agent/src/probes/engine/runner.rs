//! Runs one probe's checks whenever the core says so.

use std::sync::Arc;
use std::time::Duration;

use agent_core::probes::{Answer, Observation, ProbeId};
use futures_util::future::join_all;
use probe_config::{Check, Probe};
use rules::duration::Human;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::timeout;

use super::cluster_outcome::ClusterOutcome;
use crate::probes::host::cluster::Cluster;
use crate::probes::host::context::{Context, Shared};
use crate::probes::host::timeouts;
use crate::probes::host::transcript::Transcript;
use crate::probes::kinds::{Kind, kind_of, restarts};

pub struct Runner {
    id: ProbeId,
    probe: Arc<Probe>,
    /// Told when something that the last run looked at has changed.
    wake: Arc<Notify>,
    /// One for each of the check's parts.
    contexts: Vec<Context>,
    from_cluster: Option<ClusterOutcome>,
}

impl Runner {
    pub fn new(id: ProbeId, probe: Arc<Probe>, shared: &Arc<Shared>) -> Self {
        let wake = Arc::<Notify>::default();
        let context = |part: &Check| {
            let is_shown = probe.once && matches!(part, Check::Exec(exec) if exec.secret_env.is_empty());
            let transcript = is_shown.then(|| Transcript::new(&probe.name).into());
            Context { is_test: probe.once, transcript, ..Context::new(shared.clone(), wake.clone()) }
        };
        let contexts = probe.check.parts().into_iter().map(context).collect();
        Self { id, probe, wake, contexts, from_cluster: None }
    }

    pub async fn serve(
        mut self,
        run: Arc<Notify>,
        mut cluster: watch::Receiver<Option<Cluster>>,
        outlet: mpsc::Sender<Observation>,
    ) {
        let (id, wake, needs_cluster) = (self.id, self.wake.clone(), self.probe.needs_cluster());
        // The core is told of changes once between two runs, however many there are.
        let (mut is_asked, mut has_told) = (false, false);
        cluster.mark_changed();
        loop {
            let observation = tokio::select! {
                biased;
                Ok(()) = cluster.changed(), if needs_cluster => {
                    let follow = |cluster| ClusterOutcome::follow(cluster, &self.probe, wake.clone());
                    self.from_cluster = cluster.borrow_and_update().as_ref().map(follow);
                    // Its first answer may differ from the last client's.
                    wake.notify_one();
                    continue;
                }
                () = run.notified(), if !is_asked => {
                    is_asked = true;
                    continue;
                }
                answers = self.once(), if is_asked => {
                    (is_asked, has_told) = (false, false);
                    Observation::Ran(id, answers)
                }
                () = wake.notified(), if !is_asked && !has_told => {
                    has_told = true;
                    Observation::Changed(id)
                }
            };
            if outlet.send(observation).await.is_err() {
                return;
            }
        }
    }

    async fn once(&mut self) -> Vec<Answer> {
        match &mut self.from_cluster {
            Some(outcome) => return vec![Answer::Outcome(outcome.current().await)],
            None if self.probe.needs_cluster() => std::future::pending().await,
            None => {}
        }
        let (parts, limit) = (self.probe.check.parts(), self.probe.timeout);
        let runs = parts.into_iter().zip(&mut self.contexts).map(|(check, cx)| run(check, limit, cx));
        join_all(runs).await.into_iter().flatten().collect()
    }
}

/// `None` for a log, which is followed all the time.
async fn run(check: &Check, limit: Duration, cx: &mut Context) -> Option<Answer> {
    let _turn = match check {
        Check::Exec(exec) if let Some(queue) = &exec.queue => Box::pin(cx.shared.queues.turn(queue)).await,
        _ => None,
    };
    let answer = match kind_of(check) {
        Kind::Local(kind) => {
            let outcome =
                timeout(limit, kind.run(cx)).await.unwrap_or_else(|_| Err(kind.timed_out(Human(limit))));
            Answer::Outcome(match &mut cx.transcript {
                Some(transcript) => transcript.close(outcome),
                None => outcome,
            })
        }
        Kind::Sampled(kind) => {
            let sample =
                timeout(limit, kind.sample(cx)).await.unwrap_or_else(|_| Err(kind.timed_out(Human(limit))));
            Answer::Sample(sample.unwrap_or_else(|problem| Err(problem).into()))
        }
        Kind::Restarts(wanted) => {
            // Boxed, so that an idle task does not carry its state.
            let units = timeout(limit, Box::pin(restarts::units(wanted, cx))).await;
            let units = units.unwrap_or_else(|_| Err(timeouts::unknown("systemd", Human(limit))));
            units.map_or_else(|problem| Answer::Outcome(Err(problem)), Answer::Units)
        }
        Kind::Watched(_) | Kind::Reported(_) | Kind::Other => return None,
    };
    Some(answer)
}
