//! A person's override. It removes the taints in the same write, because the agent may be what is broken.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::draft::{Draft, unknown_rules};
use crate::{
    api::rule::Rule,
    judging::{
        agent_state::AgentState,
        judge::{Judgement, judge},
    },
    stored::{
        node::NodeView,
        overrides::{Override, Overrides},
    },
};

/// A merge patch, for this revision of the Node only, that sets `overrides` and removes the taints of the rules
/// that they name, unless another rule keeps them.
pub fn set_overrides(before: &NodeView, rules: &[Rule], overrides: &Overrides, now: Timestamp) -> Value {
    let mut node = before.clone();
    node.annotations.overrides = Some(overrides.clone());
    let is_covered = |name: &str| overrides.covering(name, now).is_some();
    let (named, others): (Vec<Judgement>, Vec<Judgement>) = rules
        .iter()
        .map(|rule| judge(rule, &node, None, now.into()))
        .partition(|judgement| is_covered(&judgement.rule.name));

    // With no agent to record it, a rule may hold the node and not own its taint yet.
    let taint = |judgement: &Judgement| judgement.rule.spec().map(|spec| spec.taint.id());
    let sharers = others.iter().filter(|other| {
        other.tainted
            && other.intent.wants_taint()
            && named.iter().any(|judgement| taint(judgement) == taint(other))
    });
    let no_agent = AgentState::default();
    let mut draft = Draft::new(&node, rules, &no_agent, now.into());
    named.iter().chain(sharers).for_each(|judgement| draft.follow(judgement));
    // The person has asked for these taints to go, so it does not matter whether their rules really are gone.
    unknown_rules(&node, rules)
        .filter(|(id, name)| is_covered(name) && node.annotations.ledger.held.contains_key(*id))
        .for_each(|(id, _)| draft.forget(id));

    let mut patch = json!({"metadata": {"resourceVersion": node.resource_version}});
    if let Some(write) = draft.finish() {
        patch = write.patch(before);
    }
    patch["metadata"]["annotations"][Override::key()] = overrides.stored().into();
    patch
}
