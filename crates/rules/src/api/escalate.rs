//! A rule's `escalate`. The doc comments on fields are what `kubectl explain` shows.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::Status;
use crate::duration;

/// The condition that an escalation sets unless the rule names another.
pub const STUCK: &str = "readiness.k8s.io/Stuck";

/// Sets a Node condition once a hold has lasted too long, for a person or a repair tool to act on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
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
    /// For how long after its deletion an escalated Node still counts against maxNodes. 24h if omitted.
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
