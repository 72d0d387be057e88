//! Demands on the text of a file, a response or a command line.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::values::{Quantity, scalar};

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
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Expected {
    /// The whole text, apart from white space around it.
    #[schemars(extend("type" = ["string", "number", "boolean"]))]
    pub equals: Option<String>,
    /// A part of the text.
    #[schemars(extend("type" = ["string", "number", "boolean"]))]
    pub contains: Option<String>,
    /// A regular expression; `^` and `$` match at each line.
    pub matches: Option<Regex>,
    /// What the text must not contain.
    #[schemars(extend("type" = ["string", "number", "boolean"]))]
    pub lacks: Option<String>,
    /// The text, or the first group of `matches`, is a number and no larger than this.
    pub at_most: Option<Number>,
    /// Likewise, no smaller than this.
    pub at_least: Option<Number>,
}

/// It may be negative, and have a suffix as a quantity has.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Number(pub f64);
scalar!(Number, {"type": ["string", "number"], "examples": [85, 0.5, "10Gi"]});

impl FromStr for Number {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (sign, digits) = text.strip_prefix('-').map_or((1.0, text), |digits| (-1.0, digits));
        let Quantity(size) = digits.parse().map_err(|_| format!("`{text}` is not a number"))?;
        Ok(Self(sign * size))
    }
}

impl Expected {
    /// Takes a key with nothing under it as an empty test, to be refused. As no test, it would pass anything.
    pub(crate) fn given<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Self>, D::Error> {
        Ok(Some(Option::deserialize(from)?.unwrap_or_default()))
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        if *self == Self::default() {
            Err("say what the text must be like, with `equals`, `contains` or `matches`, \
                 or with `lacks`, `atMost` or `atLeast`"
                .into())
        } else if self.lacks.as_deref() == Some("") {
            Err("`lacks` is empty, so no text could pass".into())
        } else if self.at_most.is_some() && self.at_least > self.at_most {
            Err("`atLeast` is above `atMost`, so no text could pass".into())
        } else {
            Ok(())
        }
    }
}
