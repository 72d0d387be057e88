//! What a `log` probe has found in this boot, and how that carries on after a restart or an edit.

use std::{collections::BTreeSet, time::Duration};

use probe_config::{
    kinds::log::{Log, Origin},
    matcher::{Matcher, Seen},
};
use rules::bookmark::{Bookmark, Counted, FileMark, Files, StandingFailure, digest};

use super::{Outcome, Problem, counter::Counter, reader_health::ReaderHealth};
use crate::logs::{Found, Progress, Reading, Resume};

pub struct LogRecord {
    /// What is read, in words.
    pub name: String,
    pub counter: Counter,
    pub health: ReaderHealth,
    patterns: Vec<Pattern>,
    pub is_file: bool,
    position: u64,
    files: Option<Files>,
    ignored: Option<u64>,
    /// The causes of the patterns that have seen all the lines up to `inherited`, which do not count again for them.
    judged_by: BTreeSet<u32>,
    inherited: u64,
    /// The position of the latest line that had been counted when the probe started.
    counted_through: u64,
    is_caught_up: bool,
}

struct Pattern {
    id: u32,
    /// For [`StandingFailure::cause`].
    cause: u32,
    reason: String,
}

/// The digests under which this log's positions may be stored, today's first. Release 0.2.0 put the patterns into
/// that of a file with a window.
pub fn sources(log: &Log) -> Vec<u32> {
    let causes = log.patterns.iter().map(|pattern| log.threshold().cause(pattern.matches.0.as_str()));
    let with_patterns = causes.fold(log.to_string(), |source, cause| format!("{source} {cause}"));
    vec![digest(log.to_string()), digest(with_patterns)]
}

impl LogRecord {
    /// Also returns where its reader is to begin.
    pub fn new(
        log: &Log,
        timeout: Duration,
        mut bookmark: Bookmark,
        last_boot: Vec<FileMark>,
        now: Duration,
    ) -> (Self, Resume) {
        let (threshold, is_file) = (log.threshold(), matches!(log.from, Origin::File(_)));
        let patterns = Vec::from_iter(log.patterns.iter().map(|pattern| Pattern {
            id: digest(pattern.matches.0.as_str()),
            cause: threshold.cause(pattern.matches.0.as_str()),
            reason: pattern.reason().to_owned(),
        }));
        let causes = BTreeSet::from_iter(patterns.iter().map(|pattern| pattern.cause));
        // A file's lines have no time. Read again, they would look newer than they are.
        let is_undated = is_file && (threshold.within.is_some() || !threshold.ignore_first.is_zero());
        if is_undated && threshold.within.is_none() && bookmark.judged_by.is_empty() {
            // Release 0.2.0 did not store how far it had read.
            bookmark.lose_place();
        }
        if is_file && bookmark.files.is_none() {
            bookmark.position = bookmark.position.max(bookmark.ended_through.unwrap_or(0));
        }
        let again_after = (bookmark.judged_by != causes && !is_undated)
            .then(|| bookmark.ended_through.unwrap_or(0).min(bookmark.position));
        let counted = bookmark.counted.iter().map(|counted| counted.position);
        let record = Self {
            name: log.to_string(),
            counter: restore(log, &patterns, &bookmark),
            health: ReaderHealth::new(timeout, now),
            position: bookmark.position,
            files: bookmark.files.clone(),
            ignored: bookmark.ignored,
            judged_by: if is_undated || bookmark.position == 0 {
                causes
            } else {
                &causes & &bookmark.judged_by
            },
            inherited: bookmark.position,
            counted_through: counted.chain(bookmark.failure.iter().map(|it| it.position)).max().unwrap_or(0),
            is_caught_up: false,
            patterns,
            is_file,
        };
        (record, Resume { position: bookmark.position, again_after, files: bookmark.files, last_boot })
    }

    /// Calls `reached` with each line that makes or prolongs a failure.
    pub fn take(&mut self, reading: Reading, now: Duration, mut reached: impl FnMut(String)) {
        for found in reading.found {
            match found {
                Found::Cleared { position } => self.counter.end_through(position),
                Found::Match { position, time, .. } if time < self.counter.threshold.ignore_first => {
                    self.ignored = self.ignored.max(self.is_file.then_some(position));
                }
                Found::Match { pattern, position, time, text } => {
                    let Some(pattern) = self.patterns.get(pattern) else { continue };
                    if (position <= self.inherited && self.judged_by.contains(&pattern.cause))
                        || (position <= self.counted_through && self.counter.has_counted(position))
                    {
                        self.counter.describe(position, &text);
                    } else if self.counter.count(pattern.id, position, time, &text) {
                        reached(text);
                    }
                }
                Found::Lost { .. } => {}
            }
        }
        (self.position, self.files) = (self.position.max(reading.position), reading.files);
        self.is_caught_up = reading.progress == Progress::CaughtUp;
        if self.is_caught_up && !self.health.has_caught_up() {
            self.judged_by = self.patterns.iter().map(|pattern| pattern.cause).collect();
        }
        self.health.note(reading.progress, now);
    }

    /// A bookmark to start again from, if an acknowledgement names a position that the file has not reached. Another
    /// agent has numbered its lines then, and those to come must get later positions.
    pub fn renumbered(&self, now: Duration) -> Option<Bookmark> {
        let ended = self.counter.ended_through.filter(|ended| self.is_file && *ended > self.position);
        ended.filter(|_| self.is_caught_up).map(|position| Bookmark { position, ..self.bookmark(now) })
    }

    /// Whether it has read one of these files from its start.
    pub fn has_read_all_of(&self, others: &[FileMark]) -> bool {
        let is_whole =
            |mark: &FileMark| mark.start == 0 && others.iter().any(|other| other.inode == mark.inode);
        self.files.as_ref().is_none_or(|files| files.marks.iter().any(is_whole)) && !others.is_empty()
    }

    /// `None` while the past is being read, in which a later line may yet clear an earlier one.
    pub fn outcome(&self, now: Duration) -> Option<Outcome> {
        let blindness = self.health.problem(&self.name, now);
        if blindness.is_none() && !self.health.has_caught_up() {
            return None;
        }
        let failure = self.failure(now).map(Problem::from);
        Some(
            failure
                .or(blindness)
                .map_or_else(|| Ok(format!("nothing in {} counts as a failure", self.name)), Err),
        )
    }

    pub fn bookmark(&self, now: Duration) -> Bookmark {
        Bookmark {
            source: digest(&self.name),
            position: self.position,
            judged_by: self.judged_by.clone(),
            ended_through: self.counter.ended_through,
            counted: self.counter.stored(now),
            failure: self.failure(now),
            files: self.files.clone(),
            ignored: self.ignored,
            ..Bookmark::default()
        }
    }

    fn failure(&self, now: Duration) -> Option<StandingFailure> {
        let standing = self.counter.standing(now)?;
        let pattern = self.patterns.iter().find(|pattern| pattern.id == standing.cause)?;
        let message = match standing.message {
            "" => format!("a line has matched that is no longer in {}", self.name),
            line => line.to_owned(),
        };
        Some(standing.stored(pattern.cause, &pattern.reason, message))
    }
}

/// What was counted stays so, unless its pattern is gone. The line of a failure is then judged by its stored text,
/// since the log may no longer have it.
fn restore(log: &Log, patterns: &[Pattern], bookmark: &Bookmark) -> Counter {
    let mut counter = Counter::new(log.threshold());
    let is_known = |id: u32| patterns.iter().any(|pattern| pattern.id == id);
    let failure = bookmark.failure.as_ref();
    let by_text = failure.and_then(|failure| {
        match Matcher::new(&Log { extract: None, ..log.clone() }).ok()?.feed(failure.message.as_bytes())? {
            Seen::Match { pattern, .. } => patterns.get(pattern),
            Seen::Cleared => None,
        }
    });
    let failed_for = bookmark.counted.iter().max_by_key(|counted| counted.position).map(|counted| counted.of);
    for counted in &bookmark.counted {
        let replacement = by_text.filter(|_| Some(counted.of) == failed_for).map(|pattern| pattern.id);
        if let Some(of) = is_known(counted.of).then_some(counted.of).or(replacement) {
            counter.restore(&Counted { of, ..*counted });
        }
    }
    if let Some(failure) = failure {
        let unchanged = patterns.iter().find(|pattern| pattern.cause == failure.cause);
        if let Some(pattern) = unchanged.or(by_text).filter(|_| bookmark.counted.is_empty()) {
            counter.restore_failure(failure, pattern.id, unchanged.map_or(1, |_| counter.threshold.count));
        }
        counter.describe(failure.position, &failure.message);
    }
    bookmark.ended_through.into_iter().for_each(|position| counter.end_through(position));
    counter
}
