//! A person's override of a rule on every node, present and future. It is an annotation on the rule, which GitOps
//! tools leave alone, and which reaches the agents with the rule's metadata.

use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::text::printable;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleOverride {
    pub until: Timestamp,
    #[serde(default)]
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
}

/// A rule's annotation, if it has one: the override, which may have ended, or why it cannot be read.
pub type StoredOverride = Option<Result<RuleOverride, String>>;

impl RuleOverride {
    pub const KEY: &str = "readiness.k8s.io/override";

    pub fn read(rule: &ObjectMeta) -> StoredOverride {
        let stored = rule.annotations.as_ref()?.get(Self::KEY)?;
        Some(serde_json::from_str(stored).map_err(|error| printable(&error.to_string(), 256)))
    }
}
