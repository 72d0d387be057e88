//! A rule as the decision sees it: whatever the API server has stored, usable or not.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{Resource, core::ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use crate::{NodeReadinessRule, Spec};

/// A rule read without its status, which can be a megabyte, and without trusting its spec, so that one
/// malformed rule cannot fail a whole list.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = NodeReadinessRule)]
pub struct StoredRule {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Value,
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
    defect: Option<String>,
}

impl Rule {
    pub fn new(name: impl Into<String>, uid: impl Into<String>, spec: Spec) -> Self {
        let defect = spec.defects().first().map(ToString::to_string);
        // A malformed selector cannot say that a node has stopped matching, so it must not be asked.
        let spec = spec.node_selector.validate().is_ok().then_some(spec);
        Self {
            name: name.into(),
            uid: uid.into(),
            generation: 1,
            created: None,
            terminating: false,
            spec,
            defect,
        }
    }

    pub fn read(metadata: &ObjectMeta, spec: &Value) -> Self {
        let name = metadata.name.clone().unwrap_or_default();
        let uid = metadata.uid.clone().unwrap_or_default();
        let generation = metadata.generation.unwrap_or_default();
        let created = metadata.creation_timestamp.as_ref().map(|time| time.0);
        let terminating = metadata.deletion_timestamp.is_some();
        match Spec::deserialize(spec) {
            Ok(spec) => Self { generation, created, terminating, ..Self::new(name, uid, spec) },
            Err(error) => {
                let defect = Some(crate::text::printable(&format!("spec: {error}"), 256));
                Self { name, uid, generation, created, terminating, spec: None, defect }
            }
        }
    }

    /// `None` if the spec cannot be read, or does not say which nodes it means.
    pub fn spec(&self) -> Option<&Spec> {
        self.spec.as_ref()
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
