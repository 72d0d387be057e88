//! The probes' entries in the journal, and their metrics, whose only labels are a condition's type and one of three words.

use agent_core::probes::{MAX_MESSAGE_BYTES, Notice, ProbeReport, Problem, result_name};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Registry, Unit};
use rules::Verdict;
use rules::text::printable;
use tracing::{error, info, warn};

const RESULTS: [&str; 3] = ["pass", "fail", "unknown"];

type Label = (&'static str, String);

pub struct ProbeReporter {
    results: Family<[Label; 2], Counter>,
    durations: Family<[Label; 1], Histogram, fn() -> Histogram>,
    config_valid: Gauge,
}

impl ProbeReporter {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            results: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new([0.005, 0.025, 0.1, 0.5, 1.0, 5.0])),
            config_valid: Gauge::default(),
        };
        registry.register("probe_results", "Runs of a probe, by result", metrics.results.clone());
        let help = "How long a run of a probe took";
        registry.register_with_unit("probe_duration", help, Unit::Seconds, metrics.durations.clone());
        let help = "1 unless a probe file is broken";
        registry.register("config_valid", help, metrics.config_valid.clone());
        metrics.config_valid.set(1);
        metrics
    }

    /// An Event is left to the caller, who knows the Node.
    pub fn take(&self, report: &ProbeReport) {
        match report {
            // At zero, so that its first failure shows as an increase.
            ProbeReport::Started { name } => {
                RESULTS.iter().for_each(|result| drop(self.results.get_or_create(&labels(name, result))));
                drop(self.durations.get_or_create(&[("condition", name.clone())]));
            }
            ProbeReport::Removed { name } => {
                RESULTS.iter().for_each(|result| _ = self.results.remove(&labels(name, result)));
                self.durations.remove(&[("condition", name.clone())]);
            }
            ProbeReport::Ran { name, outcome, took } => {
                self.results.get_or_create(&labels(name, result_name(outcome))).inc();
                self.durations.get_or_create(&[("condition", name.clone())]).observe(took.as_secs_f64());
            }
            ProbeReport::Loaded { probes, faults } => {
                self.config_valid.set(faults.is_empty().into());
                faults.iter().for_each(|fault| error!("cannot load a probe file: {fault}"));
                info!(
                    "reloaded the probe files: {probes} probe{} in use",
                    if *probes == 1 { "" } else { "s" }
                );
            }
            ProbeReport::StatusChanged { name, verdict: Verdict { status, reason, message }, is_passing } => {
                let (condition, reason) = (name.as_str(), reason.as_str());
                match is_passing {
                    true => info!(condition, reason, "{condition} is {status}: {message}"),
                    false => warn!(condition, reason, "{condition} is {status}: {message}"),
                }
            }
            ProbeReport::Event { reason, notice: Notice { message, count } } => {
                let times = if *count > 1 { format!(", {count} times") } else { String::new() };
                warn!(reason, "{reason}{times}: {}", printable(message, 1024));
            }
            ProbeReport::Blind { reason: name, problem: Some(Problem { reason, message, .. }) } => {
                warn!(
                    reason = &**reason,
                    "cannot look for {name}: {}",
                    printable(message, MAX_MESSAGE_BYTES)
                );
            }
            ProbeReport::Blind { reason, problem: None } => info!("can look for {reason} again"),
            ProbeReport::LinesLost { log, why } => {
                warn!(reason = "LinesLost", "lines of {log} were lost, and reading goes on: {why}");
            }
        }
    }
}

fn labels(condition: &str, result: &str) -> [Label; 2] {
    [("condition", condition.into()), ("result", result.into())]
}
