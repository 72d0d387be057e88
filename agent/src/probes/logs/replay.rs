//! Gives a saved log to probes, as if it had all been written just now.

use std::io::{self, BufRead};
use std::sync::Arc;
use std::time::Duration;

use agent_core::logs::{Line, Progress, Reading, Scanner};
use agent_core::probes::{Command, Observation, ProbeId, ProbeReport, Probes};
use probe_config::kinds::log::{Log, Origin};
use probe_config::matcher::{LineRegex, MAX_LINE_BYTES, Subject};
use probe_config::{Check, Probe};

use super::lines::Splitter;
use crate::probes::host::clock::uptime;
use crate::probes::host::ownership;
use crate::probes::outcome::Outcome;

/// What /dev/kmsg, syslog or journalctl, and dmesg put before a message.
const SAVED_PREFIX: &str = concat!(
    r"^(?:\d+,\d+,\d+,[^;]*;|<\d+>)?",
    r"(?:(?:\w{3} [ \d]\d [\d:.]{8,}|\d{4}-\S+|\[[ \d.]+\]) \S+ (?:kernel|\S+\[\d+\]): |\w{3} [ \d]\d [\d:.]{8,} \S+ \S+: )?",
    r"(?:\[[ \d.]+\] |\[\w{3} \w{3} [^\]]+\] |\d{4}-\d\d-\d\dT[\d:]+,\S+ )?",
);

/// An outcome for each of the `probes` that has a log. Blocks.
pub fn replay(probes: &[Probe], saved: &mut dyn BufRead) -> io::Result<Vec<Outcome>> {
    let LineRegex(prefix) = SAVED_PREFIX.parse().map_err(io::Error::other)?;
    let mut replays: Vec<Replay> = probes.iter().filter_map(Replay::new).collect::<io::Result<_>>()?;
    let (mut splitter, time) = (Splitter::new(MAX_LINE_BYTES), uptime());
    let mut is_whole = true;
    while is_whole {
        is_whole = splitter.advance(saved)?;
        let whole = splitter.line();
        let message = &whole[prefix.find(whole).map_or(0, |found| found.end())..];
        for replay in &mut replays {
            let text = if replay.is_file { whole } else { message };
            replay.scanner.scan(&Line { position: splitter.offset, time, text });
            if !replay.scanner.found.is_empty() || !is_whole {
                replay.report(if is_whole { Progress::Behind } else { Progress::CaughtUp }, time);
            }
        }
    }
    let passed = |_| "nothing in the saved log counts as a failure".to_owned();
    Ok(replays.into_iter().filter_map(|replay| Some(replay.outcome?.map(passed))).collect())
}

struct Replay {
    probes: Probes,
    id: ProbeId,
    scanner: Scanner,
    is_file: bool,
    outcome: Option<Outcome>,
}

impl Replay {
    fn new(probe: &Probe) -> Option<io::Result<Self>> {
        let log = Log { ignore_first: None, ..probe.log()?.clone() };
        let alone = Probe { check: Check::Log(log.clone().into()), node_selector: None, ..probe.clone() };
        let mut probes = Probes::default();
        probes.handle(Observation::Files(Ok(vec![Arc::new(alone)])), uptime());
        let Command::Start { id, .. } = probes.next_command(uptime())? else { return None };
        // The log is not this machine's.
        let is_the_nodes = |subject: &Subject| match subject {
            Subject::Device(name) | Subject::Btrfs(name) => ownership::looks_like_the_nodes(name),
            Subject::Process(_) => true,
        };
        let is_file = matches!(log.from, Origin::File(_));
        let scanner = Scanner::new(&log, 0, Box::new(is_the_nodes)).map_err(io::Error::other);
        Some(scanner.map(|scanner| Self { probes, id, scanner, is_file, outcome: None }))
    }

    fn report(&mut self, progress: Progress, now: Duration) {
        let (found, position) = (std::mem::take(&mut self.scanner.found), self.scanner.position());
        self.probes
            .handle(Observation::Read(self.id, Reading { found, position, files: None, progress }), now);
        while let Some(report) = self.probes.next_report() {
            if let ProbeReport::Ran { outcome, .. } = report {
                self.outcome = Some(outcome);
            }
        }
    }
}
