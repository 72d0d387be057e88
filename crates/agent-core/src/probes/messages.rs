//! What the probes ask of the host, what they hear from it, and what they have to say.

use std::{sync::Arc, time::Duration};

use probe_config::{LoadError, Loaded, Probe};
use rules::Verdict;

use super::{Outcome, Problem, Sample};
use crate::logs::{Reading, Resume};

/// Names a probe from its [`Command::Start`] to its [`Command::Stop`]. None is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProbeId(pub(super) u64);

#[derive(Debug)]
pub enum Command {
    /// Get ready to run the probe. If it has a log, read that from `resume` and keep reporting.
    Start {
        id: ProbeId,
        probe: Arc<Probe>,
        resume: Resume,
    },
    /// Run its checks once, but not its log. It must get exactly one [`Observation::Ran`].
    Run(ProbeId),
    Stop(ProbeId),
}

#[derive(Debug)]
pub enum Observation {
    /// The probe files as they are now.
    Files(Loaded),
    /// One answer for each of the probe's checks in turn, its log left out.
    Ran(ProbeId, Vec<Answer>),
    /// Something that its last run looked at has changed.
    Changed(ProbeId),
    Read(ProbeId, Reading),
}

#[derive(Debug)]
pub enum Answer {
    Outcome(Outcome),
    /// For a check that may be compared with its earlier runs.
    Sample(Sample),
    /// For `restarts`: those of its units that are installed.
    Units(Vec<Unit>),
}

/// A service as systemd shows it. Times are since the boot, and zero for never.
#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub name: String,
    pub active_state: String,
    pub sub_state: String,
    /// systemd is about to start or stop it.
    pub has_job: bool,
    /// `NRestarts`.
    pub restarts: u64,
    /// `RestartSec=`.
    pub restart_delay: Duration,
    /// When its main process was last started.
    pub started: Duration,
    /// When it last ceased to be active.
    pub ended: Duration,
}

/// `name` is a probe's condition, or `event:` and the reason of its Events.
#[derive(Clone, Debug)]
pub enum ProbeReport {
    Started {
        name: String,
    },
    Removed {
        name: String,
    },
    /// The files have been loaded again, or are broken from the start.
    Loaded {
        probes: usize,
        faults: Vec<LoadError>,
    },
    Ran {
        name: String,
        outcome: Outcome,
        took: Duration,
    },
    StatusChanged {
        name: String,
        verdict: Verdict,
        is_passing: bool,
    },
    /// What a probe with `event` has seen.
    Event {
        reason: String,
        notice: Notice,
    },
    /// A probe with `event` has no condition to show that it cannot see. `None` once it can again.
    Blind {
        reason: String,
        problem: Option<Problem>,
    },
    LinesLost {
        log: String,
        why: String,
    },
}

/// One Event, which stands for `count` occurrences. The message is the last one's.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub message: String,
    pub count: u64,
}
