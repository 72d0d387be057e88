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
        let (namespace, boot) = (&self.namespace.0, cluster.boot.time);
        let pods = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
        let (selecting, judging) = (self.clone(), self.clone());
        cluster::outcomes(
            Api::namespaced_with(cluster.client.clone(), namespace, &pods),
            "pods",
            &format!("spec.nodeName={}", cluster.node_name),
            move |pod| selects(&selecting, pod),
            move |pods| judge(&judging, pods, boot),
            format!(
                "no permission to watch pods in {namespace}; add it to the chart value agent.podProbeNamespaces"
            ),
        )
    }
}

fn selects(wanted: &Pod, pod: &SlimPod) -> bool {
    let owned_by = |Name(name): &Name| {
        pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet" && owner.name == *name)
    };
    wanted.daemon_set.as_ref().is_none_or(owned_by)
        && wanted.selector.as_ref().is_none_or(|selector| selector.matches(pod.labels()))
}

fn judge(wanted: &Pod, pods: &BTreeMap<String, SlimPod>, boot: Timestamp) -> Outcome {
    let namespace = &wanted.namespace;
    // A pass if there is one, and else the trouble with a pod that is staying.
    let outcomes = pods.values().map(|pod| (readiness(pod, boot), pod.metadata.deletion_timestamp.is_none()));
    let best = outcomes.max_by_key(|(outcome, staying)| (outcome.is_ok(), *staying));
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

fn readiness(pod: &SlimPod, boot: Timestamp) -> Outcome {
    let name = format!("pod {}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
    let not_ready = |why: &str| Err(Problem::fail("NotReady", format!("{name} is not Ready: {why}")));
    let Some(status) = &pod.status else { return not_ready("it has no status") };
    let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
    let states =
        |kind| status.container_statuses.iter().filter_map(move |it| Some((&it.name, it.state.get(kind)?)));

    if pod.metadata.deletion_timestamp.is_some() {
        return not_ready("it is terminating");
    }
    if ready.is_none_or(|ready| ready.status != "True") {
        return match (states("waiting").next(), ready.filter(|ready| !ready.message.is_empty())) {
            (Some((container, state)), _) => {
                not_ready(&format!("{container} is waiting with {}", state.reason))
            }
            (None, Some(ready)) => not_ready(&ready.message),
            (None, None) => not_ready(&format!("it is {}", status.phase)),
        };
    }
    // The API keeps whole seconds.
    let first_start = states("running").map(|(_, state)| state.started_at).min().flatten();
    match first_start {
        Some(started) if started.as_second() >= boot.as_second() => Ok(format!("{name} is Ready")),
        _ => Err(Problem::fail(
            "Stale",
            format!("{name} shows Ready, but its containers have not started in this boot"),
        )),
    }
}
