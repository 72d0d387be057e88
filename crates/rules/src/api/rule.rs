//! A rule as the decision sees it: whatever the API server has stored, usable or not.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{Resource, core::ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use super::{
    escalate::Escalate,
    max_held::MaxHeld,
    quarantine::Quarantine,
    rule_override::{RuleOverride, StoredOverride},
    spec::{NodeReadinessRule, Spec},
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
    /// [`Self::overridden`] has it only while it is in force.
    pub stored_override: StoredOverride,
    spec: Option<Spec>,
    defect: Option<String>,
    served: Option<u32>,
    escalation_slots: String,
    quarantine_slots: String,
}

impl Rule {
    pub fn new(name: impl Into<String>, uid: impl Into<String>, spec: Spec) -> Self {
        let defect = spec.defects().first().map(ToString::to_string);
        // Without a spec the rule is frozen. A malformed selector would match nothing, and so release every node.
        let spec = spec.node_selector.validate().is_ok().then_some(spec);
        Self { spec, defect, ..Self::blank(name.into(), uid.into()) }
    }

    fn blank(name: String, uid: String) -> Self {
        Self {
            escalation_slots: of_escalations(&uid),
            quarantine_slots: format!("{uid}{QUARANTINES}"),
            name,
            uid,
            generation: 1,
            created: None,
            terminating: false,
            stored_override: None,
            spec: None,
            defect: None,
            served: None,
        }
    }

    pub fn read(metadata: &ObjectMeta, spec: &Value) -> Self {
        let name = metadata.name.clone().unwrap_or_default();
        let uid = metadata.uid.clone().unwrap_or_default();
        let generation = metadata.generation.unwrap_or_default();
        let created = metadata.creation_timestamp.as_ref().map(|time| time.0);
        let terminating = metadata.deletion_timestamp.is_some();
        let rule = match Spec::deserialize(spec) {
            Ok(spec) => Self::new(name, uid, spec),
            Err(error) => {
                let defect = Some(crate::text::printable(&format!("spec: {error}"), 256));
                Self { defect, ..Self::blank(name, uid) }
            }
        };
        Self { generation, created, terminating, stored_override: RuleOverride::read(metadata), ..rule }
    }

    /// `None` if the spec cannot be read, or does not say which nodes it means.
    pub fn spec(&self) -> Option<&Spec> {
        self.spec.as_ref()
    }

    /// The rule whose completed bootstraps count as this one's.
    pub fn predecessor(&self) -> Option<&str> {
        self.spec()?.node_selector.predecessor.as_deref()
    }

    pub fn escalate(&self) -> Option<&Escalate> {
        self.spec()?.escalate.as_ref()
    }

    pub fn quarantine(&self) -> Option<Quarantine> {
        self.spec()?.quarantine
    }

    /// The most nodes that it may quarantine at once: half of its budget, or one.
    pub fn max_quarantined(&self) -> Option<u32> {
        self.quarantine().and(self.max_held()).map(|most| (most / 2).max(1))
    }

    /// The override on every node, unless it has ended.
    pub fn overridden(&self, now: Timestamp) -> Option<&RuleOverride> {
        self.stored_override.as_ref()?.as_ref().ok().filter(|order| now < order.until)
    }

    /// Why the annotation of its override is ignored, as a sentence.
    pub fn unreadable_override(&self) -> Option<String> {
        let cause = self.stored_override.as_ref()?.as_ref().err()?;
        Some(format!("the annotation {} of rule {} is ignored: {cause}", RuleOverride::KEY, self.name))
    }

    /// [`Spec::budget`] in nodes.
    pub fn max_held(&self) -> Option<u32> {
        Some(self.spec()?.budget()?.nodes(self.served))
    }

    /// Whether [`Self::max_held`] depends on [`Self::served`].
    pub fn has_percentage(&self) -> bool {
        matches!(self.spec().and_then(Spec::budget), Some(MaxHeld::Percent(_)))
    }

    /// What stands in place of the rule's UID on the slots of its escalations.
    pub fn escalation_slots(&self) -> &str {
        &self.escalation_slots
    }

    /// The same for its quarantines.
    pub fn quarantine_slots(&self) -> &str {
        &self.quarantine_slots
    }

    /// How many of the rule's nodes have served, as last told.
    pub fn served(&self) -> Option<u32> {
        self.served
    }

    pub fn set_served(&mut self, served: Option<u32>) {
        self.served = served;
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
        // A status that release 0.2.0 wrote, or that its CRD has pruned, counts only the matched nodes.
        let count = status.summary.get("served").unwrap_or(&status.summary["matched"]);
        rule.set_served(u32::deserialize(count).ok());
        rule
    }
}

const ESCALATIONS: &str = "-stuck";
const QUARANTINES: &str = "-quarantine";

/// The id under which the slots of a rule's escalations are named.
pub fn of_escalations(rule_uid: &str) -> String {
    format!("{rule_uid}{ESCALATIONS}")
}

/// The reverse of [`of_escalations`].
pub fn escalating_rule(slots: &str) -> Option<&str> {
    slots.strip_suffix(ESCALATIONS)
}

/// The UID of the rule, if this is its [`Rule::quarantine_slots`].
pub fn quarantining_rule(slots: &str) -> Option<&str> {
    slots.strip_suffix(QUARANTINES)
}
