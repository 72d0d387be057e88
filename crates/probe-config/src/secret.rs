//! A value that a probe takes from the folder of secrets, so that it is not written into the probe.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::values::scalar;

/// The text of a file in the agent's folder of secrets, without the white space around it.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Secret {
    /// The file's name, which is the key in the chart's Secret.
    pub file: SecretName,
    /// Text to put in front, such as "Bearer ".
    #[serde(default)]
    pub prefix: String,
}

/// What a Secret allows as a key, and so never a path.
#[derive(Clone, PartialEq)]
pub struct SecretName(String);
scalar!(SecretName, {"type": "string", "examples": ["cni-token"]});

impl SecretName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for SecretName {
    type Err = String;

    /// The error does not repeat the text, which may be the secret itself.
    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim();
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        match is_plain && (1..=253).contains(&name.len()) && name != "." && !name.starts_with("..") {
            true => Ok(Self(name.into())),
            false => Err("`file` is the name of a file in the folder of secrets, such as cni-token, \
                          with no folder in front"
                .into()),
        }
    }
}
