use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::values::{Name, Quantity};

/// Passes when the Node's allocatable has enough of a resource.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Resource {
    /// The resource, such as nvidia.com/gpu.
    pub name: Name,
    /// The least amount; 1 if omitted.
    pub min: Option<Quantity>,
}

impl Validate for Resource {}
