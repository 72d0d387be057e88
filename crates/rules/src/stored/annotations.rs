//! Reads the Node annotations that are the agent's only memory.
//!
//! Their values outlive any one release: add fields with defaults, and never rename one.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    agent_record::AGENT,
    bookmark::{ACKNOWLEDGED, Acknowledgement, Acknowledgements},
    history::HISTORY,
    ledger::{COMPLETED, HELD, PENDING, RECENT},
    older,
    orders::{QUARANTINE_ENDED, QuarantineEnd, QuarantineEnds, RECHECK, Recheck, Rechecks},
    overrides::{OVERRIDE, Override, Overrides},
};
pub use super::{
    agent_record::{AgentRecord, Reports},
    ledger::{Changes, Completed, Held, Ledger, Pending, RecentHolds, Stuck},
    probe_record::ProbeRecord,
};
use crate::{
    api::condition::is_free_condition,
    names::{PREFIX, is_dns_subdomain, is_readiness_key},
};

/// All that a Node's annotations say to us.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations {
    pub agent: Option<AgentRecord>,
    pub ledger: Ledger,
    /// Those that have ended too. [`Self::overrides`] has only the ones in force.
    pub overrides: Option<Overrides>,
    pub acknowledged: Option<Acknowledgements>,
    pub rechecks: Option<Rechecks>,
    pub quarantine_ends: Option<QuarantineEnds>,
    /// Keys of ours whose values make no sense, with the cause. They count as absent.
    pub unreadable: BTreeMap<String, String>,
}

impl Annotations {
    /// Whether the annotation `key` is one of those read here.
    pub fn is_ours(key: &str) -> bool {
        let is_other = |name: &str| {
            [OVERRIDE, ACKNOWLEDGED, RECHECK, QUARANTINE_ENDED, HISTORY].contains(&name)
                || name.starts_with(RECENT)
        };
        Self::is_within_every_fence(key) || key.strip_prefix(PREFIX).is_some_and(is_other)
    }

    /// Whether the fence of every release lets an agent write the annotation `key`. No taint may depend on any other.
    pub fn is_within_every_fence(key: &str) -> bool {
        let is_allowed = |name: &str| {
            name == AGENT || [HELD, PENDING, COMPLETED].iter().any(|kind| name.starts_with(kind))
        };
        key.strip_prefix(PREFIX).is_some_and(is_allowed)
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
        older::complete_markers(&mut read.ledger);
        read
    }

    fn take(&mut self, name: &str, value: &str) -> Result<(), Box<dyn std::error::Error>> {
        // The name goes into a request's path when the agent asks whether the rule is gone.
        let check = |name: &str| is_dns_subdomain(name).then_some(()).ok_or("rule-name is not a rule's name");
        if name == AGENT {
            self.agent = Some(serde_json::from_str(value)?);
        } else if name == OVERRIDE {
            self.overrides = Some(older::overrides(value)?.map_or_else(|| Overrides::read(value), Ok)?);
        } else if name == HISTORY {
            self.ledger.history = serde_json::from_str(value)?;
        } else if name == ACKNOWLEDGED {
            self.acknowledged = Some(serde_json::from_str(value)?);
        } else if name == RECHECK {
            self.rechecks = Some(serde_json::from_str(value)?);
        } else if name == QUARANTINE_ENDED {
            self.quarantine_ends = Some(serde_json::from_str(value)?);
        } else if let Some(uid) = name.strip_prefix(RECENT) {
            let recent: RecentHolds = serde_json::from_str(value)?;
            check(&recent.rule_name)?;
            self.ledger.recent.insert(uid.to_owned(), recent);
        } else if let Some(uid) = name.strip_prefix(HELD) {
            let held: Held = serde_json::from_str(value)?;
            check(&held.rule_name)?;
            if !is_readiness_key(&held.taint.key) {
                return Err("key is not a readiness taint".into());
            }
            if held.stuck.as_ref().is_some_and(|stuck| !is_free_condition(&stuck.condition)) {
                return Err("stuck.condition is not one that an escalation may set".into());
            }
            self.ledger.held.insert(uid.to_owned(), held);
        } else if let Some(uid) = name.strip_prefix(PENDING) {
            let pending: Pending = serde_json::from_str(value)?;
            check(&pending.rule_name)?;

            self.ledger.pending.insert(uid.to_owned(), pending);
        } else if let Some(id) = name.strip_prefix(COMPLETED) {
            let completed = serde_json::from_str(value).unwrap_or_else(|_| older::marker(id));
            check(&completed.rule_name)?;
            self.ledger.completed.insert(id.to_owned(), completed);
        }
        Ok(())
    }

    /// The overrides that have not ended.
    pub fn overrides(&self, now: Timestamp) -> Overrides {
        self.overrides.as_ref().map(|all| all.in_force(now)).unwrap_or_default()
    }

    /// The acknowledgement of the quarantine that is on record for this rule.
    pub fn quarantine_end(&self, rule_uid: &str) -> Option<&QuarantineEnd> {
        let since = self.ledger.recent.get(rule_uid)?.quarantined?;
        self.quarantine_ends.as_ref()?.get(rule_uid).filter(|end| end.since == since)
    }

    /// What removes every annotation of ours, a person's override included.
    pub fn erasure(&self) -> Changes {
        let mut changes = self.ledger.changes(&Ledger::default());
        let agent = self.agent.as_ref().map(|_| AgentRecord::key());
        let overrides = self.overrides.as_ref().map(|_| Override::key());
        let acknowledged = self.acknowledged.as_ref().map(|_| Acknowledgement::key());
        let rechecks = self.rechecks.as_ref().map(|_| Recheck::key());
        let ends = self.quarantine_ends.as_ref().map(|_| QuarantineEnd::key());
        let keys = [agent, overrides, acknowledged, rechecks, ends].into_iter().flatten();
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
                r#"{"bootID":"b1","bootTime":"2026-01-01T00:00:00Z","certificateExpiry":"2027-01-01T00:00:00Z","conditions":["a/B"],"heartbeatSeconds":300,"mode":"daemonset","rebooted":true,"written":{"a/B":7}}"#,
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
            (
                "held-u8",
                r#"{"cordoned":true,"effect":"NoSchedule","key":"readiness.k8s.io/nic","rule-name":"nic","service":"Serving","uncordoned":"2026-01-01T00:00:09Z"}"#,
            ),
            ("bootstrap-completed-u6", r#"{"notInheritedBy":["u7"],"rule-name":"dns"}"#),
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
