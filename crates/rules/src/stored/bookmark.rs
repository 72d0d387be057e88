//! What a probe that counts past occurrences keeps on the Node, and a person's word that they have been seen.
//!
//! An occurrence has a *position*: a number that only grows within one boot and one source, such as a log.

use std::{collections::BTreeMap, hash::Hasher};

use fnv::FnvHasher;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::names::PREFIX;

pub(crate) const ACKNOWLEDGED: &str = "acknowledged";

/// By condition type.
pub type Bookmarks = BTreeMap<String, Bookmark>;
/// By condition type.
pub type Acknowledgements = BTreeMap<String, Acknowledgement>;

/// What lets the next agent of this boot carry on, even if the log has been rotated away.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The [`digest`] of what is read. Positions in different sources cannot be compared.
    pub source: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<FileMark>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<StandingFailure>,
}

/// Which file a path led to. A line's position is `base` plus the offset of its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileMark {
    pub inode: u64,
    /// The [`digest`] of the first line, once there is one. Inodes are reused, and survive truncation.
    pub head: Option<u32>,
    pub base: u64,
    /// The offset at which this boot's lines begin.
    pub start: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StandingFailure {
    /// Of the latest occurrence.
    pub position: u64,
    /// The [`digest`] of what made it a failure, so that it ends if that is edited.
    pub cause: u32,
    pub reason: String,
    pub message: String,
    /// When it ends by itself, in seconds of the node's monotonic clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<u64>,
}

/// Occurrences up to `position` count no more. No agent may write it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acknowledgement {
    #[serde(rename = "bootID")]
    pub boot_id: String,
    pub source: u32,
    pub position: u64,
    pub time: Timestamp,
    #[serde(default)]
    pub reason: String,
}

impl Acknowledgement {
    pub fn key() -> String {
        format!("{PREFIX}{ACKNOWLEDGED}")
    }
}

/// It is stored, so it must never change.
pub fn digest(bytes: impl AsRef<[u8]>) -> u32 {
    let mut hasher = FnvHasher::default();
    hasher.write(bytes.as_ref());
    hasher.finish() as u32
}
