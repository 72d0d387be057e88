//! `release --all`: the override goes on the rule, so that it also opens the nodes that have yet to join.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use api_client::Failure;
use jiff::Timestamp;
use kube::api::Patch;
use rules::{
    CountedRule, NodeView, Rule, RuleOverride,
    annotations::AgentRecord,
    overrides::{Override, Signed},
    set_overrides,
};
use serde::Serialize;
use serde_json::json;

use super::Release;
use crate::{
    args::DryRun,
    cluster::Cluster,
    commands::Answer,
    describe,
    node_writes::{Write, Written, patch_params},
    output::{BAD, DOUBTFUL, Page, Report, clean, count, paint},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    dry_run: bool,
    /// None for `--undo`.
    until: Option<Timestamp>,
    rules: Vec<RuleResult>,
    /// The nodes from which this command has removed a taint. Live agents get to many before it does.
    opened: Vec<String>,
    /// The nodes whose agent, if they have one, does not read an override on a rule.
    older_agents: Vec<String>,
    /// The nodes that keep a readiness taint, for another rule or for none.
    still_held: Vec<String>,
    failed: Vec<FailedNode>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RuleResult {
    rule: String,
    had_override: bool,
    #[serde(skip)]
    afterwards: String,
}

#[derive(Serialize)]
struct FailedNode {
    node: String,
    error: String,
}

impl Release {
    pub(super) async fn release_all(self, cluster: &Cluster) -> Result<Answer> {
        let (mut rules, names) = (cluster.rules().await?, BTreeSet::from_iter(self.rules.iter().cloned()));
        for name in &names {
            ensure!(rules.iter().any(|rule| rule.name == *name), "there is no rule {name:?}");
        }
        let now = Timestamp::now();
        let order = self.order(cluster, now).await?;
        let until = order.as_ref().map(|it| it.order.until);
        let mut outcome = Outcome { dry_run: self.dry_run.on, until, ..Outcome::default() };
        for rule in rules.iter_mut().filter(|rule| names.contains(&rule.name)) {
            let (had_override, afterwards) = (rule.overridden(now).is_some(), describe::after_override(rule));
            outcome.rules.push(RuleResult { rule: clean(&rule.name), had_override, afterwards });
            *rule = annotate(cluster, &rule.name, order.as_ref(), self.dry_run).await?;
        }

        // The Nodes are read last, so that none can slip in between.
        let selecting = |node: &NodeView| {
            let named = rules.iter().filter(|rule| names.contains(&rule.name));
            BTreeSet::from_iter(
                named.filter(|it| it.matching(&node.labels).is_some()).map(|it| it.name.clone()),
            )
        };
        let is_concerned = |node: &NodeView| {
            let overrides = node.annotations.overrides(now);
            overrides.iter().any(|it| it.is_from_rule && !it.order.rules.is_disjoint(&names))
                || node.annotations.ledger.held.values().any(|held| names.contains(&held.rule_name))
                || !selecting(node).is_empty()
        };
        let mut nodes = cluster.nodes(None).await.context("the rule is changed, but none of its nodes")?;
        nodes.retain(is_concerned);
        let plan = |node: &NodeView| {
            let mut overrides = node.annotations.overrides(now);
            overrides.end_those_from(&names);
            if let Some(signed) = order.as_ref().filter(|_| has_older_agent(node)) {
                let mut order = Override { rules: selecting(node), ..signed.order.clone() };
                order.rules.retain(|name| overrides.covering(name, signed.order.until).is_none());
                if !order.rules.is_empty() {
                    overrides.add(Signed { order, ..signed.clone() });
                }
            }
            set_overrides(node, &rules, &overrides, now).map(Write::Node)
        };
        for (name, written) in self.change(cluster, nodes, plan).await {
            outcome.add(clean(name), written);
        }
        self.output.show(&outcome)?;
        let failed = count(outcome.failed.len(), "node");
        ensure!(outcome.failed.is_empty(), "could not change {failed}; it is safe to run this again");
        Ok(Answer::Yes)
    }
}

/// Sets the override on the rule, or removes it. Returns the rule as it is then.
async fn annotate(cluster: &Cluster, name: &str, order: Option<&Signed>, dry_run: DryRun) -> Result<Rule> {
    let stored = order.cloned().map(|Signed { order: Override { until, reason, .. }, author, .. }| {
        json!(RuleOverride { until, reason, author }).to_string()
    });
    let patch = Patch::Merge(json!({"metadata": {"annotations": {RuleOverride::KEY: stored}}}));
    let reply = cluster.ask(cluster.api::<CountedRule>().patch(name, &patch_params(dry_run), &patch)).await;
    Ok(reply.with_context(|| format!("cannot change the rule {name}"))?.into())
}

/// Such an agent would put the taint back, unless the override is on its Node too. One that is yet to start may be one.
fn has_older_agent(node: &NodeView) -> bool {
    node.annotations.agent.as_ref().is_none_or(|record| record.format < AgentRecord::FORMAT)
}

impl Outcome {
    fn add(&mut self, node: String, written: Result<Written, Failure>) {
        let Written { before, after } = match written {
            Ok(written) if self.until.is_some() => written,
            Ok(_) => return,
            Err(failure) => return self.failed.push(FailedNode { node, error: clean(failure) }),
        };
        self.opened.extend((after.taints.len() < before.taints.len()).then(|| node.clone()));
        self.older_agents.extend(has_older_agent(&after).then(|| node.clone()));
        self.still_held.extend(after.readiness_taints().next().map(|_| node));
    }
}

impl Report for Outcome {
    fn write(&self, page: &mut Page) {
        let suffix = DryRun { on: self.dry_run }.suffix();
        for RuleResult { rule, had_override, afterwards } in &self.rules {
            match self.until {
                Some(until) => {
                    page.line(format!(
                        "rule {rule} overridden on every node, present and future, until {until}{suffix}"
                    ));
                    page.line(format!("  after that {afterwards}"));
                }
                None if *had_override => {
                    page.line(format!("rule {rule} override ended{suffix}; {afterwards}"))
                }
                None => page.line(format!("rule {rule} has no override")),
            }
        }
        if !self.opened.is_empty() {
            page.line(format!("Removed the taint from {}", page.names(&self.opened)));
        }
        if !self.older_agents.is_empty() {
            let names = page.names(&self.older_agents);
            let advice = "If more such nodes join, run this again";
            page.line(paint(DOUBTFUL, format!("An older agent, or none, runs on {names}. {advice}")));
        }
        if !self.still_held.is_empty() {
            let names = page.names(&self.still_held);
            page.line(paint(
                DOUBTFUL,
                format!("A readiness taint stays on {names}; see `kubectl readiness explain`"),
            ));
        }
        for FailedNode { node, error } in &self.failed {
            page.line(format!("node/{node} {}: {error}", paint(BAD, "failed")));
        }
    }
}
