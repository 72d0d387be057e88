//! A person's override, with the release that an agent would make of it: the agent may be what is broken.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{taints::Draft, unknown_rules};
use crate::{
    AgentState, Judgement, NodeView, Rule,
    annotations::Override,
    judge,
    overrides::{Overrides, Signed},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Overruling {
    /// A merge patch, valid for this revision of the Node only.
    pub patch: Value,
    /// The Node once the patch has landed.
    pub node: NodeView,
}

/// Sets `order` on the node and removes the taints of the rules that it names, unless another rule keeps them.
pub fn overrule(before: &NodeView, rules: &[Rule], order: &Override, now: Timestamp) -> Overruling {
    let mut overrides = Overrides::default();
    overrides.add(Signed { order: order.clone(), author: None });
    let mut overruling = set_overrides(before, rules, &overrides, now);
    overruling.patch["metadata"]["annotations"][Override::key()] = json!(order).to_string().into();
    overruling
}

/// As [`overrule`], for several overrides.
pub fn set_overrides(before: &NodeView, rules: &[Rule], overrides: &Overrides, now: Timestamp) -> Overruling {
    let mut node = before.clone();
    (node.annotations.overrule, node.annotations.signed_overrides) = (overrides.summary(), overrides.clone());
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
        write.apply(&mut node);
    }
    patch["metadata"]["annotations"][Override::key()] = overrides.stored().into();
    Overruling { patch, node }
}
