use std::collections::BTreeMap;

use futures_util::stream::BoxStream;
use kube::Api;
use kube::core::{ApiResource, GroupVersionKind, NotUsed, Object};
use probe_config::kinds::dra::Dra;
use serde::Deserialize;

use super::Watched;
use crate::probes::host::cluster::{self, Cluster};
use crate::probes::outcome::{Outcome, Problem};

type Slice = Object<SliceSpec, NotUsed>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct SliceSpec {
    driver: String,
    pool: Pool,
    devices: Option<Vec<NotUsed>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Pool {
    name: String,
    generation: i64,
}

impl Watched for Dra {
    fn outcomes(&self, cluster: &Cluster) -> BoxStream<'static, Outcome> {
        let slices = ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", "v1", "ResourceSlice"));
        let (driver, dra) = (self.driver.0.clone(), self.clone());
        cluster::outcomes(
            Api::all_with(cluster.client.clone(), &slices),
            "resourceslices",
            &format!("spec.nodeName={}", cluster.node_name),
            move |slice: &Slice| slice.spec.driver == driver,
            move |slices| judge(&dra, slices),
            "no permission to list and watch resourceslices; install the chart's RBAC".into(),
        )
    }
}

fn judge(dra: &Dra, slices: &BTreeMap<String, Slice>) -> Outcome {
    let specs = || slices.values().map(|slice| &slice.spec);
    let is_outdated =
        |pool: &Pool| specs().any(|it| it.pool.name == pool.name && it.pool.generation > pool.generation);
    let found = specs()
        .filter(|spec| !is_outdated(&spec.pool))
        .flat_map(|spec| spec.devices.iter().flatten())
        .count();
    let (driver, needed) = (&dra.driver, dra.min.map_or(1, |min| min.0 as usize));
    match found {
        _ if found >= needed => Ok(format!("{driver} offers {found} of the {needed} devices needed")),
        _ if slices.is_empty() => {
            Err(Problem::fail("NotFound", format!("{driver} has no ResourceSlice for this node")))
        }
        _ => Err(Problem::fail("TooFew", format!("{driver} offers {found} of the {needed} devices needed"))),
    }
}
