//! A journal, and a journalctl that follows it.

use std::time::Duration;

use agent_core::logs::{Line, Numbering, Scanner};

#[derive(Default)]
pub struct Journal {
    /// With their time in microseconds, which several may share.
    pub entries: Vec<(u64, String)>,
    /// A flush copies them all to other files, under other cursors.
    pub flushes: u32,
}

#[derive(Default)]
pub struct Follower {
    numbering: Numbering,
    /// The time of the last entry that it has shown, how many it has shown of that time, and from which files.
    at: (u64, usize),
    flushes: u32,
}

impl Follower {
    /// journalctl has died, and is started again at the cursor.
    pub fn restart(&mut self) {
        let micros =
            self.numbering.restart().map(|cursor| cursor.rsplit('=').next().unwrap().parse().unwrap());
        self.at = (micros.unwrap_or(0), 0);
    }

    pub fn read(&mut self, journal: &Journal, scanner: &mut Scanner) {
        if std::mem::replace(&mut self.flushes, journal.flushes) != journal.flushes {
            // It shows the new files from their start, or finds its place in them by the time alone.
            self.at = (if journal.flushes % 2 == 1 { 0 } else { self.at.0 }, 0);
        }
        let from = journal.entries.partition_point(|(micros, _)| *micros < self.at.0);
        let shown =
            journal.entries[from..].iter().take(self.at.1).filter(|(micros, _)| *micros == self.at.0).count();
        for (micros, text) in &journal.entries[from + shown..] {
            self.at = (*micros, if *micros == self.at.0 { self.at.1 + 1 } else { 1 });
            if self.numbering.is_new(*micros, &format!("s={};m={micros}", self.flushes), text.as_bytes()) {
                let (position, time) = (self.numbering.next_position(), Duration::from_micros(*micros));
                scanner.scan(&Line { position, time, text: text.as_bytes() });
            }
        }
    }
}
