use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::threshold::Threshold;
use crate::values::{Count, Name, Span};

/// Fails when systemd has had to restart units too often, or has given up on one.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Restarts {
    /// Services, whose restarts are added up. At least one must be installed; `.service` may be left off.
    #[schemars(length(min = 1))]
    pub units: Vec<Name>,
    /// How many restarts make a failure.
    pub count: Count,
    /// The sliding window in which they must fall; the whole boot if omitted.
    pub within: Option<Span>,
    /// Restarts this soon after the boot do not count.
    pub ignore_first: Option<Span>,
}

impl Validate for Restarts {
    fn validate(&self) -> Result<(), String> {
        if self.units.is_empty() {
            return Err("`units` is empty; name a service, as in [kubelet]".into());
        }
        self.threshold().validate()
    }
}

impl Restarts {
    pub fn names(&self) -> Vec<String> {
        self.units.iter().map(Name::unit).collect()
    }

    pub fn threshold(&self) -> Threshold {
        Threshold::new(Some(self.count), self.within, self.ignore_first)
    }
}
