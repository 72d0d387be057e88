use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::values::Count;

/// Passes when `nvidia-smi -q -x` answers in time, and shows no GPU that is lost or needs a reset or a repair.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Nvidia {
    /// How to run nvidia-smi on the host; [nvidia-smi] if omitted. `-q -x` is appended.
    #[schemars(length(min = 1), extend("items" = {"type": ["string", "number", "boolean"]}))]
    command: Option<Vec<String>>,
    /// It must show at least this many GPUs; 1 if omitted.
    pub count: Option<Count>,
}

impl Nvidia {
    pub fn command(&self) -> Vec<String> {
        let mut words = self.command.clone().unwrap_or_else(|| vec!["nvidia-smi".into()]);
        words.extend(["-q".into(), "-x".into()]);
        words
    }
}

impl Validate for Nvidia {
    fn validate(&self) -> Result<(), String> {
        match &self.command {
            Some(words) if words.first().is_none_or(String::is_empty) => {
                Err("`command` names no program; write it as [/path/to/nvidia-smi], or leave it out".into())
            }
            Some(words) if words.iter().any(|word| word.contains('\0')) => {
                Err("`command` cannot hold a NUL character".into())
            }
            _ => Ok(()),
        }
    }
}
