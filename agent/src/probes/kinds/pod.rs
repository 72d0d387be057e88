use std::collections::BTreeMap;

use futures_util::stream::BoxStream;
use jiff::Timestamp;
use kube::core::{ApiResource, NotUsed, Object};
use kube::{Api, ResourceExt};
use probe_config::kinds::pod::Pod;
use probe_config::values::Name;
use serde::Deserialize;

use super::Watched;
use crate::probes::host::cluster::{self, Cluster};
use crate::probes::host::this_boot::{self, Claim, Trace};
use crate::probes::outcome::{Outcome, Problem};

/// Only what is judged: decoding whole pods would add much code, and keep their specs in memory.
type SlimPod = Object<NotUsed, PodStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    conditions: Vec<PodCondition>,
    container_statuses: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodCondition {
    r#type: String,
    status: String,
    message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    /// Such as `containerd://` and 64 hexadecimal digits.
    #[serde(rename = "containerID")]
    id: String,
    /// One entry: waiting, running or terminated.
    state: BTreeMap<String, ContainerState>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerState {
    started_at: Option<Timestamp>,
    reason: String,
}

impl Watched for Pod {
    fn outcomes(&self, cluster: &Cluster) -> BoxStream<'static, Outcome> {
        let namespace = &self.namespace.0;
        let pods = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
        let (selecting, judging) = (self.clone(), self.clone());
        let claims = cluster::outcomes(
            Api::namespaced_with(cluster.client.clone(), namespace, &pods),
            "pods",
            &format!("spec.nodeName={}", cluster.node_name),
            move |pod| selects(&selecting, pod),
            move |pods| judge(&judging, pods),
            format!(
                "no permission to watch pods in {namespace}; add it to the chart value agent.podProbeNamespaces"
            ),
        );
        this_boot::confirm(claims, cluster)
    }
}

fn selects(wanted: &Pod, pod: &SlimPod) -> bool {
    let owned_by = |Name(name): &Name| {
        pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet" && owner.name == *name)
    };
    wanted.daemon_set.as_ref().is_none_or(owned_by)
        && wanted.selector.as_ref().is_none_or(|selector| selector.matches(pod.labels()))
}

fn judge(wanted: &Pod, pods: &BTreeMap<String, SlimPod>) -> Result<Claim, Problem> {
    let namespace = &wanted.namespace;
    // The Ready pod that started last, and else the trouble with a pod that is staying.
    let outcomes = pods.values().map(|pod| (readiness(pod), pod.metadata.deletion_timestamp.is_none()));
    let best =
        outcomes.max_by_key(|(outcome, staying)| (outcome.as_ref().ok().map(|claim| claim.since), *staying));
    best.map(|(outcome, _)| outcome).unwrap_or_else(|| {
        let wanted = match &wanted.daemon_set {
            Some(name) => format!("of the DaemonSet {namespace}/{name}"),
            None => format!("in {namespace} that matches the selector"),
        };
        Err(Problem::fail(
            "NoPod",
            format!("no pod {wanted} is on this node; does it tolerate the node's taints?"),
        ))
    })
}

fn readiness(pod: &SlimPod) -> Result<Claim, Problem> {
    let name = format!("pod {}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
    let not_ready = |why: &str| Err(Problem::fail("NotReady", format!("{name} is not Ready: {why}")));
    let Some(status) = &pod.status else { return not_ready("it has no status") };
    let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
    let states =
        |kind| status.container_statuses.iter().filter_map(move |it| Some((it, it.state.get(kind)?)));

    if pod.metadata.deletion_timestamp.is_some() {
        return not_ready("it is terminating");
    }
    if ready.is_none_or(|ready| ready.status != "True") {
        return match (states("waiting").next(), ready.filter(|ready| !ready.message.is_empty())) {
            (Some((container, state)), _) => {
                not_ready(&format!("{} is waiting with {}", container.name, state.reason))
            }
            (None, Some(ready)) => not_ready(&ready.message),
            (None, None) => not_ready(&format!("it is {}", status.phase)),
        };
    }
    let stale = format!("{name} shows Ready, but its containers have not started in this boot");
    let Some((first, state)) = states("running").min_by_key(|(_, state)| state.started_at) else {
        return Err(Problem::fail("Stale", stale));
    };
    let id = first.id.rsplit('/').next().unwrap_or_default();
    Ok(Claim {
        message: format!("{name} is Ready"),
        since: state.started_at,
        trace: Trace::Container(id.into()),
        stale,
    })
}
