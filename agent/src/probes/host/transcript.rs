//! What a test prints: each line goes to the journal as it comes, and the end of it into the condition.

use std::time::Duration;

use agent_core::probes::MAX_MESSAGE_BYTES;
use rules::text::{printable, printable_end};
use tracing::{info, warn};

use crate::probes::outcome::{Outcome, Problem};

/// By default journald drops what a service logs beyond 10,000 entries in 30 s.
const MAX_LINES: usize = 5000;
const MAX_BYTES: usize = 1 << 20;
/// A longer line takes several entries.
const LINE_BYTES: usize = 4096;
/// A flood is slowed down, or the queue in front of the journal would lose some of it.
const LINES_AT_ONCE: usize = 16;
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Transcript {
    condition: String,
    /// The line that has not ended yet.
    line: Vec<u8>,
    /// The last [`LINE_BYTES`].
    end: Vec<u8>,
    lines: usize,
    bytes: usize,
}

impl Transcript {
    pub fn new(condition: &str) -> Self {
        Self { condition: condition.into(), ..Self::default() }
    }

    pub async fn take(&mut self, output: &[u8]) {
        self.end.extend(output);
        self.end.drain(..self.end.len().saturating_sub(LINE_BYTES));
        for &byte in output {
            if self.is_full() {
                return;
            }
            // A progress bar ends its lines with a carriage return.
            let ends_line = matches!(byte, b'\n' | b'\r');
            let begins_character = byte & 0xc0 != 0x80 || self.line.len() > LINE_BYTES + 4;
            if (ends_line || (self.line.len() >= LINE_BYTES && begins_character)) && self.log_line() {
                tokio::time::sleep(PAUSE).await;
            }
            self.line.extend((!ends_line).then_some(byte));
        }
    }

    /// Adds the end of the output to the message of `outcome`, and starts afresh.
    pub fn close(&mut self, outcome: Outcome) -> Outcome {
        self.log_line();
        let (condition, end) = (self.condition.as_str(), String::from_utf8_lossy(&self.end));
        if self.is_full() {
            let end = printable(&end, usize::MAX);
            warn!(
                condition,
                reason = "TestOutput",
                "the output is past the limit of {MAX_LINES} lines or 1Mi; it ends: {end}"
            );
        }
        let with_end = |message: String| match printable_end(
            &end,
            MAX_MESSAGE_BYTES.saturating_sub(message.len() + 2),
        ) {
            end if end.is_empty() => message,
            end => format!("{message}: {end}"),
        };
        let outcome = outcome.map(with_end).map_err(|it| Problem { message: with_end(it.message), ..it });
        *self = Self::new(condition);
        outcome
    }

    fn is_full(&self) -> bool {
        self.lines >= MAX_LINES || self.bytes >= MAX_BYTES
    }

    /// Returns whether it is time for a pause.
    fn log_line(&mut self) -> bool {
        let line = printable(&String::from_utf8_lossy(&std::mem::take(&mut self.line)), usize::MAX);
        if line.is_empty() || self.is_full() {
            return false;
        }
        info!(condition = self.condition, reason = "TestOutput", "{line}");
        (self.lines, self.bytes) = (self.lines + 1, self.bytes + line.len());
        self.lines.is_multiple_of(LINES_AT_ONCE)
    }
}
