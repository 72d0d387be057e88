//! The write to `nodes/status`: probed conditions, with the record of the boot that they belong to.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    AGENT_READY, AgentState, Condition, Moment, NodeView, Rule, Verdict,
    annotations::AgentRecord,
    duration::{between, whole_seconds},
};

/// Heartbeats are stored in whole seconds, so a shorter period would always be overdue.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub struct ConditionWrite {
    pub record: AgentRecord,
    pub set: BTreeMap<String, Condition>,
    pub delete: BTreeSet<String>,
}

impl ConditionWrite {
    /// A strategic merge patch, valid for this revision of the Node only.
    pub fn patch(&self, node: &NodeView) -> Value {
        // A merge keeps the old value of an omitted field, so even empty ones are sent.
        let set = self.set.iter().map(|(name, condition)| {
            json!({
                "type": name,
                "status": condition.status,
                "reason": condition.reason,
                "message": condition.message,
                "lastHeartbeatTime": condition.heartbeat,
                "lastTransitionTime": condition.transition,
            })
        });
        let delete = self.delete.iter().map(|name| json!({"type": name, "$patch": "delete"}));
        json!({
            "metadata": {"resourceVersion": node.resource_version, "annotations": self.record.changes()},
            "status": {"conditions": set.chain(delete).collect::<Vec<Value>>()},
        })
    }

    /// What the patch does to the Node.
    pub fn apply(&self, node: &mut NodeView) {
        node.annotations.agent = Some(self.record.clone());
        node.conditions.retain(|name, _| !self.delete.contains(name));
        node.conditions.extend(self.set.clone());
    }

    pub fn has_landed(&self, node: &NodeView) -> bool {
        node.annotations.agent.as_ref() == Some(&self.record)
            && self.set.iter().all(|(name, condition)| node.conditions.get(name) == Some(condition))
            && self.delete.iter().all(|name| !node.conditions.contains_key(name))
    }
}

/// How far the Node is from saying what the agent knows.
pub(super) struct Publication {
    pub write: Option<ConditionWrite>,
    /// The Node names this agent and this boot.
    pub is_recorded: bool,
    pub due_in: Option<Duration>,
}

impl Publication {
    pub fn of(node: &NodeView, rules: &[Rule], agent: &AgentState, now: Moment) -> Self {
        let record = record(node, agent);
        let is_recorded = node.annotations.agent.as_ref() == Some(&record);
        let pause =
            |name: &str| agent.contested.get(name)?.checked_sub(now.uptime).filter(|left| !left.is_zero());
        if let Some(left) = pause(AGENT_READY) {
            // The other writer is another agent, and every write would start the quarrel again.
            return Self { write: None, is_recorded: false, due_in: Some(left) };
        }

        let rebooted = node.predates(&agent.boot);
        let is_void = |name: &String| match agent.verdicts.get(name) {
            Some(verdict) => rebooted && verdict.is_none(),
            None => node.is_probed(name),
        };
        let delete: BTreeSet<String> = node.conditions.keys().filter(|name| is_void(name)).cloned().collect();

        let period = period(node, rules, agent);
        let mut set = BTreeMap::new();
        let mut due_in = Vec::new();
        for (name, verdict) in &agent.verdicts {
            let Some(verdict) = verdict else { continue };
            if let Some(left) = pause(name).filter(|_| !rebooted) {
                due_in.push(left);
                continue;
            }
            let unchanged = node.conditions.get(name).filter(|shown| !rebooted && says(shown, name, verdict));
            due_in.push(unchanged.map_or(Duration::ZERO, |shown| next_heartbeat(shown, period, now.wall)));
            set.insert(name.clone(), condition(verdict, unchanged, whole_seconds(now.wall)));
        }

        let is_due = !is_recorded || !delete.is_empty() || due_in.contains(&Duration::ZERO);
        let write = is_due.then_some(ConditionWrite { record, set, delete });
        Self { write, is_recorded, due_in: due_in.into_iter().min() }
    }
}

fn record(node: &NodeView, agent: &AgentState) -> AgentRecord {
    let this_boot = node.annotations.agent.as_ref().filter(|record| record.boot_id == agent.boot.id);
    AgentRecord {
        mode: agent.mode,
        boot_id: agent.boot.id.clone(),
        // The kernel's figure moves whenever the clock is set; the first one recorded stands.
        boot_time: this_boot.map_or(agent.boot.time, |record| record.boot_time),
        rebooted: this_boot.map_or(node.predates(&agent.boot), |record| record.rebooted),
        conditions: agent.verdicts.keys().filter(|name| *name != AGENT_READY).cloned().collect(),
        heartbeat_seconds: u32::try_from(agent.heartbeat.as_secs()).unwrap_or(u32::MAX),
        certificate_expiry: agent.certificate_expiry,
    }
}

/// A probe's reason and message may vary with every run, so they wait for the heartbeat.
fn says(shown: &Condition, name: &str, verdict: &Verdict) -> bool {
    shown.status == verdict.status && (name != AGENT_READY || shown.reason == verdict.reason)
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
    let requirements =
        rules.iter().filter_map(|rule| rule.matching(&node.labels)).flat_map(|spec| &spec.conditions);
    let ours = requirements.filter(|requirement| agent.verdicts.contains_key(&requirement.condition));
    let limits = ours.filter_map(|requirement| requirement.max_age).map(|max_age| max_age / 3);
    limits.fold(agent.heartbeat + agent.jitter, Duration::min).max(SHORTEST_PERIOD)
}

fn next_heartbeat(shown: &Condition, period: Duration, now: Timestamp) -> Duration {
    match shown.heartbeat {
        // One from the future was written before the clock was set back.
        Some(last) if between(now, last) < period => period.saturating_sub(between(last, now)),
        _ => Duration::ZERO,
    }
}
