//! Carries out what the core's probes ask, and gathers what comes of it. It remembers no verdict.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use agent_core::probes::{Command, Observation, ProbeId};
use rules::{Boot, NodeView};
use tokio::sync::{Notify, mpsc, watch};

use super::reload::Reloader;
use super::runner::Runner;
use crate::probes::host::cluster::{Cluster, KubeletReport};
use crate::probes::host::context::Shared;
use crate::probes::host::worker::Task;
use crate::probes::logs::{Following, Listener, Logs};

/// Past this many observations that wait for the loop, their senders wait too.
const QUEUE: usize = 64;

/// Dropping it ends every run, and their commands.
pub struct Prober {
    shared: Arc<Shared>,
    started: BTreeMap<ProbeId, Started>,
    logs: Logs,
    reloader: Option<Reloader>,
    /// `None` until there is a client and the Node has been seen.
    cluster: watch::Sender<Option<Cluster>>,
    connected: Option<Cluster>,
    has_node: bool,
    kubelet: watch::Sender<KubeletReport>,
    outlet: mpsc::Sender<Observation>,
    observations: mpsc::Receiver<Observation>,
}

struct Started {
    run: Arc<Notify>,
    _task: Task,
    _log: Option<Following>,
}

impl Prober {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (outlet, observations) = mpsc::channel(QUEUE);
        Self {
            started: BTreeMap::new(),
            logs: Logs::default(),
            reloader: None,
            cluster: watch::Sender::default(),
            connected: None,
            has_node: false,
            kubelet: watch::Sender::default(),
            shared,
            outlet,
            observations,
        }
    }

    /// Loads the probes at `paths`, files or folders that need not exist yet, and follows their changes.
    pub fn follow_files(&mut self, paths: &[PathBuf]) -> Observation {
        let (loaded, reloader) = Reloader::start(paths, &self.shared.notifier);
        self.reloader = Some(reloader);
        Observation::Files(loaded)
    }

    /// Reads the probe files again, once they are still.
    pub fn reload(&self) {
        self.reloader.iter().for_each(Reloader::read_again);
    }

    /// Gives the probes that ask the cluster a client, or a new one.
    pub fn connect(&mut self, client: kube::Client, node_name: &str, boot: &Boot) {
        let kubelet = self.kubelet.subscribe();
        let (host, boot) = (self.shared.host.clone(), boot.clone());
        self.connected = Some(Cluster { client, node_name: node_name.into(), host, boot, kubelet });
        self.share_cluster();
    }

    pub fn observe(&mut self, node: &NodeView) {
        self.kubelet.send_if_modified(|report| report.update(node));
        self.has_node = true;
        self.share_cluster();
    }

    fn share_cluster(&mut self) {
        if let Some(cluster) = self.connected.take_if(|_| self.has_node) {
            self.cluster.send_replace(Some(cluster));
        }
    }

    pub fn execute(&mut self, command: Command) {
        match command {
            Command::Start { id, probe, resume } => {
                let listener = probe.log().map(|log| Listener {
                    id,
                    log: log.clone(),
                    resume,
                    outlet: self.outlet.clone(),
                });
                let _log = listener.map(|listener| self.logs.follow(&self.shared, listener));
                let (runner, run) = (Runner::new(id, probe, &self.shared), Arc::<Notify>::default());
                let _task =
                    Task::spawn(runner.serve(run.clone(), self.cluster.subscribe(), self.outlet.clone()));
                self.started.insert(id, Started { run, _task, _log });
            }
            Command::Run(id) => {
                self.started.get(&id).into_iter().for_each(|started| started.run.notify_one())
            }
            Command::Stop(id) => drop(self.started.remove(&id)),
        }
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Observation {
        let reloaded = async { self.reloader.as_mut()?.next().await };
        tokio::select! {
            Some(observation) = self.observations.recv() => observation,
            Some(loaded) = reloaded => Observation::Files(loaded),
            else => std::future::pending().await,
        }
    }

    /// Those that have come already. Taking them together lets one plan and one write serve them all.
    pub fn waiting(&mut self) -> impl Iterator<Item = Observation> {
        std::iter::from_fn(|| self.observations.try_recv().ok()).take(QUEUE)
    }
}
