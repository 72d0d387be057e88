//! `wait`: until a node has been judged in the right boot, and nothing holds it.

use std::time::{Duration, Instant};

use anyhow::Result;
use api_client::FailureKind;
use clap::Args;
use jiff::Timestamp;
use rules::{
    HoldState, NodeStatus, NodeView, Rule,
    duration::{self, Human},
    node_status,
};

use super::Answer;
use crate::{
    agents::Agents,
    args::node_name,
    cluster::{Cluster, failed_as},
    describe,
    output::{clean, note, print},
};

const POLL: Duration = Duration::from_millis(500);

/// Wait until the agent has judged a node's boot and nothing holds the node
///
/// A node that is open only because of an override does not pass. A Node keeps the last boot's conditions, so
/// `kubectl wait` passes before a rebooted node is even up.
#[derive(Args)]
pub struct Wait {
    #[arg(value_parser = node_name)]
    node: String,
    /// When to give up; 0 looks once
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    timeout: Duration,
    /// The boot that must have been judged [default: the one that kubelet last reported]
    #[arg(long, value_name = "ID", value_parser = boot_id)]
    boot_id: Option<String>,
    /// Any boot but this one: the node's boot id from before you rebooted it
    #[arg(long, value_name = "ID", value_parser = boot_id, conflicts_with = "boot_id")]
    after_boot: Option<String>,
}

/// An empty --after-boot, from an unset variable, would pass on the old boot.
fn boot_id(text: &str) -> Result<String, &'static str> {
    crate::args::not_blank(text.trim().trim_matches('"'))
}

/// The kernel writes a boot id with dashes, and journalctl without.
fn is_same_boot(one: &str, other: &str) -> bool {
    one.replace('-', "").eq_ignore_ascii_case(&other.replace('-', ""))
}

impl Wait {
    pub async fn run(self, cluster: &Cluster) -> Result<Answer> {
        let start = Instant::now();
        let mut told = String::new();
        loop {
            let limit = if self.timeout.is_zero() {
                Duration::MAX
            } else {
                self.timeout.saturating_sub(start.elapsed())
            };
            let obstacle = match tokio::time::timeout(limit.max(POLL * 4), self.look(cluster)).await {
                Ok(Ok(None)) => break,
                Ok(Ok(Some(obstacle))) => obstacle,
                // Later on, a refusal may just be an API server that is starting.
                Ok(Err(error)) if told.is_empty() && is_refusal(&error) => return Err(error),
                // The node that is rebooting may be the one that runs the API server.
                Ok(Err(error)) => api_client::describe(error.as_ref()),
                Err(_) if told.is_empty() => "the API server has not answered".into(),
                Err(_) => told.clone(),
            };
            if start.elapsed() >= self.timeout {
                note(format!("gave up on {} after {}: {obstacle}", self.node, Human(self.timeout)));
                return Ok(Answer::No);
            }
            if obstacle != told {
                note(format!("waiting for {}: {obstacle}", self.node));
                told = obstacle;
            }
            tokio::time::sleep(POLL).await;
        }
        print(&format!("node/{} is released\n", self.node))?;
        Ok(Answer::Yes)
    }

    async fn look(&self, cluster: &Cluster) -> Result<Option<String>> {
        let node = cluster.node(&self.node).await?;
        let rules = cluster.rules().await?;
        let now = Timestamp::now();
        Ok(self.not_judged(&node, now).or_else(|| held(&node, &rules, now)).map(clean))
    }

    fn not_judged(&self, node: &NodeView, now: Timestamp) -> Option<String> {
        let Some(record) = &node.annotations.agent else {
            return Agents::default().health(node, now).trouble();
        };
        let judged = &record.boot_id;
        match (&self.after_boot, self.boot_id.as_ref().or(node.kubelet_boot_id.as_ref())) {
            (Some(old), _) if is_same_boot(judged, old) => {
                Some(format!("its agent has judged no boot since {old}"))
            }
            (_, Some(wanted)) if !is_same_boot(judged, wanted) => {
                Some(format!("its agent has judged boot {judged}, not {wanted}"))
            }
            _ => Agents::default().health(node, now).trouble(),
        }
    }
}

/// A hold that is deferred, undecided or overridden counts too: the node is not known to be healthy.
fn held(node: &NodeView, rules: &[Rule], now: Timestamp) -> Option<String> {
    let obstacle = |NodeStatus { judgement, hold_state, .. }| {
        let name = &judgement.rule.name;
        if hold_state != HoldState::Released || judgement.intent.wants_taint() {
            return Some(format!("rule {name}: {}", judgement.explain(&node.annotations.ledger)));
        }
        let why = &judgement.assessment;
        judgement
            .is_open_by_override()
            .then(|| format!("rule {name}: {why}, and only an override keeps it open"))
    };
    let by_taint = || node.readiness_taints().next().map(describe::spell);
    rules
        .iter()
        .find_map(|rule| obstacle(node_status(rule, node, now)?))
        .or_else(|| by_taint().map(|taint| format!("it has the taint {taint}")))
}

fn is_refusal(error: &anyhow::Error) -> bool {
    failed_as(error, FailureKind::Unauthorized) || failed_as(error, FailureKind::Forbidden)
}
