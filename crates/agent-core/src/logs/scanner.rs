//! Applies one probe's patterns to a log's lines, and keeps what they find until it is reported.

use std::time::Duration;

use probe_config::{
    kinds::log::Log,
    matcher::{Matcher, Seen, Subject},
};
use rules::text::printable;

use super::Found;
use crate::probes::MAX_MESSAGE_BYTES;

/// The agent quotes what it has matched, and must not match that again.
pub const OWN_TAG: &str = "node-readiness-agent";

pub struct Line<'a> {
    pub position: u64,
    /// Since the boot.
    pub time: Duration,
    pub text: &'a [u8],
}

type IsTheNodes = Box<dyn FnMut(&Subject) -> bool + Send>;

pub struct Scanner {
    matcher: Matcher,
    /// `None` without `exceptPods`.
    is_the_nodes: Option<IsTheNodes>,
    /// Lines up to here are only the start of what a pattern of several lines may match.
    judged: u64,
    /// Of the last line.
    position: u64,
    pub found: Vec<Found>,
}

impl Scanner {
    /// It reports only the lines after `judged`.
    pub fn new(log: &Log, judged: u64, is_the_nodes: IsTheNodes) -> Result<Self, String> {
        let is_the_nodes = log.except_pods.then_some(is_the_nodes);
        Ok(Self { matcher: Matcher::new(log)?, is_the_nodes, judged, position: 0, found: Vec::new() })
    }

    /// How far the log has been judged.
    pub fn position(&self) -> u64 {
        self.position.max(self.judged)
    }

    /// A line that comes again under the same position is skipped.
    pub fn scan(&mut self, &Line { position, time, text: line }: &Line) {
        if position <= self.position {
            return;
        }
        self.position = position;
        let Some(seen) = self.matcher.feed(line).filter(|_| position > self.judged) else { return };
        // syslog copies the agent's own entries into files.
        if memchr::memmem::find(line, format!("{OWN_TAG}[").as_bytes()).is_some() {
            return;
        }
        self.found.push(match (seen, &mut self.is_the_nodes) {
            (Seen::Cleared { component }, _) => Found::Cleared { position, component },
            (Seen::Match { pattern, text, subject, component }, is_the_nodes) => {
                if subject.zip(is_the_nodes.as_mut()).is_some_and(|(subject, is_own)| !is_own(&subject)) {
                    return;
                }
                Found::Match { pattern, position, time, text: printable(&text, MAX_MESSAGE_BYTES), component }
            }
        });
    }

    pub fn lose(&mut self, count: u64, why: impl Into<String>) {
        self.found.push(Found::Lost { count, why: why.into() });
    }
}
