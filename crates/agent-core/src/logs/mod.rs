//! The choices of a log's reader: which file to read on in, and which of the journal's entries are copies.
//!
//! Reading blocks, so the host calls these on a thread of the log's own, and hands each [`Reading`] to the core.
//! The simulation calls them on a model.

mod batch;
mod files;
mod identity;
mod journal;
mod rotation;
mod scanner;

use std::time::Duration;

use rules::bookmark::{FileMark, Files};

pub use self::{
    files::Tail,
    identity::{Contents, Listed, Place, is_rotation_of},
    journal::Numbering,
    scanner::{Line, OWN_TAG, Scanner},
};
use crate::probes::Problem;

/// Where a reader begins.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resume {
    /// The lines up to here have been judged.
    pub position: u64,
    /// The patterns have changed, so those after this position are to be judged again.
    pub again_after: Option<u64>,
    /// `None` if no agent has looked at the file in this boot.
    pub files: Option<Files>,
    /// A file that the last boot read is not new, whatever its date says.
    pub last_boot: Vec<FileMark>,
}

/// What a reader has found since its last report. It reports even if that is nothing: silence is no pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub found: Vec<Found>,
    pub position: u64,
    pub files: Option<Files>,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    /// Of the pattern with this index. `time` is since the boot.
    Match { pattern: usize, position: u64, time: Duration, text: String, component: Option<String> },
    /// A line has matched `clearedBy`, for one component or for all.
    Cleared { position: u64, component: Option<String> },
    /// Lines that were dropped or cut short, or may have been.
    Lost { count: u64, why: String },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// There is more to read at once.
    Behind,
    /// All that has been written has been read.
    CaughtUp,
    /// The reader works, and finds no such file.
    Absent(Problem),
    /// The reader waits for something that may only be slow.
    Waiting(Problem),
    /// An attempt has failed, and another will follow.
    Failed(Problem),
}
