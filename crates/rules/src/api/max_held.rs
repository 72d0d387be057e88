//! A rule's `maxHeld`: a number of nodes, or a percentage of those that it matches.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

pub(super) const PERCENT_PATTERN: &str = "^(100|[1-9][0-9]?)%$";
pub(super) const BAD_PERCENT: &str = "use a number without quotes, or a percentage from 1% to 100%";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxHeld {
    Nodes(u32),
    Percent(u8),
}

impl MaxHeld {
    /// A percentage is rounded down, and is at least one node, also while nobody has counted them.
    pub fn nodes(self, matched: Option<u32>) -> u32 {
        match self {
            Self::Nodes(nodes) => nodes,
            Self::Percent(percent) => (matched.unwrap_or(0).saturating_mul(percent.into()) / 100).max(1),
        }
    }
}

impl Serialize for MaxHeld {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Nodes(nodes) => nodes.serialize(to),
            Self::Percent(percent) => format!("{percent}%").serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for MaxHeld {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::String(text) => (1..=100)
                .find(|percent| text == format!("{percent}%"))
                .map(Self::Percent)
                .ok_or_else(|| Error::custom(format!("maxHeld: {BAD_PERCENT}"))),
            other => u32::deserialize(&other).map(Self::Nodes).map_err(Error::custom),
        }
    }
}
