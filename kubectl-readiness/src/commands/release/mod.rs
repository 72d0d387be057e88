//! `release`: a person overrides the rules for a while, on some nodes or on all.

mod all;
mod next_in_line;
mod report;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use api_client::Failure;
use clap::{ArgGroup, Args};
use jiff::Timestamp;
use rules::{
    HELD_TOO_LONG, NodeView, Rule,
    duration::{self, whole_seconds},
    overrides::{EVERY_RULE, Override, Overrides, Signed},
    set_overrides,
};
use serde_json::json;

use self::{
    next_in_line::NextInLine,
    report::{NodeResult, Releases},
};
use super::Answer;
use crate::{
    agents::Agents,
    args::{DryRun, node_name, not_blank, reason},
    cluster::Cluster,
    node_writes::{Write, Written, for_each, guarded},
    output::{Output, count, note},
};

/// Let pods onto held nodes for a while, whatever the rules say
///
/// It removes the taints itself, so it works where the agent is dead. When the time is up, or after --undo,
/// the agent judges the node again.
#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).args(["nodes", "selector", "all"]))]
pub struct Release {
    #[arg(value_name = "NODE", value_parser = node_name)]
    nodes: Vec<String>,
    /// The nodes with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = not_blank)]
    selector: Option<String>,
    /// Every node of the rules that --rule names, also those that join later
    #[arg(long, requires = "rules")]
    all: bool,
    /// For how long, such as 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = period, required_unless_present = "undo")]
    period: Option<Duration>,
    /// Why, for whoever looks at the node next
    #[arg(long, value_parser = reason, required_unless_present = "undo")]
    reason: Option<String>,
    /// Only this rule; may be repeated [default: every rule, and the readiness taints that no rule claims]
    #[arg(long = "rule", value_name = "RULE", value_delimiter = ',')]
    rules: Vec<String>,
    /// End the override
    #[arg(long, conflicts_with_all = ["period", "reason"])]
    undo: bool,
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    output: Output,
}

fn period(text: &str) -> Result<Duration> {
    let period = duration::parse(text)?;
    ensure!(period >= Duration::from_secs(1), "use at least 1s");
    Ok(period)
}

impl Release {
    pub async fn run(self, cluster: &Cluster) -> Result<Answer> {
        if self.all {
            return self.release_all(cluster).await;
        }
        let nodes = self.targets(cluster).await?;
        let rules = cluster.rules_if_served().await?.unwrap_or_default();
        for name in &self.rules {
            let mut recorded = nodes.iter().flat_map(|node| node.annotations.ledger.mentions());
            let is_known =
                rules.iter().any(|rule| rule.name == *name) || recorded.any(|(_, rule)| rule == name);
            ensure!(is_known, "there is no rule {name:?}");
        }
        let now = Timestamp::now();
        let order = self.order(cluster, now).await?;
        let next_in_line = match &order {
            Some(Signed { order, .. }) => NextInLine::all(cluster, order, &nodes, &rules, now).await,
            None => Vec::new(),
        };
        next_in_line.iter().for_each(|next| note(format!("warning: {next}")));

        let plan = |node: &NodeView| match &order {
            Some(order) => release(node, &rules, order, now),
            None => self.undo(node, &rules, now),
        };
        let only_node = if let [node] = &nodes[..] { Some(node.name.clone()) } else { None };
        let written = self.change(cluster, nodes, plan).await;

        let agents = Agents::read(cluster, only_node.as_deref()).await;
        let nodes: Vec<_> =
            written.into_iter().map(|(name, written)| NodeResult::of(&name, written, &agents, now)).collect();
        let failed = nodes.iter().filter(|node| node.error.is_some()).count();
        let all_free = nodes.iter().all(|node| node.remaining_taints.is_empty());
        self.output.show(&Releases {
            dry_run: self.dry_run.on,
            order: order.map(|it| it.order),
            nodes,
            next_in_line,
        })?;
        let overridden = rules.iter().filter(|rule| self.undo && rule.overridden(now).is_some());
        for Rule { name, .. } in
            overridden.filter(|it| self.rules.is_empty() || self.rules.contains(&it.name))
        {
            note(format!("rule {name} stays overridden on all its nodes; see --undo --all --rule {name}"));
        }
        ensure!(failed == 0, "could not change {}", count(failed, "node"));
        Ok((self.undo || all_free || !self.rules.is_empty()).into())
    }

    /// `None` for `--undo`.
    async fn order(&self, cluster: &Cluster, now: Timestamp) -> Result<Option<Signed>> {
        let Some(period) = self.period else { return Ok(None) };
        let until = whole_seconds(now.checked_add(period).context("--for is too long")?);
        let named = if self.rules.is_empty() { vec![EVERY_RULE.to_owned()] } else { self.rules.clone() };
        let reason = self.reason.clone().unwrap_or_default();
        let order = Override { rules: named.into_iter().collect(), until, reason };
        Ok(Some(Signed {
            order,
            since: Some(whole_seconds(now)),
            author: cluster.whoami().await,
            is_from_rule: self.all,
        }))
    }

    async fn change(
        &self,
        cluster: &Cluster,
        nodes: Vec<NodeView>,
        plan: impl Fn(&NodeView) -> Option<Write>,
    ) -> Vec<(String, Result<Written, Failure>)> {
        let change = async |node| {
            let written = guarded(cluster, node, self.dry_run, &plan).await?;
            guarded(cluster, written.after.clone(), self.dry_run, end_escalations).await?;
            Ok(written)
        };
        for_each("nodes", nodes, change).await
    }

    /// All are read before any is written, so that a mistyped name changes nothing.
    async fn targets(&self, cluster: &Cluster) -> Result<Vec<NodeView>> {
        if let Some(selector) = &self.selector {
            let nodes = cluster.nodes(Some(selector)).await?;
            ensure!(!nodes.is_empty(), "no node has the labels {selector}");
            return Ok(nodes);
        }
        let mut nodes = Vec::new();
        for name in BTreeSet::from_iter(&self.nodes) {
            nodes.push(cluster.node(name).await?);
        }
        Ok(nodes)
    }

    fn undo(&self, node: &NodeView, rules: &[Rule], now: Timestamp) -> Option<Write> {
        let mut overrides = Overrides::default();
        if !self.rules.is_empty() {
            overrides = node.annotations.overrides(now);
            self.rules.iter().find_map(|name| overrides.covering(name, now))?;
            let selecting = rules.iter().filter(|rule| rule.matching(&node.labels).is_some());
            overrides.end(
                &self.rules.iter().cloned().collect(),
                &selecting.map(|rule| rule.name.clone()).collect(),
            );
        }
        let mut ledger = node.annotations.ledger.clone();
        ledger.history.note_overrides(node.annotations.overrides.as_ref(), &overrides, now);
        let mut annotations = node.annotations.ledger.changes(&ledger);
        annotations.insert(Override::key(), overrides.stored());
        let metadata = json!({"resourceVersion": node.resource_version, "annotations": annotations});
        has_override(node).then(|| Write::Node(json!({"metadata": metadata})))
    }
}

fn release(node: &NodeView, rules: &[Rule], order: &Signed, now: Timestamp) -> Option<Write> {
    let mut overrides = node.annotations.overrides(now);
    overrides.add(order.clone());
    set_overrides(node, rules, &overrides, now).map(Write::Node)
}

/// Deletes the conditions of escalations that have ended. A dead agent would leave them, and a repair tool would
/// replace a node that is back in service.
fn end_escalations(node: &NodeView) -> Option<Write> {
    let holds = node.annotations.ledger.held.values();
    let escalated = Vec::from_iter(holds.filter_map(|it| Some(&it.stuck.as_ref()?.condition)));
    let ended = node
        .conditions
        .iter()
        .filter(|(name, shown)| shown.reason == HELD_TOO_LONG && !escalated.contains(name));
    let ended = Vec::from_iter(ended.map(|(name, _)| json!({"type": name, "$patch": "delete"})));
    let patch =
        json!({"metadata": {"resourceVersion": node.resource_version}, "status": {"conditions": ended}});
    (!ended.is_empty()).then_some(Write::Status(patch))
}

fn has_override(node: &NodeView) -> bool {
    node.annotations.overrides.is_some() || node.annotations.unreadable.contains_key(&Override::key())
}
