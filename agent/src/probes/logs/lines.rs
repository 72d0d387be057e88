//! Lines from a log, in bounded memory.

use std::io::{self, BufRead};

/// Keeps a half-written line until the rest comes.
pub struct Splitter {
    line: Vec<u8>,
    limit: usize,
    line_break: u8,
    is_whole: bool,
    /// Whether the line was longer than the limit, and is only its start.
    pub is_cut: bool,
}

impl Splitter {
    pub fn new(limit: usize) -> Self {
        Self::at(b'\n', limit)
    }

    pub fn at(line_break: u8, limit: usize) -> Self {
        Self { line: Vec::new(), limit, line_break, is_whole: false, is_cut: false }
    }

    /// Reads on to the next line break. `false` if there is none yet.
    pub fn advance(&mut self, from: &mut dyn BufRead) -> io::Result<bool> {
        if std::mem::take(&mut self.is_whole) {
            self.line.clear();
            self.is_cut = false;
        }
        while let buffer @ [_, ..] = from.fill_buf()? {
            let end = memchr::memchr(self.line_break, buffer);
            let mut part = &buffer[..end.unwrap_or(buffer.len())];
            let taken = part.len() + usize::from(end.is_some());
            // A writer that does not append leaves a hole after a truncation.
            while let ([], [0, rest @ ..]) = (&self.line[..], part) {
                part = rest;
            }
            let room = self.limit - self.line.len();
            self.is_cut |= part.len() > room;
            self.line.extend_from_slice(&part[..part.len().min(room)]);
            from.consume(taken);
            if end.is_some() {
                self.is_whole = true;
                break;
            }
        }
        Ok(self.is_whole)
    }

    pub fn line(&self) -> &[u8] {
        &self.line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_joined_across_reads_and_cut_at_the_limit() {
        let (mut splitter, mut seen) = (Splitter::new(4), Vec::new());
        for mut chunk in [&b"\0\0a"[..], b"b\n\nlong", b"er\nc\nd"] {
            while splitter.advance(&mut chunk).unwrap() {
                seen.push(format!("{} {}", splitter.line().escape_ascii(), splitter.is_cut));
            }
        }
        assert_eq!(seen, ["ab false", " false", "long true", "c false"]);
        assert_eq!(splitter.line(), b"d");
    }
}
