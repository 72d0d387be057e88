//! Matches a log's lines against a probe's patterns. The agent, `--replay` and the check of examples share it.

use std::collections::VecDeque;
use std::str::FromStr;

use regex::bytes::{Captures, Regex, RegexBuilder};
use rules::{bookmark::digest, text::printable};

use crate::kinds::log::Log;
use crate::values::scalar;

pub const MAX_LINES: usize = 100;
/// The rest of a longer line is not looked at.
pub const MAX_LINE_BYTES: usize = 64 << 10;
pub const DEVICE_GROUP: &str = "device";
pub const PID_GROUP: &str = "pid";
pub const COMPONENT_GROUP: &str = "component";
const MAX_COMPONENT_BYTES: usize = 64;
/// Of the earlier lines that a spanning pattern sees.
pub const MAX_WINDOW_BYTES: usize = 2 * MAX_LINE_BYTES;

/// It works on bytes, and `\w`, `\d` and `\s` are ASCII as in Go. Unlike the engine of the tests on text, this one
/// keeps up with a flood.
#[derive(Clone, Debug)]
pub struct LineRegex(pub Regex);
scalar!(LineRegex, {"type": "string", "minLength": 1});

impl FromStr for LineRegex {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A block scalar ends in a line break that nobody means.
        let text = text.trim_end_matches('\n');
        if text.is_empty() {
            return Err("a regular expression cannot be empty".into());
        }
        let mut builder = RegexBuilder::new(text);
        builder.unicode(false).multi_line(true).size_limit(1 << 18).dfa_size_limit(1 << 17);
        builder.build().map(Self).map_err(|error| {
            let error = error.to_string();
            let cause = error.rsplit("error: ").next().unwrap_or_default();
            format!("`{text}` is not a usable regular expression: {cause}")
        })
    }
}

impl LineRegex {
    pub(crate) fn has_group(&self, name: &str) -> bool {
        self.0.capture_names().any(|it| it == Some(name))
    }
}

impl PartialEq for LineRegex {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

#[derive(Debug, PartialEq)]
pub enum Seen {
    /// `text` is the whole of the lines that the pattern with this index matched.
    Match { pattern: usize, text: String, subject: Option<Subject>, component: Option<String> },
    /// Without a component, every failure is.
    Cleared { component: Option<String> },
}

/// What a line is about, by a named group of its pattern.
#[derive(Debug, PartialEq)]
pub enum Subject {
    Device(String),
    /// The Btrfs that this device is part of. Its messages go by the name of any one of its devices.
    Btrfs(String),
    Process(String),
}

impl Subject {
    fn of(lines: &[u8], groups: &Captures) -> Option<Self> {
        let Some(device) = groups.name(DEVICE_GROUP) else {
            return groups.name(PID_GROUP).map(|pid| Self::Process(text(pid.as_bytes())));
        };
        let (before, name) = (text(&lines[..device.start()]), text(device.as_bytes()));
        let is_btrfs = before.ends_with("(device ") && before.contains("BTRFS");
        Some(if is_btrfs { Self::Btrfs(name) } else { Self::Device(name) })
    }
}

/// What a [`Subject::Btrfs`] is called among devices. A node may need the file system, and not that device.
pub fn btrfs_on(device: &str) -> String {
    format!("btrfs on {device}")
}

/// It is stored and shown, so it is short and printable. Names that differ stay apart.
fn component(groups: &Captures) -> Option<String> {
    let written = groups.name(COMPONENT_GROUP)?.as_bytes();
    let name = printable(&text(written), MAX_COMPONENT_BYTES);
    Some(if name.as_bytes() == written { name } else { format!("{name}#{:x}", digest(written)) })
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[derive(Clone)]
pub struct Matcher {
    /// Each with the most lines that it may span.
    patterns: Vec<(Regex, usize)>,
    cleared_by: Option<LineRegex>,
    ignore: Option<LineRegex>,
    extract: Option<LineRegex>,
    /// The latest lines that no match has used up, joined, and the length of each.
    window: Vec<u8>,
    lengths: VecDeque<usize>,
    longest_span: usize,
}

impl Matcher {
    pub fn new(log: &Log) -> Result<Self, String> {
        Self::spanning(log, log.patterns.iter().map(|pattern| pattern.span()))
    }

    pub(crate) fn spanning(log: &Log, spans: impl IntoIterator<Item = usize>) -> Result<Self, String> {
        let mut patterns = Vec::new();
        for (pattern, span) in log.patterns.iter().zip(spans) {
            let LineRegex(regex) = match span {
                1 => pattern.matches.clone(),
                // It must end in the newest line.
                _ => format!(r"(?:{})[^\n]*\z", pattern.matches.0).parse()?,
            };
            patterns.push((regex, span));
        }
        Ok(Self {
            longest_span: patterns.iter().map(|(_, span)| *span).max().unwrap_or(1),
            patterns,
            cleared_by: log.cleared_by.clone(),
            ignore: log.ignore.clone(),
            extract: log.extract.clone(),
            window: Vec::new(),
            lengths: VecDeque::new(),
        })
    }

    /// Takes the next line, without its line break.
    pub fn feed(&mut self, line: &[u8]) -> Option<Seen> {
        let line = self.select(line.strip_suffix(b"\r").unwrap_or(line))?;
        self.remember(line);
        let found = self.patterns.iter().enumerate().find_map(|(pattern, (regex, span))| {
            let lines = if *span == 1 { line } else { self.last_lines(*span) };
            let groups = regex.is_match(lines).then(|| regex.captures(lines))??;
            let before = &lines[..groups.get(0)?.start()];
            let first_line = before.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            let (subject, component) = (Subject::of(lines, &groups), component(&groups));
            Some(Seen::Match { pattern, text: text(&lines[first_line..]), subject, component })
        });
        let seen = found.or_else(|| {
            let LineRegex(regex) = self.cleared_by.as_ref().filter(|regex| regex.0.is_match(line))?;
            Some(Seen::Cleared { component: component(&regex.captures(line)?) })
        })?;
        self.window.clear();
        self.lengths.clear();
        Some(seen)
    }

    fn select<'a>(&self, line: &'a [u8]) -> Option<&'a [u8]> {
        let line = &line[..line.len().min(MAX_LINE_BYTES)];
        match &self.extract {
            _ if self.ignore.as_ref().is_some_and(|ignore| ignore.0.is_match(line)) => None,
            Some(LineRegex(extract)) => match extract.captures_len() - 1 {
                0 => extract.is_match(line).then_some(line),
                last => Some(extract.captures(line)?.get(last)?.as_bytes()),
            },
            None => Some(line),
        }
    }

    fn remember(&mut self, line: &[u8]) {
        if self.longest_span == 1 {
            return;
        }
        while self.lengths.len() == self.longest_span || self.window.len() > MAX_WINDOW_BYTES {
            self.window.drain(..self.lengths.pop_front().unwrap_or_default());
        }
        self.window.push(b'\n');
        self.window.extend_from_slice(line);
        self.lengths.push_back(line.len() + 1);
    }

    fn last_lines(&self, count: usize) -> &[u8] {
        let length: usize = self.lengths.iter().rev().take(count).sum();
        &self.window[self.window.len() - length + 1..]
    }
}
