//! Gives each line of a journal a position that is the same however often, and from whichever file, it is read.
//!
//! `journalctl --flush` copies entries to other files under other cursors, but keeps their time and their text. Many
//! lines can have one time, and equal ones among them are still several lines.

use std::collections::BTreeMap;

use rules::bookmark::digest;

/// Lines that journald stored at one instant get the positions after it. Acknowledgements store the result.
const POSITIONS_PER_MICROSECOND: u64 = 1024;

#[derive(Default)]
pub struct Numbering {
    position: u64,
    /// The latest instant, and the cursor of its first entry.
    instant: Option<(u64, String)>,
    /// The digest of each entry of that instant that has been numbered, and how many there were of it.
    numbered: BTreeMap<u32, u32>,
    /// The same for what this run of journalctl has shown, by the series of files that it was in.
    shown: BTreeMap<(u32, u32), u32>,
}

impl Numbering {
    /// The cursor at which another run of journalctl is to begin, which then shows the latest instant again.
    pub fn restart(&mut self) -> Option<&str> {
        self.shown.clear();
        self.instant.as_ref().map(|(_, cursor)| cursor.as_str())
    }

    /// Takes an entry, with its time since the boot. `false` if it has been seen before.
    pub fn is_new(&mut self, micros: u64, cursor: &str, message: &[u8]) -> bool {
        match &self.instant {
            Some((latest, _)) if micros < *latest => return false,
            Some((latest, _)) if micros == *latest => {}
            _ => {
                self.instant = Some((micros, cursor.to_owned()));
                self.numbered.clear();
                self.shown.clear();
            }
        }
        // A cursor begins with the ID that the files of one series share.
        let (series, text) = (digest(cursor.split(';').next().unwrap_or_default()), digest(message));
        let shown = self.shown.entry((series, text)).or_default();
        *shown += 1;
        let numbered = self.numbered.entry(text).or_default();
        let is_new = *shown > *numbered;
        *numbered += u32::from(is_new);
        is_new
    }

    /// The first position at this time since the boot.
    pub fn position_at(micros: u64) -> u64 {
        micros.saturating_mul(POSITIONS_PER_MICROSECOND)
    }

    /// For each line of the new entry in turn.
    pub fn next_position(&mut self) -> u64 {
        let micros = self.instant.as_ref().map_or(0, |(micros, _)| *micros);
        self.position = self.position.saturating_add(1).max(Self::position_at(micros));
        self.position
    }
}
