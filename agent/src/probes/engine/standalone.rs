//! Drives the core's probes with no cluster, for `check` and `wait`.

use std::sync::Arc;
use std::time::Duration;

use agent_core::probes::{Command, Observation, ProbeReport, Probes};
use probe_config::Probe;
use tokio::time::timeout;

use super::prober::Prober;
use crate::probes::host::clock::{until, uptime};
use crate::probes::host::context::Shared;

pub struct Standalone {
    pub probes: Probes,
    prober: Prober,
    /// The one probe as it was written, which is what the host goes by.
    written: Option<Arc<Probe>>,
}

impl Standalone {
    pub fn new(prober: Prober, files: Observation) -> Self {
        let mut probes = Probes::default();
        probes.handle(files, uptime());
        Self { probes, prober, written: None }
    }

    /// Runs `probe`, whatever its `nodeSelector`, `after` and `once`.
    pub fn of(probe: Probe, shared: Arc<Shared>) -> Self {
        let plain = Arc::new(Probe { node_selector: None, after: Vec::new(), once: false, ..probe.clone() });
        let files = Observation::Files([plain].into_iter().collect());
        Self { written: Some(probe.into()), ..Self::new(Prober::new(shared), files) }
    }

    /// Cancel-safe.
    pub async fn next_report(&mut self) -> ProbeReport {
        loop {
            while let Some(mut command) = self.probes.next_command(uptime()) {
                if let (Command::Start { probe, .. }, Some(written)) = (&mut command, &self.written) {
                    probe.clone_from(written);
                }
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
