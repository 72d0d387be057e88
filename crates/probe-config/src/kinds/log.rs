use std::fmt::{self, Display};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::matcher::{COMPONENT_GROUP, DEVICE_GROUP, LineRegex, MAX_LINES, Matcher, PID_GROUP, Seen};
use crate::threshold::Threshold;
use crate::values::{Count, HostPath, Name, Reason, Span, scalar};

const MAX_PATTERNS: usize = 100;

/// Passes until a line of a log matches a pattern.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Log {
    /// `kernel`, `journal`, or the path of a file.
    pub from: Origin,
    /// With `journal`: only what this unit wrote, and what systemd says of it.
    pub unit: Option<Name>,
    /// With `journal`: only entries with this tag, as for `journalctl -t`.
    pub identifier: Option<Name>,
    /// What to look for. The first that matches a line gives the reason.
    #[schemars(length(min = 1))]
    pub patterns: Vec<Pattern>,
    /// How many matches make a failure; 1 if omitted.
    pub count: Option<Count>,
    /// The sliding window in which they must fall; the whole boot if omitted.
    pub within: Option<Span>,
    /// Matches this soon after the boot do not count.
    pub ignore_first: Option<Span>,
    /// A line that matches this ends the failure, and the count starts again. With a group `component`, it ends only
    /// the matches whose group of that name has the same text.
    pub cleared_by: Option<LineRegex>,
    /// Lines that match this are skipped.
    pub ignore: Option<LineRegex>,
    /// Lines that do not match this are skipped. If it has groups, patterns see only the last.
    pub extract: Option<LineRegex>,
    /// A match with a group `device` or `pid` counts only if that is the node's own, and not a pod's.
    #[serde(default)]
    pub except_pods: bool,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Pattern {
    /// A regular expression. With `\n` in it, it spans lines.
    pub matches: LineRegex,
    /// The condition's reason; LogMatched if omitted.
    pub reason: Option<Reason>,
    /// The most lines that a match may span; 10 if it has `\n` or `(?s)` or an example has several, else 1.
    pub lines: Option<Count>,
    /// Texts that it must match, or the probe is refused.
    #[serde(default)]
    pub examples: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Kernel,
    Journal,
    File(HostPath),
}
scalar!(Origin, {"type": "string", "pattern": "^(kernel$|journal$|/)", "examples": ["kernel", "journal"]});

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "kernel" => Ok(Self::Kernel),
            "journal" => Ok(Self::Journal),
            "/dev/kmsg" | "/proc/kmsg" => Err(format!("for `{text}`, write `from: kernel`")),
            path if path.starts_with('/') => path.parse().map(Self::File),
            other => Err(format!("`{other}` is no log; write kernel, journal, or a path that begins with /")),
        }
    }
}

impl Validate for Log {
    fn validate(&self) -> Result<(), String> {
        if (self.unit.is_some() || self.identifier.is_some()) && self.from != Origin::Journal {
            return Err("`unit` and `identifier` need `from: journal`".into());
        }
        if !(1..=MAX_PATTERNS).contains(&self.patterns.len()) {
            return Err(format!(
                "`patterns` must list 1 to {MAX_PATTERNS}, as in [{{matches: 'I/O error'}}]"
            ));
        }
        let has_group = |name| self.patterns.iter().any(|pattern| pattern.matches.has_group(name));
        if self.cleared_by.as_ref().is_some_and(|it| it.has_group(COMPONENT_GROUP))
            && !has_group(COMPONENT_GROUP)
        {
            return Err(format!(
                "`clearedBy` has a group (?P<{COMPONENT_GROUP}>...), so it ends nothing unless a pattern has one too"
            ));
        }
        if self.except_pods && !has_group(DEVICE_GROUP) && !has_group(PID_GROUP) {
            return Err(format!(
                "`exceptPods` needs a pattern with a group (?P<{DEVICE_GROUP}>...) or (?P<{PID_GROUP}>...)"
            ));
        }
        for (index, pattern) in self.patterns.iter().enumerate() {
            self.try_out(pattern).map_err(|fault| format!("patterns[{index}] {fault}"))?;
        }
        self.threshold().validate()
    }
}

impl Log {
    pub fn threshold(&self) -> Threshold {
        Threshold::new(self.count, self.within, self.ignore_first)
    }

    /// Gives each example to the very code that reads the log.
    fn try_out(&self, pattern: &Pattern) -> Result<(), String> {
        if pattern.span() > MAX_LINES {
            return Err(format!("spans more than the limit of {MAX_LINES} lines"));
        }
        if pattern.matches.0.is_match(b"x") && pattern.matches.0.is_match(b"") {
            return Err("matches every line; is there a stray `|` or `*`?".into());
        }
        let alone =
            Self { patterns: vec![Pattern { examples: Vec::new(), ..pattern.clone() }], ..self.clone() };
        let fresh = Matcher::spanning(&alone, [pattern.span()])?;
        let misses = |example: &&String| {
            let mut matcher = fresh.clone();
            !example.lines().any(|line| matches!(matcher.feed(line.as_bytes()), Some(Seen::Match { .. })))
        };
        match pattern.examples.iter().find(misses) {
            Some(example) => Err(format!("`{}` does not match its example `{example}`", pattern.matches.0)),
            None => Ok(()),
        }
    }
}

/// What is read. Its digest is stored, so the wording must not change.
impl Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.from {
            Origin::Kernel => f.write_str("the kernel's log"),
            Origin::Journal => f.write_str("the journal"),
            Origin::File(path) => path.fmt(f),
        }?;
        self.unit.iter().chain(&self.identifier).try_for_each(|name| write!(f, " of {name}"))
    }
}

impl Pattern {
    pub fn reason(&self) -> &str {
        self.reason.as_ref().map_or("LogMatched", |reason| &reason.0)
    }

    /// The most lines that a match may cover.
    pub fn span(&self) -> usize {
        let spans = ["\\n", "\n", "(?s"].iter().any(|sign| self.matches.0.as_str().contains(sign))
            || self.examples.iter().any(|example| example.lines().count() > 1);
        self.lines.map_or(if spans { 10 } else { 1 }, |lines| lines.0 as usize)
    }
}
