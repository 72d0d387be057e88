//! Demands on the text of a file, a response or a command line.

use std::fmt::Display;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::outcome::{Problem, excerpt};
use super::values::scalar;

/// A regular expression in which `^` and `$` match at each line, as in grep.
#[derive(Clone, Debug)]
pub struct Regex(pub regex_lite::Regex);
scalar!(Regex, {"type": "string"});

impl FromStr for Regex {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let built =
            regex_lite::RegexBuilder::new(text).multi_line(true).crlf(true).size_limit(1 << 16).build();
        built.map(Self).map_err(|error| format!("`{text}` is not a usable regular expression: {error}"))
    }
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

/// What a text must be like. Every test that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    /// The whole text, apart from white space around it.
    #[schemars(extend("type" = ["string", "number", "boolean"]))]
    equals: Option<String>,
    /// A part of the text.
    #[schemars(extend("type" = ["string", "number", "boolean"]))]
    contains: Option<String>,
    /// A regular expression; `^` and `$` match at each line.
    matches: Option<Regex>,
}

impl Expected {
    /// How much of a file or a body is looked at.
    pub const LIMIT: usize = 1 << 20;

    /// Takes a key with nothing under it as an empty test, to be refused. As no test, it would pass anything.
    pub fn given<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Self>, D::Error> {
        Ok(Some(Option::deserialize(from)?.unwrap_or_default()))
    }

    pub fn validate(&self) -> Result<(), String> {
        let empty = self.equals.is_none() && self.contains.is_none() && self.matches.is_none();
        if empty {
            Err("say what the text must be like, with `equals`, `contains` or `matches`".into())
        } else {
            Ok(())
        }
    }

    /// How `text` falls short, if it does. `subject` names it.
    pub fn apply(&self, subject: &dyn Display, text: &[u8]) -> Result<(), Problem> {
        let cut = text.len() > Self::LIMIT;
        let text = String::from_utf8_lossy(text);
        let complaint = if let Some(wanted) = self.equals.as_ref().filter(|it| it.trim() != text.trim()) {
            format!("{subject} is not {}", excerpt(wanted))
        } else if let Some(wanted) = self.contains.as_ref().filter(|it| !text.contains(*it)) {
            format!("{subject} does not contain {}", excerpt(wanted))
        } else if let Some(Regex(wanted)) = self.matches.as_ref().filter(|it| !it.0.is_match(&text)) {
            format!("{subject} does not match {}", excerpt(wanted.as_str()))
        } else {
            return Ok(());
        };
        Err(match cut {
            true => {
                Problem::unknown("TooLarge", format!("{complaint} in its first 1Mi, and no more is read"))
            }
            false => Problem::fail("UnexpectedContent", complaint),
        })
    }
}
