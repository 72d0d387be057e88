//! Which of the files in a log's folder are the log, and which of them have been read before.
//!
//! A file is known by its content up to where it was read. Names, inodes and dates are only hints.

use std::{cmp::Reverse, io};

use jiff::Timestamp;
use rules::bookmark::{FileMark, digest};

/// How much of a file's start, and of what precedes an offset, tells it from another.
const SAMPLE_BYTES: u64 = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listed {
    pub inode: u64,
    pub place: Place,
    pub length: u64,
    pub modified: Timestamp,
    /// `None` if its file system does not say.
    pub born: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The probe's path leads to it.
    AtPath,
    /// It has the name of a rotated file, or has been moved since it was last read.
    Rotated,
    /// It has been deleted since it was last read, and the host still has hold of it.
    Deleted,
}

pub trait Contents {
    /// Up to `length` bytes of a listed file. Fewer if it ends sooner.
    fn read(&self, inode: u64, offset: u64, length: u64) -> io::Result<Vec<u8>>;
}

/// Whether `name` is what rotating the log `of` makes: `app.log.1`, `app.log-20260101`, `app.log.old` or
/// `app-2026-01-01.log`. But `app-2.log` may be another program's log, and `app.log.2.gz` cannot be read.
pub fn is_rotation_of(name: &str, of: &str) -> bool {
    let is_stamp = |text: &str, digits: usize| {
        text.starts_with(['.', '-', '_'])
            && text.bytes().all(|byte| byte.is_ascii_digit() || b".-_:TZ".contains(&byte))
            && text.bytes().filter(u8::is_ascii_digit).count() >= digits
    };
    let (stem, ending) = of.split_at(of.rfind('.').unwrap_or(of.len()));
    let inserted = name.strip_prefix(stem).and_then(|rest| rest.strip_suffix(ending));
    name.strip_prefix(of).is_some_and(|added| added == ".old" || is_stamp(added, 1))
        || inserted.is_some_and(|inserted| is_stamp(inserted, 6))
}

/// What [`FileMark::content`] is at this offset.
pub(super) fn content_before(inode: u64, offset: u64, contents: &dyn Contents) -> io::Result<u32> {
    let length = offset.min(SAMPLE_BYTES);
    let mut sample = contents.read(inode, 0, length)?;
    sample.extend(contents.read(inode, offset - length, length)?);
    Ok(digest(sample))
}

/// Whether `file` begins with what had been read when `mark` was made.
pub(super) fn continues(file: &Listed, mark: &FileMark, contents: &dyn Contents) -> io::Result<bool> {
    Ok(match mark.content.filter(|_| mark.offset > 0) {
        _ if file.length < mark.offset => false,
        Some(content) => content_before(file.inode, mark.offset, contents)? == content,
        None => file.inode == mark.inode,
    })
}

/// The one among `files` in which to read on from `mark`: the longest, and of those the likeliest.
pub(super) fn successor<'a>(
    mark: &FileMark,
    files: impl Iterator<Item = &'a Listed>,
    contents: &dyn Contents,
) -> io::Result<Option<&'a Listed>> {
    let mut files = Vec::from_iter(files);
    files.sort_by_key(|file| {
        Reverse((file.length, file.place == Place::AtPath, file.place != Place::Deleted))
    });
    for file in files {
        if continues(file, mark, contents)? {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// Whether one of `others` begins with all that `file` has.
pub(super) fn is_copy<'a>(
    file: &Listed,
    others: impl Iterator<Item = &'a Listed>,
    contents: &dyn Contents,
) -> io::Result<bool> {
    let content = Some(content_before(file.inode, file.length, contents)?);
    let whole = FileMark { offset: file.length, content, ..FileMark::default() };
    let others = others.filter(|other| other.inode != file.inode);
    Ok(file.length > 0 && successor(&whole, others, contents)?.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_that_rotation_makes_are_told_from_other_logs() {
        for name in ["app.log.1", "app.log-20260101", "app.log.old", "app-2026-01-01T10-00-00.000.log"] {
            assert!(is_rotation_of(name, "app.log"), "{name}");
        }
        for name in ["app.log", "app-2.log", "app-error.log", "app.log.2.gz", "app.log1", "app.log.swp"] {
            assert!(!is_rotation_of(name, "app.log"), "{name}");
        }
        assert!(is_rotation_of("messages-20260101", "messages") && !is_rotation_of("sda.1", "sd"));
    }
}
