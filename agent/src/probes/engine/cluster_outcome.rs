//! Keeps the outcome of a probe that asks the cluster up to date, so that a run only has to read it.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use probe_config::Probe;
use tokio::sync::{Notify, watch};

use crate::probes::host::cluster::Cluster;
use crate::probes::host::worker::Task;
use crate::probes::kinds::{Kind, kind_of};
use crate::probes::outcome::{Outcome, Problem};

pub struct ClusterOutcome {
    outcome: watch::Receiver<Option<Outcome>>,
    _task: Task,
}

impl ClusterOutcome {
    /// Starts to follow what `probe` asks about, and calls on `wake` whenever the answer changes.
    pub fn follow(cluster: &Cluster, probe: &Arc<Probe>, wake: Arc<Notify>) -> Self {
        let mut watched = match kind_of(&probe.check) {
            Kind::Watched(kind) => kind.outcomes(cluster),
            Kind::Reported(_) | Kind::Local(_) | Kind::Sampled(_) | Kind::Restarts(_) | Kind::Other => {
                stream::pending().boxed()
            }
        };
        let (probe, boot_id, mut kubelet) = (probe.clone(), cluster.boot.id.clone(), cluster.kubelet.clone());
        let (publish, outcome) = watch::channel(None);
        let task = Task::spawn(async move {
            let mut latest = None;
            loop {
                let outcome = match (&*kubelet.borrow_and_update(), kind_of(&probe.check)) {
                    (report, _) if report.boot_id.as_ref() != Some(&boot_id) => Some(Err(Problem::unknown(
                        "AwaitingKubelet",
                        "kubelet has not reported this boot yet, so the cluster still shows the last one",
                    ))),
                    (report, Kind::Reported(_)) if report.is_starting => Some(Err(Problem::unknown(
                        "AwaitingKubelet",
                        "kubelet is still starting, so the Node may show what an earlier kubelet offered",
                    ))),
                    (report, Kind::Reported(kind)) => Some(kind.judge(&report.allocatable)),
                    (
                        _,
                        Kind::Watched(_)
                        | Kind::Local(_)
                        | Kind::Sampled(_)
                        | Kind::Restarts(_)
                        | Kind::Other,
                    ) => latest.clone(),
                };
                if *publish.borrow() != outcome && publish.send_replace(outcome).is_some() {
                    wake.notify_one();
                }
                tokio::select! {
                    Some(outcome) = watched.next() => latest = Some(outcome),
                    Ok(()) = kubelet.changed() => {}
                    else => return,
                }
            }
        });
        Self { outcome, _task: task }
    }

    /// Waits only for the first one.
    pub async fn current(&mut self) -> Outcome {
        let current = self.outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        current.unwrap_or_else(|| Err(Problem::unknown("NoCluster", "the watch has ended")))
    }
}
