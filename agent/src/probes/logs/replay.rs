//! Gives a saved log to probes, as if it had all been written just now.

use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::time::Duration;

use agent_core::logs::{Line, OWN_TAG, Progress, Reading, Scanner};
use agent_core::probes::{Command, Observation, ProbeId, ProbeReport, Probes};
use encoding_rs_io::DecodeReaderBytesBuilder;
use probe_config::kinds::log::{Log, Origin};
use probe_config::matcher::{MAX_LINE_BYTES, Subject};
use probe_config::{Check, Probe};
use rules::text::printable;

use super::lines::Splitter;
use super::saved::{KERNEL, Message, Messages, has_fields};
use crate::probes::host::clock::uptime;
use crate::probes::host::ownership;
use crate::probes::outcome::Outcome;

const CURE: &str = "save it with plain `dmesg` or `journalctl`";
/// No program puts more than this before a message.
const LONGEST_PREFIX: usize = 256;

/// An outcome for each of the `probes` that has a log. Blocks.
pub fn replay(probes: &[Probe], saved: impl Read) -> io::Result<Vec<Outcome>> {
    let mut replays: Vec<Replay> = probes.iter().filter_map(Replay::new).collect::<io::Result<_>>()?;
    let (mut of_files, mut of_journal): (Vec<_>, Vec<_>) =
        replays.iter_mut().partition(|replay| matches!(replay.log.from, Origin::File(_)));
    let mut saved = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(saved);
    let mut start = Vec::new();
    saved.by_ref().take(MAX_LINE_BYTES as u64).read_to_end(&mut start)?;
    if !is_text(&start) {
        return Err(io::Error::other(format!("it is not text; unpack it, or {CURE}")));
    }
    if !of_journal.is_empty() && has_fields(&start).map_err(io::Error::other)? {
        return Err(io::Error::other(format!("it has its messages in fields; {CURE}")));
    }
    let has = |byte| start.trim_ascii_end().contains(&byte);
    let mut splitter = Splitter::at(if has(b'\r') && !has(b'\n') { b'\r' } else { b'\n' }, MAX_LINE_BYTES);
    let (mut saved, mut messages) =
        (BufReader::new(start.chain(saved)), Messages::new().map_err(io::Error::other)?);
    for number in 1.. {
        let is_last = !splitter.advance(&mut saved)?;
        let line = splitter.line();
        of_files.iter_mut().for_each(|replay| replay.scan(line.strip_suffix(b"\n").unwrap_or(line)));
        if !of_journal.is_empty() {
            if splitter.is_cut && line.contains(&b'\r') {
                return Err(io::Error::other(format!("line {number}: the file mixes line ends; {CURE}")));
            }
            // After a crash, a log has zeros where the end of a line should be.
            for message in
                line.split(|byte| b"\r\n\0".contains(byte)).filter_map(|it| messages.take(number, it))
            {
                of_journal.iter_mut().try_for_each(|replay| replay.take(&message))?;
            }
        }
        if is_last {
            break;
        }
    }
    if !of_journal.is_empty() {
        let last = messages
            .finish()
            .ok_or_else(|| io::Error::other("it is empty; did dmesg or journalctl need root?"))?;
        of_journal.iter_mut().try_for_each(|replay| replay.take(&last))?;
    }
    Ok(replays.into_iter().filter_map(Replay::finish).collect())
}

/// Archives and the journal's own files have such bytes at their start. A truncated log may begin with zeros.
fn is_text(start: &[u8]) -> bool {
    start.iter().skip_while(|byte| **byte == 0).take(256).all(|byte| !matches!(byte, 0 | 2..=6 | 0x10..=0x19))
}

struct Replay {
    log: Log,
    probes: Probes,
    id: ProbeId,
    scanner: Scanner,
    time: Duration,
    outcome: Option<Outcome>,
}

impl Replay {
    fn new(probe: &Probe) -> Option<io::Result<Self>> {
        let (log, time) = (Log { ignore_first: None, ..probe.log()?.clone() }, uptime());
        let alone = Probe {
            check: Check::Log(log.clone().into()),
            node_selector: None,
            after: Vec::new(),
            ..probe.clone()
        };
        let mut probes = Probes::default();
        probes.handle(Observation::Files([Arc::new(alone)].into_iter().collect()), time);
        let Command::Start { id, .. } = probes.next_command(time)? else { return None };
        // The log is not this machine's.
        let is_the_nodes = |subject: &Subject| match subject {
            Subject::Device(name) | Subject::Btrfs(name) => ownership::looks_like_the_nodes(name),
            Subject::Process(_) => true,
        };
        let scanner = Scanner::new(&log, 0, Box::new(is_the_nodes)).map_err(io::Error::other);
        Some(scanner.map(|scanner| Self { log, probes, id, scanner, time, outcome: None }))
    }

    /// As the running agent takes an entry of the journal.
    fn take(&mut self, message: &Message) -> io::Result<()> {
        let lines = Vec::from_iter(message.text.split(|byte| *byte == b'\n'));
        let joined = lines.join(&b' ');
        let lines = match self.log.from {
            _ if message.tag.as_ref().is_some_and(|tag| !self.reads(tag)) => Vec::new(),
            Origin::Kernel if message.doubtful.is_some() => vec![joined.trim_ascii_start()],
            Origin::Kernel => vec![&joined[..]],
            _ => lines,
        };
        if let Some(whole) = &message.doubtful
            && !lines.iter().any(|line| self.matches(line))
            && self.matches_after_a_prefix(whole, message.tag.is_some())
        {
            let (number, line) = (message.number, printable(&String::from_utf8_lossy(whole), 120));
            return Err(io::Error::other(format!(
                "line {number}: a pattern matches from within `{line}`, and it is not clear where the message begins; {CURE}"
            )));
        }
        lines.into_iter().for_each(|line| self.scan(line));
        Ok(())
    }

    /// Whether the running agent would get what has this tag. A tag does not say which unit wrote it.
    fn reads(&self, tag: &str) -> bool {
        // `journalctl -o with-unit` shows the unit in its place.
        let is_a_unit = tag.ends_with(".service") || tag.ends_with(".scope");
        match (&self.log.from, &self.log.identifier) {
            (Origin::Kernel, _) => tag == KERNEL,
            (_, Some(wanted)) => tag == wanted.0 || tag.is_empty() || is_a_unit,
            _ => tag != OWN_TAG && (tag != KERNEL || self.log.unit.is_none()),
        }
    }

    fn matches(&self, text: &[u8]) -> bool {
        self.log.patterns.iter().any(|pattern| pattern.matches.0.is_match(text))
    }

    /// Whether it would match if the line began with a prefix that is not known here. A program's message may be any
    /// text, so there that takes a time of day.
    fn matches_after_a_prefix(&self, line: &[u8], has_tag: bool) -> bool {
        let is_time = |it: &[u8]| matches!(it, [b':', b'0'..=b'5', b'0'..=b'9', b':']);
        let earliest = match self.log.from {
            Origin::Kernel => Some(0),
            _ => line.windows(4).position(is_time).filter(|_| !has_tag),
        };
        let ends = earliest.unwrap_or(usize::MAX)..line.len().min(LONGEST_PREFIX);
        ends.filter(|end| b" \t:;,|=>]\"'`".contains(&line[*end])).any(|end| self.matches(&line[end + 1..]))
    }

    fn scan(&mut self, text: &[u8]) {
        self.scanner.scan(&Line { position: self.scanner.position() + 1, time: self.time, text });
        if !self.scanner.found.is_empty() {
            self.report(Progress::Behind);
        }
    }

    fn report(&mut self, progress: Progress) {
        let (found, position) = (std::mem::take(&mut self.scanner.found), self.scanner.position());
        self.probes.handle(
            Observation::Read(self.id, Reading { found, position, files: None, progress }),
            self.time,
        );
        while let Some(report) = self.probes.next_report() {
            if let ProbeReport::Ran { outcome, .. } = report {
                self.outcome = Some(outcome);
            }
        }
    }

    fn finish(mut self) -> Option<Outcome> {
        self.report(Progress::CaughtUp);
        Some(self.outcome?.map(|_| "nothing in the saved log counts as a failure".to_owned()))
    }
}
