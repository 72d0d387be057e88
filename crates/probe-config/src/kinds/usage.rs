use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::values::{Amount, scalar};

/// Passes while one of the kernel's tables, which all pods share, is far enough from its limit.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Usage {
    /// pids, files or conntrack.
    pub of: Table,
    /// How much of the limit may be in use, such as 95%.
    pub at_most: Percent,
}

impl Validate for Usage {}

#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    Pids,
    Files,
    Conntrack,
}
scalar!(Table, {"type": "string", "enum": ["pids", "files", "conntrack"]});

impl FromStr for Table {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "pids" => Ok(Self::Pids),
            "files" => Ok(Self::Files),
            "conntrack" => Ok(Self::Conntrack),
            _ => Err(format!("there is no table `{text}`; there are pids, files and conntrack")),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Percent(pub f64);
scalar!(Percent, {"type": "string", "examples": ["95%"]});

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(Amount::Percent(percent)) => Ok(Self(percent)),
            _ => Err(format!("`{text}` is not a share; write 0% to 100%")),
        }
    }
}
