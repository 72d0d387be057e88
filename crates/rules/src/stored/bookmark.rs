//! What a probe with a past keeps on the Node, and a person's acknowledgement of its failure.
//!
//! A line or a restart has a *position*: a number that only grows within one boot and one source, such as a log.

mod hardware;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hasher,
};

use fnv::FnvHasher;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

pub use self::hardware::{Hardware, Measure, Model};
use crate::names::PREFIX;

pub(crate) const ACKNOWLEDGED: &str = "acknowledged";

/// By condition type. That of a probe which does not select the node just now is under `condition@source`.
pub type Bookmarks = BTreeMap<String, Bookmark>;
/// By condition type.
pub type Acknowledgements = BTreeMap<String, Acknowledgement>;

/// What lets the next agent of this boot carry on, even if the log has been rotated away.
///
/// It is one moment's state: all lines up to `position` are accounted for in it, and no later one is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bookmark {
    /// The [`digest`] of what is read. Positions in different sources cannot be compared.
    pub source: u32,
    #[serde(skip_serializing_if = "is_zero", deserialize_with = "position")]
    pub position: u64,
    /// The [`StandingFailure::cause`] of each pattern that has seen all those lines.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub judged_by: BTreeSet<u32>,
    /// Nothing up to here counts any more: a line has cleared it, or a person has acknowledged it.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "some_position")]
    pub ended_through: Option<u64>,
    /// The same for single components, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cleared: BTreeMap<String, u64>,
    /// The latest match in a file that fell within `ignoreFirst`. It is here only to have the bookmark written,
    /// since the next agent would take that line for a later one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignored: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counted: Vec<Counted>,
    /// What `counted` amounts to, for people and their tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<StandingFailure>,
    /// `None` for the journal, and until the folder of a file has been looked at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Files>,
    /// What was read in the last boot, passed on by an agent that only closed the gate.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub last_boot: Vec<FileMark>,
    /// By name: the services of a `restarts` probe, as last seen.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub units: BTreeMap<String, UnitMark>,
    /// The counters that have risen too fast. Their values are not kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub risen: Vec<Risen>,
    /// The one part that outlasts a reboot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware: Option<Hardware>,
}

/// No log gets this far, and sums of such numbers do not overflow.
fn position<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    Some(u64::deserialize(from)?)
        .filter(|it| *it < 1 << 62)
        .ok_or_else(|| D::Error::custom("a position is too large"))
}

fn some_position<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    position(from).map(Some)
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Bookmark {
    /// Forgets how far its files have been read, but not that they have been.
    pub fn lose_place(&mut self) {
        self.position = self.position.max(self.files.take().is_some().into());
    }

    /// Whether they differ in more than how far a log has been read, which can wait for a heartbeat.
    pub fn differ(one: Option<&Self>, other: Option<&Self>) -> bool {
        let [one, other] = [one, other].map(|bookmark| {
            bookmark.map(|it| {
                (
                    it.source,
                    &it.judged_by,
                    it.ended_through,
                    &it.cleared,
                    it.ignored,
                    it.files.is_some(),
                    &it.counted,
                    &it.failure,
                    &it.hardware,
                )
            })
        });
        one != other
    }
}

/// Matches of one pattern, or restarts of one unit. The position and time are the latest one's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counted {
    /// The [`digest`] of the pattern, or of the unit's name.
    pub of: u32,
    pub position: u64,
    /// Since the boot.
    pub millis: u64,
    pub count: u32,
    /// What the lines say has failed, such as one GPU, if their pattern has a group for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub component: Option<String>,
    /// In the last entry of a pattern and component: its line, unless that is the failure's message.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub line: String,
}

/// A counter that has risen too fast. The position is the time of its last rise, in microseconds since the boot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Risen {
    /// Which of the probe's checks saw it.
    pub check: u32,
    pub reason: String,
    pub counter: String,
    pub complaint: String,
    #[serde(deserialize_with = "position")]
    pub position: u64,
    /// When the window has slid past it, in microseconds since the boot.
    pub until: u64,
}

/// A log file, and the files into which it has lately been rotated.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Files {
    /// The oldest first.
    pub marks: Vec<FileMark>,
    /// A rotated file that has no mark is of no interest if it was last written by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_through: Option<Timestamp>,
}

/// How far a file has been read. The position of a line between `start` and `offset` is `base` plus the offset of
/// its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileMark {
    /// Only a hint: inodes are reused, survive truncation, and differ in a copy.
    pub inode: u64,
    #[serde(deserialize_with = "position")]
    pub base: u64,
    #[serde(deserialize_with = "position")]
    pub start: u64,
    #[serde(deserialize_with = "position")]
    pub offset: u64,
    /// The [`digest`] of the first and the last bytes before `offset`. Without it, the inode must do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnitMark {
    /// systemd's `NRestarts`.
    pub restarts: u64,
    /// When the unit was last started, in microseconds since the boot. `None` if a start was under way.
    pub started: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StandingFailure {
    /// Of the latest line, restart, rise or loss of a device.
    #[serde(deserialize_with = "position")]
    pub position: u64,
    /// The [`digest`] of the pattern or the units, with the threshold.
    pub cause: u32,
    pub reason: String,
    /// Empty if there was no room for it. The condition has the same.
    pub message: String,
    /// When it ends by itself, in seconds since the boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<u64>,
}

/// Lines, restarts, rises and losses of devices up to `position` count no more. No agent may write it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acknowledgement {
    #[serde(rename = "bootID")]
    pub boot_id: String,
    pub source: u32,
    #[serde(deserialize_with = "position")]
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
