//! `acknowledge --rule`: ends a quarantine, and the count of holds that led to it.

use anyhow::{Context, Result};
use jiff::Timestamp;
use rules::{
    NodeView, Satisfaction, judge,
    orders::{QuarantineEnd, Signature},
};
use serde::Serialize;
use serde_json::json;

use super::{Acknowledge, Answer};
use crate::{
    agents::Agents,
    args::DryRun,
    cluster::Cluster,
    node_writes::{Write, guarded},
    output::{Page, Report, clean},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Ended {
    dry_run: bool,
    node: String,
    rule: String,
    /// None if the node was not quarantined.
    quarantined_since: Option<Timestamp>,
    /// Why the rule holds the node all the same.
    still_failing: Option<String>,
    agent_trouble: Option<String>,
}

impl Acknowledge {
    pub(super) async fn end_quarantine(
        &self,
        cluster: &Cluster,
        node: NodeView,
        now: Timestamp,
    ) -> Result<Answer> {
        let (rules, name) = (cluster.rules().await?, self.rule.as_deref().unwrap_or_default());
        let rule = rules
            .iter()
            .find(|rule| rule.name == name)
            .with_context(|| format!("there is no rule {name:?}"))?;
        let since = node.quarantined_since(rule);
        let signature = Signature { time: now, reason: self.reason.clone(), author: cluster.whoami().await };
        let plan = |node: &NodeView| {
            let mut all = node.annotations.quarantine_ends.clone().unwrap_or_default();
            all.retain(|uid, _| node.annotations.quarantine_end(uid).is_some());
            all.insert(rule.uid.clone(), QuarantineEnd { signature: signature.clone(), since: since? });
            let annotations = json!({QuarantineEnd::key(): json!(all).to_string()});
            Some(Write::Node(
                json!({"metadata": {"resourceVersion": node.resource_version, "annotations": annotations}}),
            ))
        };
        let node = guarded(cluster, node, self.dry_run, plan).await?.after;

        let assessment = judge(rule, &node, None, now.into()).assessment;
        self.output.show(&Ended {
            dry_run: self.dry_run.on,
            node: clean(&node.name),
            rule: clean(name),
            quarantined_since: since,
            still_failing: (assessment.satisfaction == Satisfaction::Unmet).then(|| clean(&assessment)),
            agent_trouble: Agents::read(cluster, Some(&node.name)).await.health(&node, now).trouble(),
        })?;
        Ok(since.is_some().into())
    }
}

impl Report for Ended {
    fn write(&self, page: &mut Page) {
        let Self { node, rule, .. } = self;
        if self.quarantined_since.is_none() {
            return page.line(format!("node/{node} is not quarantined by rule {rule}"));
        }
        page.line(format!(
            "node/{node} quarantine by rule {rule} acknowledged{}",
            DryRun { on: self.dry_run }.suffix()
        ));
        self.still_failing.iter().for_each(|why| page.line(format!("  It stays held while {why}")));
        self.agent_trouble
            .iter()
            .for_each(|trouble| page.line(format!("  {trouble}, and only an agent releases the node")));
    }
}
