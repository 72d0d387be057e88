//! The `agent` annotation: which agent enforces on the node, and what it has written there.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{bookmark::Bookmarks, probe_record::ProbeRecord, test_record::TestRecords};
use crate::names::PREFIX;

pub(super) const AGENT: &str = "agent";

/// By condition type, a hash that tells one report of it from any other.
pub type Reports = BTreeMap<String, u32>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Host,
    DaemonSet,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Host => "host",
            Self::DaemonSet => "daemonset",
        })
    }
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Host, Self::DaemonSet]
            .into_iter()
            .find(|mode| mode.to_string() == text)
            .ok_or("use host or daemonset")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Boot {
    pub id: String,
    pub time: Timestamp,
}

/// Which agent enforces on the node, in which boot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentRecord {
    /// [`Self::FORMAT`] of the agent that wrote it. Releases up to 0.2.0 wrote none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub format: u8,
    pub mode: Mode,
    #[serde(rename = "bootID")]
    pub boot_id: String,
    pub boot_time: Timestamp,
    /// An agent saw this boot replace another. A first install is not a reboot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rebooted: bool,
    /// The node has been open to pods. Ask [`crate::NodeView::has_served`], since this waits for a heartbeat.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub served: bool,
    /// The node rebooted while it was cordoned, and has had no workload for as long as this is its
    /// [`crate::annotations::Held::closed_since`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub empty_since: Option<Timestamp>,
    /// The conditions that it probes, and so deletes when a probe is removed.
    #[serde(default)]
    pub conditions: BTreeSet<String>,
    /// `None` if the agent could not start, or is of a release before 0.3.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probes: Option<ProbeRecord>,
    /// The nominal heartbeat period, by which a reader tells a silent agent.
    pub heartbeat_seconds: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_expiry: Option<Timestamp>,
    /// The conditions as the agent last wrote them. It deletes no others.
    #[serde(default)]
    pub written: Reports,
    /// After a reboot: the conditions that other writers have not reported again since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_boot: Option<Reports>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bookmarks: Bookmarks,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tests: TestRecords,
}

fn is_zero(number: &u8) -> bool {
    *number == 0
}

impl AgentRecord {
    /// From 3 on, an agent records `served` and obeys an override on a rule.
    pub const FORMAT: u8 = 3;

    pub fn key() -> String {
        format!("{PREFIX}{AGENT}")
    }

    /// The annotation, as a merge patch takes it.
    pub fn changes(&self) -> BTreeMap<String, Option<String>> {
        [(Self::key(), Some(json!(self).to_string()))].into()
    }

    /// Whether the two are equal apart from the fields that can wait for the next write of conditions.
    pub fn is_same_agent(&self, other: &Self) -> bool {
        let fields = |it: &Self| {
            (it.format, it.mode, it.boot_time, it.rebooted, it.heartbeat_seconds, it.certificate_expiry)
        };
        fields(self) == fields(other)
            && (&self.boot_id, &self.conditions, &self.probes, &self.tests)
                == (&other.boot_id, &other.conditions, &other.probes, &other.tests)
    }
}
