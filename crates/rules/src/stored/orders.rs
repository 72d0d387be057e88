//! Two things that only a person may ask for: to run a test again, and to end a quarantine.
//!
//! Each names what it is about, so an order that is left on the Node does nothing later.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::history::is_default;
use crate::names::PREFIX;

pub(super) const RECHECK: &str = "recheck";
pub(super) const QUARANTINE_ENDED: &str = "quarantine-ended";

/// By condition type.
pub type Rechecks = BTreeMap<String, Recheck>;
/// By rule UID.
pub type QuarantineEnds = BTreeMap<String, QuarantineEnd>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub time: Timestamp,
    #[serde(default)]
    pub reason: String,
    /// As the API server named whoever ran the command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recheck {
    #[serde(flatten)]
    pub signature: Signature,
    /// It lapses when the node is next open. See [`crate::annotations::Held::closed_since`].
    pub closed_since: Timestamp,
    /// Workloads were running, so it is good for one verdict only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuarantineEnd {
    #[serde(flatten)]
    pub signature: Signature,
    /// When the quarantine began.
    pub since: Timestamp,
}

impl Signature {
    /// `author: reason`.
    pub fn words(&self) -> String {
        signed(self.author.as_deref(), &self.reason)
    }
}

pub(crate) fn signed(author: Option<&str>, reason: &str) -> String {
    format!("{}: {reason}", author.unwrap_or("someone"))
}

impl Recheck {
    pub fn key() -> String {
        format!("{PREFIX}{RECHECK}")
    }
}

impl QuarantineEnd {
    pub fn key() -> String {
        format!("{PREFIX}{QUARANTINE_ENDED}")
    }
}
