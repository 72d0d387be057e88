//! The write to `nodes/status`: probed conditions, with the record of the boot that they belong to.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use rules::{
    AGENT_READY, AgentState, Condition, HELD_TOO_LONG, Moment, NodeView, Rule, Verdict,
    annotations::AgentRecord,
    bookmark::Bookmark,
    duration::{between, whole_seconds},
    is_from_last_boot,
};

use crate::probes::room;

/// Heartbeats are stored in whole seconds, so a shorter period would always be overdue.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
/// The longest that a changed bookmark waits.
const LONGEST_BOOKMARK_PAUSE: Duration = Duration::from_secs(30);
/// The pause between two writes that only bring a failure's message up to date. With the rounding of heartbeats and
/// the write itself, it makes 30 s.
const MESSAGE_PAUSE: Duration = Duration::from_secs(28);

#[derive(Clone, Debug, PartialEq)]
pub struct ConditionWrite {
    pub record: AgentRecord,
    pub set: BTreeMap<String, Condition>,
    pub delete: BTreeSet<String>,
}

impl ConditionWrite {
    /// A strategic merge patch, valid for this revision of the Node only.
    pub(super) fn patch(&self, node: &NodeView) -> Value {
        // A merge would update the first of two entries and leave the other, so both are deleted first.
        let replaced = self.set.keys().filter(|name| node.duplicates.contains(*name));
        let delete = self.delete.iter().chain(replaced).map(|name| json!({"type": name, "$patch": "delete"}));
        let annotations = self.record.changes();
        json!({
            "metadata": {"resourceVersion": node.resource_version, "annotations": annotations},
            "status": {"conditions": delete.chain(self.entries()).collect::<Vec<Value>>()},
        })
    }

    /// The conditions to set, as a Node lists them.
    pub fn entries(&self) -> impl Iterator<Item = Value> {
        // A merge keeps the old value of an omitted field, so even empty ones are sent.
        self.set.iter().map(|(name, condition)| {
            json!({
                "type": name,
                "status": condition.status,
                "reason": condition.reason,
                "message": condition.message,
                "lastHeartbeatTime": condition.heartbeat,
                "lastTransitionTime": condition.transition,
            })
        })
    }

    /// What the patch does to the Node.
    pub fn apply(&self, node: &mut NodeView) {
        node.annotations.agent = Some(self.record.clone());

        node.duplicates.retain(|name| !self.set.contains_key(name) && !self.delete.contains(name));
        node.conditions.retain(|name, _| !self.delete.contains(name));
        node.conditions.extend(self.set.clone());
    }

    pub fn has_landed(&self, node: &NodeView) -> bool {
        node.annotations.agent.as_ref().is_some_and(|shown| shown.is_same_agent(&self.record))
            && self.set.iter().all(|(name, condition)| node.conditions.get(name) == Some(condition))
            && self.set.keys().all(|name| !node.duplicates.contains(name))
            && self.delete.iter().all(|name| !node.conditions.contains_key(name))
    }
}

/// How far the Node is from saying what the agent knows.
pub(super) struct Publication<'a> {
    node: &'a NodeView,
    agent: &'a AgentState,
    now: Moment,
    record: AgentRecord,
    /// The conditions that may be written or deleted, and whether each needs it.
    pub open: BTreeMap<&'a str, bool>,
    pub due_in: Option<Duration>,
}

impl<'a> Publication<'a> {
    pub fn of(node: &'a NodeView, rules: &[Rule], agent: &'a AgentState, now: Moment) -> Self {
        let record = record(node, agent);
        let mut publication = Self { node, agent, now, record, open: BTreeMap::new(), due_in: None };
        let pause =
            |name: &str| agent.contested.get(name)?.checked_sub(now.uptime).filter(|left| !left.is_zero());
        if let left @ Some(_) = pause(AGENT_READY) {
            // Every write carries the record that is contested, and would start the quarrel again.
            return Self { due_in: left, ..publication };
        }

        let period = period(node, rules, agent);
        let verdicts = agent.verdicts.iter().filter_map(|(name, verdict)| Some((name, verdict.as_ref()?)));
        for (name, verdict) in verdicts {
            let pause = pause(name).filter(|_| !node.predates(&agent.boot));
            let wait = pause.unwrap_or_else(|| {
                let shown = publication.unchanged(name, verdict).filter(|_| !node.duplicates.contains(name));
                shown.map_or(Duration::ZERO, |shown| {
                    let sooner = [
                        bookmark_pause(name, shown, node, agent),
                        message_pause(name, shown, verdict, agent),
                    ];
                    next_heartbeat(shown, sooner.into_iter().flatten().fold(period, Duration::min), now.wall)
                })
            });
            publication.open.extend(pause.is_none().then_some((name.as_str(), wait.is_zero())));
            if !wait.is_zero() {
                publication.due_in = Some(publication.due_in.map_or(wait, |other| other.min(wait)));
            }
        }
        let removed = node.conditions.keys().filter(|name| agent.is_to_delete(node, name));
        let removed: Vec<(&str, bool)> = removed.map(|name| (name.as_str(), true)).collect();
        publication.open.extend(removed);
        // That the node has served can wait for a heartbeat only while something else on the Node shows it.
        let is_unrecorded = agent.has_served && !node.has_served();
        let shown = node.annotations.agent.as_ref();
        if is_unrecorded || !shown.is_some_and(|shown| shown.is_same_agent(&publication.record)) {
            publication.open.insert(AGENT_READY, true);
        }
        publication
    }

    fn unchanged(&self, name: &str, verdict: &Verdict) -> Option<&'a Condition> {
        let shown = self.node.conditions.get(name).filter(|_| !self.node.predates(&self.agent.boot));
        shown.filter(|shown| says(shown, name, verdict))
    }

    /// Whether the Node has yet to show the agent's word on `name`. A word that is contested has been given.
    pub fn is_owed(&self, name: &str) -> bool {
        match self.agent.verdicts.get(name) {
            Some(Some(verdict)) => {
                self.unchanged(name, verdict).is_none()
                    && self.agent.contested.get(name).is_none_or(|until| *until <= self.now.uptime)
            }
            Some(None) => false,
            None => self.agent.is_to_delete(self.node, name),
        }
    }

    /// Brings these conditions up to date.
    pub fn write(&self, names: &[&str]) -> ConditionWrite {
        let Self { node, agent, now, .. } = *self;
        let set = names.iter().filter_map(|&name| {
            let verdict = agent.verdicts.get(name)?.as_ref()?;
            // Repair tools go by the transition time, which a second rule's escalation must not move.
            let shown = node.conditions.get(name).filter(|shown| {
                shown.status == verdict.status
                    && agent.escalated.contains(name)
                    && !node.predates(&agent.boot)
            });
            let unchanged = self.unchanged(name, verdict).or(shown);
            Some((name.to_owned(), condition(verdict, unchanged, whole_seconds(now.wall))))
        });
        let set: BTreeMap<String, Condition> = set.collect();
        // Nothing that the probes said in the last boot may stay under this boot's record.
        let is_void = |name: &String| match node.predates(&agent.boot) {
            true => agent.verdicts.contains_key(name) || agent.is_to_delete(node, name),
            false => names.contains(&name.as_str()),
        };
        let delete = node.conditions.keys().filter(|name| !set.contains_key(*name) && is_void(name));
        let write = ConditionWrite { record: self.record.clone(), delete: delete.cloned().collect(), set };

        let kept = node.conditions.get(AGENT_READY).filter(|_| !write.delete.contains(AGENT_READY));
        let agent_heartbeat = write.set.get(AGENT_READY).or(kept).and_then(|own| own.heartbeat);
        let mut written = agent.written_of(node, agent_heartbeat);
        written.retain(|name, _| !write.delete.contains(name));
        let probed = write.set.iter().filter(|(name, _)| *name != AGENT_READY);
        written
            .extend(probed.map(|(name, condition)| (name.clone(), condition.fingerprint(agent_heartbeat))));
        let untouched = |name: &String| !write.set.contains_key(name) && !write.delete.contains(name);
        let old = node
            .conditions
            .iter()
            .filter(|(name, shown)| untouched(name) && is_from_last_boot(name, shown, node, Some(agent)));
        let last_boot =
            self.record.rebooted.then(|| old.map(|(name, shown)| (name.clone(), shown.revision())).collect());
        let mut record = AgentRecord { written, last_boot, ..write.record };
        room::fill(&mut record, &agent.bookmarks, node.foreign_annotation_bytes);
        ConditionWrite { record, ..write }
    }
}

fn record(node: &NodeView, agent: &AgentState) -> AgentRecord {
    let this_boot = node.annotations.agent.as_ref().filter(|record| record.boot_id == agent.boot.id);
    AgentRecord {
        format: AgentRecord::FORMAT,
        served: agent.has_served,
        empty_since: agent.empty_since,
        tests: agent
            .tests
            .as_ref()
            .or(node.annotations.agent.as_ref().map(|it| &it.tests))
            .cloned()
            .unwrap_or_default(),
        mode: agent.mode,
        boot_id: agent.boot.id.clone(),
        // The kernel's figure moves whenever the clock is set; the first one recorded stands.
        boot_time: this_boot.map_or(agent.boot.time, |record| record.boot_time),
        rebooted: this_boot.map_or(node.predates(&agent.boot), |record| record.rebooted),
        conditions: agent.verdicts.keys().filter(|name| *name != AGENT_READY).cloned().collect(),
        probes: agent.probe_record.clone(),
        heartbeat_seconds: u32::try_from(agent.heartbeat.as_secs()).unwrap_or(u32::MAX),
        certificate_expiry: agent.certificate_expiry,
        ..AgentRecord::default()
    }
}

/// A probe's reason and message may vary with every run, so they wait for a later write. The agent's own do not.
fn says(shown: &Condition, name: &str, verdict: &Verdict) -> bool {
    let is_agents_own = name == AGENT_READY || verdict.reason == HELD_TOO_LONG;
    shown.status == verdict.status
        && (!is_agents_own || (&shown.reason, &shown.message) == (&verdict.reason, &verdict.message))
}

fn condition(verdict: &Verdict, unchanged: Option<&Condition>, now: Timestamp) -> Condition {
    Condition {
        status: verdict.status,
        reason: verdict.reason.clone(),
        message: verdict.message.clone(),
        heartbeat: Some(now),
        transition: unchanged.and_then(|shown| shown.transition).or(Some(now)),
    }
}

/// The heartbeat period, shortened so that one lost write leaves no condition of ours past a `maxAge`.
fn period(node: &NodeView, rules: &[Rule], agent: &AgentState) -> Duration {
    if agent.heartbeat_now {
        return SHORTEST_PERIOD;
    }
    let requirements =
        rules.iter().filter_map(|rule| rule.matching(&node.labels)).flat_map(|spec| &spec.conditions);
    let ours = requirements.filter(|requirement| agent.verdicts.contains_key(&requirement.condition));
    let limits = ours.filter_map(|requirement| requirement.max_age).map(|max_age| max_age / 3);
    limits.fold(agent.heartbeat + agent.jitter, Duration::min).max(SHORTEST_PERIOD)
}

/// A person can acknowledge only what the Node shows, so a new bookmark does not wait for the heartbeat. The pause
/// doubles while they keep coming, so that a flood of lines is no flood of writes.
fn bookmark_pause(name: &str, shown: &Condition, node: &NodeView, agent: &AgentState) -> Option<Duration> {
    let stood = shown.transition.zip(shown.heartbeat).map(|(from, to)| between(from, to));
    Bookmark::differ(agent.bookmarks.get(name), node.bookmark(name))
        .then(|| stood.unwrap_or_default().clamp(SHORTEST_PERIOD, LONGEST_BOOKMARK_PAUSE))
}

/// People act on a failure's message, so a new one does not wait for the heartbeat either.
fn message_pause(name: &str, shown: &Condition, verdict: &Verdict, agent: &AgentState) -> Option<Duration> {
    let is_new = (&shown.reason, &shown.message) != (&verdict.reason, &verdict.message);
    (is_new && verdict.status != agent.probe_record.as_ref()?.passing_status(name)).then_some(MESSAGE_PAUSE)
}

fn next_heartbeat(shown: &Condition, period: Duration, now: Timestamp) -> Duration {
    match shown.heartbeat {
        // One from the future was written before the clock was set back.
        Some(last) if between(now, last) < period => period.saturating_sub(between(last, now)),
        _ => Duration::ZERO,
    }
}
