//! A log file, and what rotation does to it.

use std::{collections::BTreeSet, fmt, io};

use agent_core::logs::{Contents, Listed, Place};
use jiff::Timestamp;

/// Each file that is not empty begins with the same line.
const FIRST_LINE: &str = "started\n";
const KEPT: u8 = 3;

pub struct File {
    pub inode: u64,
    /// 0 for the log, and from 1 for the rotated ones. `None` once it is deleted.
    pub number: Option<u8>,
    pub text: String,
    modified: Timestamp,
    born: Timestamp,
}

#[derive(Default)]
pub struct Folder {
    pub files: Vec<File>,
    pub has_birth_times: bool,
    copies: u64,
    /// The inodes that the reader has hold of.
    pub held: BTreeSet<u64>,
}

impl Folder {
    pub fn get(&mut self, number: u8) -> Option<&mut File> {
        self.files.iter_mut().find(|file| file.number == Some(number))
    }

    /// Inodes are used again as soon as they are free. Not for a copy, which would be the same as a renamed file.
    pub fn create(&mut self, number: u8, text: String, now: Timestamp) {
        self.files.retain(|file| file.number.is_some() || self.held.contains(&file.inode));
        self.copies += u64::from(!text.is_empty());
        let first = if text.is_empty() { 1 } else { 100 + self.copies };
        let inode = (first..).find(|inode| self.files.iter().all(|file| file.inode != *inode)).unwrap();
        self.delete(number);
        self.files.push(File { inode, number: Some(number), text, modified: now, born: now });
    }

    pub fn append(&mut self, number: u8, line: &str, now: Timestamp) {
        if self.get(number).is_none() {
            self.create(number, String::new(), now);
        }
        let file = self.get(number).unwrap();
        file.text += if file.text.is_empty() { FIRST_LINE } else { "" };
        file.text += line;
        file.modified = now;
    }

    /// Makes room for a new first rotated file.
    pub fn shift(&mut self) {
        self.delete(KEPT);
        self.files
            .iter_mut()
            .filter_map(|file| file.number.as_mut())
            .filter(|n| **n > 0)
            .for_each(|n| *n += 1);
    }

    pub fn rename(&mut self) {
        self.shift();
        self.get(0).into_iter().for_each(|file| file.number = Some(1));
    }

    pub fn copy_to(&mut self, number: u8, now: Timestamp) {
        if let Some(text) = self.get(0).map(|file| file.text.clone()) {
            self.create(number, text, now);
        }
    }

    pub fn truncate(&mut self, now: Timestamp) {
        self.get(0).into_iter().for_each(|file| (file.text, file.modified) = (String::new(), now));
    }

    pub fn delete(&mut self, number: u8) {
        self.get(number).into_iter().for_each(|file| file.number = None);
    }

    /// How many of the files that have a name have this line.
    pub fn copies_of(&self, line: &str) -> usize {
        self.files.iter().filter(|file| file.number.is_some() && file.text.contains(line)).count()
    }

    pub fn list(&self) -> Vec<Listed> {
        let listed = |file: &File| {
            let place = match file.number {
                Some(0) => Place::AtPath,
                Some(_) => Place::Rotated,
                None => self.held.contains(&file.inode).then_some(Place::Deleted)?,
            };
            let (length, born) = (file.text.len() as u64, self.has_birth_times.then_some(file.born));
            Some(Listed { inode: file.inode, place, length, modified: file.modified, born })
        };
        self.files.iter().filter_map(listed).collect()
    }
}

/// For a trace: each file's number, inode, times in seconds of the hour, and lines.
impl fmt::Display for Folder {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        let seconds = |time: Timestamp| (time.as_millisecond() % 3_600_000) as f64 / 1000.0;
        for File { inode, number, text, modified, born } in &self.files {
            let name = number.map_or("deleted".into(), |number| format!("#{number}"));
            let lines = text.replace(FIRST_LINE, "^").replace([' ', '\n'], "");
            write!(to, "[{name} i{inode} {}-{} {lines}] ", seconds(*born), seconds(*modified))?;
        }
        Ok(())
    }
}

impl Contents for Folder {
    fn read(&self, inode: u64, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let bytes = self.files.iter().find(|file| file.inode == inode).unwrap().text.as_bytes();
        Ok(bytes[bytes.len().min(offset as usize)..bytes.len().min((offset + length) as usize)].to_vec())
    }
}
