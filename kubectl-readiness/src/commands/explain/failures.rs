//! Probes that do not pass, though no rule holds the node for them.

use jiff::Timestamp;
use rules::{Condition, HELD_TOO_LONG, NodeStatus, NodeView, Status};
use serde::Serialize;

use crate::{
    describe,
    output::{age, clean, or_dash},
};

#[derive(Serialize)]
pub struct Failure {
    condition: String,
    status: Status,
    reason: String,
    since: Option<Timestamp>,
    message: String,
}

/// Those that none of the node's rules names.
pub fn unnamed(node: &NodeView, rules: &[NodeStatus]) -> Vec<Failure> {
    let is_named = |name: &str| {
        let specs = rules.iter().filter_map(|status| status.judgement.rule.spec());
        specs.flat_map(|spec| &spec.conditions).any(|required| required.condition == name)
    };
    let fails = |(name, shown): &(&String, &Condition)| {
        node.is_probed(name)
            && shown.reason != HELD_TOO_LONG
            && !describe::passes(node, name)
            && !is_named(name)
    };
    let view = |(name, shown): (&String, &Condition)| Failure {
        condition: clean(name),
        status: shown.status,
        reason: clean(&shown.reason),
        since: shown.transition,
        message: clean(&shown.message),
    };
    node.conditions.iter().filter(fails).map(view).collect()
}

impl Failure {
    pub fn row(&self) -> Vec<String> {
        let Self { condition, status, reason, since, message } = self;
        vec![condition.clone(), status.to_string(), reason.clone(), or_dash(since.map(age)), message.clone()]
    }
}
