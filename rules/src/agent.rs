//! What an agent knows that its Node does not show. All of it may be lost at any moment.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{NodeView, Outcome, Rule, Verdicts, assess::assess, slots::Slot};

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

/// A point in time by both clocks. Timers use `uptime`, because a node's wall clock jumps at boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    pub wall: Timestamp,
    /// Monotonic, from any origin.
    pub uptime: Duration,
}

/// For a reader that runs no timers.
impl From<Timestamp> for Moment {
    fn from(wall: Timestamp) -> Self {
        Self { wall, uptime: Duration::ZERO }
    }
}

/// Every `Duration` that marks a point in time is an uptime.
#[derive(Clone, Debug, Default)]
pub struct AgentState {
    pub mode: Mode,
    pub boot: Boot,
    pub heartbeat: Duration,
    /// Added to `heartbeat`, so that a fleet that started together does not write together.
    pub jitter: Duration,
    pub certificate_expiry: Option<Timestamp>,
    /// The probes' verdicts, and the agent's own for [`crate::AGENT_READY`].
    pub verdicts: Verdicts,
    /// Conditions that another writer keeps overwriting, and when to write each again.
    pub contested: BTreeMap<String, Duration>,

    /// Every rule has been read, and the watch on them works.
    pub rules_are_current: bool,
    /// Rules that the API server has confirmed to be gone, as the Node's annotations file them.
    pub gone: BTreeSet<String>,
    /// Since when the API server has answered without a break.
    pub connected_since: Option<Duration>,
    /// Until when no taint is added, after an API outage.
    pub settling_until: Duration,

    /// The budget slots that this node has taken.
    pub slots: Vec<Slot>,
    /// UIDs of the rules whose budget had no room when last asked.
    pub refused: BTreeSet<String>,
    /// By rule UID: how its conditions stand, and since when. Kept by [`Self::observe`].
    pub streaks: BTreeMap<String, (Outcome, Duration)>,
}

impl AgentState {
    /// Starts and ends the streaks that `holdAfter` and `releaseAfter` measure. Call it before planning.
    pub fn observe(&mut self, node: &NodeView, rules: &[Rule], now: Moment) {
        let streak = |rule: &Rule| {
            let outcome = assess(rule.matching(&node.labels)?, node, Some(self), now).outcome;
            Some((rule.uid.clone(), (outcome, now.uptime.saturating_sub(self.streak(rule, outcome, now)))))
        };
        self.streaks = rules.iter().filter_map(streak).collect();
    }

    pub(crate) fn streak(&self, rule: &Rule, outcome: Outcome, now: Moment) -> Duration {
        match self.streaks.get(&rule.uid) {
            Some((seen, since)) if *seen == outcome => now.uptime.saturating_sub(*since),
            _ => Duration::ZERO,
        }
    }

    /// Whether a host agent enforces on this node in this boot, so that this one must not.
    pub fn stands_by(&self, node: &NodeView) -> bool {
        let enforcer = node.annotations.agent.as_ref().filter(|record| record.boot_id == self.boot.id);
        self.mode == Mode::DaemonSet && enforcer.is_some_and(|record| record.mode == Mode::Host)
    }
}
