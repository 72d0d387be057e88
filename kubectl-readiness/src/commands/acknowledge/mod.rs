//! `acknowledge`: a person says that what a probe has on record has been dealt with, or ends a quarantine.

mod quarantine;

use anyhow::Result;
use clap::{ArgGroup, Args};
use jiff::Timestamp;
use rules::{NodeView, bookmark::Acknowledgement, duration::whole_seconds};
use serde::Serialize;
use serde_json::json;

use super::Answer;
use crate::{
    agents::Agents,
    args::{DryRun, node_name, not_blank, reason},
    cluster::Cluster,
    node_writes::{Write, Written, guarded},
    output::{Output, Page, Report, clean},
};

/// End a quarantine or a failure that is on record, or accept a node's hardware as it is now
///
/// The log lines, restarts and errors that the Node shows count no more, and a device that is gone, down or slower is
/// the new normal. Anything later fails the condition again.
#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).args(["condition", "rule"]))]
pub struct Acknowledge {
    #[arg(value_parser = node_name)]
    node: String,
    /// The condition that is failing
    #[arg(long, value_parser = not_blank)]
    condition: Option<String>,
    /// The rule that has quarantined the node
    #[arg(long, value_parser = not_blank)]
    rule: Option<String>,
    /// Why, for whoever looks at the node next
    #[arg(long, value_parser = reason)]
    reason: String,
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Acknowledged {
    dry_run: bool,
    node: String,
    condition: String,
    /// What is acknowledged; none if nothing was on record.
    failure: Option<String>,
    /// The node's other conditions that have a failure on record.
    others: Vec<String>,
    agent_trouble: Option<String>,
}

impl Acknowledge {
    pub async fn run(self, cluster: &Cluster) -> Result<Answer> {
        let (node, now) = (cluster.node(&self.node).await?, Timestamp::now());
        let Some(condition) = &self.condition else { return self.end_quarantine(cluster, node, now).await };
        // Read once, and not again after a conflict: a newer line is one that the person has not seen.
        let seen = node.annotations.agent.as_ref().zip(node.standing_failure(condition));
        let failure = seen.map(|(_, (_, failure))| clean(format!("{}: {}", failure.reason, failure.message)));
        let word = seen.map(|(agent, (source, failure))| Acknowledgement {
            boot_id: agent.boot_id.clone(),
            source,
            position: failure.position,
            time: whole_seconds(now),
            reason: self.reason.clone(),
        });
        let plan = |node: &NodeView| Some(write(node, condition, word.clone()?));
        let Written { after: node, .. } = guarded(cluster, node, self.dry_run, plan).await?;

        let others = node.annotations.agent.iter().flat_map(|record| record.bookmarks.keys());
        let others = others.filter(|other| *other != condition && node.standing_failure(other).is_some());
        self.output.show(&Acknowledged {
            dry_run: self.dry_run.on,
            node: clean(&node.name),
            condition: clean(condition),
            failure,
            others: others.map(clean).collect(),
            agent_trouble: Agents::read(cluster, Some(&node.name)).await.health(&node, now).trouble(),
        })?;
        Ok(word.is_some().into())
    }
}

fn write(node: &NodeView, condition: &str, word: Acknowledgement) -> Write {
    let mut all = node.annotations.acknowledged.clone().unwrap_or_default();
    all.retain(|_, earlier| earlier.boot_id == word.boot_id);
    all.insert(condition.to_owned(), word);
    let annotations = json!({Acknowledgement::key(): json!(all).to_string()});
    Write::Node(json!({"metadata": {"resourceVersion": node.resource_version, "annotations": annotations}}))
}

impl Report for Acknowledged {
    fn write(&self, page: &mut Page) {
        let Self { node, condition, .. } = self;
        match &self.failure {
            Some(failure) => {
                page.line(format!("node/{node} {condition} acknowledged{}", DryRun { on: self.dry_run }.suffix()));
                page.line(format!("  {failure}"));
                if let Some(trouble) = &self.agent_trouble {
                    page.line(format!("  {trouble}, and only an agent changes the condition"));
                }
            }
            None => page.line(format!(
                "node/{node} has nothing to acknowledge for {condition}; only log lines, restarts, rises and changed hardware stay on record"
            )),
        }
        self.others.iter().for_each(|other| page.line(format!("  {other} has a failure on record")));
    }
}
