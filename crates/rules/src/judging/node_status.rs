//! A node as seen from outside, by the shim and the plugin: only what the Node itself shows.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;

use super::{
    assess::{Evidence, Satisfaction},
    judge::{Freeze, Intent, Judgement, judge},
};
use crate::{
    api::rule::Rule,
    stored::{ledger::Wait, node::NodeView},
};

/// Allows for clock skew and a slow API server, beyond two missed heartbeats.
const SILENCE_MARGIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentHealth {
    /// No agent has written to this Node.
    Absent,
    Silent {
        since: Timestamp,
    },
    Alive,
}

impl AgentHealth {
    pub fn of(node: &NodeView, now: Timestamp) -> Self {
        let Some((since, until)) = node.agent_heartbeat().zip(Self::alive_until(node)) else {
            return Self::Absent;
        };
        if now > until { Self::Silent { since } } else { Self::Alive }
    }

    /// If it sends no other heartbeat.
    pub fn alive_until(node: &NodeView) -> Option<Timestamp> {
        let limit = Duration::from_secs(node.annotations.agent.as_ref()?.heartbeat_seconds.into()) * 2
            + SILENCE_MARGIN;
        Some(node.agent_heartbeat()?.checked_add(limit).unwrap_or(Timestamp::MAX))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Absent => "absent",
            Self::Silent { .. } => "silent",
            Self::Alive => "alive",
        }
    }
}

/// Every matched node is in exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HoldState {
    /// It carries the taint on this rule's account.
    Held,
    /// It would be held, but the rule waits.
    Deferred(Wait),
    Released,
}

impl HoldState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Deferred(_) => "deferred",
            Self::Released => "released",
        }
    }
}

/// Why a node is released although it fails the rule's conditions now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spared {
    BootstrapComplete,
    Overridden,
    Suspended,
    /// One of the above, on a node that takes no new pods anyway.
    Cordoned,
}

impl Spared {
    pub const ALL: [Self; 4] = [Self::BootstrapComplete, Self::Overridden, Self::Suspended, Self::Cordoned];

    fn of(judgement: &Judgement, node: &NodeView) -> Option<Self> {
        let why = match judgement.intent {
            _ if judgement.assessment.satisfaction != Satisfaction::Unmet => return None,
            Intent::Completed => Self::BootstrapComplete,
            Intent::Overridden if judgement.rule.freeze() != Some(Freeze::DryRun) => Self::Overridden,
            Intent::Frozen(Freeze::Suspended) => Self::Suspended,
            _ => return None,
        };
        Some(if node.is_cordoned() { Self::Cordoned } else { why })
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::BootstrapComplete => "bootstrap_complete",
            Self::Overridden => "overridden",
            Self::Suspended => "suspended",
            Self::Cordoned => "cordoned",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeStatus<'a> {
    pub judgement: Judgement<'a>,
    pub hold_state: HoldState,
    /// Since when it has been held or deferred, if an agent has recorded that.
    pub since: Option<Timestamp>,
    /// A working agent would add or remove the taint now.
    pub disagrees: bool,
    /// It is released, but failing now.
    pub spared: Option<Spared>,
}

/// Whether `rule` holds, defers or has released `node`; `None` if it does not match it.
pub fn node_status<'a>(rule: &'a Rule, node: &'a NodeView, now: Timestamp) -> Option<NodeStatus<'a>> {
    let ledger = &node.annotations.ledger;
    let owned = ledger.held.get(&rule.uid).filter(|held| node.has_taint(&held.taint));
    let judgement = judge(rule, node, None, now.into());
    if judgement.intent == Intent::Unmatched || (rule.spec().is_none() && owned.is_none()) {
        return None;
    }
    let taint = rule.spec().map(|spec| spec.taint.id());
    let others_own = taint.is_some_and(|taint| ledger.owners(&taint).any(|(uid, _)| *uid != rule.uid));
    let wants_it = judgement.intent.wants_taint();
    let answers_for_taint = judgement.tainted && rule.claims_taint(now) && (wants_it || !others_own);

    let (hold_state, since) = match judgement.intent {
        _ if owned.is_some() || answers_for_taint => {
            (HoldState::Held, owned.and_then(|held| held.since).or(ledger.returned(&rule.uid)))
        }
        Intent::Waiting(wait) if !judgement.tainted => {
            (HoldState::Deferred(wait), ledger.pending.get(&rule.uid).map(|pending| pending.since))
        }
        _ => (HoldState::Released, None),
    };
    // A stale condition counts only once the agent has been connected for `maxAge`, which the Node does not show.
    let rests_on_stale =
        judgement.assessment.deciding().all(|finding| matches!(finding.evidence, Evidence::Stale(_)));
    let disagrees = match judgement.intent {
        Intent::Hold => !judgement.tainted && !rests_on_stale,
        Intent::Release | Intent::Overridden => hold_state == HoldState::Held && !others_own,
        _ => false,
    };
    let spared = Spared::of(&judgement, node).filter(|_| hold_state == HoldState::Released);
    Some(NodeStatus { judgement, hold_state, since, disagrees, spared })
}

/// The readiness taints that no rule claims or owns. Nothing will remove them.
pub fn unclaimed_taints<'a>(node: &'a NodeView, rules: &'a [Rule]) -> impl Iterator<Item = &'a Taint> {
    node.readiness_taints().filter(|taint| {
        let live = rules.iter().filter(|rule| rule.freeze().is_none());
        !node.annotations.ledger.held.values().any(|held| held.taint.is(taint))
            && !live.filter_map(|rule| rule.matching(&node.labels)).any(|spec| spec.taint.id().is(taint))
    })
}

/// How many nodes one rule holds, defers and has released.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub held: usize,
    pub released: usize,
    pub deferred: BTreeMap<Wait, usize>,
    /// When the holds began, except on cordoned nodes: somebody knows of those.
    pub hold_starts: BTreeSet<Timestamp>,
    pub overridden: usize,
    /// Of the held nodes, how many wait for each condition.
    pub blocked: BTreeMap<String, usize>,
    pub escalated: usize,
    pub quarantined: usize,
    pub served: usize,
    /// Of the released nodes, those that fail now.
    pub spared: BTreeMap<Spared, usize>,
}

impl Tally {
    pub fn count_on(&mut self, node: &NodeView, status: &NodeStatus) {
        let Judgement { rule, intent, assessment, .. } = &status.judgement;
        self.escalated += usize::from(node.annotations.ledger.stuck(&rule.uid).is_some());
        self.quarantined += usize::from(status.judgement.is_quarantined());
        self.overridden += usize::from(*intent == Intent::Overridden);
        self.served += usize::from(node.has_served());
        status.spared.inspect(|why| *self.spared.entry(*why).or_default() += 1);
        match status.hold_state {
            HoldState::Held => {
                self.held += 1;
                self.hold_starts.extend(status.since.filter(|_| !node.is_cordoned()));
                for finding in assessment.deciding().filter(|_| assessment.satisfaction != Satisfaction::Met)
                {
                    *self.blocked.entry(finding.requirement.condition.clone()).or_default() += 1;
                }
            }
            HoldState::Deferred(wait) => *self.deferred.entry(wait).or_default() += 1,
            HoldState::Released => self.released += 1,
        }
    }

    pub fn all_deferred(&self) -> usize {
        self.deferred.values().sum()
    }

    pub fn released_failing(&self) -> usize {
        self.spared.values().sum()
    }

    pub fn matched(&self) -> usize {
        self.held + self.released + self.all_deferred()
    }
}
