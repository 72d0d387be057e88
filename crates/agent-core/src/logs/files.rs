//! Reads a log file through renames, copies, truncation and deletion, so that each line counts once or is
//! reported as lost.

use std::{collections::BTreeMap, io, time::Duration};

use probe_config::{
    kinds::log::Log,
    matcher::{MAX_LINE_BYTES, MAX_WINDOW_BYTES},
};
use rules::{
    Moment,
    bookmark::{FileMark, Files},
    duration::between,
};

use super::{
    Contents, Line, Listed, Place, Progress, Reading, Resume, Scanner,
    batch::Batch,
    identity::{content_before, continues},
    rotation::{Folder, Marks, Past, find_again, first_sight},
};

/// The log, and the rotated files to which its writers may still be writing.
const FILES_FOLLOWED: usize = 3;
/// A writer needs a moment to learn of a rotation. For this long a deleted file is kept, and the unfinished last
/// line of a rotated one is waited for.
const WRITERS_DELAY: Duration = Duration::from_secs(3);

pub struct Tail {
    scanner: Scanner,
    past: Past,
    position: u64,
    /// The position after which lines that have been read before are being read again.
    again_after: Option<u64>,
    files: Option<Files>,
    /// By inode: when a file was first found deleted, and its length then.
    deleted: BTreeMap<u64, (Duration, u64)>,
    /// A line that is found later was written later, whatever a file server's clock says.
    caught_up_at: Duration,
}

impl Tail {
    pub fn new(
        log: &Log,
        scanner: Scanner,
        Resume { position, again_after, files, last_boot }: Resume,
    ) -> Self {
        // A match of several lines may have begun before the position.
        let spans_lines = log.patterns.iter().any(|pattern| pattern.span() > 1);
        let run_up = spans_lines.then(|| position.saturating_sub(MAX_WINDOW_BYTES as u64));
        Self {
            scanner,
            past: Past { within: log.threshold().within, last_boot, has_lost_its_place: position > 0 },
            position,
            again_after: again_after.or(run_up),
            files,
            deleted: BTreeMap::new(),
            caught_up_at: Duration::ZERO,
        }
    }

    /// Reads one batch from the files that are `listed`. Returns whether there is more to read at once.
    pub fn read(&mut self, listed: &[Listed], contents: &dyn Contents, now: Moment) -> io::Result<bool> {
        let folder = Folder { listed, contents, now };
        let mut marks = match self.files.clone() {
            Some(files) => find_again(files, &mut self.scanner, &folder)?,
            None => first_sight(&self.past, &mut self.scanner, &folder)?,
        };
        let last_log = self.files.as_ref().and_then(|files| files.marks.last()).map(|mark| mark.inode);
        self.keep(&marks, &folder);
        let has_more = self.read_again(&marks, &folder)? || self.read_on(&mut marks, &folder)?;
        if !has_more {
            self.caught_up_at = now.uptime;
            self.let_go(&mut marks, last_log, &folder);
        }
        self.keep(&marks, &folder);
        Ok(has_more)
    }

    /// Whether the host should keep hold of this file, to find it again if it is moved or deleted.
    pub fn follows(&self, inode: u64) -> bool {
        self.files.iter().flat_map(|files| &files.marks).any(|mark| mark.inode == inode)
    }

    pub fn report(&mut self, progress: Progress) -> Reading {
        let found = std::mem::take(&mut self.scanner.found);
        Reading { found, position: self.position, files: self.files.clone(), progress }
    }

    fn keep(&mut self, marks: &[(FileMark, Listed)], folder: &Folder) {
        let is_marked = |file: &Listed| marks.iter().any(|(mark, _)| mark.inode == file.inode);
        let old = folder.listed.iter().filter(|file| file.place != Place::AtPath && !is_marked(file));
        // It never goes back, unless the clock does: a file may be missed while it is renamed, or be unpacked again.
        let first_look = || folder.now.wall.checked_sub(WRITERS_DELAY).ok();
        let before = self.files.as_ref().map_or_else(first_look, |files| files.old_through);
        let old_through =
            old.map(|file| file.modified).chain(before.map(|time| time.min(folder.now.wall))).max();
        let marks = marks.iter().map(|(mark, _)| *mark).collect();
        self.files = Some(Files { marks, old_through });
    }

    /// Returns whether it has read anything.
    fn read_again(&mut self, marks: &[(FileMark, Listed)], folder: &Folder) -> io::Result<bool> {
        let Some(after) = self.again_after else { return Ok(false) };
        let unread =
            marks.iter().filter(|(mark, _)| mark.start < mark.offset && after < mark.base + mark.offset);
        let Some((mark, file)) = unread.min_by_key(|(mark, _)| mark.base + mark.offset) else {
            self.again_after = None;
            return Ok(false);
        };
        let batch = Batch::read(
            mark.inode,
            mark.start.max(after.saturating_sub(mark.base)),
            mark.offset,
            folder.contents,
        )?;
        if continues(file, mark, folder.contents)? {
            self.scan(&batch, mark.base, file, true, folder);
            self.again_after = Some(mark.base + batch.end(true));
        }
        Ok(true)
    }

    /// Returns whether a file has more than it has read.
    fn read_on(&mut self, marks: &mut [(FileMark, Listed)], folder: &Folder) -> io::Result<bool> {
        for index in 0..marks.len() {
            let (mut mark, file) = marks[index];
            let is_finished = match file.place {
                Place::AtPath => false,
                Place::Rotated | Place::Deleted => between(file.modified, folder.now.wall) >= WRITERS_DELAY,
            };
            let batch = Batch::read(mark.inode, mark.offset, file.length, folder.contents)?;
            let offset = batch.end(is_finished);
            if offset == mark.offset {
                continue;
            }
            let content = Some(content_before(mark.inode, offset, folder.contents)?);
            if !continues(&file, &mark, folder.contents)? {
                // It was truncated just now.
                return Ok(true);
            }
            if mark.base + mark.offset != self.position {
                // Another file's lines have come in between, and positions must keep growing.
                (mark.base, mark.start) = (self.position.saturating_sub(mark.offset), mark.offset);
            }
            let cut = self.scan(&batch, mark.base, &file, is_finished, folder);
            if cut > 0 {
                self.scanner.lose(cut, "only the first 64Ki of a line is looked at");
            }
            (marks[index].0, self.position) = (FileMark { offset, content, ..mark }, mark.base + offset);
            self.keep(marks, folder);
            if !batch.is_last {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns how many lines were too long.
    fn scan(&mut self, batch: &Batch, base: u64, file: &Listed, is_finished: bool, folder: &Folder) -> u64 {
        // A line is no younger than the last write, and nothing else about its age is known.
        let time = folder.uptime_at(file.modified).unwrap_or_default().max(self.caught_up_at);
        let mut cut = 0;
        for (text, end) in batch.lines(is_finished) {
            cut += u64::from(text.len() == MAX_LINE_BYTES);
            self.scanner.scan(&Line { position: base + end, time, text });
        }
        cut
    }

    /// Of files that have been read to their end: a deleted one would keep its disk full.
    fn let_go(&mut self, marks: &mut Marks, last_log: Option<u64>, folder: &Folder) {
        let now = folder.now.uptime;
        let has_no_writer = marks.iter().any(|(_, file)| file.place == Place::AtPath && file.length == 0);
        let mut by_age = Vec::from_iter(marks.iter().map(|(_, file)| *file));
        // What was the log until just now may still have a writer, however long that has been silent.
        by_age.sort_by_key(|file| {
            (file.place == Place::AtPath, Some(file.inode) == last_log, file.modified, file.length)
        });
        by_age.truncate(marks.len().saturating_sub(FILES_FOLLOWED));
        marks.retain(|(_, file)| !by_age.contains(file));
        marks.retain(|(_, file)| {
            if file.place != Place::Deleted {
                return true;
            }
            let (since, length) = *self.deleted.entry(file.inode).or_insert((now, file.length));
            let is_kept = now < since + WRITERS_DELAY;
            if !is_kept && (file.length > length || (has_no_writer && length > 0)) {
                self.scanner.lose(1, "it was deleted, and its writer may not have opened the new file");
            }
            is_kept
        });
        self.deleted.retain(|inode, _| marks.iter().any(|(mark, _)| mark.inode == *inode));
    }
}
