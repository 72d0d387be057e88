//! The slot of an escalation outlives its Node, so that a rule can have only so many nodes replaced in a day.
//! Agents may free only their own, so giving these back is the shim's job. Without a shim none comes back.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use rules::{
    Rule,
    api::Escalate,
    duration::between,
    slots::{self, Slot},
};

pub struct EscalationSlot {
    pub slot: Slot,
    pub holder: String,
    taken_at: Timestamp,
}

impl EscalationSlot {
    pub fn of(Lease { metadata, spec }: Lease) -> Option<Self> {
        let slot = Slot::of(&metadata).filter(Slot::is_for_escalation)?;
        Some(Self { slot, holder: spec?.holder_identity?, taken_at: metadata.creation_timestamp?.0 })
    }

    /// Whether it has counted for as long as its rule asks.
    pub fn has_served<'a>(&self, mut rules: impl Iterator<Item = &'a Rule>, now: Timestamp) -> bool {
        let rule = rules.find(|rule| Some(&*rule.uid) == slots::escalating_rule(&self.slot.rule_uid));
        between(self.taken_at, now)
            > rule.and_then(Rule::escalate).map_or(Escalate::DEFAULT_PER, Escalate::per)
    }
}
