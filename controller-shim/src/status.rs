//! A rule's status, recomputed from the Nodes.

use std::{
    collections::BTreeMap,
    mem::take,
    rc::Rc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use rules::{
    AgentHealth, Forecast, Freeze, HoldState, Judgement, NodeStatus, NodeView, Rule, Status, Tally,
    api::status::{
        ConditionResult, DryRunResults, NodeEvaluation, NodeFailure, RuleCondition, RuleStatus, Summary,
        TaintStatus,
    },
    duration::whole_seconds,
    forecast, node_status,
};

use crate::{Args, packed::PackedNode, rule::Tracked};

/// Between turns of the loop.
const NODES_AT_ONCE: usize = 16;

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

/// What one rule finds on the nodes.
#[derive(Default)]
pub struct Evaluation {
    pub now: Timestamp,
    pub took: Duration,
    pub tally: Tally,
    pub faults: BTreeMap<Fault, usize>,
    pub disagreeing: BTreeMap<String, Instant>,
    /// When time alone may first change it.
    pub changes_at: Option<Timestamp>,
    dry_run: DryRunResults,
    /// As many nodes of each rank as a list could show. Failed ones rank first, then held ones.
    listed: BTreeMap<(bool, HoldState), Vec<Entry>>,
}

type Entry = (NodeEvaluation, Option<NodeFailure>);
pub type Evaluations = Vec<(Tracked, Evaluation)>;

/// Unpacks each node once for all rules, and lets the loop turn in between.
pub async fn evaluate(
    rules: Vec<Tracked>,
    all_rules: Vec<Rule>,
    nodes: Vec<Rc<PackedNode>>,
    args: &Args,
) -> Evaluations {
    let now = whole_seconds(Timestamp::now());
    let mut all =
        Vec::from_iter(rules.into_iter().map(|rule| (rule, Evaluation { now, ..Default::default() })));
    for (index, node) in nodes.into_iter().map(|node| node.unpack()).enumerate() {
        for (tracked, evaluation) in &mut all {
            let start = Instant::now();
            evaluation.add(tracked, &all_rules, &node, args);
            evaluation.took += start.elapsed();
        }
        if index % NODES_AT_ONCE == 0 {
            tokio::task::yield_now().await;
        }
    }
    all
}

impl Evaluation {
    /// What one revision of a Node adds to a rule's evaluation.
    pub fn of_one(
        tracked: &Tracked,
        rules: &[Rule],
        node: Option<&NodeView>,
        args: &Args,
        now: Timestamp,
    ) -> Self {
        let mut evaluation = Self { now, ..Self::default() };
        node.into_iter().for_each(|node| evaluation.add(tracked, rules, node, args));
        evaluation
    }

    pub fn says_the_same(&self, other: &Self) -> bool {
        let [one, other] =
            [self, other].map(|it| (&it.tally, &it.faults, &it.dry_run, &it.listed, it.disagreeing.len()));
        one == other
    }

    fn add(&mut self, tracked: &Tracked, rules: &[Rule], node: &NodeView, args: &Args) {
        let Tracked { rule, stored, disagreeing, .. } = tracked;
        let Some(standing) = node_status(rule, node, self.now) else { return };
        let timer = standing.judgement.changes_in.and_then(|left| self.now.checked_add(left).ok());
        let silence = AgentHealth::alive_until(node).filter(|until| self.now <= *until);
        self.changes_at = [self.changes_at, timer, silence].into_iter().flatten().min();
        let since = standing.disagrees.then(|| disagreeing.get(&node.name).map_or(Instant::now(), |at| *at));
        self.disagreeing.extend(since.map(|since| (node.name.clone(), since)));
        // Another shim, or this one before a restart, may have waited already.
        let was_stuck = || stored_failure(stored, node, Fault::TaintMismatch).is_some();
        let is_stuck = since.is_some_and(|since| since.elapsed() >= args.grace || was_stuck());
        let fault = match AgentHealth::of(node, self.now) {
            _ if rule.defect().is_some() => Some(Fault::RuleInvalid),
            AgentHealth::Absent => Some(Fault::AgentAbsent),
            AgentHealth::Silent { .. } => Some(Fault::AgentSilent),
            AgentHealth::Alive => is_stuck.then_some(Fault::TaintMismatch),
        };
        self.tally.count_on(node, &standing);
        fault.inspect(|fault| *self.faults.entry(*fault).or_default() += 1);
        if rule.spec().is_some_and(|spec| spec.dry_run) {
            let forecast = forecast(rule, rules, node, None, self.now.into());
            count_dry_run(&forecast, &node.name, args.max_entries, &mut self.dry_run);
        }
        let rank = (fault.is_none(), standing.hold_state);
        if self.listed.get(&rank).map_or(0, Vec::len) < args.max_entries {
            let failure = fault.map(|fault| self.failure(node, &standing, fault, stored));
            let entry = self.entry(node, &standing, stored);
            self.listed.entry(rank).or_default().push((entry, failure));
        }
    }

    fn entry(&self, node: &NodeView, standing: &NodeStatus, stored: &RuleStatus) -> NodeEvaluation {
        let wanted = standing.judgement.assessment.findings.iter().map(|finding| finding.requirement);
        let results = wanted.map(|wanted| ConditionResult {
            condition: wanted.condition.clone(),
            current_status: node.conditions.get(&wanted.condition).map_or(Status::Unknown, |c| c.status),
            required_status: wanted.required_status,
            default_status: wanted.default_status,
        });
        let is_tainted = standing.judgement.tainted || standing.hold_state == HoldState::Held;
        let old = stored.node_evaluations.iter().find(|old| old.node_name == node.name);
        let entry = NodeEvaluation {
            node_name: node.name.clone(),
            condition_results: results.collect(),
            taint_status: if is_tainted { TaintStatus::Present } else { TaintStatus::Absent },
            last_evaluation_time: old.map_or(self.now, |old| old.last_evaluation_time),
        };
        if old == Some(&entry) { entry } else { NodeEvaluation { last_evaluation_time: self.now, ..entry } }
    }

    fn failure(
        &self,
        node: &NodeView,
        standing: &NodeStatus,
        fault: Fault,
        last: &RuleStatus,
    ) -> NodeFailure {
        let Judgement { rule, tainted, .. } = standing.judgement;
        let message = match fault {
            Fault::RuleInvalid => rule.defect().unwrap_or_default(),
            Fault::AgentAbsent => "no agent has reported on this node",
            Fault::AgentSilent => "the agent has missed two heartbeats",
            Fault::TaintMismatch if tainted => "the agent has not removed the taint; see its log",
            Fault::TaintMismatch => "the agent has not added the taint; see its log",
        };
        let (node_name, old) = (node.name.clone(), stored_failure(last, node, fault));
        let last_evaluation_time = old.map_or(self.now, |old| old.last_evaluation_time);
        NodeFailure { node_name, reason: fault.reason(), message: message.into(), last_evaluation_time }
    }

    /// An entry that has not changed keeps its time, so a status that equals the stored one needs no write.
    pub fn take_status(&mut self, tracked: &Tracked, max_entries: usize) -> RuleStatus {
        let summary = Summary {
            matched: count(self.tally.matched()),
            held: count(self.tally.held),
            released: count(self.tally.released),
            deferred: count(self.tally.all_deferred()),
            failed: count(self.faults.values().sum()),
            served: Some(count(self.tally.served)),
            released_failing: Some(count(self.tally.released_failing())),
            quarantined: tracked.rule.quarantine().map(|_| count(self.tally.quarantined)),
        };
        let entries = Vec::from_iter(take(&mut self.listed).into_values().flatten());
        let applied = entries.iter().filter(|(_, failure)| failure.is_none());
        let is_dry_run = tracked.rule.spec().is_some_and(|spec| spec.dry_run);
        RuleStatus {
            observed_generation: Some(tracked.rule.generation),
            summary: Some(summary),
            conditions: conditions(tracked, summary, max_entries, self.now),
            applied_nodes: applied.map(|(entry, _)| entry.node_name.clone()).take(max_entries).collect(),
            failed_nodes: entries.iter().filter_map(|entry| entry.1.clone()).take(max_entries).collect(),
            node_evaluations: entries.into_iter().map(|(entry, _)| entry).take(max_entries).collect(),
            dry_run_results: is_dry_run.then(|| summarised(take(&mut self.dry_run))),
        }
    }
}

fn count(nodes: usize) -> i32 {
    i32::try_from(nodes).unwrap_or(i32::MAX)
}

fn stored_failure<'a>(stored: &'a RuleStatus, node: &NodeView, fault: Fault) -> Option<&'a NodeFailure> {
    stored.failed_nodes.iter().find(|old| old.node_name == node.name && old.reason == fault.reason())
}

/// Counts what enforcing the rule would do to one node.
fn count_dry_run(forecast: &Forecast, node: &str, max_entries: usize, results: &mut DryRunResults) {
    let lacks_one =
        forecast.judgement.assessment.findings.iter().any(|finding| finding.evidence.is_lacking());
    results.affected_nodes += 1;
    results.taints_to_add += i32::from(forecast.adds_taint());
    results.taints_to_remove += i32::from(forecast.removes_taint());
    results.risky_operations += i32::from(lacks_one);
    for (names, is_among) in [
        (&mut results.nodes_to_hold, forecast.adds_taint()),
        (&mut results.nodes_to_release, forecast.removes_taint()),
    ] {
        names.extend((is_among && names.len() < max_entries).then(|| node.to_owned()));
    }
}

fn summarised(results: DryRunResults) -> DryRunResults {
    let DryRunResults { affected_nodes: matched, taints_to_add: add, taints_to_remove: remove, .. } = results;
    let risky = results.risky_operations;
    let summary = format!(
        "matched nodes: {matched}; would hold {add} and release {remove}; lacking a condition: {risky}"
    );
    DryRunResults { summary, ..results }
}

fn conditions(tracked: &Tracked, summary: Summary, max_entries: usize, now: Timestamp) -> Vec<RuleCondition> {
    let (Tracked { rule, stored, .. }, Summary { matched, failed, .. }) = (tracked, summary);
    let enforcing = match rule.freeze() {
        _ if let Some(order) = rule.overridden(now) => (
            false,
            "Overridden",
            format!("a person has overridden the rule on all nodes until {}", order.until),
        ),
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
    let cut = format!("the lists are cut to {max_entries} of {matched} nodes, failed and held first");
    let truncated = match matched > count(max_entries) {
        true => (true, "ListsCut", cut),
        false => (false, "ListsComplete", "the lists show every matched node".to_owned()),
    };
    let matches = match matched {
        0 => (false, "NoNodes", "the nodeSelector matches no node".to_owned()),
        _ => (true, "NodesMatched", "the nodeSelector matches at least one node".to_owned()),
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
    [("Enforcing", enforcing), ("Degraded", degraded), ("Truncated", truncated), ("NodesMatched", matches)]
        .map(condition)
        .into()
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_large_fleet_takes_many_turns_of_the_loop() {
        let node: rules::SlimNode = serde_json::from_str(r#"{"metadata": {"name": "n"}}"#).unwrap();
        let node = Rc::new(PackedNode::new(node.into(), &mut Default::default()));
        let nodes = vec![node; 5000];
        let args = Args::parse_from(["shim"]);
        let mut evaluation = evaluate(Vec::new(), Vec::new(), nodes, &args).boxed_local();
        assert!((0..100).all(|_| evaluation.as_mut().now_or_never().is_none()));
    }
}
