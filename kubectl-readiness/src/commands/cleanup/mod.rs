//! `cleanup`: takes everything of ours off the Nodes, with no help from an agent or the shim.

mod for_nrc;
mod roll_call;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use api_client::{Failure, FailureKind};
use clap::Args;
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Taint};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams},
};
use rules::{
    AGENT_READY, HELD_TOO_LONG, NodeView, Rule,
    annotations::{Changes, Ledger},
    duration,
    names::is_readiness_key,
    slots,
};
use serde::Serialize;
use serde_json::json;

use super::Answer;
use crate::{
    args::DryRun,
    cluster::Cluster,
    describe,
    node_writes::{Write, for_each, guarded},
    output::{BAD, DOUBTFUL, Output, Page, Report, clean, count, note, paint},
    workloads,
};

const POLL: Duration = Duration::from_secs(1);

/// Before uninstalling: remove our taints, annotations, conditions and budget slots
///
/// Stop the agents first; it refuses while any would put things back. Rules are left as they are.
#[derive(Args)]
pub struct Cleanup {
    /// Also remove readiness taints that no rule claims or owns
    #[arg(long)]
    all_taints: bool,
    /// For going back to node-readiness-controller: keep the taints, the bootstrap markers and the probes' conditions
    #[arg(long, conflicts_with = "all_taints")]
    for_nrc: bool,
    /// How long agents with a recent heartbeat get to show that they are running
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    roll_call: Duration,
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Removals {
    dry_run: bool,
    nodes: Vec<Removed>,
    slots: Vec<String>,
    /// Nodes that keep a readiness taint.
    still_tainted: Vec<String>,
    /// Nodes that an agent has written to again.
    came_back: Vec<String>,
    errors: Vec<String>,
}

#[derive(Serialize)]
struct Removed {
    node: String,
    taints: Vec<String>,
    annotations: Vec<String>,
    conditions: Vec<String>,
}

impl Cleanup {
    pub async fn run(self, cluster: &Cluster) -> Result<Answer> {
        let rules = cluster.rules_if_served().await?.unwrap_or_default();
        if self.for_nrc {
            let nodes = cluster.nodes(None).await?;
            for_nrc::differences(&rules, &nodes, Timestamp::now())
                .iter()
                .for_each(|it| note(format!("warning: {it}")));
        }
        // The differences are worth knowing before anything is stopped.
        let only_looks = self.for_nrc && self.dry_run.on;
        if !only_looks && let Some(why) = self.who_would_put_it_back(cluster).await? {
            note(format!("removed nothing: {why}"));
            return Ok(Answer::No);
        }

        let dirty = cluster.nodes(None).await?.into_iter().filter(|node| !self.ours(node, &rules).is_empty());
        let cleaned =
            for_each("nodes", dirty.collect(), async |node| self.clean(cluster, node, &rules).await).await;
        let (mut nodes, mut errors) = (Vec::new(), Vec::new());
        for (name, result) in cleaned {
            match result {
                Ok(removed) => nodes.push(removed),
                Err(failure) if failure.kind == FailureKind::NotFound => {}
                Err(failure) => errors.push(clean(format!("node {name}: {failure}"))),
            }
        }
        let slots = self.free_slots(cluster).await.unwrap_or_else(|error| {
            errors.push(api_client::describe(error.as_ref()));
            Vec::new()
        });

        // An agent that was standing by, or out of touch, shows itself only now.
        let has_written = !self.dry_run.on && !nodes.is_empty();
        if has_written {
            tokio::time::sleep(POLL).await;
        }
        let after = cluster.nodes(None).await?;
        let those = |test: &dyn Fn(&NodeView) -> bool| -> Vec<String> {
            after.iter().filter(|node| test(node)).map(|node| clean(&node.name)).collect()
        };
        let report = Removals {
            dry_run: self.dry_run.on,
            still_tainted: those(&|node| {
                !self.for_nrc && node.readiness_taints().any(|taint| !self.removes(node, &rules, taint))
            }),
            came_back: those(&|node| has_written && errors.is_empty() && !self.ours(node, &rules).is_empty()),
            nodes,
            slots,
            errors,
        };
        self.output.show(&report)?;
        ensure!(report.errors.is_empty(), "the cleanup is incomplete; it is safe to run it again");
        Ok(report.came_back.is_empty().into())
    }

    fn removes(&self, node: &NodeView, rules: &[Rule], taint: &Taint) -> bool {
        let is_unclaimed = || rules::unclaimed_taints(node, rules).any(|unclaimed| unclaimed == taint);
        !self.for_nrc && is_readiness_key(&taint.key) && (self.all_taints || !is_unclaimed())
    }

    fn annotations(&self, node: &NodeView) -> Changes {
        let mut erased = node.annotations.erasure();
        if self.for_nrc {
            let markers =
                Ledger { completed: node.annotations.ledger.completed.clone(), ..Ledger::default() };
            let kept = Ledger::default().changes(&markers);
            erased.retain(|key, _| !kept.contains_key(key));
        }
        erased
    }

    fn conditions<'a>(&self, node: &'a NodeView) -> impl Iterator<Item = &'a String> {
        let ours = node.conditions.iter().filter(|(name, shown)| {
            *name == AGENT_READY || shown.reason == HELD_TOO_LONG || (node.is_probed(name) && !self.for_nrc)
        });
        ours.map(|(name, _)| name)
    }

    fn ours(&self, node: &NodeView, rules: &[Rule]) -> Removed {
        let taints = node.taints.iter().filter(|taint| self.removes(node, rules, taint));
        Removed {
            node: clean(&node.name),
            taints: taints.map(describe::spell).collect(),
            annotations: self.annotations(node).keys().map(clean).collect(),
            conditions: self.conditions(node).map(clean).collect(),
        }
    }

    /// The annotations say which taints and conditions are ours, so they go last: a second run can finish the job.
    async fn clean(&self, cluster: &Cluster, node: NodeView, rules: &[Rule]) -> Result<Removed, Failure> {
        let untaint = |node: &NodeView| {
            let kept: Vec<&Taint> =
                node.taints.iter().filter(|taint| !self.removes(node, rules, taint)).collect();
            let patch =
                json!({"metadata": {"resourceVersion": node.resource_version}, "spec": {"taints": kept}});
            (kept.len() < node.taints.len()).then_some(Write::Node(patch))
        };
        let erase = |node: &NodeView| {
            let annotations = self.annotations(node);
            let conditions =
                Vec::from_iter(self.conditions(node).map(|name| json!({"type": name, "$patch": "delete"})));
            let mut patch =
                json!({"metadata": {"resourceVersion": node.resource_version, "annotations": annotations}});
            if conditions.is_empty() {
                return (!annotations.is_empty()).then_some(Write::Node(patch));
            }
            patch["status"] = json!({"conditions": conditions});
            Some(Write::Status(patch))
        };
        let untainted = guarded(cluster, node, self.dry_run, untaint).await?;
        guarded(cluster, untainted.after, self.dry_run, erase).await?;
        Ok(self.ours(&untainted.before, rules))
    }

    async fn free_slots(&self, cluster: &Cluster) -> Result<Vec<String>> {
        let is_slot = |lease: &Lease| slots::parse_name(&lease.name_any()).is_some();
        let filter = ListParams::default().labels(slots::RULE_LABEL);
        let leases = cluster.list(filter, |lease| is_slot(&lease).then_some(lease)).await?;
        let how = DeleteParams { dry_run: self.dry_run.on, ..DeleteParams::default() };
        for lease in &leases {
            let api: Api<Lease> =
                Api::namespaced(cluster.client.clone(), &lease.namespace().unwrap_or_default());
            match cluster.ask(api.delete(&lease.name_any(), &how)).await {
                Err(failure) if failure.kind != FailureKind::NotFound => {
                    return Err(failure).context("cannot delete a slot");
                }
                _ => {}
            }
        }
        Ok(leases.iter().map(|lease| workloads::path(&lease.metadata)).collect())
    }
}

impl Removed {
    fn is_empty(&self) -> bool {
        self.taints.is_empty() && self.annotations.is_empty() && self.conditions.is_empty()
    }
}

impl Report for Removals {
    fn write(&self, page: &mut Page) {
        let total = |of: fn(&Removed) -> usize, noun| count(self.nodes.iter().map(of).sum(), noun);
        page.line(format!(
            "{} {}, {} and {} from {}, and {}.",
            if self.dry_run { "Would remove" } else { "Removed" },
            total(|node| node.taints.len(), "taint"),
            total(|node| node.annotations.len(), "annotation"),
            total(|node| node.conditions.len(), "condition"),
            count(self.nodes.len(), "node"),
            count(self.slots.len(), "slot"),
        ));
        let opened = self.nodes.iter().filter(|node| !node.taints.is_empty());
        let rows = opened.map(|node| vec![node.node.clone(), node.taints.join(", ")]);
        page.section("Held nodes that this opens to pods", &["NODE", "TAINTS"], rows);
        if !self.still_tainted.is_empty() {
            let nodes = page.names(&self.still_tainted);
            let advice = format!(
                "Readiness taints that no rule claims stay on {nodes}. --all-taints removes those too."
            );
            page.paragraph(paint(DOUBTFUL, advice));
        }
        if !self.came_back.is_empty() {
            let nodes = page.names(&self.came_back);
            page.paragraph(paint(
                BAD,
                format!("Something has written to {nodes} again. Stop it, and run this again."),
            ));
        }
        page.section("Errors", &["CAUSE"], self.errors.iter().map(|error| vec![error.clone()]));
    }
}
