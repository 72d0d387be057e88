//! What an agent knows that its Node does not show. All of it may be lost at any moment.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    assess::{Satisfaction, assess, is_from_last_boot},
    escalation::HoldAge,
    target::Target,
};
use crate::{
    api::{
        condition::{
            AGENT_READY, Condition, HELD_TOO_LONG, PROBE_PASSED, Status, Verdicts, is_kubernetes_condition,
        },
        rule::Rule,
    },
    duration::between,
    stored::{
        agent_record::{Boot, Mode, Reports},
        bookmark::Bookmarks,
        node::NodeView,
        probe_record::ProbeRecord,
        slots::Slot,
        test_record::TestRecords,
    },
};

/// A time that is further ahead than this was not written by a clock that agrees with ours.
pub(crate) const CLOCK_TOLERANCE: Duration = Duration::from_secs(5);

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
    /// Probed conditions that may have been cured since their verdict, as while the agent was frozen.
    pub stale_verdicts: BTreeSet<String>,
    /// Conditions from this boot whose probes may be in a broken file. They stay, and count as another writer's would.
    pub left_alone: BTreeSet<String>,
    pub probe_record: Option<ProbeRecord>,
    /// They go onto the Node with every write of conditions.
    pub bookmarks: Bookmarks,
    /// Likewise, and at once. `None` leaves the Node's as they are.
    pub tests: Option<TestRecords>,
    /// The conditions whose test is to run, or is running.
    pub due_tests: BTreeSet<String>,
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
    /// Until when no taint is added, after an API outage.
    pub settling_until: Duration,
    /// Until when no escalation begins, after a freeze. The writers of conditions may have been frozen too.
    pub thawing_until: Duration,
    /// Until when writes leave alone the annotations that the fence of an older chart may refuse.
    pub omits_newer_annotations_until: Duration,

    /// The budget slots that this node has taken.
    pub slots: Vec<Slot>,
    /// UIDs of the rules whose budget had no room when last asked.
    pub refused: BTreeSet<String>,
    /// By rule UID: why it was refused, if its budget is not simply full.
    pub slot_faults: BTreeMap<String, String>,

    // The rest is kept by `observe`.
    /// Some revision of this Node has shown that it has served.
    pub has_served: bool,
    /// The UIDs of the rules that it has seen met by reports of this boot. Until then, a failure is part of starting.
    pub once_met: BTreeSet<String>,
    /// As [`crate::annotations::AgentRecord::empty_since`], while that holds.
    pub empty_since: Option<Timestamp>,
    /// The `closed_since` of the holds that were on record when the node was last seen open. They hold no more.
    pub reopened: BTreeSet<Timestamp>,
    /// By rule UID: how its conditions stand, and since when.
    pub streaks: BTreeMap<String, (Satisfaction, Duration)>,
    pub sightings: BTreeMap<String, Sighting>,
    /// Until a new boot is on record: the reports that it found left from the last.
    pub last_boot: Option<Reports>,
    /// What the enforcing agent last wrote, in case its record is removed.
    pub written: Reports,
    /// By rule UID.
    pub hold_ages: BTreeMap<String, HoldAge>,
    /// The conditions among the `verdicts` that no probe writes, but an escalation.
    pub escalated: BTreeSet<String>,
    /// The UIDs of the rules whose predecessor inherits a bootstrap, and has no marker yet.
    pub indirect_heirs: BTreeSet<String>,
}

impl AgentState {
    /// For a person's write. For all that they can tell, the node has not rebooted since its agent last wrote.
    pub(crate) fn of_a_person(node: &NodeView) -> Self {
        let id = node.annotations.agent.as_ref().map(|record| record.boot_id.clone()).unwrap_or_default();
        Self { boot: Boot { id, ..Boot::default() }, ..Self::default() }
    }

    /// Notes what has changed on the Node, and starts and ends the streaks that `holdAfter` and `releaseAfter`
    /// measure. Call it for each revision of the Node as it comes, so that a heartbeat's age is known without its
    /// writer's clock.
    pub fn observe(&mut self, node: &NodeView, rules: &[Rule], now: Moment) {
        self.has_served |= node.has_served();
        self.note_emptiness(node);
        self.note_heartbeats(node, now);
        self.note_holds(node, now);
        self.note_escalations(node);
        self.indirect_heirs = node.annotations.ledger.indirect_heirs(rules);
        let remembered = self.last_boot.take();
        if node.predates(&self.boot) {
            self.last_boot = remembered.or_else(|| Some(self.left_from_last_boot(node, now)));
        }
        if node.annotations.agent.is_some() {
            self.written = self.written_of(node, node.agent_heartbeat());
        }
        let streak = |rule: &Rule| {
            let satisfaction = assess(rule.matching(&node.labels)?, node, Some(self), now).satisfaction;
            Some((
                rule.uid.clone(),
                (satisfaction, now.uptime.saturating_sub(self.streak(rule, satisfaction, now))),
            ))
        };
        // `holdAfter` starts when the override on a rule ends.
        let enforced = rules.iter().filter(|rule| rule.overridden(now.wall).is_none());
        self.streaks = enforced.filter_map(streak).collect();
        let is_stale = |(name, shown): (&String, &Condition), rule: &Rule| {
            rule.spec().is_some_and(|spec| spec.names(name))
                && !self.verdicts.contains_key(name)
                && is_from_last_boot(name, shown, node, Some(self))
        };
        let is_met = |rule: &&Rule| {
            self.streaks.get(&rule.uid).is_some_and(|(satisfaction, _)| *satisfaction == Satisfaction::Met)
                && !node.conditions.iter().any(|condition| is_stale(condition, rule))
        };
        let quarantining = rules.iter().filter(|rule| rule.quarantine().is_some());
        let met = quarantining.filter(|rule| self.once_met.contains(&rule.uid) || is_met(rule));
        self.once_met = met.map(|rule| rule.uid.clone()).collect();
    }

    fn note_heartbeats(&mut self, node: &NodeView, now: Moment) {
        let was_watching = self.connected_since.is_some_and(|since| since < now.uptime);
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

    pub(crate) fn inherits(&self, rule: &Rule, node: &NodeView) -> bool {
        node.annotations.ledger.inherits(rule) || self.indirect_heirs.contains(&rule.uid)
    }

    /// Whether the Node shows the condition `name` just as an agent left it.
    pub fn wrote(&self, node: &NodeView, name: &str) -> bool {
        let shown =
            node.conditions.get(name).filter(|_| name != AGENT_READY && !is_kubernetes_condition(name));
        let Some(shown) = shown else { return false };
        // A repair tool acts on an escalation, so one must be recognised even if every annotation is lost.
        if shown.reason == HELD_TOO_LONG {
            return true;
        }
        let is_among = |written: &Reports| {
            written.get(name).is_some_and(|print| *print == shown.fingerprint(node.agent_heartbeat()))
        };
        match &node.annotations.agent {
            Some(record) => is_among(&record.written),
            // The record was removed, as it is to hand a node back to the DaemonSet.
            None => {
                let is_a_probes_pass =
                    shown.reason == PROBE_PASSED && shown.heartbeat <= node.agent_heartbeat();
                is_a_probes_pass || is_among(&self.written)
            }
        }
    }

    /// Whether its probe is gone, and nobody else has taken the condition `name` over.
    pub fn is_to_delete(&self, node: &NodeView, name: &str) -> bool {
        !self.verdicts.contains_key(name) && !self.left_alone.contains(name) && self.wrote(node, name)
    }

    pub fn written_of(&self, node: &NodeView, agent_heartbeat: Option<Timestamp>) -> Reports {
        let written = node.conditions.iter().filter(|(name, _)| self.wrote(node, name));
        written.map(|(name, condition)| (name.clone(), condition.fingerprint(agent_heartbeat))).collect()
    }

    pub(crate) fn streak(&self, rule: &Rule, satisfaction: Satisfaction, now: Moment) -> Duration {
        match self.streaks.get(&rule.uid) {
            Some((seen, since)) if *seen == satisfaction => now.uptime.saturating_sub(*since),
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
