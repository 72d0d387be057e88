//! The Node annotations that are the agent's only memory. No other module knows their keys.
//!
//! Their values outlive any one release: add fields with defaults, and never rename one.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Mode, Rule, Status, TaintId, Wait,
    bookmark::{ACKNOWLEDGED, Acknowledgement, Acknowledgements, Bookmarks},
    condition::is_free_condition,
    history::{HISTORY, History},
    names::{PREFIX, is_dns_subdomain, is_readiness_key},
    overrides::Overrides,
};

const AGENT: &str = "agent";
const OVERRIDE: &str = "override";
const HELD: &str = "held-";
const PENDING: &str = "pending-";
const COMPLETED: &str = "bootstrap-completed-";

/// Annotations to set, or with `None` to remove, as a merge patch takes them.
pub type Changes = BTreeMap<String, Option<String>>;

/// Which agent enforces on the node, in which boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentRecord {
    pub mode: Mode,
    #[serde(rename = "bootID")]
    pub boot_id: String,
    pub boot_time: Timestamp,
    /// An agent saw this boot replace another. A first install is not a reboot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rebooted: bool,
    /// The conditions that it probes, and so deletes when a probe is removed.
    #[serde(default)]
    pub conditions: BTreeSet<String>,
    /// The nominal heartbeat period, by which a reader tells a silent agent.
    pub heartbeat_seconds: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_expiry: Option<Timestamp>,
}

/// Reports by condition type, each as a number that tells it from any other.
pub type Reports = BTreeMap<String, u32>;

/// The rest of the `agent` annotation. Release 0.1.0 wrote none of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fingerprints {
    /// What the agent last wrote, which is all that it may delete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written: Option<Reports>,
    /// After a reboot: what other writers had reported before it, for as long as that stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_boot: Option<Reports>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bookmarks: Bookmarks,
}

#[derive(Serialize, Deserialize)]
struct StoredAgent<R, F> {
    #[serde(flatten)]
    record: R,
    #[serde(flatten)]
    fingerprints: F,
}

/// A rule owns a taint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    #[serde(rename = "rule-name")]
    pub rule_name: String,
    #[serde(flatten)]
    pub taint: TaintId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

/// The rest of a `held-` annotation, of which an older agent writes none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HoldDetails {
    /// Why the hold began.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub why: String,
    /// The taint was there before the rule owned it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stuck: Option<Stuck>,
}

/// The hold has been escalated, by giving this condition this status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stuck {
    pub condition: String,
    pub status: Status,
    pub since: Timestamp,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct StoredHold<H, D> {
    #[serde(flatten)]
    held: H,
    #[serde(flatten)]
    details: D,
}

/// A rule would move its taint, but waits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    #[serde(rename = "rule-name")]
    pub rule_name: String,
    #[serde(rename = "reason")]
    pub wait: Wait,
    pub since: Timestamp,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct StoredPending {
    #[serde(flatten)]
    pending: Pending,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

/// A bootstrap-only rule has released the node once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Completed {
    #[serde(rename = "rule-name")]
    pub rule_name: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct StoredCompleted<C> {
    #[serde(flatten)]
    completed: C,
    #[serde(rename = "taintBackSince", skip_serializing_if = "Option::is_none")]
    returned: Option<Timestamp>,
}

/// A person's order that some rules hold nothing on the node for a while. No agent writes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Override {
    /// Rule names, or `*` for every rule.
    pub rules: BTreeSet<String>,
    pub until: Timestamp,
    #[serde(default)]
    pub reason: String,
}

impl Override {
    pub fn key() -> String {
        format!("{PREFIX}{OVERRIDE}")
    }

    pub fn covers(&self, rule_name: &str, now: Timestamp) -> bool {
        now < self.until && (self.rules.contains(rule_name) || self.rules.contains("*"))
    }
}

/// The per-rule annotations, by rule UID. (An older bootstrap marker is filed by rule name.)
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    pub held: BTreeMap<String, Held>,
    pub pending: BTreeMap<String, Pending>,
    /// Why a pending rule waits, as a clause, if that is not what its [`Wait`] usually means.
    pub causes: BTreeMap<String, String>,
    pub completed: BTreeMap<String, Completed>,
    /// For the holds that have any.
    pub details: BTreeMap<String, HoldDetails>,
    /// Since when the taint of a completed bootstrap has been back, with no owner.
    pub returned: BTreeMap<String, Timestamp>,
    pub history: History,
}

impl Ledger {
    pub fn has_completed(&self, rule: &Rule) -> bool {
        self.completed.contains_key(&rule.uid) || self.completed.contains_key(&rule.name)
    }

    /// Whether the rule's predecessor has released the node, and the rule itself has never held it.
    pub fn inherits(&self, rule: &Rule) -> bool {
        let is_completed = |name: &String| self.completed.values().any(|marker| marker.rule_name == *name);
        rule.additions().predecessor.as_ref().is_some_and(is_completed)
            && !self.held.contains_key(&rule.uid)
            && self.history.holds.iter().all(|hold| hold.uid.as_ref() != Some(&rule.uid))
    }

    pub fn stuck(&self, rule_uid: &str) -> Option<&Stuck> {
        self.details.get(rule_uid)?.stuck.as_ref()
    }

    /// The rules that own `taint`, as UID and record.
    pub fn owners<'a>(&'a self, taint: &'a TaintId) -> impl Iterator<Item = (&'a String, &'a Held)> {
        self.held.iter().filter(move |(_, held)| held.taint == *taint)
    }

    /// Every rule that an annotation mentions: how it is filed, and its name.
    pub fn mentions(&self) -> impl Iterator<Item = (&String, &String)> {
        let held = self.held.iter().map(|(id, record)| (id, &record.rule_name));
        let pending = self.pending.iter().map(|(id, record)| (id, &record.rule_name));
        held.chain(pending).chain(self.completed.iter().map(|(id, record)| (id, &record.rule_name)))
    }

    /// What turns this ledger into `wanted`.
    pub fn changes(&self, wanted: &Self) -> Changes {
        let history = (self.history != wanted.history).then(|| {
            let stored = (wanted.history != History::default()).then(|| json!(wanted.history).to_string());
            (format!("{PREFIX}{HISTORY}"), stored)
        });
        differences(HELD, &self.stored_holds(), &wanted.stored_holds())
            .chain(differences(PENDING, &self.stored_pending(), &wanted.stored_pending()))
            .chain(differences(COMPLETED, &self.stored_completed(), &wanted.stored_completed()))
            .chain(history)
            .collect()
    }

    fn stored_holds(&self) -> BTreeMap<String, StoredHold<&Held, Option<&HoldDetails>>> {
        self.held
            .iter()
            .map(|(uid, held)| (uid.clone(), StoredHold { held, details: self.details.get(uid) }))
            .collect()
    }

    fn stored_completed(&self) -> BTreeMap<String, StoredCompleted<&Completed>> {
        let stored = |id, completed| StoredCompleted { completed, returned: self.returned.get(id).copied() };
        self.completed.iter().map(|(id, completed)| (id.clone(), stored(id, completed))).collect()
    }

    fn stored_pending(&self) -> BTreeMap<String, StoredPending> {
        let stored = |(uid, pending): (&String, &Pending)| {
            (uid.clone(), StoredPending { pending: pending.clone(), cause: self.causes.get(uid).cloned() })
        };
        self.pending.iter().map(stored).collect()
    }

    pub(crate) fn end_wait(&mut self, uid: &str) {
        self.pending.remove(uid);
        self.causes.remove(uid);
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

impl AgentRecord {
    pub fn changes(&self) -> Changes {
        self.changes_with(&Fingerprints::default())
    }

    pub fn changes_with(&self, fingerprints: &Fingerprints) -> Changes {
        let stored = StoredAgent { record: self, fingerprints };
        [(format!("{PREFIX}{AGENT}"), Some(json!(stored).to_string()))].into()
    }
}

/// All that a Node's annotations say to us.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations {
    pub agent: Option<AgentRecord>,
    pub fingerprints: Fingerprints,
    pub ledger: Ledger,
    /// All overrides as one. [`Self::overrides`] tells them apart.
    pub overrule: Option<Override>,
    pub signed_overrides: Overrides,
    pub acknowledged: Option<Acknowledgements>,
    /// Keys of ours whose values make no sense, with the cause. They count as absent.
    pub unreadable: BTreeMap<String, String>,
}

impl Annotations {
    /// Whether the annotation `key` is one of those read here.
    pub fn is_ours(key: &str) -> bool {
        let is_ours = |name: &str| {
            [AGENT, OVERRIDE, ACKNOWLEDGED, HISTORY].contains(&name)
                || [HELD, PENDING, COMPLETED].iter().any(|kind| name.starts_with(kind))
        };
        key.strip_prefix(PREFIX).is_some_and(is_ours)
    }

    pub fn read(annotations: &BTreeMap<String, String>) -> Self {
        let mut read = Self::default();
        for (key, value) in annotations {
            if let Some(name) = key.strip_prefix(PREFIX)
                && let Err(cause) = read.take(name, value)
            {
                read.unreadable.insert(key.clone(), crate::text::printable(&cause.to_string(), 256));
            }
        }
        read
    }

    fn take(&mut self, name: &str, value: &str) -> Result<(), Box<dyn std::error::Error>> {
        // The name goes into a request's path when the agent asks whether the rule is gone.
        let check = |name: &str| is_dns_subdomain(name).then_some(()).ok_or("rule-name is not a rule's name");
        if name == AGENT {
            let StoredAgent { record, fingerprints } = serde_json::from_str(value)?;
            (self.agent, self.fingerprints) = (Some(record), fingerprints);
        } else if name == OVERRIDE {
            self.overrule = Some(serde_json::from_str(value)?);
            self.signed_overrides = serde_json::from_str(value).unwrap_or_default();
        } else if name == HISTORY {
            self.ledger.history = serde_json::from_str(value)?;
        } else if name == ACKNOWLEDGED {
            self.acknowledged = Some(serde_json::from_str(value)?);
        } else if let Some(uid) = name.strip_prefix(HELD) {
            let StoredHold::<Held, HoldDetails> { held, details } = serde_json::from_str(value)?;
            check(&held.rule_name)?;
            if !is_readiness_key(&held.taint.key) {
                return Err("key is not a readiness taint".into());
            }
            if details.stuck.as_ref().is_some_and(|stuck| !is_free_condition(&stuck.condition)) {
                return Err("stuck.condition is not one that an escalation may set".into());
            }
            self.ledger.held.insert(uid.to_owned(), held);
            self.ledger
                .details
                .extend((details != HoldDetails::default()).then(|| (uid.to_owned(), details)));
        } else if let Some(uid) = name.strip_prefix(PENDING) {
            let StoredPending { pending, cause } = serde_json::from_str(value)?;
            check(&pending.rule_name)?;
            self.ledger.causes.extend(cause.map(|cause| (uid.to_owned(), cause)));
            self.ledger.pending.insert(uid.to_owned(), pending);
        } else if let Some(id) = name.strip_prefix(COMPLETED) {
            // The older marker ends in the rule's name, and its value says nothing.
            let older = StoredCompleted { completed: Completed { rule_name: id.to_owned() }, returned: None };
            let StoredCompleted { completed, returned } = serde_json::from_str(value).unwrap_or(older);
            check(&completed.rule_name)?;
            self.ledger.returned.extend(returned.map(|since| (id.to_owned(), since)));
            self.ledger.completed.insert(id.to_owned(), completed);
        }
        Ok(())
    }

    /// What removes every annotation of ours, a person's override included.
    pub fn erasure(&self) -> Changes {
        let mut changes = self.ledger.changes(&Ledger::default());
        let agent = self.agent.as_ref().map(|_| format!("{PREFIX}{AGENT}"));
        let overrule = self.overrule.as_ref().map(|_| Override::key());
        let acknowledged = self.acknowledged.as_ref().map(|_| Acknowledgement::key());
        let keys = [agent, overrule, acknowledged].into_iter().flatten();
        changes.extend(keys.chain(self.unreadable.keys().cloned()).map(|key| (key, None)));
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Annotations {
        Annotations::read(
            &pairs.iter().map(|(name, value)| (format!("{PREFIX}{name}"), value.to_string())).collect(),
        )
    }

    /// These strings are on users' Nodes. Every later release must read them.
    #[test]
    fn the_stored_forms_are_read_and_written_back_unchanged() {
        let stored = [
            (
                "agent",
                r#"{"bootID":"b1","bootTime":"2026-01-01T00:00:00Z","certificateExpiry":"2027-01-01T00:00:00Z","conditions":["a/B"],"heartbeatSeconds":300,"mode":"daemonset","rebooted":true}"#,
            ),
            ("bootstrap-completed-u3", r#"{"rule-name":"cni"}"#),
            (
                "held-u1",
                r#"{"effect":"NoSchedule","key":"readiness.k8s.io/gpu","rule-name":"gpu","since":"2026-01-01T00:00:05Z"}"#,
            ),
            ("bootstrap-completed-u4", r#"{"rule-name":"csi","taintBackSince":"2026-01-01T00:00:06Z"}"#),
            (
                "held-u5",
                r#"{"adopted":true,"effect":"NoSchedule","key":"readiness.k8s.io/ssd","rule-name":"ssd","since":"2026-01-01T00:00:05Z","stuck":{"condition":"StorageReady","since":"2026-01-01T00:30:05Z","status":"False"},"why":"a/B is missing"}"#,
            ),
            (
                "history",
                r#"{"holds":[{"endedBy":"ConditionsMet","rule":"cni","since":"2026-01-01T00:00:01Z","until":"2026-01-01T00:00:04Z","why":"a/B is False"}],"startups":[{"condition":"a/B","rule":"cni","seconds":4}]}"#,
            ),
            ("pending-u2", r#"{"reason":"Budget","rule-name":"disk","since":"2026-01-01T00:00:07Z"}"#),
        ];
        let annotations = read(&stored);
        let mut written = Ledger::default().changes(&annotations.ledger);
        written.extend(annotations.agent.unwrap().changes());
        let parse = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(
            written
                .iter()
                .map(|(key, value)| (key.clone(), parse(value.as_ref().unwrap())))
                .collect::<BTreeMap<_, _>>(),
            stored.map(|(name, value)| (format!("{PREFIX}{name}"), parse(value))).into(),
        );
    }

    #[test]
    fn a_record_cannot_make_a_rule_the_owner_of_a_foreign_taint() {
        let annotations = read(&[(
            "held-u1",
            r#"{"rule-name":"x","key":"node.kubernetes.io/unschedulable","effect":"NoSchedule"}"#,
        )]);
        assert_eq!(annotations.ledger, Ledger::default());
        assert_eq!(annotations.unreadable["readiness.k8s.io/held-u1"], "key is not a readiness taint");
    }

    #[test]
    fn the_older_bootstrap_marker_names_its_rule_in_the_key() {
        assert_eq!(read(&[("bootstrap-completed-cni", "true")]).ledger.completed["cni"].rule_name, "cni");
    }
}
