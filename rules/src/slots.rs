//! The slots of a rule's `maxHeld` budget. Each is a Lease with a fixed name, so that the API server's
//! refusal to create a name twice is what keeps the count.

use std::collections::BTreeSet;

use crate::{NodeView, Rule};

/// The label on a slot's Lease. Its value is the rule's UID.
pub const RULE_LABEL: &str = "readiness.k8s.io/rule-uid";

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
