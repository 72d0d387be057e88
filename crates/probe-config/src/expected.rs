//! Demands on the text of a file, a response or a command line.

use std::fmt::{self, Display};
use std::str::FromStr;

use rules::duration::Human;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::values::{Quantity, Span, scalar};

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
    /// Likewise a counter, which must not rise this fast.
    #[serde(default, deserialize_with = "Rises::given")]
    pub rises: Option<Rises>,
    /// The text, or the first group of `matches`, begins with this version or a later one.
    pub at_least_version: Option<Version>,
}

/// Fails while a counter has risen this much.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rises {
    /// The smallest rise that fails.
    pub by: Rise,
    /// The sliding window in which it must fall.
    pub within: Span,
}

impl Rises {
    /// Refuses a key with nothing under it, which would pass anything.
    pub(crate) fn given<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Self>, D::Error> {
        Self::deserialize(from).map(Some)
    }
}

impl Display for Rises {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "by {} within {}", self.by.0, Human(self.within.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rise(pub f64);
scalar!(Rise, {"type": ["string", "number"], "examples": [3, "10k"]});

impl FromStr for Rise {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse()? {
            Number(rise) if rise > 0.0 => Ok(Self(rise)),
            _ => Err(format!("a rise of {text} would always fail; write a number above 0")),
        }
    }
}

/// Whole numbers between dots or dashes, such as 550.90.07 or 5.15.0-91.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    text: String,
    numbers: Vec<u64>,
}
scalar!(Version, {"type": "string", "examples": ["550.90.07", "6.8"]});

impl Version {
    /// The one that `text` begins with, after a `v` if it has one.
    pub fn at_start_of(text: &str) -> Option<Self> {
        let text = without_v(text);
        let (mut numbers, mut end) = (Vec::new(), 0);
        for part in text.split(['.', '-', '_']) {
            let digits = part.split(|c: char| !c.is_ascii_digit()).next()?;
            let Ok(number) = digits.parse() else { break };
            end += usize::from(end > 0) + digits.len();
            numbers.push(number);
            if digits != part {
                break;
            }
        }
        (end > 0).then(|| Self { text: text[..end].into(), numbers })
    }

    /// A number that it lacks counts as 0.
    pub fn is_at_least(&self, least: &Self) -> bool {
        self.numbers.iter().chain(std::iter::repeat(&0)).take(least.numbers.len()).ge(&least.numbers)
    }
}

fn without_v(text: &str) -> &str {
    text.trim().strip_prefix(['v', 'V']).unwrap_or(text.trim())
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::at_start_of(text).filter(|version| version.text == without_v(text)).ok_or_else(|| {
            format!("`{text}` is not a version; write only its numbers, such as \"550.90.07\"")
        })
    }
}

impl Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(f)
    }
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
                 or with `lacks`, `atMost`, `atLeast`, `rises` or `atLeastVersion`"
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_number_by_number() {
        let cases = [
            ("550.127.05", "550.90.07", true),
            ("550.9", "550.127", false),
            ("550.90.7\n", "550.90.07", true),
            ("550.90", "550.90.07", false),
            ("550.90", "550.90.0", true),
            ("v1.7.27", "V1.7", true),
            ("5.15.0-91-generic", "5.15.0-101", false),
            ("5.14.0-427.13.1.el9_4.x86_64", "5.14.0-427.13", true),
            ("6.1.112+ 7", "6.1.112.1", false),
        ];
        for (text, least, holds) in cases {
            let found = Version::at_start_of(text).unwrap();
            assert_eq!(found.is_at_least(&least.parse().unwrap()), holds, "{text} against {least}");
        }
        for text in ["", "v", "latest", "1.2.", "1..2", "1.2-rc1", "1,2", ">=1.2", "99999999999999999999"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }
}
