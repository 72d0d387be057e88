//! Counters and histograms: what rules have done since the program started.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::{Metric, Registry},
};
use rules::{
    EnforcementMode, Freeze, Judgement, NodeView, Rule, Satisfaction, duration::between, history::Startup,
};

use super::{Labels, labels};

// NRC's buckets, so that a query that names one keeps working.
const EVALUATION: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
const LATENCY: [f64; 12] = [0.01, 0.05, 0.1, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];
const BOOTSTRAP: [f64; 11] = [1.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 1800.0, 3600.0];

const ADOPTED: &str = "adopted";
const ADDED: &str = "controller";

/// What happened to a taint. NRC spells it differently in each metric.
#[derive(Clone, Copy)]
pub struct Operation {
    counted: &'static str,
    timed: &'static str,
    failed: &'static str,
}

impl Operation {
    pub const ADD: Self = Self { counted: "add", timed: "add_taint", failed: "AddTaintError" };
    pub const REMOVE: Self = Self { counted: "remove", timed: "remove_taint", failed: "RemoveTaintError" };
}

pub struct Activity {
    operations: PerRule<Counter>,
    failures: PerRule<Counter>,
    condition_failures: PerRule<Counter>,
    bootstraps: PerRule<Counter>,
    bootstrap_duration: PerRule<Histogram>,
    evaluation_duration: PerRule<Histogram>,
    latency: PerRule<Histogram>,
    enforcement_latency: PerRule<Histogram>,
    bootstrap_hold: PerRule<Histogram>,
    startup: PerRule<Histogram>,
    conflicts: PerRule<Counter>,
}

impl Activity {
    pub fn register(registry: &mut Registry) -> Self {
        let mut counter = |name, help| PerRule::register(registry, name, help, Counter::default);
        Self {
            operations: counter("taint_operations", "Taints added and removed"),
            failures: counter("failures", "Failed attempts to apply a rule or to move its taint"),
            condition_failures: counter("condition_failures", "Times that a condition became unmet"),
            bootstraps: counter("bootstrap_completed", "Bootstraps completed"),
            conflicts: counter("api_conflicts", "Writes of a taint that another writer got ahead of"),
            enforcement_latency: PerRule::register(
                registry,
                "enforcement_latency_seconds",
                "From a change of the conditions until the taint has moved",
                || Histogram::new(LATENCY),
            ),
            bootstrap_hold: PerRule::register(
                registry,
                "bootstrap_hold_duration_seconds",
                "How long a node was held before it completed bootstrap",
                || Histogram::new(BOOTSTRAP),
            ),
            startup: PerRule::register(
                registry,
                "startup_duration_seconds",
                "From a Node's registration to the rule's release, by the condition that came last",
                || Histogram::new(BOOTSTRAP),
            ),
            bootstrap_duration: PerRule::register(
                registry,
                "bootstrap_duration_seconds",
                "From a Node's creation to the end of its bootstrap, for Nodes younger than the rule",
                || Histogram::new(BOOTSTRAP),
            ),
            evaluation_duration: PerRule::register(
                registry,
                "evaluation_duration_seconds",
                "Time to judge the node, or on the shim all nodes, by a rule",
                || Histogram::new(EVALUATION),
            ),
            latency: PerRule::register(
                registry,
                "reconciliation_latency_seconds",
                "From a change of the conditions until the taint has moved",
                || Histogram::new(LATENCY),
            ),
        }
    }

    pub fn evaluated(&mut self, rule: &Rule, took: Duration) {
        let name = ("rule", rule.name.as_str());
        self.evaluation_duration.with([name]).observe(took.as_secs_f64());
        self.failures.with([name, ("reason", "EvaluationError")]).inc_by(rule.defect().is_some().into());

        // A series that first appears at 1 shows no increase, so these begin at 0.
        let Some(spec) = rule.spec().filter(|_| rule.freeze().is_none()) else { return };
        for operation in [Operation::ADD, Operation::REMOVE] {
            self.operations.with([name, ("operation", operation.counted)]);
            self.latency.with([name, ("operation", operation.timed)]);
            self.enforcement_latency.with([name, ("operation", operation.counted)]);
        }
        for requirement in &spec.conditions {
            self.condition_failures.with([name, ("condition", &requirement.condition)]);
            self.startup.with([name, ("condition", &requirement.condition)]);
        }
        if spec.enforcement_mode == EnforcementMode::BootstrapOnly {
            self.bootstraps.with([name]);
            self.bootstrap_duration.with([name]);
            for origin in [ADOPTED, ADDED] {
                self.bootstrap_hold.with([name, ("taint_origin", origin)]);
            }
        }
    }

    /// There is a `latency` if a change of the conditions moved the taint.
    pub fn moved(&mut self, rule: &str, operation: Operation, latency: Option<Duration>) {
        self.operations.with([("rule", rule), ("operation", operation.counted)]).inc();
        if let Some(seconds) = latency.as_ref().map(Duration::as_secs_f64) {
            self.latency.with([("rule", rule), ("operation", operation.timed)]).observe(seconds);
            self.enforcement_latency
                .with([("rule", rule), ("operation", operation.counted)])
                .observe(seconds);
        }
    }

    pub fn conflicted(&mut self, rule: &str, operation: Operation, times: u64) {
        self.conflicts.with([("rule", rule), ("operation", operation.timed)]).inc_by(times);
    }

    pub fn started(&mut self, Startup { rule, seconds, condition }: &Startup) {
        self.startup.with([("rule", rule), ("condition", condition)]).observe(*seconds as f64);
    }

    pub fn failed(&mut self, rule: &str, operation: Operation) {
        self.failures.with([("rule", rule), ("reason", operation.failed)]).inc();
    }

    pub fn became_unmet(&mut self, rule: &str, condition: &str) {
        self.condition_failures.with([("rule", rule), ("condition", condition)]).inc();
    }

    /// `node` is as it was just before.
    pub fn completed(&mut self, rule: &Rule, node: &NodeView, now: Timestamp) {
        self.bootstraps.with([("rule", &rule.name)]).inc();
        // The age of a Node that is older than the rule, or has rebooted, says nothing about its bootstrap.
        let was_rebooted = node.annotations.agent.as_ref().is_some_and(|record| record.rebooted);
        let created = node.created.filter(|created| Some(*created) >= rule.created && !was_rebooted);
        if let Some(created) = created {
            self.bootstrap_duration.with([("rule", &rule.name)]).observe(between(created, now).as_secs_f64());
        }
        let ledger = &node.annotations.ledger;
        let held_since = ledger.held.get(&rule.uid).and_then(|held| held.since);
        let (origin, since) = match ledger.held.get(&rule.uid) {
            Some(held) if !held.adopted => (ADDED, held_since),
            _ => (ADOPTED, created.or(held_since)),
        };
        if let Some(since) =
            since.filter(|_| rule.spec().is_some_and(|spec| node.has_taint(&spec.taint.id())))
        {
            let held = self.bootstrap_hold.with([("rule", &rule.name), ("taint_origin", origin)]);
            held.observe(between(since, now).as_secs_f64());
        }
    }

    /// Keeps the series of the rules whose name `exists`.
    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        for counter in [
            &mut self.operations,
            &mut self.failures,
            &mut self.condition_failures,
            &mut self.bootstraps,
            &mut self.conflicts,
        ] {
            counter.retain(&exists);
        }
        for histogram in [
            &mut self.bootstrap_duration,
            &mut self.evaluation_duration,
            &mut self.latency,
            &mut self.enforcement_latency,
            &mut self.bootstrap_hold,
            &mut self.startup,
        ] {
            histogram.retain(&exists);
        }
    }
}

/// The conditions that count as failing. As in NRC, none does in a dry run or after bootstrap.
pub fn unmet_conditions<'a>(judgement: &Judgement<'a>) -> impl Iterator<Item = &'a str> {
    let counts = !judgement.completed && judgement.rule.freeze() != Some(Freeze::DryRun);
    let findings = judgement.assessment.findings.iter();
    findings
        .filter(move |f| counts && f.satisfaction == Satisfaction::Unmet)
        .map(|f| f.requirement.condition.as_str())
}

/// A family that remembers its series, so that they can go when their rule does.
struct PerRule<M> {
    family: Family<Labels, M, fn() -> M>,
    series: HashSet<Labels>,
}

impl<M: Clone> PerRule<M>
where
    Family<Labels, M, fn() -> M>: Metric,
{
    fn register(registry: &mut Registry, name: &str, help: &str, new: fn() -> M) -> Self {
        let family = Family::new_with_constructor(new);
        registry.register(name, help, family.clone());
        Self { family, series: HashSet::new() }
    }

    fn with<const N: usize>(&mut self, pairs: [(&'static str, &str); N]) -> M {
        let labels = labels(pairs);
        let metric = self.family.get_or_create_owned(&labels);
        self.series.insert(labels);
        metric
    }

    fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        for labels in self.series.extract_if(|labels| !labels.first().is_some_and(|(_, rule)| exists(rule))) {
            self.family.remove(&labels);
        }
    }
}
