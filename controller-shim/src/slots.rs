//! The slot of an escalation outlives its Node, so that a rule can have only so many nodes replaced in a day.
//! Agents may free only their own, so giving these back is the shim's job. Without a shim none comes back.
//!
//! The time counts from the Node's deletion, however old the slot is by then. The shim notes on the Lease when it
//! found the Node gone, so that its own restarts do not start the count again.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use rules::{
    Rule,
    api::Escalate,
    duration::between,
    slots::{self, Slot},
};

pub const NODE_GONE_SINCE: &str = "readiness.k8s.io/node-gone-since";

pub struct EscalationSlot {
    pub slot: Slot,
    pub holder: String,
    pub node_gone_since: Option<Timestamp>,
}

impl EscalationSlot {
    pub fn of(Lease { metadata, spec }: Lease) -> Option<Self> {
        let slot = Slot::of(&metadata).filter(Slot::is_for_escalation)?;
        let node_gone_since = metadata.annotations.and_then(|all| all.get(NODE_GONE_SINCE)?.parse().ok());
        Some(Self { slot, holder: spec?.holder_identity?, node_gone_since })
    }

    /// Whether its Node has been gone for as long as its rule asks.
    pub fn has_served<'a>(&self, mut rules: impl Iterator<Item = &'a Rule>, now: Timestamp) -> bool {
        let rule = rules.find(|rule| Some(&*rule.uid) == slots::escalating_rule(&self.slot.rule_uid));
        let per = rule.and_then(Rule::escalate).map_or(Escalate::DEFAULT_PER, Escalate::per);
        self.node_gone_since.is_some_and(|since| between(since, now) > per)
    }
}
