//! A hold that has lasted too long.
//!
//! The agent takes a slot, and then notes the escalation in the record of the hold. The condition follows from that
//! record, so it stands through restarts and reboots, and goes when the record or the taint does.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    agent_state::{AgentState, CLOCK_TOLERANCE, Moment},
    assess::Finding,
    judge::{Intent, Judgement},
    sanction::Sanction,
};
use crate::{
    api::condition::{HELD_TOO_LONG, Verdict, Verdicts},
    duration::between,
    stored::{ledger::Wait, node::NodeView, test_record},
};

/// How old a hold was when the agent first saw it, and the uptime at which that was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HoldAge {
    since: Option<Timestamp>,
    age: Duration,
    at: Duration,
}

impl Sanction {
    pub fn escalation(judgement: &Judgement, node: &NodeView, agent: &AgentState, now: Moment) -> Self {
        let (rule, ledger) = (judgement.rule, &node.annotations.ledger);
        let is_holding = judgement.tainted
            && (judgement.intent.wants_taint() || judgement.intent == Intent::Waiting(Wait::ReleaseAfter))
            && ledger.held.contains_key(&rule.uid);
        let Some(escalate) = rule.escalate().filter(|it| is_holding && !agent.probes(it.condition())) else {
            return Self::Off;
        };
        if ledger.stuck(&rule.uid).is_some() {
            return Self::Recorded;
        }
        // A node that passes, or may yet, is not given up on. Nor is one that somebody is working on.
        let is_stale = |found: &Finding| agent.stale_verdicts.contains(&found.requirement.condition);
        let is_failing = judgement.intent == Intent::Hold
            && !node.is_cordoned()
            && !node.predates(&agent.boot)
            && !judgement.assessment.deciding().any(is_stale);
        let Some(seen) = agent.hold_ages.get(&rule.uid).filter(|_| is_failing) else { return Self::Off };
        let age = seen.age + now.uptime.saturating_sub(seen.at);
        let pause = agent.settling_until.max(agent.thawing_until).saturating_sub(now.uptime);
        let left = escalate.after.saturating_sub(age).max(pause);
        if left.is_zero() { Self::by_slot(rule.escalation_slots(), node, agent) } else { Self::In(left) }
    }
}

impl AgentState {
    /// Whether one of the agent's probes writes this condition.
    pub fn probes(&self, condition: &str) -> bool {
        self.verdicts.contains_key(condition) && !self.escalated.contains(condition)
    }

    /// Replaces the verdicts with those of the probes. [`Self::observe`] adds the rest.
    pub fn set_verdicts(&mut self, verdicts: Verdicts) {
        self.verdicts = verdicts;
        self.escalated.clear();
    }

    /// Gives each condition that an escalation sets a verdict, by which it is written as a probe's is.
    pub(crate) fn note_escalations(&mut self, node: &NodeView) {
        for condition in std::mem::take(&mut self.escalated) {
            self.verdicts.remove(&condition);
        }
        for held in node.annotations.ledger.held.values() {
            let Some(stuck) = &held.stuck else { continue };
            if self.probes(&stuck.condition) || !node.has_taint(&held.taint) {
                continue;
            }
            let since = held.since.map(|since| format!(" since {since}")).unwrap_or_default();
            let clause = format!("rule {} has held this node{since}", held.rule_name);
            self.escalated.insert(stuck.condition.clone());
            match self.verdicts.entry(stuck.condition.clone()).or_default() {
                Some(verdict) => verdict.message += &format!("; {clause}"),
                first => {
                    *first =
                        Some(Verdict { status: stuck.status, reason: HELD_TOO_LONG.into(), message: clause })
                }
            }
        }
    }

    /// A hold from this boot is as old as the Node says, so that a restart delays nothing, unless the clock has been set.
    /// While the node is cordoned or a test runs, a hold has no age, and it starts again afterwards.
    pub(crate) fn note_holds(&mut self, node: &NodeView, now: Moment) {
        let clock_is_steady = node.annotations.agent.as_ref().is_some_and(|record| {
            let step = record.boot_time.duration_since(self.boot.time).unsigned_abs();
            record.boot_id == self.boot.id && step <= CLOCK_TOLERANCE
        });
        let first_sight = |since: Option<Timestamp>| {
            let is_comparable =
                |since: &Timestamp| clock_is_steady && !self.clock_was_set && *since >= self.boot.time;
            let age = since.filter(is_comparable).map_or(Duration::ZERO, |since| between(since, now.wall));
            // `since` is cut to a whole second.
            HoldAge { since, age: age.saturating_sub(Duration::from_secs(1)), at: now.uptime }
        };
        let is_testing = self.tests.as_ref().is_some_and(test_record::is_any_running);
        let tested = self.tests.as_ref().and_then(test_record::last_end);
        let ages = node.annotations.ledger.held.iter().filter(|(_, held)| !held.cordoned && !is_testing).map(
            |(uid, held)| {
                let since = held.escalates_from().max(tested);
                let known = self.hold_ages.get(uid).filter(|known| known.since == since);
                (uid.clone(), known.copied().unwrap_or_else(|| first_sight(since)))
            },
        );
        self.hold_ages = BTreeMap::from_iter(ages);
    }
}
