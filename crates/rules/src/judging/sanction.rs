//! What a rule does to a node beyond holding it: an escalation, or a quarantine. Each takes a slot of its own first,
//! and is then recorded on the Node.

use std::time::Duration;

use super::agent_state::{AgentState, Moment};
use crate::{
    api::rule::Rule,
    stored::{node::NodeView, slots::Slot},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sanction {
    Off,
    In(Duration),
    NeedsSlot,
    /// Every slot is taken.
    Refused,
    /// It has its slot, and is yet to be recorded.
    Due,
    Recorded,
}

impl Sanction {
    /// For one that is called for now, and whose slots have this id.
    pub(super) fn by_slot(id: &str, node: &NodeView, agent: &AgentState) -> Self {
        let is_its = |slot: &Slot| slot.rule_uid == id && slot.node_uid == node.uid;
        if agent.slots.iter().any(is_its) {
            Self::Due
        } else if agent.refused.contains(id) {
            Self::Refused
        } else {
            Self::NeedsSlot
        }
    }

    /// Only an `agent` that enforces the rule begins one.
    pub(super) fn quarantine(rule: &Rule, node: &NodeView, agent: Option<&AgentState>, now: Moment) -> Self {
        let (Some(quarantine), ledger) = (rule.quarantine(), &node.annotations.ledger) else {
            return Self::Off;
        };
        if node.quarantined_since(rule).is_some() {
            return Self::Recorded;
        }
        let recent = ledger.recent.get(&rule.uid).filter(|recent| recent.quarantined.is_none());
        let is_due =
            ledger.held.get(&rule.uid).is_some_and(|held| held.counted && node.has_taint(&held.taint))
                && recent.is_some_and(|recent| recent.holds.len() >= quarantine.holds as usize);
        // A quarantine that the fence will not let it record must not keep the taint on.
        let agent = agent.filter(|agent| is_due && agent.omits_newer_annotations_until <= now.uptime);
        agent.map_or(Self::Off, |agent| Self::by_slot(rule.quarantine_slots(), node, agent))
    }

    pub fn is_under_way(self) -> bool {
        matches!(self, Self::NeedsSlot | Self::Due)
    }
}
