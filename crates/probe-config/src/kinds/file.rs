use std::fmt::{self, Display};
use std::str::FromStr;

use glob::Pattern;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::expected::Expected;
use crate::values::{Count, HostPath, scalar};

/// Passes when a path exists, or with `absent` when none does.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct File {
    /// An absolute path, in which `*`, `?` and `[0-9]` match as in a shell.
    pub path: Glob,
    /// How many paths must match and qualify; 1 if omitted.
    pub min_matches: Option<Count>,
    /// Every path that matches must qualify.
    #[serde(default)]
    pub all: bool,
    /// What a file must hold to qualify.
    #[serde(default, deserialize_with = "Expected::given")]
    pub content: Option<Expected>,
    /// A file must have been written in this boot to qualify.
    #[serde(default)]
    pub this_boot: bool,
    /// Pass only if no path matches and qualifies.
    #[serde(default)]
    pub absent: bool,
    /// Pass also if no path matches, as on a machine without that hardware.
    #[serde(default)]
    pub optional: bool,
}

impl Validate for File {
    fn validate(&self) -> Result<(), String> {
        if self.absent && (self.all || self.min_matches.is_some()) {
            return Err("`absent` cannot go with `all` or `minMatches`".into());
        }
        if self.absent && (self.optional || self.content.as_ref().is_some_and(|it| it.rises.is_some())) {
            return Err("`absent` cannot go with `optional` or `rises`".into());
        }
        if self.needed() > 1 && !self.path.has_wildcard() {
            return Err("`minMatches` above 1 needs a wildcard in `path`".into());
        }
        self.content.as_ref().map_or(Ok(()), Expected::validate)
    }
}

impl File {
    pub fn needed(&self) -> usize {
        self.min_matches.map_or(1, |count| count.0 as usize)
    }
}

#[derive(Clone, PartialEq)]
pub struct Glob {
    text: HostPath,
    pub parts: Vec<Part>,
}
scalar!(Glob, {"type": "string", "pattern": "^/", "examples": ["/run/toolkit/ready", "/dev/nvidia[0-9]*"]});

#[derive(Clone, PartialEq)]
pub enum Part {
    Name(String),
    Wildcard(Pattern),
}

impl FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = text.parse()?;
        if text.contains("**") || text.replace("[{]", "").contains('{') {
            return Err(
                "a path takes `*`, `?` and `[0-9]`, but not `**` or `{a,b}`; write a brace as `[{]`".into()
            );
        }
        let part = |name: &str| match name.contains(['*', '?', '[']) {
            true => {
                Pattern::new(name).map(Part::Wildcard).map_err(|error| format!("`{name}`: {}", error.msg))
            }
            false => Ok(Part::Name(name.into())),
        };
        let parts = text.split('/').filter(|name| !name.is_empty()).map(part).collect::<Result<_, _>>()?;
        Ok(Self { text: path, parts })
    }
}

impl Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl Glob {
    pub fn has_wildcard(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Wildcard(_)))
    }
}
