//! A rule's `quarantine`. The doc comments on fields are what `kubectl explain` shows.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::duration;

/// Keeps a node that is held again and again out of service, until a person acknowledges that. It needs maxHeld, and takes at most half of that, or one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Quarantine {
    /// The hold that does not end by itself, such as 3 for the third. Start-ups, reboots and holds that begin under a cordon do not count.
    #[schemars(with = "i32", range(min = 1, max = 100))]
    pub holds: u32,
    /// The time within which those holds must have begun, such as 24h.
    #[serde(with = "duration::required")]
    #[schemars(with = "String", length(max = 32))]
    pub within: Duration,
}
