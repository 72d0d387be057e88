use std::collections::BTreeMap;

use futures_util::stream::BoxStream;
use k8s_openapi::api::storage::v1::CSINode;
use kube::Api;
use probe_config::kinds::csi::Csi;

use super::Watched;
use crate::probes::host::cluster::{self, Cluster};
use crate::probes::host::this_boot::{self, Claim, Trace};
use crate::probes::outcome::{Outcome, Problem};

impl Watched for Csi {
    fn outcomes(&self, cluster: &Cluster) -> BoxStream<'static, Outcome> {
        let csi = self.clone();
        let claims = cluster::outcomes(
            Api::all(cluster.client.clone()),
            "csinodes",
            &format!("metadata.name={}", cluster.node_name),
            |_| true,
            move |nodes| judge(&csi, nodes),
            "no permission to list and watch csinodes; install the chart's RBAC".into(),
        );
        this_boot::confirm(claims, cluster)
    }
}

fn judge(csi: &Csi, nodes: &BTreeMap<String, CSINode>) -> Result<Claim, Problem> {
    let driver = &csi.driver;
    let drivers = nodes.values().flat_map(|node| &node.spec.drivers);
    let registered: Vec<_> = drivers.map(|driver| driver.name.as_str()).collect();
    if registered.contains(&driver.0.as_str()) {
        // An entry has no time, and kubelet writes nothing when a driver registers as it did before.
        return Ok(Claim {
            message: format!("{driver} is registered on this node"),
            since: nodes.values().find_map(|node| Some(node.metadata.creation_timestamp.as_ref()?.0)),
            trace: Trace::Driver(driver.0.clone()),
            stale: format!("{driver} is in this node's CSINode, but has no registration socket in this boot"),
        });
    }
    let others = if registered.is_empty() { "no driver".into() } else { registered.join(", ") };
    Err(Problem::fail(
        "NotRegistered",
        format!("{driver} is not registered on this node, which has {others}"),
    ))
}
