//! `preview`: what enforcing some rules would do to the cluster as it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::{Pod, PodSpec},
};
use kube::{api::ListParams, core::ObjectMeta};
use rules::{Action, Effect, HoldState, NodeView, Rule, Service, Spec, forecast, node_status};
use serde::Serialize;

use super::Answer;
use crate::{
    agents::Agents,
    autoscaler,
    cluster::Cluster,
    manifest::{self, Depth, NamedSpec},
    output::{BAD, DOUBTFUL, HEADING, Output, Page, Report, clean, count, or_dash, paint},
    workloads,
};

/// Show what enforcing the rules in a file would do, before applying them
///
/// Exits with 1 if a pod would be evicted or the last schedulable node taken.
#[derive(Args)]
pub struct Preview {
    /// A file or folder of rules, or - for stdin; may be repeated
    #[arg(long = "filename", short = 'f', value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Only nodes with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<String>,
    /// Read subfolders too, and also exit with 1 if every node that a rule matches would be held, or an edit would be refused
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Prediction {
    rules: Vec<Impact>,
    schedulable_before: usize,
    /// With all the rules enforced, and each budget spent in the worst way.
    schedulable_after: usize,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Impact {
    name: String,
    taint: String,
    /// The file has it as a dry run or suspended. The figures are for once it is not.
    frozen: bool,
    matched: usize,
    held: Vec<HeldNode>,
    /// How many more nodes `maxHeld` lets it take, if that is fewer than it would.
    budget: Option<usize>,
    /// Nodes that have the taint and would lose it.
    released: Vec<String>,
    /// Matched nodes where nothing would happen until an agent runs.
    without_agent: Vec<String>,
    evicted: Vec<Eviction>,
    intolerant: Vec<Workload>,
    warnings: Vec<String>,
    /// Every matched node fails this rule or another of those in the files.
    closes_its_pool: bool,
    /// Fields that differ from the stored rule's and cannot change, so that the API server would refuse the edit.
    immutable_changes: Vec<&'static str>,
    #[serde(skip)]
    matched_nodes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HeldNode {
    node: String,
    /// Nothing has failed there: nobody has reported the conditions.
    only_missing: bool,
    already_tainted: bool,
    why: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Eviction {
    pod: String,
    node: String,
    after_seconds: i64,
}

#[derive(Serialize)]
struct Workload {
    kind: &'static str,
    name: String,
    owner: Option<String>,
}

/// A DaemonSet, or a Deployment that the cluster needs.
struct Template {
    kind: &'static str,
    metadata: ObjectMeta,
    pod: PodSpec,
}

impl Preview {
    pub async fn run(self, cluster: &Cluster) -> Result<Answer> {
        let proposed = manifest::valid_rules(&self.files, if self.strict { Depth::All } else { Depth::Top })?;
        let mut stored = cluster.rules_if_served().await?.unwrap_or_default();
        let mut nodes = cluster.nodes(self.selector.as_deref()).await?;
        // Ignore overrides: they expire, and the rule stays.
        nodes.iter_mut().for_each(|node| node.annotations.overrides = None);
        stored.iter_mut().for_each(|rule| rule.stored_override = None);
        let templates = templates(cluster).await?;

        let schedulable: BTreeSet<&str> =
            nodes.iter().filter(|node| is_schedulable(node)).map(|node| &*node.name).collect();
        let (mut taken, mut at_risk, mut budgets) = (BTreeSet::new(), BTreeSet::new(), 0);
        let mut rules = Vec::new();
        let agents = Agents::read(cluster, None).await;
        let enforced = Vec::from_iter(proposed.iter().map(|rule| enforced(rule, &stored, &nodes)));
        let untouched = stored.iter().filter(|rule| proposed.iter().all(|new| new.name != rule.name));
        let all_rules = Vec::from_iter(enforced.iter().chain(untouched).cloned());
        for (rule, enforced) in proposed.iter().zip(&enforced) {
            let mut impact = Impact::of(&rule.spec, enforced, &all_rules, &nodes, &agents, &templates);
            let old = stored.iter().find(|old| old.name == rule.name && !old.terminating);
            impact.immutable_changes = old.map(|old| old.immutable_changes(enforced)).unwrap_or_default();
            let newly_held = impact.newly_held();
            match (rule.spec.taint.effect, impact.budget) {
                (Effect::PreferNoSchedule, _) => {}
                (_, None) => taken.extend(newly_held.clone()),
                (_, Some(budget)) => {
                    at_risk.extend(newly_held.clone());
                    budgets += budget;
                }
            }
            if rule.spec.taint.effect == Effect::NoExecute && !newly_held.is_empty() {
                impact.evicted = evictions(cluster, &rule.spec, &newly_held).await?;
            }
            rules.push(impact);
        }
        let held =
            BTreeSet::from_iter(rules.iter().flat_map(|rule| &rule.held).map(|held| held.node.clone()));
        for rule in &mut rules {
            rule.closes_its_pool =
                !rule.held.is_empty() && rule.matched_nodes.iter().all(|node| held.contains(node));
        }
        let left: Vec<&&str> = schedulable.iter().filter(|node| !taken.contains(**node)).collect();
        let rationed = left.iter().filter(|node| at_risk.contains(***node)).count().min(budgets);

        let prediction = Prediction {
            rules,
            schedulable_before: schedulable.len(),
            schedulable_after: left.len() - rationed,
        };
        self.output.show(&prediction)?;
        let is_harmful = |rule: &Impact| {
            !rule.evicted.is_empty()
                || (self.strict && (rule.closes_its_pool || !rule.immutable_changes.is_empty()))
        };
        Ok((!prediction.takes_the_last_node() && !prediction.rules.iter().any(is_harmful)).into())
    }
}

fn enforced(NamedSpec { name, spec }: &NamedSpec, stored: &[Rule], nodes: &[NodeView]) -> Rule {
    // Applying the file to a rule that exists keeps its UID, and with it its bootstrap markers.
    let uid = stored.iter().find(|rule| rule.name == *name).map_or("", |rule| &rule.uid);
    let live = Spec { dry_run: false, suspend: false, ..spec.clone() };
    let mut rule = Rule::new(name, uid, live);
    let served = nodes.iter().filter(|node| spec.node_selector.matches(&node.labels) && node.has_served());
    rule.set_served(served.count().try_into().ok());
    rule
}

/// For a pod that tolerates nothing.
fn is_schedulable(node: &NodeView) -> bool {
    !node.unschedulable
        && node.is_ready()
        && node.taints.iter().all(|taint| taint.effect == Effect::PreferNoSchedule.as_str())
}

async fn templates(cluster: &Cluster) -> Result<Vec<Template>> {
    let daemon_set = |set: DaemonSet| {
        Some(Template { kind: "DaemonSet", pod: set.spec?.template.spec?, metadata: set.metadata })
    };
    let critical = |Deployment { metadata, spec, .. }| {
        let pod = spec?.template.spec?;
        workloads::is_critical(&metadata, &pod).then_some(Template { kind: "Deployment", metadata, pod })
    };
    let mut templates = cluster.list(ListParams::default(), daemon_set).await?;
    templates.extend(cluster.list(ListParams::default(), critical).await?);
    Ok(templates)
}

async fn evictions(cluster: &Cluster, spec: &Spec, nodes: &BTreeSet<String>) -> Result<Vec<Eviction>> {
    let evicted = |Pod { metadata, spec: pod, .. }| {
        let pod = pod?;
        let node = pod.node_name.as_ref().filter(|node| nodes.contains(*node))?;
        // A static pod keeps running whatever becomes of its mirror.
        if metadata.deletion_timestamp.is_some()
            || workloads::annotation(&metadata, "kubernetes.io/config.mirror").is_some()
        {
            return None;
        }
        let after_seconds =
            workloads::toleration(&pod, &spec.taint).map_or(Some(0), |found| found.toleration_seconds)?;
        Some(Eviction { pod: workloads::path(&metadata), node: clean(node), after_seconds })
    };
    cluster.list(ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed"), evicted).await
}

impl Impact {
    /// `spec` is as the file has it.
    fn of(
        spec: &Spec,
        rule: &Rule,
        rules: &[Rule],
        nodes: &[NodeView],
        agents: &Agents,
        templates: &[Template],
    ) -> Self {
        let now = Timestamp::now();
        let mut impact = Self {
            name: clean(&rule.name),
            taint: clean(spec.taint.id()),
            frozen: spec.dry_run || spec.suspend,
            warnings: autoscaler::warning(spec).into_iter().collect(),
            ..Self::default()
        };
        let mut matched: Vec<&BTreeMap<String, String>> = Vec::new();
        let (mut counted, mut wanting_slots) = (0, 0);
        for node in nodes {
            let Some(status) = node_status(rule, node, now) else { continue };
            let (judgement, forecast) = (&status.judgement, forecast(rule, rules, node, None, now.into()));
            let stays_held = forecast.action.is_none() && status.hold_state == HoldState::Held;
            matched.push(&node.labels);
            impact.matched_nodes.push(clean(&node.name));
            impact.without_agent.extend(agents.health(node, now).trouble().map(|_| clean(&node.name)));
            if forecast.removes_taint() {
                impact.released.push(clean(&node.name));
            } else if stays_held || forecast.action == Some(Action::WouldHold) {
                let mut owners =
                    node.annotations.ledger.held.values().filter(|it| it.taint == spec.taint.id());
                counted +=
                    usize::from(judgement.tainted && owners.any(|it| it.service == Some(Service::Serving)));
                wanting_slots += usize::from(!judgement.tainted && !node.is_out_of_service(&spec.taint));
                let mut findings = judgement.assessment.deciding();
                impact.held.push(HeldNode {
                    node: clean(&node.name),
                    only_missing: findings.all(|finding| finding.evidence.is_lacking()),
                    already_tainted: judgement.tainted,
                    why: clean(&judgement.assessment),
                });
            }
        }
        impact.matched = matched.len();
        let most = rule.max_held().and_then(|most| usize::try_from(most).ok());
        let room = most.map(|most| most.saturating_sub(counted));
        impact.budget = room.filter(|room| *room < wanting_slots);

        // A pool that is scaled to zero has no node to go by, only the rule's own labels.
        if matched.is_empty() {
            matched.push(&spec.node_selector.match_labels);
        }
        let kept_off = templates.iter().filter(|template| {
            spec.taint.effect != Effect::PreferNoSchedule
                && workloads::toleration(&template.pod, &spec.taint).is_none()
                && !matched.iter().all(|labels| workloads::is_meant_for_others(&template.pod, labels))
        });
        impact.intolerant.extend(kept_off.map(|Template { kind, metadata, .. }| Workload {
            kind,
            name: workloads::path(metadata),
            owner: workloads::owner(metadata),
        }));
        impact
    }

    fn newly_held(&self) -> BTreeSet<String> {
        self.held.iter().filter(|held| !held.already_tainted).map(|held| held.node.clone()).collect()
    }

    fn write(&self, page: &mut Page) {
        let once = if self.frozen { ", once it is enforced" } else { "" };
        page.paragraph(paint(HEADING, format!("Rule {} ({}){once}", self.name, self.taint)));
        let among = |test: fn(&HeldNode) -> bool| self.held.iter().filter(|held| test(held)).count();
        page.line(format!("  Matched:  {}", count(self.matched, "node")));
        page.line(format!(
            "  Held:     {} ({} only for lack of a condition, {} already tainted)",
            count(self.held.len(), "node"),
            among(|held| held.only_missing),
            among(|held| held.already_tainted),
        ));
        if let Some(budget) = self.budget {
            page.line(format!(
                "  Budget:   maxHeld lets it take {budget} of them at a time, and defers the rest"
            ));
        }
        if !self.released.is_empty() {
            page.line(format!("  Released: {}", page.names(&self.released)));
        }
        let up_to = if self.budget.is_some() && !self.evicted.is_empty() { "up to " } else { "" };
        page.line(format!("  Evicted:  {up_to}{}", count(self.evicted.len(), "pod")));
        if !self.without_agent.is_empty() {
            let warning =
                format!("No agent: {}; no taint moves there until one runs", page.names(&self.without_agent));
            page.line(format!("  {}", paint(DOUBTFUL, warning)));
        }
        if self.closes_its_pool {
            let unless = if self.budget.is_some() { ", but for maxHeld" } else { "" };
            page.line(format!(
                "  {}",
                paint(BAD, format!("Every node that it matches would be held{unless}."))
            ));
        }
        if !self.immutable_changes.is_empty() {
            let refusal = format!(
                "The API server would refuse this edit: {} cannot change. Create a successor under another name.",
                self.immutable_changes.join(", ")
            );
            page.line(format!("  {}", paint(BAD, refusal)));
        }
        for warning in &self.warnings {
            page.line(format!("  {}", paint(DOUBTFUL, format!("Warning:  {warning}"))));
        }

        let held = self.held.iter().map(|held| vec![held.node.clone(), held.why.clone()]);
        page.section("Nodes that it would hold", &["NODE", "WHY"], held);
        let evicted = self
            .evicted
            .iter()
            .map(|pod| vec![pod.pod.clone(), pod.node.clone(), format!("{}s", pod.after_seconds)]);
        page.section("Pods that it would evict", &["POD", "NODE", "AFTER"], evicted);
        let intolerant = self
            .intolerant
            .iter()
            .map(|it| vec![it.kind.into(), it.name.clone(), or_dash(it.owner.as_ref())]);
        page.section(
            "Without a toleration, so unable to start on a held node",
            &["KIND", "NAME", "OWNER"],
            intolerant,
        );
    }
}

impl Prediction {
    fn takes_the_last_node(&self) -> bool {
        self.schedulable_before > 0 && self.schedulable_after == 0
    }
}

impl Report for Prediction {
    fn write(&self, page: &mut Page) {
        for rule in &self.rules {
            rule.write(page);
        }
        page.paragraph(format!(
            "Schedulable nodes: {} now, {} after.",
            self.schedulable_before, self.schedulable_after
        ));
        if self.takes_the_last_node() {
            page.line(paint(BAD, "No schedulable node would be left."));
        }
    }
}
