//! A person's override. It removes the taints in the same write, because the agent may be what is broken.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::draft::{Draft, TaintWrite, unknown_rules};
use crate::{
    api::rule::Rule,
    judging::{
        agent_state::AgentState,
        judge::{Judgement, judge},
    },
    names::is_readiness_key,
    stored::{
        ledger::Changes,
        node::NodeView,
        overrides::{EVERY_RULE, Override, Overrides},
    },
};

/// A merge patch, for this revision of the Node only, that sets `overrides` and removes the taints of the rules that
/// are overridden, there or on all nodes, unless another rule keeps them. If a new override is of every rule, the
/// readiness taints that no rule claims go too. `None` if there is nothing to change.
pub fn set_overrides(
    before: &NodeView,
    rules: &[Rule],
    overrides: &Overrides,
    now: Timestamp,
) -> Option<Value> {
    let mut node = before.clone();
    node.annotations.overrides = Some(overrides.clone());
    if let Some(write) = let_go(&node, rules, overrides, now) {
        write.apply(&mut node);
    }
    let earlier = before.annotations.overrides(now);
    let mut new = overrides.iter().filter(|order| earlier.iter().all(|known| known != *order));
    if new.any(|it| it.order.rules.contains(EVERY_RULE)) {
        node.taints.retain(|taint| !is_readiness_key(&taint.key));
    }
    let mut annotations = Changes::new();
    if *overrides != earlier {
        node.annotations.ledger.history.note_overrides(before.annotations.overrides.as_ref(), overrides, now);
        annotations.insert(Override::key(), overrides.stored());
    }
    annotations.extend(before.annotations.ledger.changes(&node.annotations.ledger));
    (!annotations.is_empty() || node.taints != before.taints).then(|| {
        json!({
            "metadata": {"resourceVersion": node.resource_version, "annotations": annotations},
            "spec": {"taints": node.taints},
        })
    })
}

fn let_go(node: &NodeView, rules: &[Rule], overrides: &Overrides, now: Timestamp) -> Option<TaintWrite> {
    let is_covered = |name: &str| overrides.covering(name, now).is_some();
    let (named, others): (Vec<Judgement>, Vec<Judgement>) = rules
        .iter()
        .map(|rule| judge(rule, node, None, now.into()))
        .partition(|Judgement { rule, .. }| is_covered(&rule.name) || rule.overridden(now).is_some());

    // With no agent to record it, a rule may hold the node and not own its taint yet.
    let taint = |judgement: &Judgement| judgement.rule.spec().map(|spec| spec.taint.id());
    let sharers = others.iter().filter(|other| {
        other.tainted
            && other.intent.wants_taint()
            && named.iter().any(|judgement| taint(judgement) == taint(other))
    });
    let no_agent = AgentState::of_a_person(node);
    let mut draft = Draft::new(node, rules, &no_agent, now.into());
    named.iter().chain(sharers).for_each(|judgement| draft.follow(judgement));
    // The person has asked for these taints to go, so it does not matter whether their rules really are gone.
    unknown_rules(node, rules)
        .filter(|(id, name)| is_covered(name) && node.annotations.ledger.held.contains_key(*id))
        .for_each(|(id, _)| draft.forget(id));
    draft.finish()
}
