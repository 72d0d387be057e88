//! Keeps the right probes running, and gathers their verdicts for the agent's loop.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use probe_config::{LoadError, Probe, for_node};
use prometheus_client::registry::Registry;
use rules::bookmark::Bookmarks;
use rules::{Boot, NodeView, Verdicts};
use tokio::sync::{Notify, watch};

use super::metrics::Metrics;
use super::reload::{Loaded, Reloader};
use super::running::Running;
use crate::probes::host::cluster::{Cluster, KubeletReport};
use crate::probes::host::context::Shared;
use crate::probes::host::root::Host;
use crate::probes::host::tally::Notice;
use crate::probes::host::worker::lock;
use crate::probes::kinds::needs_cluster;

/// Runs a task for each probe that applies to this node. Dropping it ends them, and their commands.
pub struct Prober {
    probes: Vec<Arc<Probe>>,
    /// By condition, or by what stands for one.
    running: BTreeMap<String, Running>,
    shared: Arc<Shared>,
    reloader: Reloader,
    config_error: Option<LoadError>,
    cluster: Option<Cluster>,
    /// As last seen; kept while the Node is deleted.
    node: Option<NodeView>,
    kubelet: watch::Sender<KubeletReport>,
    changed: Arc<Notify>,
    metrics: Metrics,
}

/// What the probes have found, as node-problem-detector's metrics have it.
#[derive(Default)]
pub struct Problems {
    /// By reason.
    pub counts: BTreeMap<String, u64>,
    /// Whether each condition is failing for each reason.
    pub standing: Vec<(String, String, bool)>,
    /// By probe, for those that read a log.
    pub lost_lines: Vec<(String, u64)>,
}

impl Prober {
    /// Loads the probes at `probes`, files or folders that need not exist yet, and starts them.
    pub fn start(
        probes: &[PathBuf],
        host: Host,
        node_name: String,
        registry: &mut Registry,
    ) -> Result<Self, LoadError> {
        let shared = Shared::new(host, node_name);
        let (probes, reloader) = Reloader::start(probes, &shared.notifier)?;
        let mut prober = Self {
            probes: probes.into_iter().map(Arc::new).collect(),
            running: BTreeMap::new(),
            shared,
            reloader,
            config_error: None,
            cluster: None,
            node: None,
            kubelet: watch::Sender::default(),
            changed: Arc::default(),
            metrics: Metrics::register(registry),
        };
        prober.reconcile();
        Ok(prober)
    }

    /// Gives the probes that ask the cluster a client, or a new one.
    pub fn connect(&mut self, client: kube::Client, node_name: &str, boot: &Boot) {
        let kubelet = self.kubelet.subscribe();
        let (host, boot) = (self.shared.host.clone(), boot.clone());
        self.cluster = Some(Cluster { client, node_name: node_name.into(), host, boot, kubelet });
        for running in self.running.values_mut().filter(|running| needs_cluster(&running.probe)) {
            running.task = None;
        }
        self.reconcile();
    }

    /// Takes in a revision of the Node. Verdicts are fit to act on once there has been one.
    pub fn observe(&mut self, node: Option<&NodeView>) {
        let Some(node) = node else { return };
        self.kubelet.send_if_modified(|report| report.update(node));
        let last = self.node.replace(node.clone());
        let recreated = last.as_ref().is_some_and(|last| last.uid != node.uid);
        if recreated {
            // What the cluster said of the old Node says nothing of this one.
            self.running.retain(|_, running| !needs_cluster(&running.probe));
        }
        if recreated || last.is_none_or(|last| last.labels != node.labels) {
            self.reconcile();
        } else {
            self.keep_running();
        }
    }

    /// Reads the probe files again, once they are still.
    pub fn reload(&mut self) {
        self.reloader.read_again();
    }

    /// Returns when `verdicts` or `config_error` may have changed in more than a message. Cancel-safe.
    pub async fn changed(&mut self) {
        tokio::select! {
            () = self.changed.notified() => {}
            Some(loaded) = self.reloader.next() => self.replace_probes(loaded),
        }
    }

    /// An entry for each probe that applies to this node; `None` until its first verdict.
    pub fn verdicts(&self) -> Verdicts {
        let verdict = |running: &Running| lock(&running.tracker).verdict();
        self.conditions().map(|(condition, running)| (condition.clone(), verdict(running))).collect()
    }

    pub fn bookmarks(&self) -> Bookmarks {
        self.conditions()
            .filter_map(|(condition, running)| Some((condition.clone(), running.bookmark()?)))
            .collect()
    }

    /// The Events that are due, each with its reason. They wait until the Node is known.
    pub fn take_notices(&self, uptime: Duration) -> Vec<(&str, Notice)> {
        let probes =
            self.running.values().filter(|running| running.probe.makes_events && self.node.is_some());
        let due = |running: &Running| lock(&running.history).tally.take(uptime, running.is_first_in_boot);
        probes.filter_map(|running| Some((running.probe.name.as_str(), due(running)?))).collect()
    }

    pub fn problems(&self) -> Problems {
        let mut problems = Problems::default();
        for (key, Running { probe, tracker, history, failures, .. }) in &self.running {
            let (tracker, history) = (lock(tracker), lock(history));
            problems.lost_lines.extend(probe.log().map(|_| (key.clone(), history.lost_lines)));
            if probe.makes_events {
                *problems.counts.entry(probe.name.clone()).or_default() += history.tally.total;
                continue;
            }
            let failing =
                tracker.status_and_reason().filter(|_| tracker.is_failing()).map(|(_, reason)| reason);
            for (reason, count) in lock(failures).iter() {
                *problems.counts.entry(reason.clone()).or_default() += count;
                problems.standing.push((key.clone(), reason.clone(), failing == Some(reason)));
            }
        }
        problems
    }

    fn conditions(&self) -> impl Iterator<Item = (&String, &Running)> {
        self.running.iter().filter(|(_, running)| !running.probe.makes_events)
    }

    /// Why the files on disk are not the probes in use.
    pub fn config_error(&self) -> Option<&LoadError> {
        self.config_error.as_ref()
    }

    fn replace_probes(&mut self, loaded: Loaded) {
        self.metrics.config_valid.set(loaded.is_ok().into());
        self.config_error = match loaded {
            Ok(probes) => {
                tracing::info!("reloaded the probe files: {} in use", count(probes.len()));
                self.probes = probes.into_iter().map(Arc::new).collect();
                self.reconcile();
                None
            }
            Err(error) => {
                tracing::error!("keeping the last good probes: {error}");
                Some(error)
            }
        };
    }

    /// Starts and stops tasks to match the files and the Node's labels. An unchanged probe runs on.
    fn reconcile(&mut self) {
        let mut before = std::mem::take(&mut self.running);
        for probe in for_node(&self.probes, self.node.as_ref().map(|node| &node.labels)) {
            let key = self.key_for(probe);
            let running = match before.remove(&key) {
                Some(running) if running.probe == *probe => running,
                predecessor => Running::new(probe.clone(), predecessor),
            };
            self.running.insert(key, running);
        }
        before.keys().for_each(|key| self.metrics.forget(key));
        self.keep_running();
        self.changed.notify_one();
    }

    /// Several probes may make Events with one reason. No condition has a colon.
    fn key_for(&self, probe: &Probe) -> String {
        let key = if probe.makes_events { format!("event:{}", probe.name) } else { probe.name.clone() };
        let mut keys = [key.clone()].into_iter().chain((2..).map(|number| format!("{key}:{number}")));
        keys.find(|key| !self.running.contains_key(key)).unwrap_or_default()
    }

    fn keep_running(&mut self) {
        let known = self.node.as_ref().zip(self.cluster.as_ref());
        for (key, running) in &mut self.running {
            if let Some((node, cluster)) = known {
                running.observe(node, &cluster.boot);
            }
            let needs_cluster = needs_cluster(&running.probe);
            if running.task.is_none() && (known.is_some() || !needs_cluster) {
                let cluster = self.cluster.as_ref().filter(|_| needs_cluster);
                running.start(&self.shared, cluster, self.changed.clone(), self.metrics.recorder(key));
            }
        }
    }
}

fn count(probes: usize) -> String {
    format!("{probes} probe{}", if probes == 1 { "" } else { "s" })
}
