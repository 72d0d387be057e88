//! What the agent says of the core's work: the journal, Events, metrics, `/status` and systemd.

mod dry_run;
mod events;
mod failures;
mod introspect;
mod journal;
mod lean;
mod metrics;
mod notes;
mod systemd;
mod warnings;

use std::time::{Duration, Instant};

use agent_core::{
    Change, Core, Report, Role, Shortfall,
    probes::{Notice, ProbeReport},
};
use jiff::Timestamp;
use kube::Client;
use prometheus_client::registry::Registry;
use rules::{Judgement, Moment, judge};

use self::{dry_run::DryRuns, events::Events, failures::Failures, metrics::Metrics, warnings::Warnings};
pub use self::{introspect::Introspection, systemd::Systemd};
use crate::probes::ProbeReporter;

/// The API server keeps an Event for an hour.
const REMINDER: Duration = Duration::from_secs(45 * 60);

pub struct Reporter {
    failures: Failures,
    dry_runs: DryRuns,
    warnings: Warnings,
    events: Events,
    metrics: Metrics,
    probes: ProbeReporter,
    registry: Registry,
    serves_all_metrics: bool,
    evaluated_at: Option<Timestamp>,
    /// The last one, and the uptime at which it was said.
    shortfall: Option<(Shortfall, Duration)>,
}

impl Reporter {
    pub fn new(mut registry: Registry, serves_all_metrics: bool) -> Self {
        Self {
            failures: Failures::default(),
            dry_runs: DryRuns::default(),
            warnings: Warnings::default(),
            events: Events::start(),
            metrics: Metrics::register(&mut registry),
            probes: ProbeReporter::register(&mut registry),
            registry,
            serves_all_metrics,
            evaluated_at: None,
            shortfall: None,
        }
    }

    pub fn take_reports(&mut self, core: &mut Core, client: Option<&Client>, now: Moment) {
        let mut has_counted = false;
        while let Some(report) = core.next_report() {
            has_counted |=
                matches!(report, Report::Written { .. } | Report::NotWritten(_) | Report::Overtaken(_));
            self.take(report, core, client, now);
        }
        if has_counted {
            self.metrics.retain(core.rules().unwrap_or_default());
        }
    }

    fn take(&mut self, report: Report, core: &Core, client: Option<&Client>, now: Moment) {
        match report {
            Report::Probe(report) => {
                self.probes.take(&report);
                if let (ProbeReport::Event { reason, notice }, Some(client), Some(node), Role::Enforcing) =
                    (&report, client, core.node(), core.role())
                {
                    self.events.warn(client, node, reason, notice);
                }
            }
            Report::Written { write, before, after, took } => {
                let Change::Taints(write) = &write.change else { return };
                let notes = notes::of(&before, write);
                journal::written(write, &notes);
                self.metrics.written(
                    write,
                    [&before, &after],
                    core.rules().unwrap_or_default(),
                    core.state(),
                    now,
                );
                if let Some(client) = client {
                    for note in notes.into_iter().filter(|note| note.is_warning) {
                        self.events.warn(
                            client,
                            &after,
                            note.reason,
                            &Notice { message: note.message, count: 1 },
                        );
                    }
                    write
                        .decisions
                        .iter()
                        .for_each(|decision| self.events.record(client, &after, decision, took));
                }
            }
            Report::NotWritten(write) => {
                if let Change::Taints(write) = &write.change {
                    self.metrics.failed(write);
                }
            }
            Report::Overtaken(write) => {
                if let Change::Taints(write) = &write.change {
                    self.metrics.overtaken(write);
                }
            }
            Report::Failed(work, failure) => self.failures.report(work, &failure),
            Report::Recovered(work) => self.failures.clear(&work),
            Report::Evaluated => {
                self.evaluate(core, now);
                self.say_shortfall(core, client, now.uptime);
            }
            Report::RoleChanged(role) => journal::role_changed(role, core.config().mode),
            Report::Settling { away, settle } => journal::settling(away, settle),
            Report::Paused(time) => journal::paused(time),
            Report::Contested(target) => journal::contested(&target),
            Report::Conflicting => journal::conflicting(),
            Report::AnnotationRefused(key, failure) => journal::annotation_refused(&key, &failure.message),
        }
    }

    /// An agent that leaves the node to the pod writes nothing on the Node, so `doctor` learns why from an Event.
    fn say_shortfall(&mut self, core: &Core, client: Option<&Client>, now: Duration) {
        self.shortfall.take_if(|(said, at)| core.shortfall() != Some(said) || *at + REMINDER <= now);
        let (None, Some(shortfall), Some(client), Some(node)) =
            (&self.shortfall, core.shortfall(), client, core.node())
        else {
            return;
        };
        let message = format!("the host agent {}", shortfall.why);
        journal::shortfall(&message);
        if core.role() != Role::Observing {
            self.events.warn(client, node, rules::PROBES_MISSING, &Notice { message, count: 1 });
        }
        self.shortfall = Some((shortfall.clone(), now));
    }

    fn evaluate(&mut self, core: &Core, now: Moment) {
        let (Some(node), Some(rules), role) = (core.node(), core.rules(), core.role()) else { return };
        self.evaluated_at = Some(now.wall);
        let rules = if role == Role::StandingBy { &[] } else { rules };
        let timed = |rule| {
            let start = Instant::now();
            let judgement = judge(rule, node, Some(core.state()), now);
            self.metrics.evaluated(&judgement, start.elapsed());
            judgement
        };
        let judgements: Vec<Judgement> = rules.iter().map(timed).collect();
        self.metrics.review(if role == Role::Observing { &[] } else { &judgements });
        self.metrics.retain(rules);
        if role != Role::StandingBy {
            self.dry_runs.log(node, rules, core.state(), role == Role::Observing, now);
            self.warnings.log(node, rules, core.state(), now.wall);
        }
    }
}
