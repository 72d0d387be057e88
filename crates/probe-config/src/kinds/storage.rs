use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;

/// Fails while one of the node's own disks is offline or gone, or one of its own arrays is degraded.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Storage {}

impl Validate for Storage {}
