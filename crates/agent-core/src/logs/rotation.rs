//! Works out, at each look, which files to read and from where.

use std::{cmp::Reverse, io, time::Duration};

use jiff::Timestamp;
use probe_config::matcher::MAX_LINE_BYTES;
use rules::{
    Moment,
    bookmark::{FileMark, Files},
    duration::between,
};

use super::{
    Contents, Listed, Place, Scanner,
    identity::{content_before, continues, is_copy, successor},
};

/// The files to read, the oldest first, each with how far it has been read.
pub type Marks = Vec<(FileMark, Listed)>;

/// What decides where to begin in a file that no agent has looked at in this boot.
pub struct Past {
    pub within: Option<Duration>,
    pub last_boot: Vec<FileMark>,
    /// There is a position but no mark, so part of the file has been judged and nobody knows which.
    pub has_lost_its_place: bool,
}

/// A log's folder at one moment.
pub struct Folder<'a> {
    pub listed: &'a [Listed],
    pub contents: &'a dyn Contents,
    pub now: Moment,
}

impl Folder<'_> {
    /// `None` if it was before the boot.
    pub fn uptime_at(&self, time: Timestamp) -> Option<Duration> {
        self.now.uptime.checked_sub(between(time, self.now.wall))
    }

    /// Whether it may have lines from an earlier boot. One that was marked has since been truncated.
    fn predates_boot(&self, file: &Listed, marks: &[FileMark]) -> bool {
        let born = file.born.filter(|_| marks.iter().all(|mark| mark.inode != file.inode));
        born.into_iter().chain([file.modified]).any(|time| self.uptime_at(time).is_none())
    }

    /// A mark after the last whole line of `file`.
    fn mark_end(&self, file: &Listed) -> io::Result<FileMark> {
        let from = file.length.saturating_sub(MAX_LINE_BYTES as u64);
        let last = self.contents.read(file.inode, from, file.length - from)?;
        let offset = from + memchr::memrchr(b'\n', &last).map_or(0, |end| end as u64 + 1);
        let content = Some(content_before(file.inode, offset, self.contents)?);
        Ok(FileMark { inode: file.inode, base: 0, start: offset, offset, content })
    }
}

fn is_old(file: &Listed, files: &Files) -> bool {
    file.place == Place::Rotated && Some(file.modified) <= files.old_through
}

fn mark_start(file: &Listed) -> FileMark {
    FileMark { inode: file.inode, ..FileMark::default() }
}

/// Nothing in an older file says where this boot's lines, or the window's, begin.
pub fn first_sight(past: &Past, scanner: &mut Scanner, folder: &Folder) -> io::Result<Marks> {
    let mut marks = Vec::new();
    let may_have_lines = |file: &Listed| file.length > 0 && folder.uptime_at(file.modified).is_some();
    let is_undated = |file: &Listed| file.place == Place::AtPath && file.born.is_none();
    if folder.listed.iter().any(|file| may_have_lines(file) && (past.has_lost_its_place || is_undated(file)))
    {
        scanner.lose(1, "nothing tells which of the lines that it already had are new");
    }
    let rotated = folder.listed.iter().filter(|file| file.place == Place::Rotated);
    let at_path = folder.listed.iter().filter(|file| file.place == Place::AtPath);
    // A copy has no writer, and the next copy in its place would look like late lines.
    if let Some(file) = rotated.max_by_key(|file| file.modified)
        && !is_copy(file, at_path, folder.contents)?
    {
        marks.push((folder.mark_end(file)?, *file));
    }
    let Some(file) = folder.listed.iter().find(|file| file.place == Place::AtPath) else {
        return Ok(marks);
    };
    let is_in_window = |born: Duration| past.within.is_none_or(|span| folder.now.uptime < born + span);
    let mut is_new = file.born.and_then(|born| folder.uptime_at(born)).is_some_and(is_in_window);
    for mark in past.last_boot.iter().filter(|mark| mark.inode == file.inode) {
        is_new &= !continues(file, mark, folder.contents)?;
    }
    marks.push((
        if is_new && !past.has_lost_its_place { mark_start(file) } else { folder.mark_end(file)? },
        *file,
    ));
    Ok(marks)
}

/// For each mark, the file that has its content now.
fn pair(files: &Files, folder: &Folder) -> io::Result<Vec<Option<Listed>>> {
    let mut paired = Vec::new();
    for mark in &files.marks {
        let own = folder.listed.iter().filter(|it| it.inode == mark.inode && it.place != Place::Deleted);
        paired.push(successor(mark, own.filter(|_| mark.offset > 0), folder.contents)?.copied());
    }
    // Longer marks choose first: a short one, such as a first line alone, fits many files.
    let mut rest =
        Vec::from_iter(files.marks.iter().enumerate().filter(|(index, _)| paired[*index].is_none()));
    rest.sort_by_key(|(_, mark)| Reverse(mark.offset));
    for (index, mark) in rest {
        let mut free = Vec::new();
        for file in folder.listed.iter().filter(|file| !paired.contains(&Some(**file))) {
            // Another file may begin with the same line, and what follows in it is not this mark's.
            let is_anothers = match file.place {
                _ if file.inode == mark.inode => false,
                Place::AtPath => false,
                Place::Deleted => true,
                Place::Rotated if file.length <= mark.offset => false,
                Place::Rotated => {
                    is_old(file, files) || is_copy(file, paired.iter().flatten(), folder.contents)?
                }
            };
            free.extend((!is_anothers).then_some(file));
        }
        paired[index] = successor(mark, free.into_iter(), folder.contents)?.copied();
    }
    Ok(paired)
}

/// Finds the marked files again, and marks those that have come since.
pub fn find_again(files: Files, scanner: &mut Scanner, folder: &Folder) -> io::Result<Marks> {
    let paired = pair(&files, folder)?;
    let (mut marks, mut is_unrotated, mut has_lost) = (Vec::new(), false, false);
    for (mark, file) in files.marks.iter().zip(paired) {
        let Some(file) = file else {
            has_lost |= mark.offset > 0 || folder.listed.iter().all(|file| file.inode != mark.inode);
            continue;
        };
        let is_at_path = file.place == Place::AtPath;
        let was_truncated = |log: &Listed| log.inode == mark.inode && log.place == Place::AtPath;
        if !is_at_path && folder.listed.iter().any(was_truncated) {
            scanner.lose(1, "it was copied and truncated, which loses any line that is written in between");
        }
        is_unrotated |= is_at_path && mark.offset > 0 && Some(mark) == files.marks.last();
        // It was empty when it was marked, and may have become a copy since. `newcomers` finds out.
        if mark.offset == 0 && !is_at_path {
            continue;
        }
        let content =
            mark.content.map_or_else(|| content_before(file.inode, mark.offset, folder.contents), Ok)?;
        marks.push((FileMark { inode: file.inode, content: Some(content), ..*mark }, file));
    }
    let mut newcomers = newcomers(&files, &marks, is_unrotated, folder)?;
    if let Some((mark, file)) =
        newcomers.last_mut().filter(|(_, file)| folder.predates_boot(file, &files.marks))
    {
        *mark = folder.mark_end(file)?;
        has_lost |= folder.uptime_at(file.modified).is_some();
    }
    marks.append(&mut newcomers);
    marks.sort_by_key(|(_, file)| (file.place == Place::AtPath, file.modified));
    skip_shared_lines(&mut marks, folder)?;
    has_lost |= folder.listed.iter().any(|file| {
        let is_written = file.place == Place::Rotated && file.length > 0 && !is_old(file, &files);
        let is_unmarked = marks.iter().all(|(mark, _)| mark.inode != file.inode);
        is_written && is_unmarked && folder.predates_boot(file, &files.marks)
    });
    if has_lost {
        scanner.lose(1, "it was truncated, compressed or replaced, and may have had unread lines");
    }
    Ok(marks)
}

/// Where one rotated file begins with all of another, each of their common lines is read in only one of them.
fn skip_shared_lines(marks: &mut Marks, folder: &Folder) -> io::Result<()> {
    let mut by_length = Vec::from_iter(marks.iter_mut().filter(|(_, file)| file.place != Place::AtPath));
    by_length.sort_by_key(|(_, file)| file.length);
    while let Some(((mark, file), shorter)) = by_length.pop().map(|longest| (longest, &mut by_length)) {
        for (copy_mark, copy) in shorter.iter_mut().map(|it| &mut **it) {
            let has_unread = mark.offset < copy.length || copy_mark.offset < copy.length;
            if !has_unread || !is_copy(copy, [&*file].into_iter(), folder.contents)? {
                continue;
            }
            if mark.offset < copy_mark.offset {
                *mark = FileMark { inode: file.inode, base: 0, start: copy_mark.offset, ..*copy_mark };
            }
            if copy_mark.offset < copy.length {
                *copy_mark = folder.mark_end(copy)?;
            }
        }
    }
    Ok(())
}

/// The unmarked files that have unread lines, the oldest first: what the log was between two rotations, and what it
/// is now.
fn newcomers(
    files: &Files,
    marks: &[(FileMark, Listed)],
    is_unrotated: bool,
    folder: &Folder,
) -> io::Result<Marks> {
    let is_unmarked = |file: &&Listed| marks.iter().all(|(mark, _)| mark.inode != file.inode);
    let was_empty =
        |file: &Listed| files.marks.iter().any(|mark| mark.inode == file.inode && mark.offset == 0);
    let is_recent = |file: &&Listed| match file.place {
        Place::AtPath => false,
        _ if was_empty(file) => true,
        Place::Rotated => !is_old(file, files) && !folder.predates_boot(file, &files.marks),
        Place::Deleted => false,
    };
    let mut candidates = Vec::from_iter(folder.listed.iter().filter(is_unmarked).filter(is_recent));
    // The last of equal files is read. If one has been the log, a writer may still have it open.
    candidates.sort_by_key(|file| (file.length, files.marks.iter().any(|mark| mark.inode == file.inode)));
    let mut found = Vec::new();
    for (index, file) in candidates.iter().enumerate() {
        // Of two equal files one is read, and the other becomes an old one.
        let is_passed_by = |other: &Listed| {
            let is_unread = other.place == Place::Deleted && !candidates.contains(&other);
            candidates[..index].contains(&other)
                || (is_unmarked(&other) && (is_unread || (was_empty(file) && is_old(other, files))))
        };
        let others = folder.listed.iter().filter(|other| !is_passed_by(other));
        if is_copy(file, others, folder.contents)? {
            continue;
        }
        // A log that was copied, truncated and begun with the same line leaves two files that continue one mark.
        let mut start = (!is_unrotated || was_empty(file)).then(|| mark_start(file));
        for mark in files.marks.iter().filter(|mark| mark.offset > 0) {
            if start.is_none_or(|start| start.offset < mark.offset) && continues(file, mark, folder.contents)?
            {
                start = Some(FileMark { inode: file.inode, base: 0, start: mark.offset, ..*mark });
            }
        }
        found.extend(start.map(|mark| (mark, **file)));
    }
    found.sort_by_key(|(_, file)| file.modified);
    let at_path = folder.listed.iter().filter(is_unmarked).find(|file| file.place == Place::AtPath);
    found.extend(at_path.map(|file| (mark_start(file), *file)));
    Ok(found)
}
