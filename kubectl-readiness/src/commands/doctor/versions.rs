//! Whether the agents and the chart are of one release.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{ResourceExt, api::ListParams};
use rules::{AGENT_READY, AgentHealth, NodeView};

use super::Finding;
use crate::{cluster::Cluster, output::some_of};

pub async fn check(cluster: &Cluster, nodes: &[NodeView]) -> Finding {
    let mut agents = BTreeMap::<_, Vec<_>>::new();
    for node in nodes.iter().filter(|node| AgentHealth::of(node, Timestamp::now()) == AgentHealth::Alive) {
        if let Some(version) = agent_version(node) {
            agents.entry(version).or_default().push(node.name.clone());
        }
    }
    let chart = chart_version(cluster).await;
    let mut versions = agents.keys().copied().chain(chart.as_deref());
    let Some(first) = versions.next() else { return Finding::ok("nothing reports a version") };
    if versions.all(|version| version == first) {
        return Finding::ok(format!("only {first} is in use"));
    }
    let agents = agents.iter().map(|(version, nodes)| format!("agent {version} on {}", some_of(nodes)));
    let parts = Vec::from_iter(agents.chain(chart.iter().map(|version| format!("chart and shim {version}"))));
    Finding::warning(
        format!("mixed versions: {}", parts.join("; ")),
        "finish the upgrade before you use new fields",
    )
}

fn agent_version(node: &NodeView) -> Option<&str> {
    let ready = node.conditions.get(AGENT_READY)?;
    ready.message.strip_prefix("node-readiness-agent ")?.split(' ').next()
}

/// `None` also without the right to list Deployments: the agents can be compared all the same.
async fn chart_version(cluster: &Cluster) -> Option<String> {
    let shim = ListParams::default()
        .labels("app.kubernetes.io/name=node-readiness,app.kubernetes.io/component=shim");
    let version = |shim: Deployment| shim.labels().get("app.kubernetes.io/version").cloned();
    cluster.list(shim, version).await.ok()?.pop()
}
