//! The slots of a rule's `maxHeld` budget. Each is a Lease with a fixed name, so that the API server's
//! refusal to create a name twice is what keeps the count.
//!
//! Escalations have slots of their own, which have [`of_escalations`] where others have the rule's UID. Those
//! outlive their Node: otherwise replacing one node would make room for the next, until the fleet was gone.
//! Quarantines have their own too, beside the slot of the hold.

use std::{collections::BTreeSet, ops::RangeFrom};

use kube::core::ObjectMeta;

use super::node::NodeView;
use crate::api::rule::Rule;
pub use crate::api::rule::{escalating_rule, of_escalations, quarantining_rule};

/// The label on a slot's Lease. Its value is the rule's UID.
pub const RULE_LABEL: &str = "readiness.k8s.io/rule-uid";

/// The annotation by which an escalation's slot names its Node, since it can have no owner.
pub const NODE_ANNOTATION: &str = "readiness.k8s.io/node-uid";

/// The indexes of slots for holds that began without one. They lie beyond any `maxHeld`, so such a hold always finds
/// one, and [`open`] counts it like any other.
pub const EXTRA: RangeFrom<u32> = 1 << 31..;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub rule_uid: String,
    pub index: u32,
    /// The Node that owns the Lease. The garbage collector takes the slot of a deleted Node.
    pub node_uid: String,
    pub lease_uid: String,
}

impl Slot {
    pub fn backs(&self, rule: &Rule, node: &NodeView) -> bool {
        self.rule_uid == rule.uid && self.node_uid == node.uid
    }

    /// The slot that a Lease is, if it is one.
    pub fn of(lease: &ObjectMeta) -> Option<Self> {
        let (rule_uid, index) = parse_name(lease.name.as_ref()?)?;
        let owner = lease.owner_references.iter().flatten().next().map(|owner| &owner.uid);
        let node_uid = owner.or_else(|| lease.annotations.as_ref()?.get(NODE_ANNOTATION));
        Some(Self {
            rule_uid: rule_uid.to_owned(),
            index,
            node_uid: node_uid.cloned().unwrap_or_default(),
            lease_uid: lease.uid.clone()?,
        })
    }

    pub fn is_for_escalation(&self) -> bool {
        escalating_rule(&self.rule_uid).is_some()
    }
}

/// How many slots there are under this id.
pub fn limit(rules: &[Rule], id: &str) -> Option<u32> {
    let find = |uid: &str| rules.iter().find(|rule| rule.uid == uid);
    match (escalating_rule(id), quarantining_rule(id)) {
        (Some(uid), _) => Some(find(uid)?.escalate()?.max_nodes()),
        (_, Some(uid)) => find(uid)?.max_quarantined(),
        _ => find(id)?.max_held(),
    }
}

pub fn name(rule_uid: &str, index: u32) -> String {
    format!("{rule_uid}-{index}")
}

/// The rule UID and index in a slot's name.
pub fn parse_name(name: &str) -> Option<(&str, u32)> {
    let (rule_uid, index) = name.rsplit_once('-')?;
    Some((rule_uid, index.parse().ok()?))
}

/// The slots that a node may try to take, lowest first.
///
/// After `max_held` is lowered, slots beyond it are still taken and more names are free than there is
/// room for. Offering only the lowest of them keeps agents that race from exceeding it together.
pub fn open(taken: &BTreeSet<u32>, max_held: u32) -> impl Iterator<Item = u32> {
    let room = usize::try_from(max_held).unwrap_or(usize::MAX).saturating_sub(taken.len());
    (0..max_held).filter(|index| !taken.contains(index)).take(room)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_beyond_a_lowered_budget_still_count() {
        assert_eq!(open(&[1].into(), 3).collect::<Vec<_>>(), [0, 2]);
        assert_eq!(open(&[3, 4].into(), 3).collect::<Vec<_>>(), [0]);
        assert_eq!(open(&[2, 3, 4].into(), 3).count(), 0);
    }
}
