//! What the agent does next.
//!
//! Each step is a single request, and the agent plans again from its reply. So there is no sequence to
//! roll back: after a crash at any point, planning afresh finishes the job.

mod agenda;
mod conditions;
mod decision;
mod last_taint;
mod overrule;
mod taints;
mod write;

use std::time::Duration;

pub use agenda::{Agenda, agenda};
pub use conditions::ConditionWrite;
pub use decision::{Action, Decision, Reason};
pub use overrule::{Overruling, overrule, set_overrides};
pub use taints::TaintWrite;
pub use write::{Change, NodeWrite, Target};

use crate::{AgentState, Moment, NodeView, Rule, slots::Slot};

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

/// The first item of the [`agenda`], for a caller that does one thing at a time.
pub fn plan(node: &NodeView, rules: &[Rule], agent: &AgentState, now: Moment) -> Step {
    let mut agenda = agenda(node, rules, agent, now);
    if let Some((rule_uid, max_held)) = agenda.slots_wanted.first() {
        return Step::TakeSlot { rule_uid: (*rule_uid).to_owned(), max_held: *max_held };
    }
    match agenda.writes.drain(..).next().map(|write| write.change) {
        Some(Change::Conditions(write, _)) => return Step::WriteConditions(write),
        Some(Change::Taints(write)) => return Step::WriteTaints(write),
        None => {}
    }
    if let Some((id, name)) = agenda.unknown_rules.first() {
        return Step::ConfirmGone { id: (*id).clone(), name: (*name).clone() };
    }
    let idle = agent.slots.iter().find(|slot| !agenda.needs(slot));
    idle.map_or(Step::Idle { wake_in: agenda.wake_in }, |slot| Step::FreeSlot(slot.clone()))
}

/// The rules that the Node's annotations mention and the agent does not know: id and name.
fn unknown_rules<'a>(
    node: &'a NodeView,
    rules: &'a [Rule],
) -> impl Iterator<Item = (&'a String, &'a String)> {
    node.annotations
        .ledger
        .mentions()
        .filter(|(id, _)| !rules.iter().any(|rule| rule.uid == **id || rule.name == **id))
}
