use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::expected::Rises;

/// Fails while the link of one of the machine's own network cards flaps.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ethernet {
    /// How often one link may lose its carrier and get it back.
    pub flaps: Rises,
}

impl Validate for Ethernet {}
