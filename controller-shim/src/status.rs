//! A rule's status, recomputed from the Nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use rules::{
    AgentHealth, Freeze, Judgement, NodeView, Outcome, Position, Rule, Standing, Status, Tally,
    api::status::{
        ConditionResult, DryRunResults, NodeEvaluation, NodeFailure, RuleCondition, RuleStatus, Summary,
        TaintStatus,
    },
    survey,
};

use crate::{Args, fleet::Tracked};

/// Why a node counts as failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    RuleInvalid,
    AgentAbsent,
    AgentSilent,
    TaintMismatch,
}

impl Fault {
    pub const ALL: [Self; 4] = [Self::RuleInvalid, Self::AgentAbsent, Self::AgentSilent, Self::TaintMismatch];

    pub fn reason(self) -> String {
        format!("{self:?}")
    }
}

pub struct Evaluation {
    pub status: RuleStatus,
    pub tally: Tally,
    pub faults: BTreeMap<Fault, usize>,
}

/// One rule's evaluation in the making. It is shown each node once, by name, and keeps none of them.
pub struct Census<'a> {
    tracked: &'a mut Tracked,
    args: &'a Args,
    now: Timestamp,
    /// [`Tracked::disagreeing`] as the last pass left it.
    disagreed: BTreeMap<String, Instant>,
    /// Another shim, or this one before a restart, has already waited for these.
    mismatched: BTreeSet<String>,
    tally: Tally,
    faults: BTreeMap<Fault, usize>,
    dry_run: DryRunResults,
    /// As many nodes of each rank as a list could show. Failed ones rank first, then held ones.
    listed: BTreeMap<(bool, Position), Vec<Entry>>,
    pub took: Duration,
}

struct Entry {
    evaluation: NodeEvaluation,
    failure: Option<NodeFailure>,
}

struct Row<'a> {
    node: &'a NodeView,
    standing: Standing<'a>,
    fault: Option<Fault>,
}

impl<'a> Census<'a> {
    pub fn new(tracked: &'a mut Tracked, args: &'a Args, now: Timestamp) -> Self {
        let failures = tracked.stored.failed_nodes.iter();
        let mismatched = failures.filter(|failure| failure.reason == Fault::TaintMismatch.reason());
        Self {
            mismatched: mismatched.map(|failure| failure.node_name.clone()).collect(),
            disagreed: std::mem::take(&mut tracked.disagreeing),
            tally: Tally::default(),
            faults: BTreeMap::new(),
            dry_run: DryRunResults::default(),
            listed: BTreeMap::new(),
            took: Duration::ZERO,
            tracked,
            args,
            now,
        }
    }

    pub fn count(&mut self, node: &NodeView) {
        let (Tracked { rule, stored, disagreeing, .. }, now) = (&mut *self.tracked, self.now);
        let Some(standing) = survey(rule, node, now) else { return };
        let since =
            standing.disagrees.then(|| self.disagreed.get(&node.name).copied().unwrap_or_else(Instant::now));
        disagreeing.extend(since.map(|since| (node.name.clone(), since)));
        let is_stuck = since
            .is_some_and(|since| since.elapsed() >= self.args.grace || self.mismatched.contains(&node.name));
        let fault = match AgentHealth::of(node, now) {
            _ if rule.defect().is_some() => Some(Fault::RuleInvalid),
            AgentHealth::Absent => Some(Fault::AgentAbsent),
            AgentHealth::Silent { .. } => Some(Fault::AgentSilent),
            AgentHealth::Alive => is_stuck.then_some(Fault::TaintMismatch),
        };
        self.tally.count(&standing);
        fault.inspect(|fault| *self.faults.entry(*fault).or_default() += 1);
        rehearse(&standing.judgement, &mut self.dry_run);
        let peers = self.listed.entry((fault.is_none(), standing.position)).or_default();
        if peers.len() < self.args.max_entries {
            let row = Row { node, standing, fault };
            peers.push(Entry { evaluation: row.evaluation(stored, now), failure: row.failure(stored, now) });
        }
    }

    /// An entry that has not changed keeps its time, so a status that equals the stored one needs no write.
    pub fn finish(self) -> (&'a mut Tracked, Evaluation) {
        let Self { tracked, args: &Args { max_entries, .. }, now, tally, faults, dry_run, listed, .. } = self;
        let summary = Summary {
            matched: count(tally.matched()),
            held: count(tally.held),
            released: count(tally.released),
            deferred: count(tally.all_deferred()),
            failed: count(faults.values().sum()),
        };
        let entries = || listed.values().flatten();
        let applied = entries().filter(|entry| entry.failure.is_none());
        let status = RuleStatus {
            observed_generation: Some(tracked.rule.generation),
            summary: Some(summary),
            conditions: conditions(&tracked.rule, summary, max_entries, &tracked.stored, now),
            applied_nodes: applied
                .map(|entry| entry.evaluation.node_name.clone())
                .take(max_entries)
                .collect(),
            node_evaluations: entries().map(|entry| entry.evaluation.clone()).take(max_entries).collect(),
            failed_nodes: entries().filter_map(|entry| entry.failure.clone()).take(max_entries).collect(),
            dry_run_results: tracked
                .rule
                .spec()
                .is_some_and(|spec| spec.dry_run)
                .then(|| summarised(dry_run)),
        };
        (tracked, Evaluation { status, tally, faults })
    }
}

fn count(nodes: usize) -> i32 {
    i32::try_from(nodes).unwrap_or(i32::MAX)
}

impl Row<'_> {
    fn evaluation(&self, stored: &RuleStatus, now: Timestamp) -> NodeEvaluation {
        let judgement = &self.standing.judgement;
        let results = judgement.assessment.findings.iter().map(|finding| {
            let wanted = finding.requirement;
            ConditionResult {
                condition: wanted.condition.clone(),
                current_status: self
                    .node
                    .conditions
                    .get(&wanted.condition)
                    .map_or(Status::Unknown, |c| c.status),
                required_status: wanted.required_status,
                default_status: wanted.default_status,
            }
        });
        let is_tainted = judgement.tainted || self.standing.position == Position::Held;
        let entry = NodeEvaluation {
            node_name: self.node.name.clone(),
            condition_results: results.collect(),
            taint_status: if is_tainted { TaintStatus::Present } else { TaintStatus::Absent },
            last_evaluation_time: now,
        };
        let old = stored.node_evaluations.iter().find(|old| old.node_name == entry.node_name);
        old.filter(|old| NodeEvaluation { last_evaluation_time: now, ..(*old).clone() } == entry)
            .cloned()
            .unwrap_or(entry)
    }

    fn failure(&self, stored: &RuleStatus, now: Timestamp) -> Option<NodeFailure> {
        let (fault, judgement) = (self.fault?, &self.standing.judgement);
        let message = match fault {
            Fault::RuleInvalid => judgement.rule.defect().unwrap_or_default(),
            Fault::AgentAbsent => "no agent has reported on this node",
            Fault::AgentSilent => "the agent has missed two heartbeats",
            Fault::TaintMismatch if judgement.tainted => "the agent has not removed the taint; see its log",
            Fault::TaintMismatch => "the agent has not added the taint; see its log",
        };
        let (node_name, reason) = (self.node.name.clone(), fault.reason());
        let old = stored.failed_nodes.iter().find(|old| old.node_name == node_name && old.reason == reason);
        let last_evaluation_time = old.map_or(now, |old| old.last_evaluation_time);
        Some(NodeFailure { node_name, reason, message: message.to_owned(), last_evaluation_time })
    }
}

/// Counts what enforcing the rule would do to one node.
fn rehearse(Judgement { assessment, tainted, completed, .. }: &Judgement, results: &mut DryRunResults) {
    let lacks_one = assessment.findings.iter().any(|finding| finding.evidence.is_lacking());
    results.affected_nodes += 1;
    results.taints_to_add += i32::from(assessment.outcome == Outcome::Unmet && !tainted && !completed);
    results.taints_to_remove += i32::from(assessment.outcome == Outcome::Met && *tainted);
    results.risky_operations += i32::from(lacks_one);
}

fn summarised(results: DryRunResults) -> DryRunResults {
    let DryRunResults { affected_nodes: matched, taints_to_add: add, taints_to_remove: remove, .. } = results;
    let risky = results.risky_operations;
    let summary = format!(
        "matched nodes: {matched}; would hold {add} and release {remove}; lacking a condition: {risky}"
    );
    DryRunResults { summary, ..results }
}

fn conditions(
    rule: &Rule,
    summary: Summary,
    max_entries: usize,
    stored: &RuleStatus,
    now: Timestamp,
) -> Vec<RuleCondition> {
    let Summary { matched, failed, .. } = summary;
    let enforcing = match rule.freeze() {
        None => (true, "Enforcing", "agents add and remove the taint".to_owned()),
        Some(Freeze::DryRun) => (false, "DryRun", "see dryRunResults".to_owned()),
        Some(Freeze::Suspended) => (false, "Suspended", "the rule adds and removes nothing".to_owned()),
        Some(Freeze::CannotBeApplied) => (false, "RuleInvalid", rule.defect().unwrap_or_default().to_owned()),
    };
    let degraded = match (rule.defect(), failed) {
        (Some(defect), _) => (true, "RuleInvalid", defect.to_owned()),
        (None, 0) => (false, "NoFailedNodes", "no node is failed".to_owned()),
        (None, _) => (true, "FailedNodes", format!("failed on {failed} of {matched} nodes; see failedNodes")),
    };
    let truncated = match matched > count(max_entries) {
        true => (
            true,
            "ListsCut",
            format!("the lists are cut to {max_entries} of {matched} nodes, failed and held first"),
        ),
        false => (false, "ListsComplete", "the lists show every matched node".to_owned()),
    };
    let condition = |(kind, (holds, reason, message)): (&str, (bool, &str, String))| {
        let status = if holds { Status::True } else { Status::False };
        let old = stored.conditions.iter().find(|old| old.kind == kind && old.status == status);
        RuleCondition {
            kind: kind.to_owned(),
            status,
            reason: reason.to_owned(),
            message,
            observed_generation: Some(rule.generation),
            last_transition_time: old.map_or(now, |old| old.last_transition_time),
        }
    };
    [("Enforcing", enforcing), ("Degraded", degraded), ("Truncated", truncated)].map(condition).into()
}
