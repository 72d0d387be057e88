//! The agent's counters and histograms. Its gauges are computed when they are asked for.

use std::{collections::BTreeSet, time::Duration};

use plumbing::metrics::PerRule;
use prometheus_client::{
    metrics::{counter::Counter, histogram::Histogram},
    registry::Registry,
};
use rules::{
    Action, AgentState, Decision, Judgement, Moment, NodeView, Outcome, Rule, TaintWrite, duration::between,
};

pub struct Metrics {
    operations: PerRule<Counter>,
    failures: PerRule<Counter>,
    condition_failures: PerRule<Counter>,
    bootstraps: PerRule<Counter>,
    bootstrap_duration: PerRule<Histogram>,
    evaluation_duration: PerRule<Histogram>,
    latency: PerRule<Histogram>,
    /// Rule and condition of each requirement that was unmet when last looked at.
    unmet: BTreeSet<(String, String)>,
}

/// The `operation` label of the count and of the latency, and the `reason` of a failure.
fn operation(decision: &Decision) -> Option<[&'static str; 3]> {
    match decision.action {
        Action::Hold => Some(["add", "add_taint", "AddTaintError"]),
        Action::Release if decision.other_owners.is_empty() => {
            Some(["remove", "remove_taint", "RemoveTaintError"])
        }
        _ => None,
    }
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        Self {
            operations: PerRule::counter(registry, "taint_operations", "Taints added and removed"),
            failures: PerRule::counter(registry, "failures", "Failed attempts to add or remove a taint"),
            condition_failures: PerRule::counter(
                registry,
                "condition_failures",
                "Times that a condition became unmet",
            ),
            bootstraps: PerRule::counter(registry, "bootstrap_completed", "Bootstraps completed"),
            bootstrap_duration: PerRule::of_minutes(
                registry,
                "bootstrap_duration_seconds",
                "From a Node's creation to the end of its bootstrap, for Nodes younger than the rule",
            ),
            evaluation_duration: PerRule::of_moments(
                registry,
                "evaluation_duration_seconds",
                "Time to judge the node by a rule",
            ),
            latency: PerRule::of_moments(
                registry,
                "reconciliation_latency_seconds",
                "From seeing the conditions change to having moved the taint",
            ),
            unmet: BTreeSet::new(),
        }
    }

    pub fn written(
        &mut self,
        write: &TaintWrite,
        node: &NodeView,
        rules: &[Rule],
        state: &AgentState,
        now: Moment,
    ) {
        let find = |name: &str| rules.iter().find(|rule| rule.name == name);
        for decision in &write.decisions {
            let Some([counted, timed, _]) = operation(decision) else { continue };
            self.operations.with([("rule", &decision.rule), ("operation", counted)]).inc();
            let streak = find(&decision.rule).and_then(|rule| state.streaks.get(&rule.uid));
            if let Some((_, since)) = streak.filter(|_| decision.condition.is_some()) {
                let latency = now.uptime.saturating_sub(*since).as_secs_f64();
                self.latency.with([("rule", &decision.rule), ("operation", timed)]).observe(latency);
            }
        }
        let was_rebooted = node.annotations.agent.as_ref().is_some_and(|record| record.rebooted);
        for rule in write.completes.iter().filter_map(|name| find(name)) {
            self.bootstraps.with([("rule", &rule.name)]).inc();
            if let Some(created) =
                node.created.filter(|created| Some(*created) >= rule.created && !was_rebooted)
            {
                self.bootstrap_duration
                    .with([("rule", &rule.name)])
                    .observe(between(created, now.wall).as_secs_f64());
            }
        }
    }

    pub fn failed(&mut self, write: &TaintWrite) {
        for decision in &write.decisions {
            if let Some([.., reason]) = operation(decision) {
                self.failures.with([("rule", &decision.rule), ("reason", reason)]).inc();
            }
        }
    }

    pub fn evaluated(&mut self, rule: &Rule, took: Duration) {
        self.evaluation_duration.with([("rule", &rule.name)]).observe(took.as_secs_f64());
    }

    /// Counts the conditions that have become unmet, and drops the series of deleted rules.
    pub fn review(&mut self, rules: &[Rule], judgements: &[Judgement]) {
        let mut unmet = BTreeSet::new();
        for Judgement { rule, assessment, .. } in judgements {
            let findings = assessment.findings.iter().filter(|finding| finding.outcome == Outcome::Unmet);
            unmet.extend(findings.map(|finding| (rule.name.clone(), finding.requirement.condition.clone())));
        }
        for (rule, condition) in unmet.difference(&self.unmet) {
            self.condition_failures.with([("rule", rule), ("condition", condition)]).inc();
        }
        self.unmet = unmet;

        // A series that first appears at 1 shows no increase.
        for rule in rules {
            for operation in ["add", "remove"] {
                self.operations.with([("rule", &rule.name), ("operation", operation)]);
            }
        }
        let exists = |name: &str| rules.iter().any(|rule| rule.name == name);
        for counter in
            [&mut self.operations, &mut self.failures, &mut self.condition_failures, &mut self.bootstraps]
        {
            counter.retain(exists);
        }
        for histogram in [&mut self.bootstrap_duration, &mut self.evaluation_duration, &mut self.latency] {
            histogram.retain(exists);
        }
    }
}
