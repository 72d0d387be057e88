//! Node conditions, and the probe verdicts that become them.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The agent's own condition. Its heartbeat shows whether the agent is alive.
pub const AGENT_READY: &str = "readiness.k8s.io/AgentReady";

/// The reason of [`AGENT_READY`] while the probe files have a fault.
pub const CONFIG_INVALID: &str = "ConfigInvalid";

/// Whether kubelet or a cloud controller writes this condition, so that no probe may.
pub fn is_kubernetes_condition(name: &str) -> bool {
    matches!(name, "Ready" | "NetworkUnavailable" | "MemoryPressure" | "DiskPressure" | "PIDPressure")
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
