//! The host's processes and their threads, as folders of its /proc. Everything here blocks.

use std::fs;
use std::path::{Path, PathBuf};

use super::mounts::HIDDEN_PROC_ADVICE;
use super::root::Host;
use crate::probes::outcome::Problem;

pub fn obscured() -> Problem {
    Problem::unknown("Obscured", format!("some processes are hidden; {HIDDEN_PROC_ADVICE}"))
}

/// All of them, or a problem if some are hidden.
pub fn processes(host: &Host) -> Result<impl Iterator<Item = PathBuf> + use<>, Problem> {
    let proc = host.local(Path::new("/proc"));
    fs::read(proc.join("1/comm")).map(|_| numbered(&proc)).map_err(|_| obscured())
}

pub fn threads(process: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    numbered(&process.join("task"))
}

/// The entries of a folder whose names are numbers. None if it cannot be read.
pub fn numbered(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|it| it.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit)).map(|it| it.path())
}

/// The letter that `ps` shows, or `None` if the task has ended.
pub fn state(task: &Path) -> Option<u8> {
    // It follows the name, which is in brackets and may itself hold any.
    let stat = fs::read(task.join("stat")).ok()?;
    stat.rsplit(|&byte| byte == b')').next()?.get(1).copied()
}

/// The process, or one of its threads if the main one has exited. `None` for a zombie.
pub fn live_task(process: &Path) -> Option<PathBuf> {
    let is_live = |task: &PathBuf| state(task).is_some_and(|state| !matches!(state, b'Z' | b'X'));
    Some(process.to_owned()).filter(is_live).or_else(|| threads(process).find(is_live))
}
