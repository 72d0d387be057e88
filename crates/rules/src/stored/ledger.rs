//! The annotations that a Node has for each rule.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    history::{HISTORY, History},
    service::Service,
};
use crate::{
    api::{condition::Status, rule::Rule, spec::TaintId},
    names::PREFIX,
};

pub(super) const HELD: &str = "held-";
pub(super) const PENDING: &str = "pending-";
pub(super) const RECENT: &str = "recent-holds-";
pub(super) const COMPLETED: &str = "bootstrap-completed-";

/// Annotations to set, or with `None` to remove, as a merge patch takes them.
pub type Changes = BTreeMap<String, Option<String>>;

/// A rule owns a taint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    #[serde(rename = "rule-name")]
    pub rule_name: String,
    #[serde(flatten)]
    pub taint: TaintId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// Why the hold began.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub why: String,
    /// The taint was there before the rule owned it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stuck: Option<Stuck>,
    /// Missing only from a hold of an earlier release, until the agent has filled it in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Service>,
    /// The node is cordoned, as far as an agent has seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cordoned: bool,
    /// When the last cordon during this hold ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncordoned: Option<Timestamp>,
    /// Since when one hold or another has kept pods off without a break. It names that stretch of time: whatever
    /// rests on the node having stayed closed holds only while this is the same.
    #[serde(rename = "closedSince", default, skip_serializing_if = "Option::is_none")]
    pub closed_since: Option<Timestamp>,
    /// It is the latest of the rule's [`RecentHolds`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counted: bool,
}

impl Held {
    /// A hold that says no more than whose taint it is.
    pub fn of(rule_name: &str, taint: TaintId) -> Self {
        Self {
            rule_name: rule_name.to_owned(),
            taint,
            since: None,
            why: String::new(),
            adopted: false,
            stuck: None,
            service: None,
            cordoned: false,
            uncordoned: None,
            closed_since: None,
            counted: false,
        }
    }

    /// From when `escalate.after` counts.
    pub fn escalates_from(&self) -> Option<Timestamp> {
        self.uncordoned.or(self.since)
    }
}

/// The hold has been escalated, by giving this condition this status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stuck {
    pub condition: String,
    pub status: Status,
    pub since: Timestamp,
}

/// Why a rule does not move its taint yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Wait {
    HoldAfter,
    ReleaseAfter,
    /// The API server has only just come back.
    Settling,
    Budget,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HoldAfter => "holdAfter has not passed",
            Self::ReleaseAfter => "releaseAfter has not passed",
            Self::Settling => "the API server has only just come back",
            Self::Budget => "no slot of the rule's maxHeld is free",
        })
    }
}

/// A rule would move its taint, but waits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    #[serde(rename = "rule-name")]
    pub rule_name: String,
    #[serde(rename = "reason")]
    pub wait: Wait,
    pub since: Timestamp,
    /// Why it waits, as a clause, if that is not what `wait` usually means.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// How the conditions stood when the wait began.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub why: String,
}

/// The holds that count towards a rule's `quarantine`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecentHolds {
    #[serde(rename = "rule-name")]
    pub rule_name: String,
    /// When each began.
    pub holds: Vec<Timestamp>,
    /// Since when the node is quarantined. Ask [`crate::NodeView::quarantined_since`], which knows of acknowledgements.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quarantined: Option<Timestamp>,
}

/// A bootstrap-only rule has released the node once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Completed {
    #[serde(rename = "rule-name")]
    pub rule_name: String,
    /// Since when its taint has been back, with no owner.
    #[serde(rename = "taintBackSince", default, skip_serializing_if = "Option::is_none")]
    pub returned: Option<Timestamp>,
    /// The UIDs of the successors that the node has to pass all the same.
    #[serde(rename = "notInheritedBy", default, skip_serializing_if = "BTreeSet::is_empty")]
    pub not_inherited_by: BTreeSet<String>,
}

impl Completed {
    pub fn of(rule_name: &str) -> Self {
        Self { rule_name: rule_name.to_owned(), returned: None, not_inherited_by: BTreeSet::new() }
    }
}

/// The per-rule annotations, by rule UID. (An older bootstrap marker is filed by rule name.)
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    pub held: BTreeMap<String, Held>,
    pub pending: BTreeMap<String, Pending>,
    pub completed: BTreeMap<String, Completed>,
    pub recent: BTreeMap<String, RecentHolds>,
    pub history: History,
}

impl Ledger {
    pub fn has_completed(&self, rule: &Rule) -> bool {
        self.completed.contains_key(&rule.uid) || self.completed.contains_key(&rule.name)
    }

    /// Whether the rule's predecessor has completed bootstrap, and that counts for the rule.
    pub fn inherits(&self, rule: &Rule) -> bool {
        let is_completed = |name: &str| self.completed.values().any(|marker| marker.rule_name == name);
        rule.predecessor().is_some_and(is_completed) && self.may_inherit(rule)
    }

    pub(crate) fn may_inherit(&self, rule: &Rule) -> bool {
        !self.held.contains_key(&rule.uid)
            && self.completed.values().all(|marker| !marker.not_inherited_by.contains(&rule.uid))
    }

    /// The UIDs of the rules that inherit a bootstrap through a predecessor that has yet to record its own inheritance.
    pub(crate) fn indirect_heirs(&self, rules: &[Rule]) -> BTreeSet<String> {
        let unmarked = || {
            rules.iter().filter(|it| it.predecessor().is_some() && !it.terminating && !self.has_completed(it))
        };
        let (mut heirs, mut last) =
            (BTreeSet::new(), Vec::from_iter(unmarked().filter(|it| self.inherits(it))));
        while !last.is_empty() {
            let names = BTreeSet::from_iter(last.iter().map(|it| Some(it.name.as_str())));
            let next = unmarked().filter(|it| names.contains(&it.predecessor()) && self.may_inherit(it));
            last = next.filter(|it| heirs.insert(it.uid.clone())).collect();
        }
        heirs
    }

    /// This ledger, with each annotation that the fence of an older chart may refuse as it is in `stored`.
    pub(crate) fn within_every_fence(self, stored: &Self) -> Self {
        Self { held: self.held, pending: self.pending, completed: self.completed, ..stored.clone() }
    }

    pub fn stuck(&self, rule_uid: &str) -> Option<&Stuck> {
        self.held.get(rule_uid)?.stuck.as_ref()
    }

    pub fn cause(&self, rule_uid: &str) -> Option<&str> {
        self.pending.get(rule_uid)?.cause.as_deref()
    }

    /// Since when the taint of the rule's completed bootstrap has been back.
    pub fn returned(&self, rule_uid: &str) -> Option<Timestamp> {
        self.completed.get(rule_uid)?.returned
    }

    /// The rules that own `taint`, as UID and record.
    pub fn owners<'a>(&'a self, taint: &'a TaintId) -> impl Iterator<Item = (&'a String, &'a Held)> {
        self.held.iter().filter(move |(_, held)| held.taint == *taint)
    }

    /// Every rule that an annotation mentions: how it is filed, and its name.
    pub fn mentions(&self) -> impl Iterator<Item = (&String, &String)> {
        let held = self.held.iter().map(|(id, record)| (id, &record.rule_name));
        let pending = self.pending.iter().map(|(id, record)| (id, &record.rule_name));
        let recent = self.recent.iter().map(|(id, record)| (id, &record.rule_name));
        held.chain(pending)
            .chain(recent)
            .chain(self.completed.iter().map(|(id, record)| (id, &record.rule_name)))
    }

    /// What turns this ledger into `wanted`.
    pub fn changes(&self, wanted: &Self) -> Changes {
        let history = (self.history != wanted.history).then(|| {
            let stored = (wanted.history != History::default()).then(|| json!(wanted.history).to_string());
            (format!("{PREFIX}{HISTORY}"), stored)
        });
        // What the markers got from the history when they were read must be stored before the history loses it.
        let (none, is_converted) =
            (BTreeMap::new(), self.history.holds.iter().any(|hold| hold.uid.is_some()));
        let markers = if is_converted && history.is_some() { &wanted.completed } else { &none };
        differences(HELD, &self.held, &wanted.held)
            .chain(differences(PENDING, &self.pending, &wanted.pending))
            .chain(differences(COMPLETED, &self.completed, &wanted.completed))
            .chain(differences(RECENT, &self.recent, &wanted.recent))
            .chain(differences(COMPLETED, &none, markers))
            .chain(history)
            .collect()
    }
}

fn differences<'a, T: PartialEq + Serialize>(
    kind: &'a str,
    old: &'a BTreeMap<String, T>,
    new: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = (String, Option<String>)> {
    let changed = old.keys().chain(new.keys()).filter(|id| old.get(*id) != new.get(*id));
    changed
        .map(move |id| (format!("{PREFIX}{kind}{id}"), new.get(id).map(|record| json!(record).to_string())))
}
