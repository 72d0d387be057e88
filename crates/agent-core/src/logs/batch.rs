//! A piece of a log file, and its lines.

use std::io;

use probe_config::matcher::MAX_LINE_BYTES;

use super::Contents;

/// How much is read between two reports. It has room for the longest line.
const BATCH_BYTES: u64 = 4 * MAX_LINE_BYTES as u64;

pub struct Batch {
    bytes: Vec<u8>,
    offset: u64,
    /// It begins in a line that was too long, and has been judged by its start.
    begins_in_a_line: bool,
    /// It reaches as far as was asked.
    pub is_last: bool,
}

impl Batch {
    pub fn read(inode: u64, offset: u64, limit: u64, contents: &dyn Contents) -> io::Result<Self> {
        let length = limit.saturating_sub(offset);
        let before = contents.read(inode, offset.saturating_sub(1), offset.min(length).min(1))?;
        let bytes = contents.read(inode, offset, length.min(BATCH_BYTES))?;
        let begins_in_a_line = !matches!(before[..], [] | [b'\n' | 0]);
        Ok(Self { bytes, offset, begins_in_a_line, is_last: length <= BATCH_BYTES })
    }

    /// Each line, with the offset of its end. One without a line break counts only if the file `is_finished`.
    pub fn lines(&self, is_finished: bool) -> impl Iterator<Item = (&[u8], u64)> {
        let (mut at, end) = (0, (self.end(is_finished) - self.offset) as usize);
        let mut is_judged = self.begins_in_a_line;
        std::iter::from_fn(move || {
            loop {
                // A writer that does not append leaves a hole after a truncation.
                at += self.bytes[at..end].iter().position(|byte| *byte != 0)?;
                let (start, rest) = (at, &self.bytes[at..end]);
                let length = memchr::memchr(b'\n', rest);
                at += length.map_or(rest.len(), |length| length + 1);
                let length = length.unwrap_or(rest.len());
                let line_end = if length < MAX_LINE_BYTES { at } else { start + MAX_LINE_BYTES };
                if !std::mem::take(&mut is_judged) {
                    return Some((&rest[..length.min(MAX_LINE_BYTES)], self.offset + line_end as u64));
                }
            }
        })
    }

    /// The offset up to which it can be judged.
    pub fn end(&self, is_finished: bool) -> u64 {
        let whole = memchr::memrchr(b'\n', &self.bytes).map_or(0, |end| end + 1);
        let whole = whole + self.bytes[whole..].iter().take_while(|byte| **byte == 0).count();
        let takes_rest = (is_finished && self.is_last) || self.bytes.len() - whole >= MAX_LINE_BYTES;
        self.offset + if takes_rest { self.bytes.len() } else { whole } as u64
    }
}
