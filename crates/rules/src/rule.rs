//! A rule as the decision sees it: whatever the API server has stored, usable or not.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{Resource, core::ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    NodeReadinessRule, Spec,
    api::{Additions, Escalate},
    slots,
};

/// A rule read without its status, which can be a megabyte, and without trusting its spec, so that one
/// malformed rule cannot fail a whole list.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = NodeReadinessRule)]
pub struct StoredRule {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Value,
}

/// A [`StoredRule`] with the one figure of its status that a `maxHeld` in percent goes by.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = NodeReadinessRule)]
pub struct CountedRule {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: SlimStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct SlimStatus {
    #[serde(default)]
    summary: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub created: Option<Timestamp>,
    /// Deleted, but kept by a finalizer. It counts as gone.
    pub terminating: bool,
    spec: Option<Spec>,
    additions: Additions,
    defect: Option<String>,
    matched: Option<u32>,
    escalation_slots: String,
}

impl Rule {
    pub fn new(name: impl Into<String>, uid: impl Into<String>, spec: Spec) -> Self {
        Self::with_additions(name, uid, spec, Additions::default())
    }

    pub fn with_additions(
        name: impl Into<String>,
        uid: impl Into<String>,
        spec: Spec,
        additions: Additions,
    ) -> Self {
        let defect = spec.defects().iter().chain(&additions.problems(&spec)).next().map(ToString::to_string);
        // A malformed selector cannot say that a node has stopped matching, so it must not be asked.
        let spec = spec.node_selector.validate().is_ok().then_some(spec);
        Self { spec, additions, defect, ..Self::blank(name.into(), uid.into()) }
    }

    fn blank(name: String, uid: String) -> Self {
        Self {
            escalation_slots: slots::of_escalations(&uid),
            name,
            uid,
            generation: 1,
            created: None,
            terminating: false,
            spec: None,
            additions: Additions::default(),
            defect: None,
            matched: None,
        }
    }

    pub fn read(metadata: &ObjectMeta, spec: &Value) -> Self {
        let name = metadata.name.clone().unwrap_or_default();
        let uid = metadata.uid.clone().unwrap_or_default();
        let generation = metadata.generation.unwrap_or_default();
        let created = metadata.creation_timestamp.as_ref().map(|time| time.0);
        let terminating = metadata.deletion_timestamp.is_some();
        let rule = match Spec::deserialize(spec).and_then(|read| Ok((read, Additions::read(spec)?))) {
            Ok((spec, additions)) => Self::with_additions(name, uid, spec, additions),
            Err(error) => {
                let defect = Some(crate::text::printable(&format!("spec: {error}"), 256));
                Self { defect, ..Self::blank(name, uid) }
            }
        };
        Self { generation, created, terminating, ..rule }
    }

    /// `None` if the spec cannot be read, or does not say which nodes it means.
    pub fn spec(&self) -> Option<&Spec> {
        self.spec.as_ref()
    }

    pub fn additions(&self) -> &Additions {
        &self.additions
    }

    pub fn escalate(&self) -> Option<&Escalate> {
        self.additions.escalate.as_ref()
    }

    /// What stands in place of the rule's UID on the slots of its escalations.
    pub fn escalation_slots(&self) -> &str {
        &self.escalation_slots
    }

    /// How many nodes the rule matches, as last told.
    pub fn matched(&self) -> Option<u32> {
        self.matched
    }

    /// Turns a percentage into the spec's `max_held`: rounded down, and at least 1.
    pub fn set_matched(&mut self, matched: Option<u32>) {
        self.matched = matched;
        if let (Some(spec), Some(percent)) = (&mut self.spec, self.additions.max_held_percent) {
            spec.max_held = Some((matched.unwrap_or(0).saturating_mul(percent.into()) / 100).max(1));
        }
    }

    /// Why the rule cannot be applied, if it cannot.
    pub fn defect(&self) -> Option<&str> {
        self.defect.as_deref()
    }

    /// The spec, if the rule is not gone and selects a node with these labels.
    pub fn matching(&self, labels: &BTreeMap<String, String>) -> Option<&Spec> {
        self.spec().filter(|spec| !self.terminating && spec.node_selector.matches(labels))
    }
}

impl From<StoredRule> for Rule {
    fn from(stored: StoredRule) -> Self {
        Self::read(&stored.metadata, &stored.spec)
    }
}

impl From<CountedRule> for Rule {
    fn from(CountedRule { metadata, spec, status }: CountedRule) -> Self {
        let mut rule = Self::read(&metadata, &spec);
        rule.set_matched(u32::deserialize(&status.summary["matched"]).ok());
        rule
    }
}
