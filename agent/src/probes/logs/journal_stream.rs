//! One journalctl's output, on its way to the probes that listen. Everything here blocks.

use std::io::{self, BufReader, PipeReader, Read};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use agent_core::logs::{Line, Numbering, OWN_TAG, Progress, Reading, Scanner};
use probe_config::kinds::log::{Log, Origin};
use probe_config::values::Name;

use super::Listener;
use super::journal_entry::Entry;
use crate::probes::host::clock::uptime_at;
use crate::probes::host::root::Host;
use crate::probes::outcome::excerpt;

/// journald's own word that it has missed the kernel's messages, or dropped a unit's.
const MISSED: &str = "e9bf28e6e834481bb6f48f548ad13606";
const SUPPRESSED: &str = "a596d6fe7bfa4994828e72309e95d61e";
const PIPE_BYTES: usize = 1 << 20;
/// Less than journalctl needs to fill even a pipe that has kept its usual size.
const PAUSE_IN_THE_PAST: Duration = Duration::from_millis(1);
/// In a flood, what has been found is reported once there is this much. With nothing found, it is this often.
const FOUND_AT_ONCE: usize = 256;
const REPORT_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Kernel,
    Entries { unit: Option<String>, identifier: Option<String> },
}

impl Part {
    pub fn of(log: &Log) -> Self {
        let identifier = log.identifier.as_ref().map(ToString::to_string);
        match log.from {
            Origin::Kernel => Self::Kernel,
            _ => Self::Entries { unit: log.unit.as_ref().map(Name::unit), identifier },
        }
    }

    /// Alternatives, as journalctl's matches. Only journald can set a field that begins with `_`.
    pub fn matches(&self) -> Vec<Vec<String>> {
        let notice = |id: &str| vec!["_TRANSPORT=driver".into(), format!("MESSAGE_ID={id}")];
        let Self::Entries { unit, identifier } = self else {
            // What a program writes to /dev/kmsg cannot have this facility.
            return vec![vec!["_TRANSPORT=kernel".into(), "SYSLOG_FACILITY=0".into()], notice(MISSED)];
        };
        let mut all = match unit {
            Some(unit) => {
                vec![vec![format!("_SYSTEMD_UNIT={unit}")], vec!["_PID=1".into(), format!("UNIT={unit}")]]
            }
            None => vec![Vec::new()],
        };
        all.iter_mut()
            .for_each(|it| it.extend(identifier.iter().map(|tag| format!("SYSLOG_IDENTIFIER={tag}"))));
        all.push(notice(SUPPRESSED));
        all
    }

    fn is_concerned_by(&self, notice: &str) -> bool {
        match self {
            Self::Entries { unit: Some(unit), .. } => notice.ends_with(unit),
            _ => true,
        }
    }
}

/// It outlasts each run of journalctl.
pub struct Stream {
    part: Part,
    scanners: Vec<(Weak<Listener>, Scanner)>,
    pub numbering: Numbering,
    pulse: Arc<Pulse>,
    /// Whether another journal has lines from before this one's that have yet to be read.
    pub is_ahead: bool,
}

/// What other threads can see of a [`Stream`].
#[derive(Default)]
pub struct Pulse {
    /// The time of the latest entry, in microseconds.
    pub latest: AtomicU64,
    /// It goes up before and after each entry is judged, so it is odd meanwhile.
    pub steps: AtomicU64,
}

impl Stream {
    pub fn new(part: Part, listeners: &[Weak<Listener>], host: &Host, pulse: Arc<Pulse>) -> Self {
        let scanner =
            |listener: &Weak<Listener>| Some((listener.clone(), listener.upgrade()?.scanner(host).ok()?));
        Self {
            part,
            scanners: listeners.iter().filter_map(scanner).collect(),
            numbering: Numbering::default(),
            pulse,
            is_ahead: false,
        }
    }

    pub fn take_all(&mut self, output: impl Read) -> io::Result<()> {
        let (mut output, mut reported_at) = (BufReader::new(output), Instant::now());
        let ended = loop {
            match Entry::read(&mut output) {
                Ok(Some(entry)) => {
                    self.pulse.steps.fetch_add(1, Ordering::Relaxed);
                    self.take(entry);
                    self.pulse.steps.fetch_add(1, Ordering::Relaxed);
                }
                other => break other.map(drop),
            }
            let is_due = output.buffer().is_empty() && reported_at.elapsed() >= REPORT_EVERY;
            let enough = if output.buffer().is_empty() { 1 } else { FOUND_AT_ONCE };
            self.report(if is_due { 0 } else { enough });
            reported_at = if is_due { Instant::now() } else { reported_at };
        };
        self.report(0);
        ended
    }

    /// To the probes that have found at least this much.
    fn report(&mut self, at_least: usize) {
        self.scanners.retain_mut(|(listener, scanner)| {
            if scanner.found.len() < at_least {
                return true;
            }
            let (found, position) =
                (std::mem::take(&mut scanner.found), if self.is_ahead { 0 } else { scanner.position() });
            let reading = Reading { found, position, files: None, progress: Progress::Behind };
            listener.upgrade().map(|listener| listener.tell_from_thread(reading)).is_some()
        });
    }

    fn take(&mut self, entry: Entry) {
        const DAMAGED: &str = "an entry was damaged, or larger than 1Mi";
        let (Some(micros), mut message) = (entry.micros, entry.message) else {
            return self.lose(u64::MAX, 1, DAMAGED);
        };
        if !self.numbering.is_new(micros, &entry.cursor, &message) {
            return;
        }
        self.pulse.latest.store(micros, Ordering::Relaxed);
        if entry.is_in_a_pods_cgroup || entry.is_in_a_container || entry.identifier == OWN_TAG {
            return;
        }
        if entry.is_cut {
            self.lose(micros, 1, DAMAGED);
        }
        if entry.is_journalds_own && [MISSED, SUPPRESSED].contains(&entry.message_id.as_str()) {
            let notice = &*String::from_utf8_lossy(&message);
            let count = notice.split(' ').find_map(|word| word.parse().ok()).unwrap_or(1);
            if self.part.is_concerned_by(notice) {
                self.lose(micros, count, &format!("journald says {}", excerpt(notice)));
            }
            return;
        }
        if self.part == Part::Kernel {
            // The kernel quotes names that a pod has chosen, and a line break in one must start no line.
            message.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
        }
        let time = uptime_at(micros);
        for text in message.split(|byte| *byte == b'\n') {
            let line = Line { position: self.numbering.next_position(), time, text };
            self.scanners.iter_mut().for_each(|(_, scanner)| scanner.scan(&line));
        }
    }

    /// An earlier agent has reported what was lost before the position at which it stopped.
    fn lose(&mut self, micros: u64, count: u64, why: &str) {
        let scanners = self.scanners.iter_mut().map(|(_, scanner)| scanner);
        scanners
            .filter(|it| it.position() < Numbering::position_at(micros.saturating_add(1)))
            .for_each(|it| it.lose(count, why));
    }
}

/// journalctl writes a few entries at a time, and waking a reader for each write would slow both down.
pub struct Batched(PipeReader);

impl Batched {
    /// A larger pipe is only a help. It counts against a limit that the host shares, so `--follow` gets none.
    pub fn new(pipe: PipeReader) -> Self {
        let _refused = rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES);
        Self(pipe)
    }
}

impl Read for Batched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        if count < buffer.len() {
            std::thread::sleep(PAUSE_IN_THE_PAST);
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use agent_core::logs::Found;

    use super::*;

    fn found_in(part: Part, entries: &[String]) -> Vec<String> {
        let log = serde_json::from_str(r#"{"from": "journal", "patterns": [{"matches": "."}]}"#).unwrap();
        let scanner = Scanner::new(&log, 0, Box::new(|_| true)).unwrap();
        let mut stream = Stream::new(part, &[], &Host::new("/".into()), Arc::default());
        stream.scanners.push((Weak::new(), scanner));
        for (at, fields) in entries.iter().enumerate() {
            let entry = format!("__CURSOR={at}\n__MONOTONIC_TIMESTAMP={at}\n{fields}\n\n");
            stream.take(Entry::read(&mut entry.as_bytes()).unwrap().unwrap());
        }
        let describe = |found: &Found| match found {
            Found::Match { text, .. } => format!("heard {text}"),
            Found::Lost { count, .. } => format!("lost {count}"),
            Found::Cleared { .. } => "cleared".into(),
        };
        stream.scanners[0].1.found.iter().map(describe).collect()
    }

    fn notice(transport: &str, id: &str, message: &str) -> String {
        format!("_TRANSPORT={transport}\nMESSAGE_ID={id}\nMESSAGE={message}")
    }

    #[test]
    fn only_journalds_word_on_this_unit_counts_as_lost_lines() {
        let part = Part::Entries { unit: Some("kubelet.service".into()), identifier: None };
        let entries = [
            notice("driver", SUPPRESSED, "Suppressed 7 messages from kubelet.service"),
            notice("driver", SUPPRESSED, "Suppressed 8 messages from cron.service"),
            notice("journal", SUPPRESSED, "9 from kubelet.service"),
        ];
        assert_eq!(found_in(part, &entries), ["lost 7", "heard 9 from kubelet.service"]);
    }

    #[test]
    fn reading_goes_on_after_the_kernels_lines_were_missed() {
        let entries = [notice("driver", MISSED, "Missed 12 kernel messages"), "MESSAGE=next".into()];
        assert_eq!(found_in(Part::Kernel, &entries), ["lost 12", "heard next"]);
    }
}
