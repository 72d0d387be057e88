use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::values::{HostPath, Name};

/// Passes when a path is a mount point.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Mount {
    /// The mount point.
    pub path: HostPath,
    /// If the path is no mount point, judge the mount that it lies in.
    #[serde(default)]
    pub or_parent: bool,
    /// The type of file system that it must be, as `findmnt` shows it.
    #[serde(rename = "type")]
    pub fs_type: Option<Name>,
    /// It must be mounted read-write, and not have been stopped by an error.
    #[serde(default)]
    pub writable: bool,
}

impl Validate for Mount {}
