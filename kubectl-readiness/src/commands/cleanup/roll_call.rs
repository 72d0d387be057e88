//! Whether any agent is still running, and so would put back what is removed.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use api_client::FailureKind;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::api::ListParams;
use rules::{
    AGENT_READY, AgentHealth, NodeView,
    duration::{Human, whole_seconds},
};
use serde_json::json;

use super::{Cleanup, POLL};
use crate::{
    cluster::Cluster,
    node_writes::{Write, for_each, guarded},
    output::{count, note, some_of},
    workloads,
};

const AGENT_LABELS: &str = "app.kubernetes.io/name=node-readiness,app.kubernetes.io/component=agent";

impl Cleanup {
    pub(super) async fn who_would_put_it_back(&self, cluster: &Cluster) -> Result<Option<String>> {
        let has_pods =
            |set: &DaemonSet| set.status.as_ref().is_some_and(|status| status.desired_number_scheduled > 0);
        let sets = cluster
            .list(ListParams::default().labels(AGENT_LABELS), |set| has_pods(&set).then_some(set))
            .await?;
        if let Some(set) = sets.first() {
            let name = workloads::path(&set.metadata);
            return Ok(Some(format!("the DaemonSet {name} still runs agents. Uninstall the chart first")));
        }

        let now = Timestamp::now();
        let mut recent = cluster.nodes(None).await?;
        recent.retain(|node| AgentHealth::of(node, now) == AgentHealth::Alive);
        if recent.is_empty() {
            return Ok(None);
        }
        let agents = count(recent.len(), "agent");
        if self.dry_run.on {
            note(format!("{agents} reported lately; a real run refuses if any is still running"));
            return Ok(None);
        }
        note(format!("{agents} reported lately; waiting up to {} for a sign of life", Human(self.roll_call)));
        let running = self.call_the_roll(cluster, recent, now).await?;
        Ok((!running.is_empty()).then(|| {
            format!(
                "an agent is running on {}. Stop it with `systemctl disable --now node-readiness-agent`",
                some_of(&running)
            )
        }))
    }

    /// A stopped agent's heartbeat looks fresh for minutes. So make each one overdue: a running agent renews
    /// its own at once, and a stopped one merely shows as silent, which it is.
    async fn call_the_roll(
        &self,
        cluster: &Cluster,
        nodes: Vec<NodeView>,
        now: Timestamp,
    ) -> Result<Vec<String>> {
        let make_overdue = |node: &NodeView| {
            let period = Duration::from_secs(node.annotations.agent.as_ref()?.heartbeat_seconds.into());
            let long_ago = whole_seconds(now.checked_sub(period * 2 + Duration::from_secs(60)).ok()?);
            Some(Write::Status(json!({
                "metadata": {"resourceVersion": node.resource_version},
                "status": {"conditions": [{"type": AGENT_READY, "lastHeartbeatTime": long_ago}]},
            })))
        };
        let heartbeat = |node: &NodeView| node.conditions.get(AGENT_READY).and_then(|own| own.heartbeat);
        let call = async |node| guarded(cluster, node, self.dry_run, make_overdue).await;
        let mut called = BTreeMap::new();
        for (name, written) in for_each("agents", nodes, call).await {
            match written {
                Err(failure) if failure.kind == FailureKind::NotFound => {}
                written => {
                    called.insert(name, heartbeat(&written.context("cannot call the agents")?.after));
                }
            }
        }

        let start = Instant::now();
        loop {
            tokio::time::sleep(POLL).await;
            let mut nodes = cluster.nodes(None).await?;
            nodes.retain(|node| called.get(&node.name).is_some_and(|overdue| heartbeat(node) > *overdue));
            if !nodes.is_empty() || start.elapsed() >= self.roll_call {
                return Ok(nodes.into_iter().map(|node| node.name).collect());
            }
        }
    }
}
