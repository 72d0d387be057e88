//! `recheck`: a person has a test run again.

use anyhow::{Result, bail, ensure};
use clap::Args;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use rules::{NodeView, orders::Signature, request_recheck};
use serde::Serialize;

use super::Answer;
use crate::{
    agents::Agents,
    args::{DryRun, node_name, not_blank, reason},
    cluster::Cluster,
    node_writes::{Write, guarded},
    output::{Output, Page, Report, clean, count, note, some_of},
    workloads,
};

/// Hold a node and run one of its tests again
///
/// A test is a probe with `once`. Its verdict is discarded, and the node is held until the new one is a pass.
#[derive(Args)]
pub struct Recheck {
    #[arg(value_parser = node_name)]
    node: String,
    /// The test's condition
    #[arg(long, value_parser = not_blank)]
    condition: String,
    /// Why, for whoever looks at the node next
    #[arg(long, value_parser = reason)]
    reason: String,
    /// Even while pods other than DaemonSets' and static ones run there
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Asked {
    dry_run: bool,
    node: String,
    condition: String,
    /// The pods that the test will run beside.
    workloads: Vec<String>,
    agent_trouble: Option<String>,
}

impl Recheck {
    pub async fn run(self, cluster: &Cluster) -> Result<Answer> {
        let (node, rules) = (cluster.node(&self.node).await?, cluster.rules().await?);
        let (name, condition) = (clean(&node.name), clean(&self.condition));
        if !node.has_test(&self.condition) {
            let tests = node.annotations.agent.iter().flat_map(|record| record.tests.keys());
            let tests = Vec::from_iter(tests.filter(|it| node.has_test(it)).map(clean));
            let others = if tests.is_empty() { "none".into() } else { tests.join(", ") };
            bail!("the agent of {name} has no probe with `once` for {condition}; it has {others}");
        }
        let author = cluster.whoami().await;
        let signature = Signature { time: Timestamp::now(), reason: self.reason.clone(), author };
        let request =
            |node: &NodeView, forced| request_recheck(node, &rules, &self.condition, &signature, forced);
        let unheld = || {
            format!(
                "no rule would hold {name} for {condition}: each that names it is overridden, suspended, a dry run or PreferNoSchedule, if there is any"
            )
        };
        ensure!(request(&node, false).is_some(), unheld());

        let workloads = match workloads_on(cluster, &node.name).await {
            Ok(workloads) => Some(workloads),
            Err(_) if self.force => None,
            Err(error) => return Err(error),
        };
        if let Some(running) = workloads.as_ref().filter(|all| !all.is_empty() && !self.force) {
            let (pods, names) = (count(running.len(), "pod"), some_of(running));
            note(format!("{name} still has {pods}: {names}. Drain it first, or use --force"));
            return Ok(Answer::No);
        }
        let forced = workloads.as_ref().is_none_or(|all| !all.is_empty());
        let written =
            guarded(cluster, node, self.dry_run, |node| request(node, forced).map(Write::Node)).await?;
        ensure!(written.before.annotations.rechecks != written.after.annotations.rechecks, unheld());

        let agents = Agents::read(cluster, Some(&written.after.name)).await;
        self.output.show(&Asked {
            dry_run: self.dry_run.on,
            node: name,
            condition,
            workloads: workloads.unwrap_or_default(),
            agent_trouble: agents.health(&written.after, Timestamp::now()).trouble(),
        })?;
        Ok(Answer::Yes)
    }
}

/// The pods that run there or are about to, other than DaemonSets' and static ones.
async fn workloads_on(cluster: &Cluster, node: &str) -> Result<Vec<String>> {
    let fields = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    let workload = |Pod { metadata, .. }: Pod| {
        let mut owners = metadata.owner_references.iter().flatten();
        let belongs_there = owners.any(|owner| owner.controller == Some(true) && owner.kind == "DaemonSet")
            || workloads::annotation(&metadata, "kubernetes.io/config.mirror").is_some();
        (!belongs_there).then(|| workloads::path(&metadata))
    };
    cluster.list(ListParams::default().fields(&fields), workload).await
}

impl Report for Asked {
    fn write(&self, page: &mut Page) {
        let Self { node, condition, .. } = self;
        page.line(format!(
            "node/{node} is held, and {condition} is to be tested again{}",
            DryRun { on: self.dry_run }.suffix()
        ));
        if !self.workloads.is_empty() {
            page.line(format!("  beside {}", page.names(&self.workloads)));
        }
        match &self.agent_trouble {
            Some(trouble) => page.line(format!("  {trouble}, and only an agent runs the test")),
            None => page.line(format!("  To follow it: kubectl readiness wait {node} --timeout 1h")),
        }
    }
}
