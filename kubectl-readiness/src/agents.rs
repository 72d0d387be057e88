//! Whether a node's agent is alive. Its heartbeat takes ten minutes to look old, so what else the cluster knows counts too.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use rules::{AGENT_READY, AgentHealth, Mode, NodeView, Status};

use crate::{
    cluster::Cluster,
    output::{age, clean},
};

pub const POD_FIELDS: &str = "spec.serviceAccountName=node-readiness-agent";

#[derive(Clone, PartialEq)]
pub enum Health {
    Alive,
    Absent,
    Silent {
        since: Timestamp,
    },
    /// Its heartbeat is recent, but this shows that it is not running.
    Stopped(String),
    /// Its heartbeat is recent, but the node has not been heard from since.
    Unreachable,
}

#[derive(Clone)]
pub struct AgentPod {
    node: String,
    /// Why it is not running, if kubelet says that it is not.
    stopped: Option<String>,
}

/// For each node that has an agent's pod, why none is running. `None` if the pods cannot be read.
#[derive(Default)]
pub struct Agents(Option<BTreeMap<String, Option<String>>>);

impl Agents {
    /// Someone who may not list pods gets the answer that the Nodes alone give.
    pub async fn read(cluster: &Cluster, node: Option<&str>) -> Self {
        let on_node = node.map(|node| format!(",spec.nodeName={node}")).unwrap_or_default();
        let filter = ListParams::default().fields(&format!("{POD_FIELDS}{on_node}"));
        cluster
            .list(filter, |pod: Pod| Some(pod.into()))
            .await
            .map(|pods| Self::of(&pods))
            .unwrap_or_default()
    }

    pub fn of<'a>(pods: impl IntoIterator<Item = &'a AgentPod>) -> Self {
        let mut by_node = BTreeMap::<String, Option<String>>::new();
        for AgentPod { node, stopped } in pods {
            by_node.entry(node.clone()).or_insert(stopped.clone()).take_if(|_| stopped.is_none());
        }
        Self(Some(by_node))
    }

    pub fn health(&self, node: &NodeView, now: Timestamp) -> Health {
        match AgentHealth::of(node, now) {
            AgentHealth::Absent => Health::Absent,
            AgentHealth::Silent { since } => Health::Silent { since },
            AgentHealth::Alive => self.doubt(node).unwrap_or(Health::Alive),
        }
    }

    fn doubt(&self, node: &NodeView) -> Option<Health> {
        let record = node.annotations.agent.as_ref()?;
        if let (Mode::DaemonSet, Some(pods)) = (record.mode, &self.0)
            && let Some(why) =
                pods.get(&node.name).cloned().unwrap_or(Some("the node has no agent pod".into()))
        {
            return Some(Health::Stopped(why));
        }
        let heartbeat = node.conditions.get(AGENT_READY)?.heartbeat;
        let ready = node.conditions.get("Ready").filter(|ready| ready.transition > heartbeat)?;
        if ready.status == Status::Unknown {
            return Some(Health::Unreachable);
        }
        let has_rebooted = node.kubelet_boot_id.as_ref().is_some_and(|boot| *boot != record.boot_id);
        has_rebooted.then(|| Health::Stopped("it has not reported since the node rebooted".into()))
    }
}

impl From<Pod> for AgentPod {
    fn from(Pod { metadata, spec, status }: Pod) -> Self {
        let status = status.unwrap_or_default();
        let states =
            Vec::from_iter(status.container_statuses.into_iter().flatten().filter_map(|it| it.state));
        let halted = states.iter().find_map(|state| match (&state.waiting, &state.terminated) {
            (Some(waiting), _) => Some(waiting.reason.clone().unwrap_or("waiting".into())),
            (_, Some(ended)) => Some(ended.reason.clone().unwrap_or("terminated".into())),
            _ => None,
        });
        let ended = status.phase.filter(|phase| phase == "Failed" || phase == "Succeeded");
        let name = metadata.name.unwrap_or_default();
        Self {
            node: spec.and_then(|spec| spec.node_name).unwrap_or_default(),
            stopped: ended.or(halted).map(|why| clean(format!("its pod {name} is not running ({why})"))),
        }
    }
}

impl Health {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Alive => "alive",
            Self::Absent => "absent",
            Self::Silent { .. } => "silent",
            Self::Stopped(_) => "stopped",
            Self::Unreachable => "unreachable",
        }
    }

    /// Why no agent can be counted on to act on the node.
    pub fn trouble(&self) -> Option<String> {
        match self {
            Self::Alive => None,
            Self::Absent => Some("no agent has reported from it".into()),
            Self::Silent { since } => Some(format!("its agent has been silent for {}", age(*since))),
            Self::Stopped(why) => Some(format!("its agent has stopped: {why}")),
            Self::Unreachable => {
                Some("its kubelet has gone silent, and its agent has not reported since".into())
            }
        }
    }
}
