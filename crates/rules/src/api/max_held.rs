//! A rule's `maxHeld`: a number of nodes, or a percentage of its nodes that have served.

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
    /// For a `NoExecute` rule that sets none, so that one typo does not evict every pod of a pool.
    pub const FOR_EVICTIONS: Self = Self::Percent(10);
    pub const UNLIMITED: Self = Self::Percent(100);

    /// A percentage is rounded down, and is at least one node, also while nobody has counted them.
    pub fn nodes(self, served: Option<u32>) -> u32 {
        match self {
            Self::Nodes(nodes) => nodes,
            Self::Percent(percent) => (served.unwrap_or(0).saturating_mul(percent.into()) / 100).max(1),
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
