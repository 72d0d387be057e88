//! The slots that this node has, and how far each can be relied on.
//!
//! A Lease can vanish unseen: etcd is restored, or a delete that timed out lands after all. So a taint is added
//! only with a slot that this process created, has never asked to delete, and has just seen.

use std::{cmp::Reverse, collections::BTreeSet};

use rules::slots::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// We have asked to delete it.
    Doomed,
    /// An earlier process created it, and may have asked to delete it.
    Inherited,
    Created,
    /// Created, and seen since the last disconnection or freeze.
    Confirmed,
}

#[derive(Default)]
pub struct Owned {
    /// The most trusted first.
    slots: Vec<(Slot, Trust)>,
    /// Rule UID and index of each create that may have landed.
    asked_for: BTreeSet<(String, u32)>,
}

impl Owned {
    pub fn iter(&self) -> impl Iterator<Item = (&Slot, Trust)> {
        self.slots.iter().map(|(slot, trust)| (slot, *trust))
    }

    pub fn trust(&self, slot: &Slot) -> Option<Trust> {
        self.iter().find_map(|(known, trust)| (known == slot).then_some(trust))
    }

    /// The slot that counts for this rule on this Node. A create that lands late can leave a second one.
    pub fn best(&self, rule_uid: &str, node_uid: &str) -> Option<(&Slot, Trust)> {
        self.iter().find(|(slot, _)| slot.rule_uid == rule_uid && slot.node_uid == node_uid)
    }

    pub fn ask_for(&mut self, rule_uid: &str, index: u32) {
        self.asked_for.insert((rule_uid.to_owned(), index));
    }

    /// Notes that `slot` exists. Returns whether it is new to us and this process did not create it.
    pub fn see(&mut self, slot: Slot) -> bool {
        let known = self.trust(&slot);
        let is_ours = known.is_none() && self.asked_for.remove(&(slot.rule_uid.clone(), slot.index));
        let trust = match known {
            Some(trust) if trust < Trust::Created => trust,
            None if !is_ours => Trust::Inherited,
            _ => Trust::Confirmed,
        };
        self.set(slot, trust);
        known.is_none() && !is_ours
    }

    pub fn set(&mut self, slot: Slot, trust: Trust) {
        self.retain(|known| *known != slot);
        self.slots.push((slot, trust));
        self.slots.sort_by_key(|(slot, trust)| (Reverse((*trust).min(Trust::Created)), slot.index));
    }

    pub fn retain(&mut self, exists: impl Fn(&Slot) -> bool) {
        self.slots.retain(|(slot, _)| exists(slot));
    }

    pub fn unconfirm(&mut self, is_in_doubt: impl Fn(&Slot) -> bool) {
        for (_, trust) in self.slots.iter_mut().filter(|(slot, _)| is_in_doubt(slot)) {
            *trust = Trust::Created.min(*trust);
        }
    }
}
