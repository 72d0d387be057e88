//! What a probe remembers of the past, if it has a log, restarts, counters or devices.

use std::time::Duration;

use probe_config::{Check, Probe};
use rules::{
    NodeView,
    bookmark::{Acknowledgement, Bookmark, FileMark},
};

use super::{
    log::{self, LogRecord},
    restarts::{self, RestartRecord},
    samples::{self, SampleRecord},
};
use crate::logs::Resume;

pub enum Record {
    None,
    Log(Box<LogRecord>),
    Restarts(Box<RestartRecord>),
    Samples(Box<SampleRecord>),
}

/// What an earlier agent, or the probe before an edit, has left for a probe.
#[derive(Default)]
pub struct Inheritance {
    pub bookmark: Option<Bookmark>,
    pub acknowledged: Option<u64>,
    /// When that was, since the boot.
    pub acknowledged_at: Option<Duration>,
    pub last_boot: Vec<FileMark>,
}

/// The digests under which the probe's positions may be stored.
pub fn sources(probe: &Probe) -> Vec<u32> {
    let of_part = |part: &Check| match part {
        Check::Log(log) => log::sources(log),
        Check::Restarts(_) => vec![restarts::source()],
        _ => Vec::new(),
    };
    probe.check.parts().into_iter().flat_map(of_part).chain(samples::source(probe)).collect()
}

impl Record {
    /// Also returns where the reader of its log is to begin.
    pub fn new(probe: &Probe, inheritance: Inheritance, now: Duration) -> (Self, Resume) {
        let mut bookmark = inheritance.bookmark.unwrap_or_default();
        bookmark.ended_through = bookmark.ended_through.max(inheritance.acknowledged);
        match probe.check.parts().into_iter().find(|part| part.counts_occurrences()) {
            Some(Check::Log(log)) => {
                let Inheritance { acknowledged_at, last_boot, .. } = inheritance;
                let (record, resume) =
                    LogRecord::new(log, probe.timeout, bookmark, acknowledged_at, last_boot, now);
                (Self::Log(record.into()), resume)
            }
            Some(Check::Restarts(units)) => {
                (Self::Restarts(RestartRecord::new(units, bookmark).into()), Resume::default())
            }
            _ => {
                let record = |source| Self::Samples(SampleRecord::new(probe, source, bookmark).into());
                (samples::source(probe).map_or(Self::None, record), Resume::default())
            }
        }
    }

    pub fn observe(&mut self, node: &NodeView) {
        if let Self::Samples(record) = self {
            record.observe(node);
        }
    }

    pub fn log(&self) -> Option<&LogRecord> {
        if let Self::Log(record) = self { Some(record) } else { None }
    }

    pub fn acknowledge(&mut self, &Acknowledgement { position, .. }: &Acknowledgement) {
        match self {
            Self::None => {}
            Self::Log(record) => record.counter.end_through(position),
            Self::Restarts(record) => record.counter.end_through(position),
            Self::Samples(record) => record.acknowledge(position),
        }
    }

    pub fn bookmark(&self, now: Duration) -> Option<Bookmark> {
        match self {
            Self::None => None,
            Self::Log(record) => Some(record.bookmark(now)),
            Self::Restarts(record) => Some(record.bookmark(now)),
            Self::Samples(record) => Some(record.bookmark(now)),
        }
    }
}
