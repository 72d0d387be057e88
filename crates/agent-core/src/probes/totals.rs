//! What the probes have found, as node-problem-detector's metrics have it.

use std::collections::BTreeMap;

use super::Probes;

#[derive(Default)]
pub struct Problems {
    /// By reason.
    pub counts: BTreeMap<String, u64>,
    /// Whether each condition is failing for each reason.
    pub failing: Vec<(String, String, bool)>,
    /// By probe, for those that read a log.
    pub lost_lines: Vec<(String, u64)>,
}

impl Probes {
    pub fn problems(&self) -> Problems {
        let mut problems = Problems::default();
        for running in self.running.values() {
            let name = &running.name;
            problems
                .lost_lines
                .extend(running.record.log().map(|_| (name.clone(), running.totals.lost_lines)));
            if running.probe.makes_events {
                *problems.counts.entry(running.probe.name.clone()).or_default() += running.events.total;
                continue;
            }
            let failing = running.verdict().filter(|_| running.is_failing()).map(|verdict| verdict.reason);
            for (reason, count) in &running.totals.failures {
                *problems.counts.entry(reason.clone()).or_default() += count;
                problems.failing.push((name.clone(), reason.clone(), failing.as_ref() == Some(reason)));
            }
        }
        problems
    }
}
