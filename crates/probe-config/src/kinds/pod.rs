use rules::Selector;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::values::Name;

/// Passes when such a pod is Ready on this node, with containers that started in this boot.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Pod {
    /// The pod's namespace, which the chart value agent.podProbeNamespaces must list.
    pub namespace: Name,
    /// The DaemonSet that owns it.
    pub daemon_set: Option<Name>,
    /// The labels that it has.
    pub selector: Option<Selector>,
}

impl Validate for Pod {
    fn validate(&self) -> Result<(), String> {
        if !self.namespace.0.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-') {
            return Err("a `namespace` has only lower-case letters, digits and `-`".into());
        }
        match (&self.daemon_set, &self.selector) {
            (None, None) => Err("give `daemonSet` or `selector`".into()),
            (_, selector) => selector.as_ref().map_or(Ok(()), Selector::validate),
        }
    }
}
