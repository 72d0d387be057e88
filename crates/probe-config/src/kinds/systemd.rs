use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::values::Name;

/// Passes when a systemd unit is active.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Systemd {
    /// The unit's name; `.service` may be left off.
    pub unit: Name,
}

impl Validate for Systemd {}
