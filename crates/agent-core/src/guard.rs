//! What must not have changed for a write to land.

use std::collections::{BTreeMap, BTreeSet};

use rules::{AGENT_READY, AgentState, Evidence, Finding, Judgement, NodeView, Satisfaction, Target};

use crate::{Change, NodeWrite};

#[derive(Clone, Debug)]
pub enum Guard {
    /// The whole Node: the write names the `resourceVersion` that it was planned on.
    Revision,
    /// For a Node that changes faster than a write can get there.
    Only(Dependencies),
}

/// Besides these, every write depends on the Node's UID, and on the annotations and taints that are ours.
#[derive(Clone, Debug)]
pub struct Dependencies {
    /// Whether it depends on the node being cordoned, or not.
    pub cordon: bool,
    pub labels: BTreeSet<String>,
    pub conditions: BTreeMap<String, Pin>,
}

/// How much of a condition counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pin {
    Status,
    Whole,
}

impl Dependencies {
    pub(crate) fn of(
        write: &NodeWrite,
        judgements: &[Judgement],
        node: &NodeView,
        state: &AgentState,
    ) -> Self {
        // If this write is delayed, any later heartbeat makes it fail.
        let mut conditions = BTreeMap::from([(AGENT_READY.to_owned(), Pin::Whole)]);
        if let Change::Conditions(change) = &write.change {
            conditions.extend(change.delete.iter().map(|name| (name.clone(), Pin::Whole)));
        }
        // A new boot may be recorded only when no rule needs a hold, so that write depends on every rule.
        let targets = BTreeSet::from_iter(&write.targets);
        let is_involved = |judgement: &&Judgement| {
            node.predates(&state.boot) || targets.contains(&Target::of(judgement.rule, node))
        };
        let mut labels = BTreeSet::new();
        for judgement in judgements.iter().filter(is_involved) {
            if let Some(selector) = judgement.rule.spec().map(|spec| &spec.node_selector) {
                let tested = selector.match_expressions.iter().map(|expression| &expression.key);
                labels.extend(selector.match_labels.keys().chain(tested).cloned());
            }
            // The agent's own verdict decides a probed condition, but a release also needs the Node to show it.
            let counts = |finding: &&Finding| {
                let name = &finding.requirement.condition;
                !state.verdicts.contains_key(name)
                    || (finding.satisfaction == Satisfaction::Met && !state.contested.contains_key(name))
            };
            for finding in judgement.assessment.deciding().filter(counts) {
                let pin = conditions.entry(finding.requirement.condition.clone()).or_insert(Pin::Status);
                if !matches!(finding.evidence, Evidence::Reported(_)) {
                    *pin = Pin::Whole;
                }
            }
        }
        Self { cordon: matches!(write.change, Change::Taints(_)), labels, conditions }
    }

    /// Whether a write that was planned on `before` is still right for `now`.
    pub fn hold(&self, before: &NodeView, now: &NodeView) -> bool {
        let same_condition = |(name, pin): (&String, &Pin)| {
            let [before, now] = [before, now].map(|node| node.conditions.get(name));
            match pin {
                Pin::Status => before.map(|shown| shown.status) == now.map(|shown| shown.status),
                Pin::Whole => before == now,
            }
        };
        (&before.uid, &before.annotations) == (&now.uid, &now.annotations)
            && before.readiness_taints().eq(now.readiness_taints())
            && (!self.cordon || before.is_cordoned() == now.is_cordoned())
            && self.labels.iter().all(|key| before.labels.get(key) == now.labels.get(key))
            && self.conditions.iter().all(same_condition)
    }
}
