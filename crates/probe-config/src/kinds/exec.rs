use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::secret::Secret;
use crate::values::{Count, Name};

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
    /// Variables whose values are secrets, by name. With any, the program's output is not shown.
    #[serde(default)]
    pub secret_env: BTreeMap<String, Secret>,
    /// Take turns with the other commands that have the same queue. The wait is not part of the timeout.
    pub queue: Option<Queue>,
}

/// Commands share a queue if both its fields are equal.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Queue {
    /// Any name.
    pub name: Name,
    /// How many of them may run at once.
    pub concurrency: Count,
}

impl Validate for Exec {
    fn validate(&self) -> Result<(), String> {
        let names = || self.env.keys().chain(self.secret_env.keys());
        let mut words = self.command.iter().chain(names()).chain(self.env.values());
        if self.program().is_empty() {
            Err("`command` names no program; write it as [/path/to/program, argument]".into())
        } else if words.any(|word| word.contains('\0')) {
            Err("`command` and `env` cannot hold a NUL character".into())
        } else if names().any(|name| name.is_empty() || name.contains('=')) {
            Err("write each variable of `env` as `NAME: value`".into())
        } else if let Some(name) = self.env.keys().find(|name| self.secret_env.contains_key(*name)) {
            Err(format!("{name} is in both `env` and `secretEnv`; keep one of them"))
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
