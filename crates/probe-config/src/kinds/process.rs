use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::expected::Regex;
use crate::values::Name;

/// Passes when such a process runs on the host or in one of its containers.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Process {
    /// The program's whole name, without its folder.
    pub name: Option<Name>,
    /// A regular expression to find in the arguments, joined by spaces.
    pub command_line: Option<Regex>,
}

impl Validate for Process {
    fn validate(&self) -> Result<(), String> {
        match (&self.name, &self.command_line) {
            (None, None) => Err("give `name`, `commandLine` or both".into()),
            (Some(Name(name)), _) if name.starts_with('/') => {
                Err("`name` is without the folder; to match a path, use `commandLine`".into())
            }
            _ => Ok(()),
        }
    }
}
