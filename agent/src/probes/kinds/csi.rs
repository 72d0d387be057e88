use std::collections::BTreeMap;

use futures_util::stream::BoxStream;
use k8s_openapi::api::storage::v1::CSINode;
use kube::Api;
use probe_config::kinds::csi::Csi;

use super::Watched;
use crate::probes::host::cluster::{self, Cluster};
use crate::probes::outcome::{Outcome, Problem};

impl Watched for Csi {
    fn outcomes(&self, cluster: &Cluster) -> BoxStream<'static, Outcome> {
        let csi = self.clone();
        cluster::outcomes(
            Api::all(cluster.client.clone()),
            "csinodes",
            &format!("metadata.name={}", cluster.node_name),
            |_| true,
            move |nodes| judge(&csi, nodes),
            "no permission to list and watch csinodes; install the chart's RBAC".into(),
        )
    }
}

fn judge(csi: &Csi, nodes: &BTreeMap<String, CSINode>) -> Outcome {
    let driver = &csi.driver;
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
