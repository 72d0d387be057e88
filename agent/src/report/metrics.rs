//! Counts what the agent has done to its node. Its gauges are computed when they are asked for.

use std::{collections::BTreeSet, time::Duration};

use daemon::metrics::{Activity, Operation, unmet_conditions};
use prometheus_client::registry::Registry;
use rules::{Action, AgentState, Decision, Intent, Judgement, Moment, NodeView, Rule, TaintWrite};

pub struct Metrics {
    activity: Activity,
    /// Rule and condition of each requirement that was unmet when last looked at.
    unmet: BTreeSet<(String, String)>,
}

fn operation(decision: &Decision) -> Option<Operation> {
    match decision.action {
        Action::Hold => Some(Operation::ADD),
        Action::Release if decision.other_owners.is_empty() => Some(Operation::REMOVE),
        _ => None,
    }
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        Self { activity: Activity::register(registry), unmet: BTreeSet::new() }
    }

    pub fn written(
        &mut self,
        write: &TaintWrite,
        [before, after]: [&NodeView; 2],
        rules: &[Rule],
        state: &AgentState,
        now: Moment,
    ) {
        let find = |name: &str| rules.iter().find(|rule| rule.name == name);
        for decision in &write.decisions {
            let Some(operation) = operation(decision) else { continue };
            let streak = find(&decision.rule).and_then(|rule| state.streaks.get(&rule.uid));
            let latency = streak
                .filter(|_| decision.condition.is_some())
                .map(|(_, since)| now.uptime.saturating_sub(*since));
            self.activity.moved(&decision.rule, operation, latency);
        }
        for rule in write.completes.iter().filter_map(|name| find(name)) {
            self.activity.completed(rule, before, now.wall);
        }
        let known = before.annotations.ledger.history.startups.len();
        after.annotations.ledger.history.startups.iter().skip(known).for_each(|it| self.activity.started(it));
    }

    pub fn overtaken(&mut self, write: &TaintWrite) {
        for decision in &write.decisions {
            if let Some(operation) = operation(decision) {
                self.activity.conflicted(&decision.rule, operation, 1);
            }
        }
    }

    pub fn failed(&mut self, write: &TaintWrite) {
        for decision in &write.decisions {
            if let Some(operation) = operation(decision) {
                self.activity.failed(&decision.rule, operation);
            }
        }
    }

    /// A rule for other nodes gets no series here: there would be a set of them on every node of the fleet.
    pub fn evaluated(&mut self, judgement: &Judgement, took: Duration) {
        if judgement.intent != Intent::Unmatched {
            self.activity.evaluated(judgement.rule, took);
            for operation in [Operation::ADD, Operation::REMOVE] {
                self.activity.conflicted(&judgement.rule.name, operation, 0);
            }
        }
    }

    /// Counts the conditions that have become unmet.
    pub fn review(&mut self, judgements: &[Judgement]) {
        let mut unmet = BTreeSet::new();
        for judgement in judgements {
            unmet.extend(
                unmet_conditions(judgement).map(|name| (judgement.rule.name.clone(), name.to_owned())),
            );
        }
        for (rule, condition) in unmet.difference(&self.unmet) {
            self.activity.became_unmet(rule, condition);
        }
        self.unmet = unmet;
    }

    /// Drops the series of deleted rules.
    pub fn retain(&mut self, rules: &[Rule]) {
        let live =
            BTreeSet::from_iter(rules.iter().filter(|rule| !rule.terminating).map(|rule| rule.name.as_str()));
        self.activity.retain(|name| live.contains(name));
    }
}
