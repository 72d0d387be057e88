use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::values::{Amount, Size};

/// Passes when the machine has enough memory.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Memory {
    /// The least MemTotal, which is a few percent below what is fitted.
    pub min_total: Option<Size>,
    /// The least MemAvailable, such as 2Gi or 10%.
    pub min_available: Option<Amount>,
}

impl Validate for Memory {
    fn validate(&self) -> Result<(), String> {
        match (self.min_total, self.min_available) {
            (None, None) => Err("give `minTotal`, `minAvailable` or both".into()),
            _ => Ok(()),
        }
    }
}
