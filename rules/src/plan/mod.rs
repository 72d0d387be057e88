//! The agent's one next step.
//!
//! Each step is a single request, and the agent plans again from its reply. So there is no sequence to
//! roll back: after a crash at any point, planning afresh finishes the job.

mod conditions;
mod decision;
mod overrule;
mod taints;

use std::time::Duration;

pub use conditions::ConditionWrite;
pub use decision::{Action, Decision, Reason};
pub use overrule::{Overruling, overrule};
pub use taints::TaintWrite;

use self::{conditions::Publication, taints::Draft};
use crate::{AgentState, Judgement, Moment, NodeView, Rule, Stance, judge, slots::Slot};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    WriteConditions(ConditionWrite),
    WriteTaints(TaintWrite),
    /// Ask the API server for the rule `name`. If the answer shows that it is gone, `id` joins
    /// [`AgentState::gone`].
    ConfirmGone {
        id: String,
        name: String,
    },
    /// Take a slot into [`AgentState::slots`], or put the rule in [`AgentState::refused`].
    TakeSlot {
        rule_uid: String,
        max_held: u32,
    },
    FreeSlot(Slot),
    /// Nothing to do until something changes, or this much time has passed.
    Idle {
        wake_in: Option<Duration>,
    },
}

pub fn plan(node: &NodeView, rules: &[Rule], agent: &AgentState, now: Moment) -> Step {
    if agent.stands_by(node) {
        return Step::Idle { wake_in: None };
    }
    let publication = Publication::of(node, rules, agent, now);
    if !agent.rules_are_current {
        // Recording a new boot ends the reboot, and only the rules can say what it must hold first.
        return match publication.write {
            _ if node.predates(&agent.boot) => Step::Idle { wake_in: None },
            Some(write) => Step::WriteConditions(write),
            None => Step::Idle { wake_in: publication.due_in },
        };
    }

    let mut judgements: Vec<Judgement> =
        rules.iter().map(|rule| judge(rule, node, Some(agent), now)).collect();
    judgements.sort_by_key(|judgement| &judgement.rule.uid);
    if let Some(step) = judgements.iter().find_map(take_slot) {
        return step;
    }

    // A hold goes before the conditions and a release after them, so that a node never shows a failed
    // condition and no taint, nor no taint and the last boot's pass.
    let mut draft = Draft::new(node, agent, now);
    if publication.write.is_some() || !publication.is_recorded {
        judgements
            .iter()
            .filter(|judgement| taints::is_urgent(judgement, node))
            .for_each(|j| draft.follow(j));
    } else {
        judgements.iter().for_each(|judgement| draft.follow(judgement));
        strangers(node, rules)
            .filter(|(id, _)| agent.gone.contains(*id))
            .for_each(|(id, _)| draft.forget(id));
    }
    if let Some(write) = draft.finish() {
        return Step::WriteTaints(write);
    }
    if let Some(write) = publication.write {
        return Step::WriteConditions(write);
    }

    if let Some((id, name)) = strangers(node, rules).find(|(id, _)| !agent.gone.contains(*id)) {
        return Step::ConfirmGone { id: id.clone(), name: name.clone() };
    }
    let backs_a_hold =
        |slot: &&Slot| slot.node_uid == node.uid && node.annotations.ledger.held.contains_key(&slot.rule_uid);
    if let Some(slot) = agent.slots.iter().find(|slot| !backs_a_hold(slot)) {
        return Step::FreeSlot(slot.clone());
    }
    Step::Idle { wake_in: judgements.iter().filter_map(|j| j.changes_in).chain(publication.due_in).min() }
}

fn take_slot(judgement: &Judgement) -> Option<Step> {
    let max_held = judgement.rule.spec()?.max_held.filter(|_| judgement.stance == Stance::NeedsSlot)?;
    Some(Step::TakeSlot { rule_uid: judgement.rule.uid.clone(), max_held })
}

/// The rules that the Node's annotations mention and the agent does not know: id and name.
fn strangers<'a>(node: &'a NodeView, rules: &'a [Rule]) -> impl Iterator<Item = (&'a String, &'a String)> {
    node.annotations
        .ledger
        .mentions()
        .filter(|(id, _)| !rules.iter().any(|rule| rule.uid == **id || rule.name == **id))
}
