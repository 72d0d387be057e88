//! `release`: a person overrides the rules on some nodes, for a while.

use std::{collections::BTreeSet, fmt, time::Duration};

use anyhow::{Context, Result, ensure};
use api_client::Failure;
use clap::{ArgGroup, Args};
use jiff::Timestamp;
use k8s_openapi::api::{authentication::v1::SelfSubjectReview, coordination::v1::Lease};
use kube::api::{ListParams, PostParams};
use rules::{
    HELD_TOO_LONG, HoldState, NodeView, Rule, Wait,
    duration::{self, whole_seconds},
    node_status,
    overrides::{EVERY_RULE, Override, Signed},
    set_overrides,
    slots::{RULE_LABEL, Slot},
};
use serde::Serialize;
use serde_json::json;

use super::Answer;
use crate::{
    agents::Agents,
    args::{DryRun, node_name, not_blank, reason},
    cluster::Cluster,
    describe,
    node_writes::{Write, Written, for_each, guarded},
    output::{BAD, DOUBTFUL, Output, Page, Report, clean, count, note, paint, some_of},
};

/// Let pods onto held nodes for a while, whatever the rules say
///
/// It removes the taints itself, so it works where the agent is dead. When the time is up, or after --undo,
/// the agent judges the node again.
#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).args(["nodes", "selector"]))]
pub struct Release {
    #[arg(value_name = "NODE", value_parser = node_name)]
    nodes: Vec<String>,
    /// The nodes with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = not_blank)]
    selector: Option<String>,
    /// For how long, such as 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = period, required_unless_present = "undo")]
    period: Option<Duration>,
    /// Why, for whoever looks at the node next
    #[arg(long, value_parser = reason, required_unless_present = "undo")]
    reason: Option<String>,
    /// Only this rule; may be repeated [default: every rule]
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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Releases {
    dry_run: bool,
    /// The override that was given; none for `--undo`.
    #[serde(skip)]
    order: Option<Override>,
    nodes: Vec<NodeResult>,
    next_in_line: Vec<NextInLine>,
}

/// Slots of a rule's `maxHeld` that the release frees, and the nodes that wait for one.
#[derive(Serialize)]
struct NextInLine {
    rule: String,
    slots: usize,
    deferred: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeResult {
    node: String,
    /// The rules that are overridden from here on, and until when.
    rules: BTreeSet<String>,
    until: Option<Timestamp>,
    had_override: bool,
    #[serde(skip)]
    is_changed: bool,
    /// The end of an override of every rule.
    #[serde(skip)]
    all_until: Option<Timestamp>,
    removed_taints: Vec<String>,
    /// Readiness taints that are not the overridden rules' to remove.
    remaining_taints: Vec<String>,
    /// What is wrong with the agent, which alone puts the taints back.
    agent_trouble: Option<String>,
    error: Option<String>,
}

impl Release {
    pub async fn run(self, cluster: &Cluster) -> Result<Answer> {
        let nodes = self.targets(cluster).await?;
        let rules = cluster.rules_if_served().await?.unwrap_or_default();
        for name in &self.rules {
            let mut recorded = nodes.iter().flat_map(|node| node.annotations.ledger.mentions());
            let is_known =
                rules.iter().any(|rule| rule.name == *name) || recorded.any(|(_, rule)| rule == name);
            ensure!(is_known, "there is no rule {name:?}");
        }
        let now = Timestamp::now();
        let until =
            self.period.map(|period| now.checked_add(period)).transpose().context("--for is too long")?;
        let mut order = None;
        if let Some(until) = until.map(whole_seconds) {
            let named = if self.rules.is_empty() { vec![EVERY_RULE.to_owned()] } else { self.rules.clone() };
            let reason = self.reason.clone().unwrap_or_default();
            order = Some(Signed {
                order: Override { rules: named.into_iter().collect(), until, reason },
                author: whoami(cluster).await,
            });
        }
        let next_in_line = match &order {
            Some(Signed { order, .. }) => NextInLine::all(cluster, order, &nodes, &rules, now).await,
            None => Vec::new(),
        };
        next_in_line.iter().for_each(|next| note(format!("warning: {next}")));

        let plan = |node: &NodeView| match &order {
            Some(order) => Some(release(node, &rules, order, now)),
            None => self.undo(node, &rules, now),
        };
        let change = async |node| {
            let written = guarded(cluster, node, self.dry_run, plan).await?;
            guarded(cluster, written.after.clone(), self.dry_run, end_escalations).await?;
            Ok(written)
        };
        let only_node = if let [node] = &nodes[..] { Some(node.name.clone()) } else { None };
        let written = for_each("nodes", nodes, change).await;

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
        ensure!(failed == 0, "could not change {}", count(failed, "node"));
        Ok((self.undo || all_free || !self.rules.is_empty()).into())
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
        let mut stored = None;
        if !self.rules.is_empty() {
            let mut overrides = node.annotations.overrides(now);
            self.rules.iter().find_map(|name| overrides.covering(name, now))?;
            let selecting = rules.iter().filter(|rule| rule.matching(&node.labels).is_some());
            overrides.end(
                &self.rules.iter().cloned().collect(),
                &selecting.map(|rule| rule.name.clone()).collect(),
            );
            stored = overrides.stored();
        }
        let metadata =
            json!({"resourceVersion": node.resource_version, "annotations": {Override::key(): stored}});
        has_override(node).then(|| Write::Node(json!({"metadata": metadata})))
    }
}

/// An override must work in an emergency, so one that cannot be signed goes ahead unsigned.
async fn whoami(cluster: &Cluster) -> Option<String> {
    let (api, review) = (cluster.api::<SelfSubjectReview>(), SelfSubjectReview::default());
    cluster.ask(api.create(&PostParams::default(), &review)).await.ok()?.status?.user_info?.username
}

fn release(node: &NodeView, rules: &[Rule], order: &Signed, now: Timestamp) -> Write {
    let mut overrides = node.annotations.overrides(now);
    overrides.add(order.clone());
    Write::Node(set_overrides(node, rules, &overrides, now))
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

impl NextInLine {
    /// This is only a warning, so errors in reading are ignored.
    async fn all(
        cluster: &Cluster,
        order: &Override,
        targets: &[NodeView],
        rules: &[Rule],
        now: Timestamp,
    ) -> Vec<Self> {
        let holds = |rule: &Rule, node: &NodeView| node.annotations.ledger.held.contains_key(&rule.uid);
        let has_budget = |rule: &&Rule| rule.spec().is_some_and(|spec| spec.max_held.is_some());
        let mut budgeted = Vec::from_iter(rules.iter().filter(has_budget));
        budgeted.retain(|rule| order.covers(&rule.name, now) && targets.iter().any(|node| holds(rule, node)));
        if budgeted.is_empty() {
            return Vec::new();
        }
        let slots =
            cluster.list(ListParams::default().labels(RULE_LABEL), |it: Lease| Slot::of(&it.metadata)).await;
        let mut others = cluster.nodes(None).await.unwrap_or_default();
        others.retain(|other| targets.iter().all(|target| target.name != other.name));
        let line = |rule: &Rule| {
            let has_slot = |node: &&NodeView| {
                slots
                    .as_ref()
                    .map_or(holds(rule, node), |slots| slots.iter().any(|slot| slot.backs(rule, node)))
            };
            let waits = |node: &&NodeView| {
                node_status(rule, node, now)
                    .is_some_and(|it| it.hold_state == HoldState::Deferred(Wait::Budget))
            };
            let deferred = others.iter().filter(waits).map(|node| clean(&node.name)).collect();
            Self { rule: clean(&rule.name), slots: targets.iter().filter(has_slot).count(), deferred }
        };
        budgeted.into_iter().map(line).filter(|next| next.slots > 0 && !next.deferred.is_empty()).collect()
    }
}

impl fmt::Display for NextInLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, slots, deferred } = self;
        write!(
            f,
            "this frees {} of rule {rule}'s maxHeld, so {} will be held instead, from among: {}. \
             To prevent that, release those too or suspend the rule",
            count(*slots, "slot"),
            count(deferred.len().min(*slots), "deferred node"),
            some_of(deferred),
        )
    }
}

impl NodeResult {
    fn of(name: &str, written: Result<Written, Failure>, agents: &Agents, now: Timestamp) -> Self {
        let node = clean(name);
        let Written { before, after } = match written {
            Ok(written) => written,
            Err(failure) => return Self { node, error: Some(clean(failure)), ..Self::default() },
        };
        let order = after.annotations.overrides(now).summary();
        let removed = before.taints.iter().filter(|taint| !after.taints.contains(taint));
        Self {
            node,
            rules: order.iter().flat_map(|order| &order.rules).map(clean).collect(),
            until: order.map(|order| order.until),
            had_override: has_override(&before),
            all_until: after.annotations.overrides(now).covering(EVERY_RULE, now).map(|it| it.order.until),
            is_changed: before.annotations != after.annotations,
            removed_taints: removed.map(describe::spell).collect(),
            remaining_taints: after.readiness_taints().map(describe::spell).collect(),
            agent_trouble: agents.health(&after, now).trouble(),
            error: None,
        }
    }

    fn write(&self, page: &mut Page, order: Option<&Override>, suffix: &str) {
        let node = &self.node;
        match (&self.error, order) {
            (Some(error), _) => return page.line(format!("node/{node} {}: {error}", paint(BAD, "failed"))),
            (None, None) if !self.had_override => return page.line(format!("node/{node} has no override")),
            (None, None) if !self.is_changed => {
                return page.line(format!("node/{node} has no such override"));
            }
            (None, None) => {
                page.line(format!("node/{node} override ended{suffix}"));
                if !self.rules.is_empty() {
                    page.line(format!("  still released from {}", describe::overridden(&self.rules)));
                }
            }
            (None, Some(Override { rules, until, .. })) => {
                let rules = describe::overridden(rules);
                page.line(format!("node/{node} released from {rules} until {until}{suffix}"));
                if let Some(later) = self.all_until.filter(|all| all > until) {
                    page.line(format!(
                        "  but an earlier override of every rule lasts until {later}; see --undo"
                    ));
                }
                self.removed_taints.iter().for_each(|taint| page.line(format!("  removed {taint}")));
                for taint in &self.remaining_taints {
                    let advice = format!("still has {taint}; see `kubectl readiness explain {node}`");
                    page.line(format!("  {}", paint(DOUBTFUL, advice)));
                }
            }
        }
        if let Some(trouble) = &self.agent_trouble {
            page.line(format!("  {trouble}, and only an agent puts taints back"));
        }
    }
}

impl Report for Releases {
    fn write(&self, page: &mut Page) {
        for node in &self.nodes {
            node.write(page, self.order.as_ref(), DryRun { on: self.dry_run }.suffix());
        }
    }
}
