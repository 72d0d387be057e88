//! Which probes an agent runs, as part of the `agent` annotation.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::bookmark::digest;
use crate::api::condition::Status;

/// A *revision* is a [`digest`] of a probe's fields. Conditions go by the digest of their name, to save room.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProbeRecord {
    /// Of all the probes in its files together, whichever nodes they select.
    pub revision: u32,
    /// The revisions of single probes that have done no harm in this boot: those in use, and then the last before them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accepted: Vec<u32>,
    /// For each condition whose probe is not accepted yet: the status with which it passed before the update.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub passed: BTreeMap<u32, Status>,
    /// The conditions that are `False` when their probe passes.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub inverted: BTreeSet<u32>,
}

impl ProbeRecord {
    /// The status that `condition` has while its probe passes.
    pub fn passing_status(&self, condition: &str) -> Status {
        if self.inverted.contains(&digest(condition)) { Status::False } else { Status::True }
    }
}
