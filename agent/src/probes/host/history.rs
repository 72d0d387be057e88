//! What a probe has seen happen, as opposed to how things are now. Its runs, its log's thread and the agent's
//! loop all use it, and none holds it for long.

use std::time::Duration;

use probe_config::occurrences::{Occurrence, Occurrences, Threshold};
use rules::bookmark::{Acknowledgement, Bookmark, FileMark};

use super::tally::Tally;
use crate::probes::outcome::Problem;

/// What an earlier agent, or the probe before an edit, has left.
#[derive(Clone, Default)]
pub struct Inheritance {
    pub bookmark: Option<Bookmark>,
    /// A file that the last boot read is not new, whatever its date says.
    pub last_boots_file: Option<FileMark>,
}

#[derive(Default)]
pub struct History {
    /// Its bookmark is the one that goes with the latest outcome.
    pub inheritance: Inheritance,
    pub acknowledged: Option<Acknowledgement>,
    pub tally: Tally,
    /// `None` until what was there at the start has been read.
    pub reading: Option<Result<(), Problem>>,
    pub file: Option<FileMark>,
    pub lost_lines: u64,
    skipped_through: u64,
    source: u32,
    occurrences: Option<Occurrences>,
}

impl History {
    /// Starts to count. An inherited failure stands if it has the same source, and one of these `causes`.
    pub fn begin(&mut self, source: u32, threshold: Threshold, causes: &[u32]) {
        let bookmark = self.inheritance.bookmark.clone().filter(|it| it.source == source).unwrap_or_default();
        let failure = bookmark.failure.filter(|failure| causes.contains(&failure.cause));
        (self.source, self.file) = (source, bookmark.file);
        self.occurrences = Some(Occurrences::new(threshold, failure));
    }

    pub fn has_begun(&self) -> bool {
        self.occurrences.is_some()
    }

    /// Returns whether it reaches the threshold.
    pub fn record(&mut self, occurrence: Occurrence) -> bool {
        let message = occurrence.message.clone();
        let is_reached = self.occurrences().is_some_and(|occurrences| occurrences.record(occurrence));
        if is_reached {
            self.tally.count(message, self.reading.is_none());
        }
        is_reached
    }

    pub fn clear_through(&mut self, position: u64) {
        self.occurrences().into_iter().for_each(|occurrences| occurrences.end_through(position));
    }

    /// Takes the file that is being read. The start of the same one only moves on.
    pub fn move_to(&mut self, mut mark: FileMark) {
        mark.start = mark.start.max(self.skipped_through.saturating_sub(mark.base));
        self.file = Some(mark);
    }

    pub fn skip_file_through(&mut self, position: u64) {
        self.skipped_through = position;
        self.file.into_iter().for_each(|mark| self.move_to(mark));
    }

    /// Whether the bookmark is behind the file.
    pub fn has_changed_file(&self) -> bool {
        self.file != self.inheritance.bookmark.as_ref().and_then(|bookmark| bookmark.file)
    }

    /// The furthest position that the Node may name.
    pub fn furthest_position(&self) -> Option<u64> {
        let bookmark = self.inheritance.bookmark.as_ref().filter(|it| it.source == self.source);
        let failed = bookmark.and_then(|it| Some(it.failure.as_ref()?.position));
        failed.max(self.acknowledged_position()).max(self.file.map(|file| file.base + file.start))
    }

    /// The failure that stands, if any. The bookmark moves with it.
    pub fn conclude(&mut self, now: Duration) -> Result<(), Problem> {
        let failure = self.occurrences().and_then(|occurrences| occurrences.failure(now).cloned());
        let problem = failure.as_ref().map(|it| Problem::recorded(it.reason.clone(), &it.message));
        let is_needed = failure.is_some() || self.file.is_some();
        self.inheritance.bookmark =
            is_needed.then_some(Bookmark { source: self.source, file: self.file, failure });
        problem.map_or(Ok(()), Err)
    }

    fn acknowledged_position(&self) -> Option<u64> {
        self.acknowledged.as_ref().filter(|it| it.source == self.source).map(|it| it.position)
    }

    fn occurrences(&mut self) -> Option<&mut Occurrences> {
        let acknowledged = self.acknowledged_position();
        let occurrences = self.occurrences.as_mut()?;
        acknowledged.into_iter().for_each(|position| occurrences.end_through(position));
        Some(occurrences)
    }
}
