//! Agent pods that were never created or cannot start, and nodes that can have none.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Event, Pod},
};
use kube::{ResourceExt, api::ListParams};
use rules::NodeView;

use super::Finding;
use crate::{
    cluster::Cluster,
    output::{count, some_of},
};

const AGENTS: &str = "app.kubernetes.io/name=node-readiness,app.kubernetes.io/component=agent";

/// Words of a refusal, and what cures it.
const CURES: [(&str, &str); 7] = [
    ("quota", "upgrade the chart with criticalPodQuota.enabled=true, or raise the quota that is named"),
    ("PodSecurity", "label the namespace with pod-security.kubernetes.io/enforce=privileged"),
    ("security context constraint", "upgrade the chart with openshift.enabled=true"),
    ("autogke", "use a Standard cluster: GKE Autopilot allows no host mounts"),
    ("not a shared", "upgrade the chart with agent.mountPropagation=None"),
    ("restarting failed", "see why it exits: `kubectl logs --previous` on that pod"),
    ("pull", "check image.repository, image.tag and image.pullSecrets"),
];

pub async fn daemon_set(cluster: &Cluster) -> Result<Option<DaemonSet>> {
    Ok(cluster.list(ListParams::default().labels(AGENTS), Some).await?.pop())
}

pub async fn check(cluster: &Cluster, daemon_set: Option<DaemonSet>) -> Result<Vec<Finding>> {
    let Some(daemon_set) = daemon_set else {
        return Ok(vec![Finding::ok("there is no DaemonSet of agents")]);
    };
    let status = daemon_set.status.clone().unwrap_or_default();
    let missing =
        usize::try_from(status.desired_number_scheduled - status.current_number_scheduled).unwrap_or(0);
    let mut findings = Vec::new();
    if missing > 0 {
        let lacks = format!("the DaemonSet lacks {}", count(missing, "pod"));
        findings.push(match last_refusal(cluster, &daemon_set).await? {
            Some(why) => Finding::failed(format!("{lacks}: {why}"), cure(&why)),
            None => Finding::warning(lacks, "if that lasts, see whether kube-controller-manager runs"),
        });
    }
    let mut by_reason = BTreeMap::<String, (String, Vec<String>)>::new();
    for (node, reason, message) in cluster.list(ListParams::default().labels(AGENTS), stuck).await? {
        by_reason.entry(reason).or_insert((message, Vec::new())).1.push(node);
    }
    findings.extend(by_reason.iter().map(|(reason, (message, nodes))| {
        Finding::failed(
            format!("the pod cannot start on {}: {reason}: {message}", some_of(nodes)),
            cure(message),
        )
    }));
    Ok(Finding::or_ok(findings, "the DaemonSet has all its pods"))
}

fn cure(why: &str) -> &'static str {
    let known = CURES.iter().find(|(words, _)| why.contains(words));
    known.map_or(
        "mend what the message names; docs/tasks/platforms.md has each platform's needs",
        |(_, cure)| cure,
    )
}

async fn last_refusal(cluster: &Cluster, daemon_set: &DaemonSet) -> Result<Option<String>> {
    let fields = format!("reason=FailedCreate,involvedObject.uid={}", daemon_set.uid().unwrap_or_default());
    let dated = |event: Event| Some((event.last_timestamp, event.message?));
    Ok(cluster
        .list(ListParams::default().fields(&fields), dated)
        .await?
        .into_iter()
        .max()
        .map(|(_, why)| why))
}

/// The place, reason and message of a pod that cannot be scheduled or started. A normal start has no message.
fn stuck(pod: Pod) -> Option<(String, String, String)> {
    let place = pod.spec.as_ref()?.node_name.clone().unwrap_or(format!("the node of {}", pod.name_any()));
    let status = pod.status?;
    let unscheduled =
        status.conditions.into_iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let waiting = || status.container_statuses?.pop()?.state?.waiting.map(|it| (it.reason, it.message));
    let (reason, message) = unscheduled.map(|it| (it.reason, it.message)).or_else(waiting)?;
    Some((place, reason?, message?))
}

/// What the node is, if that is something on which no agent runs.
pub fn unfit(node: &NodeView) -> Option<&'static str> {
    let label = |key: &str| node.labels.get(key).map(String::as_str);
    if label("eks.amazonaws.com/compute-type") == Some("fargate") {
        Some("Fargate")
    } else if label("type") == Some("virtual-kubelet") {
        Some("virtual")
    } else {
        label("kubernetes.io/os").is_some_and(|os| os != "linux").then_some("not Linux")
    }
}
