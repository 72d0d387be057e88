//! Node conditions, and the probe verdicts that become them.

use std::{cmp::Ordering, collections::BTreeMap, fmt, hash::Hasher};

use fnv::FnvHasher;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The agent's own condition. Its heartbeat shows whether the agent is alive.
pub const AGENT_READY: &str = "readiness.k8s.io/AgentReady";

/// The reason of [`AGENT_READY`] while the probe files have a fault.
pub const CONFIG_INVALID: &str = "ConfigInvalid";

/// The reason of [`AGENT_READY`] while the API server refuses one of the agent's writes.
pub const WRITE_REFUSED: &str = "WriteRefused";

/// The reason of [`AGENT_READY`] while an updated probe fails whose condition passed before.
pub const UPDATE_FAILING: &str = "UpdateFailing";

/// The reason of [`AGENT_READY`], and of an Event, while a host agent does not probe all that the DaemonSet's pod does.
pub const PROBES_MISSING: &str = "ProbesMissing";

/// The reason of a condition whose probe passes.
pub const PROBE_PASSED: &str = "ProbePassed";

/// The reason of a condition whose probe has not started, because something else must come first.
pub const WAITING: &str = "Waiting";

/// The reason of a condition while its test runs.
pub const TEST_RUNNING: &str = "TestRunning";

/// The reason of a condition that counts as met, because its test is not to run on this node.
pub const SKIPPED: &str = "Skipped";

/// The reason of the condition that an escalation sets.
pub const HELD_TOO_LONG: &str = "HeldTooLong";

pub(crate) const KUBERNETES_CONDITIONS: [&str; 5] =
    ["Ready", "NetworkUnavailable", "MemoryPressure", "DiskPressure", "PIDPressure"];

/// Whether kubelet or a cloud controller writes this condition, so that no probe may.
pub fn is_kubernetes_condition(name: &str) -> bool {
    KUBERNETES_CONDITIONS.contains(&name)
}

/// Whether an escalation may set a condition of this name.
pub(crate) fn is_free_condition(name: &str) -> bool {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._/-".contains(c));
    is_plain && (1..=316).contains(&name.len()) && name != AGENT_READY && !is_kubernetes_condition(name)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Status {
    True,
    False,
    #[default]
    Unknown,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A condition as the Node shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    pub status: Status,
    pub reason: String,
    pub message: String,
    pub heartbeat: Option<Timestamp>,
    pub transition: Option<Timestamp>,
}

impl Condition {
    /// Some writers set only the transition time.
    pub fn last_written(&self) -> Option<Timestamp> {
        self.heartbeat.max(self.transition)
    }

    /// Tells this report from any other by its status and times. It is stored, so it must never change.
    pub fn revision(&self) -> u32 {
        self.hash_with("", "", self.heartbeat)
    }

    /// Like [`Self::revision`], and also tells two writers apart within one second.
    /// A heartbeat that is the agent's own is left out, so that at rest the annotation does not change.
    pub fn fingerprint(&self, agent_heartbeat: Option<Timestamp>) -> u32 {
        self.hash_with(
            &self.reason,
            &self.message,
            self.heartbeat.filter(|time| Some(*time) != agent_heartbeat),
        )
    }

    fn hash_with(&self, reason: &str, message: &str, heartbeat: Option<Timestamp>) -> u32 {
        let mut hasher = FnvHasher::default();
        [self.status.as_str(), reason, message].iter().for_each(|text| hasher.write(text.as_bytes()));
        for time in [heartbeat, self.transition] {
            hasher.write(&time.map_or(0, Timestamp::as_second).to_le_bytes());
        }
        hasher.finish() as u32
    }

    /// Merges two entries of one type. A writer updates only one of them, so the later counts. If they are equally
    /// recent and disagree, the status is `Unknown`.
    pub(crate) fn or_later(self, other: Self) -> Self {
        match self.last_written().cmp(&other.last_written()) {
            Ordering::Less => other,
            Ordering::Equal if self.status != other.status => Self {
                status: Status::Unknown,
                message: "the Node has this condition twice, with different statuses".to_owned(),
                ..self
            },
            Ordering::Equal | Ordering::Greater => self,
        }
    }
}

/// What a probe has settled on, after its thresholds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub status: Status,
    pub reason: String,
    pub message: String,
}

/// The probes that apply to this node, by condition. `None` until a probe has its first verdict.
pub type Verdicts = BTreeMap<String, Option<Verdict>>;
