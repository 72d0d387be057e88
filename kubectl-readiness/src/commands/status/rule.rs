//! One rule, over all nodes.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use rules::{HoldState, NodeStatus, NodeView, Rule, Satisfaction, Spared, Tally, forecast, node_status};
use serde::Serialize;

use crate::{
    agents::{Agents, Health},
    describe::{self, OverrideView},
    output::clean,
};

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleStatus {
    pub name: String,
    pub state: &'static str,
    pub mode: Option<&'static str>,
    pub taint: Option<String>,
    /// Why the rule cannot be applied.
    pub defect: Option<String>,
    pub matched: usize,
    pub held: usize,
    pub deferred: usize,
    pub released: usize,
    pub failed: usize,
    /// Of the released nodes, those that fail now.
    pub released_failing: usize,
    /// The nodes that have been open to pods, of which a `maxHeld` in percent is a share.
    served: usize,
    /// The override on all its nodes.
    pub r#override: Option<OverrideView>,
    #[serde(skip)]
    pub after_override: String,
    #[serde(skip)]
    pub unreadable_override: Option<String>,
    overridden: usize,
    escalated: usize,
    quarantined: usize,
    pub quarantined_nodes: Vec<String>,
    /// In nodes, also if the rule has a percentage.
    max_held: Option<u32>,
    /// In a dry run.
    pub would_hold: usize,
    pub would_hold_nodes: Vec<String>,
    pub would_release_nodes: Vec<String>,
    /// The condition that blocks most nodes first.
    pub blocking: Vec<Blocker>,
    /// The longest wait first.
    pub waiting: Vec<Waiter>,
    pub failed_nodes: Vec<FailedNode>,
    pub released_failing_nodes: Vec<FailedNode>,
    pub flapping: Vec<Flapper>,
    /// By the condition that came last.
    pub startup: Vec<StartupTimes>,
}

#[derive(Default, PartialEq, Serialize)]
pub struct Blocker {
    pub condition: String,
    pub nodes: usize,
    /// How many of them lack the condition altogether.
    pub missing: usize,
}

#[derive(PartialEq, Serialize)]
pub struct Waiter {
    pub node: String,
    pub state: &'static str,
    pub since: Option<Timestamp>,
    pub why: String,
    pub escalated: bool,
    pub quarantined: bool,
}

#[derive(PartialEq, Serialize)]
pub struct FailedNode {
    pub node: String,
    pub why: String,
}

#[derive(PartialEq, Serialize)]
pub struct Flapper {
    pub node: String,
    pub holds: u32,
    /// When the first of them began.
    pub since: Timestamp,
}

/// From registration to release.
#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StartupTimes {
    pub condition: String,
    pub nodes: usize,
    pub median_seconds: u64,
    pub longest_seconds: u64,
}

impl RuleStatus {
    pub fn of(rule: &Rule, rules: &[Rule], nodes: &[&NodeView], agents: &Agents, now: Timestamp) -> Self {
        let mut status = Self::default();
        let mut tally = Tally::default();
        let mut blockers: BTreeMap<&str, Blocker> = BTreeMap::new();
        for node in nodes {
            let Some(found) = node_status(rule, node, now) else { continue };
            tally.count_on(node, &found);
            let would_hold = describe::would_hold(&found, node, now);
            let would_release = rule.spec().is_some_and(|spec| spec.dry_run)
                && forecast(rule, rules, node, None, now.into()).removes_taint();
            status.would_hold_nodes.extend(would_hold.then(|| clean(&node.name)));
            status.would_release_nodes.extend(would_release.then(|| clean(&node.name)));
            status.waiting.extend(Waiter::of(node, &found));
            status.failed_nodes.extend(FailedNode::of(node, &found, agents.health(node, now)));
            status
                .released_failing_nodes
                .extend(found.spared.map(|spared| FailedNode::spared(node, &found, spared)));
            let flaps = describe::flaps(node, rule, now);
            status.flapping.extend(flaps.map(|(holds, since)| Flapper {
                node: clean(&node.name),
                holds,
                since,
            }));
            status.quarantined_nodes.extend(found.judgement.is_quarantined().then(|| clean(&node.name)));

            let assessment = &found.judgement.assessment;
            let is_blocked = found.hold_state != HoldState::Released || would_hold;
            for finding in
                assessment.deciding().filter(|_| is_blocked && assessment.satisfaction != Satisfaction::Met)
            {
                let blocker = blockers.entry(&finding.requirement.condition).or_default();
                blocker.nodes += 1;
                blocker.missing += usize::from(finding.evidence.is_lacking());
            }
        }
        status
            .blocking
            .extend(blockers.into_iter().map(|(name, counts)| Blocker { condition: clean(name), ..counts }));
        status.blocking.sort_by_key(|blocker| Reverse(blocker.nodes));
        status.waiting.sort_by_key(Waiter::rank);
        Self {
            name: clean(&rule.name),
            state: describe::state(rule, now),
            mode: describe::mode(rule),
            taint: describe::taint_of(rule),
            defect: rule.defect().map(clean),
            matched: tally.matched(),
            held: tally.held,
            deferred: tally.all_deferred(),
            released: tally.released,
            failed: status.failed_nodes.len(),
            released_failing: tally.released_failing(),
            served: tally.served,
            r#override: OverrideView::of_rule(rule, now),
            after_override: describe::after_override(rule),
            unreadable_override: rule.unreadable_override().map(clean),
            overridden: tally.overridden,
            escalated: tally.escalated,
            quarantined: tally.quarantined,
            max_held: rule.max_held(),
            would_hold: status.would_hold_nodes.len(),
            startup: StartupTimes::of(rule, nodes),
            ..status
        }
    }
}

impl Waiter {
    fn of(node: &NodeView, found: &NodeStatus) -> Option<Self> {
        if found.hold_state == HoldState::Released {
            return None;
        }
        let state = found.hold_state.as_str();
        // A node whose agent never came has most likely carried the taint since it registered.
        let since = found.since.or(node.created.filter(|_| node.annotations.agent.is_none()));
        Some(Self {
            node: clean(&node.name),
            state,
            since,
            why: clean(found.judgement.explain(&node.annotations.ledger)),
            escalated: node.annotations.ledger.stuck(&found.judgement.rule.uid).is_some(),
            quarantined: found.judgement.is_quarantined(),
        })
    }

    pub fn rank(&self) -> Timestamp {
        self.since.unwrap_or(Timestamp::MAX)
    }
}

impl FailedNode {
    fn spared(node: &NodeView, found: &NodeStatus, spared: Spared) -> Self {
        let but = match spared {
            Spared::BootstrapComplete => "bootstrap is complete",
            Spared::Overridden => "the rule is overridden",
            Spared::Suspended => "the rule is suspended",
            Spared::Cordoned => "the node is cordoned",
        };
        Self { node: clean(&node.name), why: clean(format!("{}, but {but}", found.judgement.assessment)) }
    }

    fn of(node: &NodeView, found: &NodeStatus, agent: Health) -> Option<Self> {
        let why = match agent {
            _ if found.judgement.rule.defect().is_some() => "the rule cannot be applied".into(),
            // Not as an age, or a watch would print it anew every second.
            Health::Silent { since } => format!("its agent has been silent since {since}"),
            Health::Alive => format!("{}, but its agent has not acted", describe::overdue(found)?),
            _ => agent.trouble()?,
        };
        Some(Self { node: clean(&node.name), why })
    }
}

impl StartupTimes {
    fn of(rule: &Rule, nodes: &[&NodeView]) -> Vec<Self> {
        let mut by_condition = BTreeMap::<&str, Vec<u64>>::new();
        for startup in nodes.iter().filter_map(|node| node.annotations.ledger.history.startup(rule, node)) {
            by_condition.entry(&startup.condition).or_default().push(startup.seconds);
        }
        let times = |(condition, mut seconds): (&str, Vec<u64>)| {
            seconds.sort_unstable();
            Some(Self {
                condition: clean(condition),
                nodes: seconds.len(),
                median_seconds: *seconds.get(seconds.len() / 2)?,
                longest_seconds: *seconds.last()?,
            })
        };
        by_condition.into_iter().filter_map(times).collect()
    }
}
