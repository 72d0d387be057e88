//! Evidence that a quiet journal is quiet because nothing is logged. Everything here blocks.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use agent_core::logs::{OWN_TAG, Progress};

use super::journal_stream::Pulse;
use super::journalctl::{Journal, failed};
use crate::probes::host::clock::monotonic;
use crate::probes::host::handle::Handle;
use crate::probes::host::mounts::MountTable;
use crate::probes::host::root::{Host, is_absent};
use crate::probes::host::{takes_writes, tasks};
use crate::probes::outcome::{Problem, cause};

/// An entry that is this old has been read, or else the reader is behind.
pub const LONGEST_LAG: Duration = Duration::from_secs(30);
/// Where a journal file's header has the number of its last entry.
const LAST_ENTRY_AT: u64 = 160;
/// journald announces an entry within a quarter of a second.
const TIME_TO_WAKE: Duration = Duration::from_secs(1);
/// A journal file grows in steps of this size.
const GROWTH_BYTES: u64 = 8 << 20;

/// A journalctl with `--follow`, as last looked at.
#[derive(Clone)]
pub struct Follower {
    journal: Journal,
    pid: i32,
    pulse: Arc<Pulse>,
    /// The time of the latest entry that it had shown at the last look.
    seen: u64,
    sample: Option<Sample>,
}

impl Follower {
    pub fn new(journal: Journal, pulse: Arc<Pulse>, pid: i32) -> Self {
        Self { seen: pulse.latest.load(Ordering::Relaxed), journal, pid, pulse, sample: None }
    }

    /// It has failed if it is stopped, hangs, or has slept through an entry.
    pub fn look(&mut self, host: &Host) -> Progress {
        let steps = self.pulse.steps.load(Ordering::Relaxed);
        if !steps.is_multiple_of(2) {
            std::thread::sleep(TIME_TO_WAKE);
            if self.pulse.steps.load(Ordering::Relaxed) == steps {
                let message =
                    "finding out whose disk or process a line is about does not end; is a file system hung?";
                return Progress::Waiting(Problem::unknown("Timeout", message));
            }
        }
        let now = Sample::take(&self.journal, self.pid);
        let before_an_entry = self.sample.replace(now).filter(|last| last.stored != now.stored);
        let has_overslept = before_an_entry.is_some_and(|last| last.switches == now.switches);
        if now.state != b'R' && (now.state != b'S' || has_overslept) {
            std::thread::sleep(TIME_TO_WAKE);
            let later = Sample::take(&self.journal, self.pid);
            if later.switches == now.switches && later.state != b'R' {
                return Progress::Failed(failed("it had stopped reading"));
            }
        }
        let latest = self.pulse.latest.load(Ordering::Relaxed);
        let has_read_on = std::mem::replace(&mut self.seen, latest) != latest;
        // A namespace that has never had an entry for these probes is no reason to doubt them.
        let is_of_no_concern = latest == 0 && !self.journal.namespace.is_empty();
        if has_read_on && Duration::from_micros(latest) + LONGEST_LAG < monotonic() {
            Progress::Behind
        } else if before_an_entry.is_some() || is_of_no_concern {
            Progress::CaughtUp
        } else {
            ask_journald(host, &self.journal).map_or_else(Progress::Waiting, |()| Progress::CaughtUp)
        }
    }
}

/// A journal and the journalctl that follows it, at one moment.
#[derive(Clone, Copy)]
struct Sample {
    stored: u64,
    /// How often journalctl has left a processor.
    switches: u64,
    /// As in `ps`.
    state: u8,
}

impl Sample {
    fn take(journal: &Journal, pid: i32) -> Self {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let field = |name: &str| status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
        let counts = ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"].map(field);
        let switches = counts.iter().filter_map(|count| (*count)?.parse::<u64>().ok()).sum();
        Self {
            stored: stored(journal),
            switches,
            state: field("State:").and_then(|state| state.bytes().next()).unwrap_or(b'S'),
        }
    }
}

/// A number that changes with each entry that is stored.
fn stored(journal: &Journal) -> u64 {
    let files = journal.folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let is_active = |name: &str| name.ends_with(".journal") && !name.contains('@');
    let last_entry = |path: &Path| {
        let bytes = Handle::of(path).ok()?.0.read(LAST_ENTRY_AT, 8).ok()?;
        Some(u64::from_le_bytes(bytes.try_into().ok()?))
    };
    let active = files.filter(|path| path.file_name().is_some_and(|name| is_active(&name.to_string_lossy())));
    active.filter_map(|path| last_entry(&path)).fold(0, u64::wrapping_add)
}

/// Whether a signal has stopped this child.
pub fn is_stopped(pid: i32) -> bool {
    matches!(tasks::state(format!("/proc/{pid}").as_ref()), Some(b'T' | b't'))
}

/// Whether journald takes entries, and stores them.
///
/// A disk that is full or read-only proves nothing, since journald may have room in its file or move to /run. So
/// then, and only then, it is given an entry to store.
pub fn ask_journald(host: &Host, journal: &Journal) -> Result<(), Problem> {
    // A namespace's entry might land in another folder than the one that `journal` stands for.
    let mut folders = journal.folders.iter().filter(|_| journal.namespace.is_empty());
    let Some(trouble) = folders.find_map(|folder| disk_trouble(host, folder)) else {
        return send(host, journal, "");
    };
    let before = stored(journal);
    // The tag, no unit, the priority of an error, which hardly any MaxLevelStore= drops, and four switches.
    send(host, journal, &format!("{OWN_TAG}\n\n3\n0\n0\n0\n0\n{trouble}; testing the journal\n"))?;
    match stored(journal) == before {
        true => Err(Problem::unknown("NoJournal", format!("systemd-journald stores nothing: {trouble}"))),
        false => Ok(()),
    }
}

fn disk_trouble(host: &Host, local: &Path) -> Option<String> {
    let folder = Path::new("/").join(local.strip_prefix(host.root()).ok()?);
    let is_full = rustix::fs::statvfs(local).is_ok_and(|disk| {
        disk.f_bavail.saturating_mul(disk.f_frsize) < GROWTH_BYTES || (disk.f_files > 0 && disk.f_favail == 0)
    });
    // The agent's own view of it is read-only in any case.
    let is_read_only = || {
        let table = MountTable::of_host(host).ok();
        let mount = table.as_ref().and_then(|table| table.containing(&folder));
        mount.is_some_and(|mount| !mount.writable || takes_writes::has_stopped(host, mount, local))
    };
    let state = if is_full { "is full" } else { is_read_only().then_some("takes no writes")? };
    Some(format!("the file system of {} {state}", folder.parent()?.display()))
}

/// Returns once journald has dealt with `text` and closed the connection. An empty one logs nothing.
fn send(host: &Host, journal: &Journal, text: &str) -> Result<(), Problem> {
    let dot = if journal.namespace.is_empty() { "" } else { "." };
    let socket = format!("/run/systemd/journal{dot}{}/stdout", journal.namespace);
    let ask = || {
        let mut stream = UnixStream::connect(host.local(&host.resolve(socket.as_ref())?))?;
        let _closed_already =
            stream.write_all(text.as_bytes()).and_then(|()| stream.shutdown(Shutdown::Write));
        io::Result::Ok(stream.read(&mut [0]).map(drop))
    };
    match ask() {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            Err(host.denied(&format!("use {socket}")))
        }
        // Nothing can log to a namespace that has no socket.
        Err(error)
            if !dot.is_empty() && (is_absent(&error) || error.kind() == ErrorKind::ConnectionRefused) =>
        {
            Ok(())
        }
        Err(error) => Err(Problem::unknown(
            "NoJournal",
            format!("systemd-journald is not running ({socket}: {})", cause(&error)),
        )),
    }
}
