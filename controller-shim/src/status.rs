//! A rule's status, recomputed from the Nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use jiff::Timestamp;
use rules::{
    AgentHealth, Evidence, Freeze, NodeView, Outcome, Position, Rule, Standing, Status, Tally,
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

struct Row<'a> {
    node: &'a NodeView,
    standing: Standing<'a>,
    fault: Option<Fault>,
}

/// An entry that has not changed keeps its time, so a status that equals the stored one needs no write.
pub fn evaluate<'a>(
    tracked: &mut Tracked,
    nodes: impl Iterator<Item = &'a NodeView>,
    args: &Args,
    now: Timestamp,
) -> Evaluation {
    let Tracked { rule, stored, disagreeing, .. } = tracked;
    let (mut tally, mut faults, mut rows) = (Tally::default(), BTreeMap::new(), Vec::new());
    let disagreed = std::mem::take(disagreeing);
    // Another shim, or this one before a restart, has already waited for these.
    let mismatched =
        stored.failed_nodes.iter().filter(|failure| failure.reason == Fault::TaintMismatch.reason());
    let mismatched: BTreeSet<&String> = mismatched.map(|failure| &failure.node_name).collect();
    for node in nodes {
        let Some(standing) = survey(rule, node, now) else { continue };
        let since =
            standing.disagrees.then(|| disagreed.get(&node.name).copied().unwrap_or_else(Instant::now));
        disagreeing.extend(since.map(|since| (node.name.clone(), since)));
        let is_stuck =
            since.is_some_and(|since| since.elapsed() >= args.grace || mismatched.contains(&node.name));
        let fault = match AgentHealth::of(node, now) {
            _ if rule.defect().is_some() => Some(Fault::RuleInvalid),
            AgentHealth::Absent => Some(Fault::AgentAbsent),
            AgentHealth::Silent { .. } => Some(Fault::AgentSilent),
            AgentHealth::Alive => is_stuck.then_some(Fault::TaintMismatch),
        };
        tally.count(&standing);
        fault.inspect(|fault| *faults.entry(*fault).or_default() += 1);
        rows.push(Row { node, standing, fault });
    }
    rows.sort_by_key(|row| (row.fault.is_none(), row.standing.position));

    let summary = Summary {
        matched: count(rows.len()),
        held: count(tally.held),
        released: count(tally.released),
        deferred: count(tally.all_deferred()),
        failed: count(faults.values().sum()),
    };
    let applied = rows.iter().filter(|row| row.fault.is_none()).map(|row| row.node.name.clone());
    let status = RuleStatus {
        observed_generation: Some(rule.generation),
        summary: Some(summary),
        conditions: conditions(rule, summary, args.max_entries, stored, now),
        applied_nodes: applied.take(args.max_entries).collect(),
        node_evaluations: rows.iter().take(args.max_entries).map(|row| row.evaluation(stored, now)).collect(),
        failed_nodes: rows.iter().filter_map(|row| row.failure(stored, now)).take(args.max_entries).collect(),
        dry_run_results: rule.spec().is_some_and(|spec| spec.dry_run).then(|| dry_run(&rows)),
    };
    Evaluation { status, tally, faults }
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

fn dry_run(rows: &[Row]) -> DryRunResults {
    let nodes = |test: fn(&rules::Judgement) -> bool| {
        count(rows.iter().filter(|row| test(&row.standing.judgement)).count())
    };
    let add = nodes(|j| j.assessment.outcome == Outcome::Unmet && !j.tainted && !j.completed);
    let remove = nodes(|j| j.assessment.outcome == Outcome::Met && j.tainted);
    let risky = nodes(|j| {
        j.assessment.findings.iter().any(|f| matches!(f.evidence, Evidence::Missing | Evidence::Awaited))
    });
    let matched = count(rows.len());
    DryRunResults {
        affected_nodes: matched,
        taints_to_add: add,
        taints_to_remove: remove,
        risky_operations: risky,
        summary: format!(
            "matched nodes: {matched}; would hold {add} and release {remove}; lacking a condition: {risky}"
        ),
    }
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
