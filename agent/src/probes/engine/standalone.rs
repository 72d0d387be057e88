//! Drives the core's probes with no cluster, for `check` and `wait`.

use std::sync::Arc;
use std::time::Duration;

use agent_core::probes::{Observation, ProbeReport, Probes};
use probe_config::Probe;
use tokio::time::timeout;

use super::prober::Prober;
use crate::probes::host::clock::{until, uptime};
use crate::probes::host::context::Shared;

pub struct Standalone {
    pub probes: Probes,
    prober: Prober,
}

impl Standalone {
    pub fn new(prober: Prober, files: Observation) -> Self {
        let mut probes = Probes::default();
        probes.handle(files, uptime());
        Self { probes, prober }
    }

    /// Runs `probe`, whatever its `nodeSelector`.
    pub fn of(probe: Probe, shared: Arc<Shared>) -> Self {
        let probe = Arc::new(Probe { node_selector: None, ..probe });
        Self::new(Prober::new(shared), Observation::Files([probe].into_iter().collect()))
    }

    /// Cancel-safe.
    pub async fn next_report(&mut self) -> ProbeReport {
        loop {
            while let Some(command) = self.probes.next_command(uptime()) {
                self.prober.execute(command);
            }
            if let Some(report) = self.probes.next_report() {
                return report;
            }
            let nap = self.probes.next_deadline().map_or(Duration::MAX, until);
            if let Ok(observation) = timeout(nap, self.prober.next()).await {
                self.probes.handle(observation, uptime());
            }
        }
    }
}
