//! What a Node remembers of holds that have ended. It changes only in the write that ends one.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) const HISTORY: &str = "history";

const HOLDS_KEPT: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// The latest last.
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    pub holds: VecDeque<PastHold>,
    /// Only ever added to, and at most once for each rule that is older than the Node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub startups: Vec<Startup>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PastHold {
    pub rule: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// Why it began.
    pub why: String,
    /// The journal's `REASON` for the release.
    pub ended_by: String,
    /// Only release 0.2.0 set it. See `older::complete_markers`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
}

/// A rule's first release of a new node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Startup {
    pub rule: String,
    /// From the Node's registration.
    pub seconds: u64,
    /// The one that the release had to wait for.
    pub condition: String,
}

impl History {
    pub(crate) fn remember(&mut self, hold: PastHold) {
        self.holds.push_back(hold);
        self.holds.drain(..self.holds.len().saturating_sub(HOLDS_KEPT));
    }
}
