use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;

/// Passes when one of the host's programs exits with 0, and fails on 1. Its output is the message.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Exec {
    /// The program and its arguments. There is no shell.
    #[schemars(length(min = 1), extend("items" = {"type": ["string", "number", "boolean"]}))]
    pub command: Vec<String>,
    /// Environment variables, by name. Otherwise it gets only PATH and NODE_NAME.
    #[serde(default)]
    #[schemars(extend("additionalProperties" = {"type": ["string", "number", "boolean"]}))]
    pub env: BTreeMap<String, String>,
}

impl Validate for Exec {
    fn validate(&self) -> Result<(), String> {
        let mut words = self.command.iter().chain(self.env.keys()).chain(self.env.values());
        if self.program().is_empty() {
            Err("`command` names no program; write it as [/path/to/program, argument]".into())
        } else if words.any(|word| word.contains('\0')) {
            Err("`command` and `env` cannot hold a NUL character".into())
        } else if self.env.keys().any(|name| name.is_empty() || name.contains('=')) {
            Err("write each variable of `env` as `NAME: value`".into())
        } else {
            Ok(())
        }
    }
}

impl Exec {
    pub fn program(&self) -> &str {
        self.command.first().map_or("", String::as_str)
    }
}
