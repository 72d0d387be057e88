use std::collections::BTreeMap;

use futures_util::stream::BoxStream;
use k8s_openapi::api::storage::v1::CSINode;
use kube::Api;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::probes::cluster::{self, Cluster};
use crate::probes::outcome::{Outcome, Problem};
use crate::probes::values::Name;

/// Passes when a CSI driver has registered with this node's kubelet.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Csi {
    /// The driver's name, such as ebs.csi.aws.com.
    driver: Name,
}

impl Csi {
    pub fn outcomes(&self, cluster: &Cluster) -> BoxStream<'static, Outcome> {
        let csi = self.clone();
        cluster::outcomes(
            Api::all(cluster.client.clone()),
            &format!("metadata.name={}", cluster.node_name),
            |_| true,
            move |nodes| csi.judge(nodes),
            "no permission to list and watch csinodes; install the chart's RBAC".into(),
        )
    }

    fn judge(&self, nodes: &BTreeMap<String, CSINode>) -> Outcome {
        let driver = &self.driver;
        let drivers = nodes.values().flat_map(|node| &node.spec.drivers);
        let registered: Vec<_> = drivers.map(|driver| driver.name.as_str()).collect();
        if registered.contains(&driver.0.as_str()) {
            return Ok(format!("{driver} is registered on this node"));
        }
        let others = if registered.is_empty() { "no driver".into() } else { registered.join(", ") };
        Err(Problem::fail(
            "NotRegistered",
            format!("{driver} is not registered on this node, which has {others}"),
        ))
    }
}
