use std::collections::BTreeSet;
use std::io::{self, BufRead};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use probe_config::kinds::log::{Log, Origin, Pattern};
use probe_config::matcher::{LineRegex, MAX_LINE_BYTES, Matcher, Seen, Subject};
use probe_config::occurrences::Occurrence;
use rules::bookmark::digest;
use rules::duration::Human;
use rules::text::printable;
use tokio::sync::Notify;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::history::History;
use crate::probes::host::journal::Part;
use crate::probes::host::lines::{Line, Listener, OWN_TAG, Splitter, monotonic_now};
use crate::probes::host::log_file::LogFile;
use crate::probes::host::ownership;
use crate::probes::host::root::Host;
use crate::probes::host::systemd::unit_name;
use crate::probes::host::worker::lock;
use crate::probes::outcome::{MAX_MESSAGE_BYTES, Outcome, Problem};

/// During a flood, the mount table is read and a loss is logged only this often.
const DEVICES_LAST: Duration = Duration::from_secs(1);
const LOSS_PAUSE: Duration = Duration::from_secs(60);
/// What /dev/kmsg, syslog or journalctl, and dmesg put before a message.
const SAVED_PREFIX: &str = concat!(
    r"^(?:\d+,\d+,\d+,[^;]*;|<\d+>)?",
    r"(?:(?:\w{3} [ \d]\d [\d:.]{8,}|\d{4}-\S+|\[[ \d.]+\]) \S+ (?:kernel|\S+\[\d+\]): |\w{3} [ \d]\d [\d:.]{8,} \S+ \S+: )?",
    r"(?:\[[ \d.]+\] |\[\w{3} \w{3} [^\]]+\] |\d{4}-\d\d-\d\dT[\d:]+,\S+ )?",
);

impl Local for Log {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(run(self, cx))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        Problem::unknown("Timeout", format!("reading {self} takes over {limit}, and goes on"))
    }
}

/// The log is followed between runs, which only look at what has been found.
async fn run(log: &Log, cx: &mut Context) -> Outcome {
    if cx.following.is_none() {
        cx.following = Some(follow(log, cx)?);
    }
    while lock(&cx.history).reading.is_none() {
        cx.wake.notified().await;
    }
    conclude(log, &mut lock(&cx.history))
}

fn conclude(log: &Log, history: &mut History) -> Outcome {
    history.conclude(monotonic_now())?;
    history.reading.clone().transpose()?;
    Ok(format!("nothing in {log} counts as a failure"))
}

fn follow(log: &Log, cx: &Context) -> Result<Box<dyn Send + Sync>, Problem> {
    let (shared, host) = (&cx.shared, cx.shared.host.clone());
    let listener: Arc<dyn Listener> =
        Arc::new(Ear::new(log, Some(host.clone()), cx.history.clone(), cx.wake.clone())?);
    let part = match &log.from {
        Origin::Kernel => Part::Kernel,
        Origin::Journal => Part::Entries {
            unit: log.unit.as_ref().map(unit_name),
            identifier: log.identifier.as_ref().map(ToString::to_string),
        },
        Origin::File(path) => {
            let file = LogFile {
                host,
                within: log.threshold().within,
                path: path.to_path_buf(),
                listener,
                history: cx.history.clone(),
            };
            return Ok(Box::new(file.follow(shared.notifier.clone())));
        }
    };
    let feed =
        shared.journals.follow(&host, &shared.children, &shared.notifier, part, Arc::downgrade(&listener));
    Ok(Box::new((feed, listener)))
}

/// Gives a saved log to each of `logs`, as if it had all been written just now. Blocks.
pub fn replay(logs: &[&Log], saved: &mut dyn BufRead) -> io::Result<Vec<Outcome>> {
    let LineRegex(prefix) = SAVED_PREFIX.parse().map_err(io::Error::other)?;
    let ear = |log: &&Log| {
        Ear::new(&Log { ignore_first: None, ..(*log).clone() }, None, Arc::default(), Arc::default())
    };
    let ears: Vec<Ear> =
        logs.iter().map(ear).collect::<Result<_, _>>().map_err(|it| io::Error::other(it.message))?;
    let (mut splitter, time) = (Splitter::new(MAX_LINE_BYTES, 0), monotonic_now());
    let mut is_whole = true;
    while is_whole {
        is_whole = splitter.advance(saved)?;
        let whole = splitter.line();
        let message = &whole[prefix.find(whole).map_or(0, |found| found.end())..];
        for ear in &ears {
            let text = if matches!(ear.log.from, Origin::File(_)) { whole } else { message };
            ear.hear(&Line { position: splitter.offset, time, text });
        }
    }
    let outcome = |ear: &Ear| {
        lock(&ear.history).conclude(time).map(|()| "nothing in the saved log counts as a failure".into())
    };
    Ok(ears.iter().map(outcome).collect())
}

/// One probe's patterns, applied to a log.
struct Ear {
    log: Log,
    /// `None` if the log is not this machine's.
    host: Option<Host>,
    history: Arc<Mutex<History>>,
    wake: Arc<Notify>,
    /// Locked apart from the history, so that matching holds nobody up.
    progress: Mutex<Progress>,
}

struct Progress {
    matcher: Matcher,
    position: u64,
    devices: Option<(Duration, Option<BTreeSet<String>>)>,
    loss_logged: Option<Duration>,
}

impl Ear {
    fn new(
        log: &Log,
        host: Option<Host>,
        history: Arc<Mutex<History>>,
        wake: Arc<Notify>,
    ) -> Result<Self, Problem> {
        let matcher = Matcher::new(log).map_err(|error| Problem::unknown("CannotStart", error))?;
        let causes: Vec<_> = log.patterns.iter().map(|pattern| cause_of(log, pattern)).collect();
        lock(&history).begin(source_of(log, &causes), log.threshold(), &causes);
        let progress = Mutex::new(Progress { matcher, position: 0, devices: None, loss_logged: None });
        Ok(Self { log: log.clone(), host, history, wake, progress })
    }

    fn is_the_nodes(&self, subject: &Subject, progress: &mut Progress) -> bool {
        let device = match subject {
            Subject::Device(name) => name,
            Subject::Process(pid) => {
                return self.host.as_ref().is_none_or(|host| ownership::is_node_process(host, pid));
            }
        };
        let now = monotonic_now();
        progress.devices.take_if(|(listed, _)| now > *listed + DEVICES_LAST);
        match progress
            .devices
            .get_or_insert_with(|| (now, self.host.as_ref().and_then(ownership::node_devices)))
        {
            (_, Some(names)) => names.contains(device),
            (_, None) => ownership::looks_like_the_nodes(device),
        }
    }
}

/// A file's lines have no time. So with a window, other patterns must not go back over what has been read.
fn source_of(log: &Log, causes: &[u32]) -> u32 {
    let is_undated = matches!(log.from, Origin::File(_)) && log.within.is_some();
    digest(
        causes
            .iter()
            .filter(|_| is_undated)
            .fold(log.to_string(), |source, cause| format!("{source} {cause}")),
    )
}

fn cause_of(log: &Log, pattern: &Pattern) -> u32 {
    log.threshold().cause(pattern.matches.0.as_str())
}

impl Listener for Ear {
    fn hear(&self, &Line { position, time, text: line }: &Line) {
        let progress = &mut *lock(&self.progress);
        if position <= progress.position {
            return;
        }
        progress.position = position;
        let Some(seen) = progress.matcher.feed(line) else { return };
        // syslog copies the agent's own entries into files.
        if memchr::memmem::find(line, format!("{OWN_TAG}[").as_bytes()).is_some() {
            return;
        }
        match seen {
            Seen::Cleared => lock(&self.history).clear_through(position),
            Seen::Match { subject: Some(subject), .. }
                if self.log.except_pods && !self.is_the_nodes(&subject, progress) =>
            {
                return;
            }
            Seen::Match { pattern, text, .. } => {
                let pattern = &self.log.patterns[pattern];
                let (reason, message) = (pattern.reason().into(), printable(&text, MAX_MESSAGE_BYTES));
                let occurrence =
                    Occurrence { position, time, cause: cause_of(&self.log, pattern), reason, message };
                let mut history = lock(&self.history);
                let is_reached = history.record(occurrence);
                // Read again by the next agent, the line would look newer than it is.
                if self.log.within.is_some() {
                    history.skip_file_through(position);
                }
                if !is_reached {
                    return;
                }
            }
        }
        self.wake.notify_one();
    }

    fn lose(&self, count: u64, why: &str) {
        lock(&self.history).lost_lines += count;
        let (now, logged) = (monotonic_now(), &mut lock(&self.progress).loss_logged);
        if logged.is_none_or(|logged| now > logged + LOSS_PAUSE) {
            *logged = Some(now);
            tracing::warn!(
                reason = "LinesLost",
                "lines of {} were lost, and reading goes on: {why}",
                self.log
            );
        }
    }

    fn reach_end(&self, reading: Result<(), Problem>) {
        let mut history = lock(&self.history);
        if history.reading.replace(reading) != history.reading || history.has_changed_file() {
            self.wake.notify_one();
        }
    }
}
