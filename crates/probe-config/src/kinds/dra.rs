use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::values::{Count, Name};

/// Passes when a driver of Dynamic Resource Allocation offers enough devices in this node's ResourceSlices.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Dra {
    /// The driver's name, such as gpu.nvidia.com.
    pub driver: Name,
    /// The least number of devices; 1 if omitted.
    pub min: Option<Count>,
}

impl Validate for Dra {}
