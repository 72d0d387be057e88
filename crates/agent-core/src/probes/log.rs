//! What a `log` probe has found in this boot, and how that carries on after a restart or an edit.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use probe_config::{
    kinds::log::{Log, Origin},
    matcher::{Matcher, Seen},
};
use rules::{
    bookmark::{Bookmark, Counted, FileMark, Files, StandingFailure, digest},
    text::printable,
};

use super::{
    MAX_MESSAGE_BYTES, Outcome, Problem,
    counter::{Counter, Standing},
    reader_health::ReaderHealth,
};
use crate::logs::{Found, Progress, Reading, Resume};

/// In a message, between the line and the other components.
const ALSO: &str = " (also failing: ";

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
    /// When a person acknowledged a failure, if nothing has counted since. They dealt with the whole incident, also
    /// with those of its lines that only a later pattern matches.
    dealt_with_at: Option<Duration>,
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
        acknowledged_at: Option<Duration>,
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
        let is_quiet = bookmark.counted.is_empty() && bookmark.failure.is_none();
        // The boot's time is rounded down, which makes this up to a second too late.
        let acknowledged_at = acknowledged_at.map(|at| at.saturating_sub(Duration::from_secs(1)));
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
            dealt_with_at: acknowledged_at.filter(|at| is_quiet && !is_file && *at <= now),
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
                Found::Cleared { position, component: None } => self.counter.end_through(position),
                Found::Cleared { position, component: Some(name) } => self.counter.clear(name, position),
                Found::Match { position, time, .. } if self.was_dealt_with(position, time) => {
                    self.counter.end_through(position);
                }
                Found::Match { position, time, .. } if time < self.counter.threshold.ignore_first => {
                    self.ignored = self.ignored.max(self.is_file.then_some(position));
                }
                Found::Match { pattern, position, time, text, component } => {
                    let Some(pattern) = self.patterns.get(pattern) else { continue };
                    if (position <= self.inherited && self.judged_by.contains(&pattern.cause))
                        || (position <= self.counted_through && self.counter.has_counted(position))
                    {
                        self.counter.describe(position, &text);
                    } else if self.counter.count_for((pattern.id, component), position, time, &text) {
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

    fn was_dealt_with(&self, position: u64, time: Duration) -> bool {
        // Release 0.2.0 did not store how far it had read.
        let was_read = position <= self.inherited || self.inherited == 0;
        was_read && self.dealt_with_at.is_some_and(|at| time < at)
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
            cleared: self.counter.cleared.clone(),
            counted: self.counter.stored(now),
            failure: self.failure(now),
            files: self.files.clone(),
            ignored: self.ignored,
            ..Bookmark::default()
        }
    }

    fn failure(&self, now: Duration) -> Option<StandingFailure> {
        let standing = self.counter.standing(now)?;
        let (pattern, line) = self.line_to_show(&standing, now)?;
        let line = match line {
            "" => format!("a line has matched that is no longer in {}", self.name),
            line => line.to_owned(),
        };
        let others = self.counter.counting(now).filter_map(|(_, component, _)| component);
        let others = BTreeSet::from_iter(others.filter(|other| Some(*other) != standing.component));
        let message = if others.is_empty() {
            line
        } else {
            let names = printable(&Vec::from_iter(others).join(", "), MAX_MESSAGE_BYTES / 2);
            let also = format!("{ALSO}{names})");
            printable(&line, MAX_MESSAGE_BYTES - also.len()) + &also
        };
        Some(standing.stored(pattern.cause, &pattern.reason, message))
    }

    /// The latest. Of a component's lines it is that of the first pattern, or a consequence would hide its cause.
    fn line_to_show<'a>(&'a self, standing: &Standing<'a>, now: Duration) -> Option<(&'a Pattern, &'a str)> {
        let lines = match standing.component {
            None => BTreeMap::from([(standing.cause, standing.message)]),
            whose => {
                let own = self.counter.counting(now).filter(|(_, component, _)| *component == whose);
                own.map(|(of, _, line)| (of, line)).chain([(standing.cause, standing.message)]).collect()
            }
        };
        self.patterns.iter().find_map(|pattern| Some((pattern, *lines.get(&pattern.id)?)))
    }
}

fn line_of(failure: &StandingFailure) -> &str {
    failure.message.rsplit_once(ALSO).map_or(&failure.message, |(line, _)| line)
}

/// What was counted stays so, unless its pattern is gone. It is then judged by the line that the Node keeps, since the
/// log may no longer have it.
fn restore(log: &Log, patterns: &[Pattern], bookmark: &Bookmark) -> Counter {
    let (mut counter, failure) = (Counter::new(log.threshold()), bookmark.failure.as_ref());
    let judge =
        |line: &str| match Matcher::new(&Log { extract: None, ..log.clone() }).ok()?.feed(line.as_bytes())? {
            Seen::Match { pattern, component, .. } => Some((patterns.get(pattern)?.id, component)),
            Seen::Cleared { .. } => None,
        };
    for same in bookmark.counted.chunk_by(|a, b| (a.of, &a.component) == (b.of, &b.component)) {
        let Some(last) = same.last() else { continue };
        let shown = failure.filter(|failure| failure.position == last.position && last.line.is_empty());
        let line = shown.map_or(&*last.line, line_of);
        let judged = match patterns.iter().any(|pattern| pattern.id == last.of) {
            true => Some((last.of, last.component.clone())),
            // A match without a component may stand for those of several, so it gets none now.
            false => judge(line).map(|(of, component)| (of, last.component.as_ref().and(component))),
        };
        let Some((of, component)) = judged else { continue };
        for counted in same {
            counter.restore(&Counted { of, component: component.clone(), ..counted.clone() });
        }
        counter.describe(last.position, line);
    }
    if let Some(failure) = failure.filter(|_| bookmark.counted.is_empty()) {
        let unchanged = patterns.iter().find(|pattern| pattern.cause == failure.cause);
        let unchanged = unchanged.map(|pattern| (pattern.id, counter.threshold.count));
        if let Some((of, count)) = unchanged.or_else(|| Some((judge(line_of(failure))?.0, 1))) {
            counter.restore_failure(failure, of, count);
            counter.describe(failure.position, &failure.message);
        }
    }
    bookmark.cleared.iter().for_each(|(component, position)| counter.clear(component.clone(), *position));
    bookmark.ended_through.into_iter().for_each(|position| counter.end_through(position));
    counter
}
