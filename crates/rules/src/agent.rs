//! What an agent knows that its Node does not show. All of it may be lost at any moment.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    AGENT_READY, Condition, HoldAge, NodeView, Outcome, PROBE_PASSED, Rule, Status, Target, Verdicts,
    annotations::Reports, assess::assess, bookmark::Bookmarks, duration::between, is_kubernetes_condition,
    slots::Slot,
};

/// A time that is further ahead than this was not written by a clock that agrees with ours.
pub(crate) const CLOCK_TOLERANCE: Duration = Duration::from_secs(5);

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

impl Moment {
    pub(crate) fn is_long_before(self, condition: &Condition) -> bool {
        condition.last_written().is_some_and(|written| between(self.wall, written) > CLOCK_TOLERANCE)
    }
}

/// A part of the Node whose last write failed, or was undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WriteBackoff {
    /// The uptime at which to try again.
    pub until: Duration,
    /// It keeps happening, so that part is written by itself and nothing waits for it.
    pub is_lasting: bool,
}

/// When the agent first saw a condition's present heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    heartbeat: Option<Timestamp>,
    pub(crate) at: Duration,
    /// It saw the heartbeat move on, so it knows its age without anyone's clock.
    pub(crate) saw_it_happen: bool,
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
    /// Each goes onto the Node with its condition.
    pub bookmarks: Bookmarks,
    /// Conditions that another writer keeps overwriting, and when to write each again.
    pub contested: BTreeMap<String, Duration>,
    pub backoffs: BTreeMap<Target, WriteBackoff>,
    /// The wall clock has been stepped since the agent started.
    pub clock_was_set: bool,
    /// A heartbeat is wanted now, whatever the period.
    pub heartbeat_now: bool,

    /// Every rule has been read, and the watch on them works.
    pub rules_are_current: bool,
    /// Rules that the API server has confirmed to be gone, as the Node's annotations file them.
    pub gone: BTreeSet<String>,
    /// Since when the API server has answered without a break.
    pub connected_since: Option<Duration>,
    /// While connected, [`Self::observe`] is called for each revision of the Node as it comes. A heartbeat's age
    /// is then known without its writer's clock.
    pub observes_promptly: bool,
    /// Until when no taint is added, after an API outage.
    pub settling_until: Duration,

    /// The budget slots that this node has taken.
    pub slots: Vec<Slot>,
    /// UIDs of the rules whose budget had no room when last asked.
    pub refused: BTreeSet<String>,
    /// By rule UID: why it was refused, if its budget is not simply full.
    pub slot_faults: BTreeMap<String, String>,

    // The rest is kept by `observe`.
    /// By rule UID: how its conditions stand, and since when.
    pub streaks: BTreeMap<String, (Outcome, Duration)>,
    pub sightings: BTreeMap<String, Sighting>,
    /// Until a new boot is on record: the reports that it found left from the last.
    pub last_boot: Option<Reports>,
    /// What the enforcing agent last wrote, in case its record is removed.
    pub written: Reports,
    /// By rule UID.
    pub hold_ages: BTreeMap<String, HoldAge>,
    /// The conditions among the `verdicts` that no probe writes, but an escalation.
    pub escalated: BTreeSet<String>,
}

impl AgentState {
    /// Notes what has changed on the Node, and starts and ends the streaks that `holdAfter` and `releaseAfter`
    /// measure. Call it before planning.
    pub fn observe(&mut self, node: &NodeView, rules: &[Rule], now: Moment) {
        self.note_heartbeats(node, now);
        self.note_holds(node, now);
        self.note_escalations(node);
        let remembered = self.last_boot.take();
        if node.predates(&self.boot) {
            self.last_boot = remembered.or_else(|| Some(self.left_from_last_boot(node, now)));
        }
        if node.annotations.agent.is_some() {
            self.written = self.written_of(node, node.agent_heartbeat());
        }
        let streak = |rule: &Rule| {
            let outcome = assess(rule.matching(&node.labels)?, node, Some(self), now).outcome;
            Some((rule.uid.clone(), (outcome, now.uptime.saturating_sub(self.streak(rule, outcome, now)))))
        };
        self.streaks = rules.iter().filter_map(streak).collect();
    }

    fn note_heartbeats(&mut self, node: &NodeView, now: Moment) {
        let was_watching =
            self.observes_promptly && self.connected_since.is_some_and(|since| since < now.uptime);
        self.sightings.retain(|name, _| node.conditions.contains_key(name));
        for (name, condition) in &node.conditions {
            let (heartbeat, last) = (condition.last_written(), self.sightings.get(name));
            if last.is_none_or(|last| last.heartbeat != heartbeat) {
                let saw_it_happen = was_watching && last.is_some_and(|last| last.heartbeat < heartbeat);
                self.sightings.insert(name.clone(), Sighting { heartbeat, at: now.uptime, saw_it_happen });
            }
        }
    }

    /// Nobody saw these being written, so clocks are all that there is to go by.
    fn left_from_last_boot(&self, node: &NodeView, now: Moment) -> Reports {
        let is_old = |condition: &Condition| {
            condition.last_written() < Some(self.boot.time) || now.is_long_before(condition)
        };
        let old = node.conditions.iter().filter(|(_, condition)| is_old(condition));
        old.map(|(name, condition)| (name.clone(), condition.revision())).collect()
    }

    /// Whether the Node shows the condition `name` just as an agent left it.
    pub fn wrote(&self, node: &NodeView, name: &str) -> bool {
        let shown =
            node.conditions.get(name).filter(|_| name != AGENT_READY && !is_kubernetes_condition(name));
        let Some(shown) = shown else { return false };
        let is_among = |written: &Reports| {
            written.get(name).is_some_and(|print| *print == shown.fingerprint(node.agent_heartbeat()))
        };
        match (&node.annotations.agent, &node.annotations.fingerprints.written) {
            (Some(_), Some(written)) => is_among(written),
            // Release 0.1.0 kept no fingerprints, but never wrote a condition later than its own heartbeat.
            (Some(_), None) => node.is_probed(name) && shown.heartbeat <= node.agent_heartbeat(),
            // The record was removed, as it is to hand a node back to the DaemonSet.
            (None, _) => {
                let is_a_probes_pass =
                    shown.reason == PROBE_PASSED && shown.heartbeat <= node.agent_heartbeat();
                is_a_probes_pass || is_among(&self.written)
            }
        }
    }

    pub(crate) fn written_of(&self, node: &NodeView, agent_heartbeat: Option<Timestamp>) -> Reports {
        let written = node.conditions.iter().filter(|(name, _)| self.wrote(node, name));
        written.map(|(name, condition)| (name.clone(), condition.fingerprint(agent_heartbeat))).collect()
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
        let could_not_start = node.conditions.get(AGENT_READY).is_some_and(|own| own.status == Status::False);
        self.mode == Mode::DaemonSet
            && !could_not_start
            && enforcer.is_some_and(|record| record.mode == Mode::Host)
    }
}
