use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::values::{Amount, HostPath};

/// Passes when the file system that holds a path has room.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Disk {
    /// Any path on the file system.
    pub path: HostPath,
    /// The space that must be free to ordinary users, such as 10Gi or 15%.
    pub min_free: Option<Amount>,
    /// The inodes that must be free, such as 100k or 5%.
    pub min_free_inodes: Option<Amount>,
}

impl Validate for Disk {
    fn validate(&self) -> Result<(), String> {
        self.min_free
            .or(self.min_free_inodes)
            .map(drop)
            .ok_or("give `minFree`, `minFreeInodes` or both".into())
    }
}
