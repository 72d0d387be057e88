//! Every line that was written, and what they amount to. It shares no code with the core.

use std::time::Duration;

use super::settings::{CLEARS, IGNORE_FIRST, Settings, Source, WINDOW};

pub struct Line {
    pub kind: char,
    pub text: String,
    pub written: Duration,
    /// The position and time that its reader gave it, as far as the agent that runs now can know.
    pub read: Option<(u64, Duration)>,
    /// It has had a pattern, the same one, ever since it was read.
    pub is_sure: bool,
    /// The Node had no room for the reader's place, so it may only be reported as lost.
    pub may_be_lost: bool,
}

#[derive(Default)]
pub struct Truth {
    pub lines: Vec<Line>,
    pub acknowledged: u64,
    pub acknowledged_at: Duration,
    /// An unread line has been destroyed in a file that the reader knew, and it has yet to say so.
    pub owes_a_loss: bool,
    /// When the lines that had been read last amounted to a failure.
    pub failed_at: Option<Duration>,
}

impl Truth {
    pub fn write(&mut self, kind: char, now: Duration) -> String {
        let text = format!("{kind} {}.", self.lines.len());
        let (read, is_sure, may_be_lost) = (None, false, false);
        self.lines.push(Line { kind, text: text.clone(), written: now, read, is_sure, may_be_lost });
        text
    }

    /// Returns whether it had been read before.
    pub fn note_read(
        &mut self,
        text: &str,
        position: u64,
        time: Duration,
        settings: &Settings,
        now: Duration,
    ) -> bool {
        let line =
            self.lines.iter_mut().find(|line| line.text == text).expect("a line of the last boot was read");
        // A new pattern need not judge what the journal had when a person looked at the node.
        let is_excused = settings.source == Source::Journal
            && line.read.is_some()
            && !line.is_sure
            && line.written <= self.acknowledged_at;
        let earlier = line.read.get_or_insert((position, time)).to_owned();
        assert_eq!(earlier.0, position, "{text} counts twice");
        assert!((line.written..=now).contains(&time), "{text} was not written at {time:?}");
        let is_again = std::mem::replace(&mut line.is_sure, settings.matches(line.kind) && !is_excused);
        is_again || earlier.1 != time
    }

    /// The Node's bookmark is all that the next agent has.
    pub fn forget_after(&mut self, position: u64, judged: &[char]) {
        for line in &mut self.lines {
            line.is_sure &= judged.contains(&line.kind);
        }
        for line in self.lines.iter_mut().filter(|line| line.read.is_some_and(|(read, _)| read > position)) {
            (line.read, line.is_sure) = (None, false);
        }
    }

    /// The lines that count at this time, in order, if the log has been read.
    pub fn counting(&self, settings: &Settings, now: Duration) -> Vec<&Line> {
        let cleared =
            self.lines.iter().filter(|line| line.kind == CLEARS).filter_map(|line| Some(line.read?.0));
        let ended = cleared.fold(self.acknowledged, u64::max);
        let counts = |line: &&Line| {
            line.read.is_some_and(|(position, time)| {
                settings.matches(line.kind)
                    && position > ended
                    && !(settings.ignores_first && time < IGNORE_FIRST)
                    && !(settings.has_window && time + WINDOW <= now)
            })
        };
        let mut lines = Vec::from_iter(self.lines.iter().filter(counts));
        lines.sort_by_key(|line| line.read);
        lines
    }

    pub fn must_fail(&self, settings: &Settings, now: Duration) -> bool {
        self.counting(settings, now).iter().filter(|line| line.is_sure).count() >= settings.count
    }

    pub fn may_fail(&self, settings: &Settings, now: Duration) -> bool {
        self.counting(settings, now).len() >= settings.count
    }
}
