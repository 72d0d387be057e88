//! The parts of a rule's spec that [`Spec`](super::Spec) has no field for. Callers build a `Spec` field by field,
//! so it cannot gain one. The doc comments on fields are what `kubectl explain` shows.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Map, Value};

use super::Selector;
use crate::{Status, duration};

/// The condition that an escalation sets unless the rule names another.
pub const STUCK: &str = "readiness.k8s.io/Stuck";

/// It is a field of `nodeSelector`, the one place where an agent that does not know it refuses the rule. Anywhere
/// else that agent would pass over it, and hold the very nodes that it is there to spare.
pub(super) const PREDECESSOR: &str = "unlessBootstrappedBy";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Additions {
    /// `maxHeld`, if it is a percentage.
    pub max_held_percent: Option<u8>,
    /// The rule whose completed bootstraps count as this one's.
    pub predecessor: Option<String>,
    pub escalate: Option<Escalate>,
}

/// Sets a Node condition once a hold has lasted too long, for a person or a repair tool to act on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Escalate {
    /// How long the rule must have held the node, such as 30m.
    #[serde(with = "duration::required")]
    #[schemars(with = "String", length(max = 32))]
    pub after: Duration,
    /// The condition to set until the release. readiness.k8s.io/Stuck if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 316))]
    pub condition: Option<String>,
    /// The status to give it. True if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    /// The most nodes that may be escalated at once, counting deleted ones as `per` says. 1 if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 2147483647))]
    pub max_nodes: Option<u32>,
    /// For how long after its escalation a deleted Node still counts against maxNodes. 24h if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "duration::optional")]
    #[schemars(with = "Option<String>", length(max = 32))]
    pub per: Option<Duration>,
}

impl Escalate {
    pub const DEFAULT_PER: Duration = Duration::from_secs(24 * 3600);

    pub fn condition(&self) -> &str {
        self.condition.as_deref().unwrap_or(STUCK)
    }

    pub fn status(&self) -> Status {
        self.status.unwrap_or(Status::True)
    }

    pub fn max_nodes(&self) -> u32 {
        self.max_nodes.unwrap_or(1)
    }

    pub fn per(&self) -> Duration {
        self.per.unwrap_or(Self::DEFAULT_PER)
    }
}

impl Additions {
    pub fn read(spec: &Value) -> Result<Self, serde_json::Error> {
        Ok(Self {
            max_held_percent: spec["maxHeld"].as_str().map(percent).transpose()?,
            predecessor: Deserialize::deserialize(&spec["nodeSelector"][PREDECESSOR])?,
            escalate: Deserialize::deserialize(&spec["escalate"])?,
        })
    }
}

pub(super) const PERCENT_PATTERN: &str = "^(100|[1-9][0-9]?)%$";
pub(super) const BAD_PERCENT: &str = "use a number without quotes, or a percentage from 1% to 100%";

fn percent<E: Error>(text: &str) -> Result<u8, E> {
    (1..=100)
        .find(|percent| text == format!("{percent}%"))
        .ok_or_else(|| E::custom(format!("maxHeld: {BAD_PERCENT}")))
}

/// A percentage is one node for as long as nobody has counted them.
pub(super) fn max_held<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    match Value::deserialize(from)? {
        Value::String(text) => percent(&text).map(|_| Some(1)),
        other => Deserialize::deserialize(&other).map_err(Error::custom),
    }
}

pub(super) fn selector<'de, D: Deserializer<'de>>(from: D) -> Result<Selector, D::Error> {
    let mut fields = Map::deserialize(from)?;
    fields.remove(PREDECESSOR);
    Selector::deserialize(&Value::Object(fields)).map_err(Error::custom)
}
