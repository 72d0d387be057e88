//! The DaemonSets that a readiness taint keeps off the node. One of them may be what would cure it.

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Pod, Taint},
};
use kube::api::ListParams;
use rules::{Effect, NodeView, names::is_readiness_key};
use serde::Serialize;

use crate::{cluster::Cluster, describe, workloads};

#[derive(Serialize)]
pub struct KeptOff {
    pub name: String,
    pub taints: Vec<String>,
    /// Who would undo an edit of it.
    pub owner: Option<String>,
}

pub async fn kept_off(cluster: &Cluster, node: &NodeView) -> Result<Vec<KeptOff>> {
    // The DaemonSet controller itself adds tolerations for Kubernetes' own taints.
    let bars = |taint: &&Taint| {
        taint.effect != Effect::PreferNoSchedule.as_str() && !taint.key.starts_with("node.kubernetes.io/")
    };
    if !node.readiness_taints().any(|taint| bars(&taint)) {
        return Ok(Vec::new());
    }
    let here = ListParams::default().fields(&format!("spec.nodeName={}", node.name));
    let present =
        cluster.list(here, |pod: Pod| Some(pod.metadata.owner_references?.first()?.uid.clone())).await?;
    let examine = |set: DaemonSet| {
        let pod = set.spec.as_ref()?.template.spec.as_ref()?;
        let untolerated =
            Vec::from_iter(node.taints.iter().filter(bars).filter(|it| !workloads::tolerates(pod, it)));
        let is_our_doing =
            !untolerated.is_empty() && untolerated.iter().all(|taint| is_readiness_key(&taint.key));
        let is_present = set.metadata.uid.as_ref().is_some_and(|uid| present.contains(uid));
        (is_our_doing && !is_present && workloads::selects(&set, node)).then(|| KeptOff {
            name: workloads::path(&set.metadata),
            taints: untolerated.into_iter().map(describe::spell).collect(),
            owner: workloads::owner(&set.metadata),
        })
    };
    cluster.list(ListParams::default(), examine).await
}
