use std::collections::BTreeMap;

use futures_util::stream::{self, BoxStream, StreamExt};
use kube::Api;
use kube::core::{ApiResource, GroupVersionKind, NotUsed, Object};
use probe_config::kinds::dra::Dra;
use serde::Deserialize;

use super::Watched;
use crate::probes::host::cluster::{self, Cluster};
use crate::probes::host::device_taints::{self, Selector, Taint};
use crate::probes::host::this_boot::{self, Claim, Trace};
use crate::probes::outcome::{Outcome, Problem};

type Slice = Object<SliceSpec, NotUsed>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct SliceSpec {
    driver: String,
    pool: Pool,
    devices: Option<Vec<Device>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Pool {
    name: String,
    generation: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Device {
    name: String,
    taints: Vec<Taint>,
}

enum Change {
    Slices(Result<Vec<Slice>, Problem>),
    TaintRules(Vec<Selector>),
}

impl Watched for Dra {
    fn outcomes(&self, cluster: &Cluster) -> BoxStream<'static, Outcome> {
        let slices = ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", "v1", "ResourceSlice"));
        let (driver, dra) = (self.driver.0.clone(), self.clone());
        let slices = cluster::outcomes(
            Api::all_with(cluster.client.clone(), &slices),
            "resourceslices",
            &format!("spec.nodeName={}", cluster.node_name),
            move |slice: &Slice| slice.spec.driver == driver,
            |slices| Ok(latest_generation(slices)),
            "no permission to list and watch resourceslices; install the chart's RBAC".into(),
        );
        let taint_rules = device_taints::follow(cluster.client.clone(), &self.driver.0);
        let changes = stream::select(slices.map(Change::Slices), taint_rules.map(Change::TaintRules));
        let (mut slices, mut taint_rules) = (None, None);
        let claims = changes.filter_map(move |change| {
            match change {
                Change::Slices(new) => slices = Some(new),
                Change::TaintRules(new) => taint_rules = Some(new),
            }
            std::future::ready(match (&slices, &taint_rules) {
                (Some(Ok(slices)), Some(taint_rules)) => Some(judge(&dra, slices, taint_rules)),
                (Some(Err(problem)), _) => Some(Err(problem.clone())),
                _ => None,
            })
        });
        this_boot::confirm(claims.boxed(), cluster)
    }
}

fn latest_generation(slices: &BTreeMap<String, Slice>) -> Vec<Slice> {
    let pools = || slices.values().map(|slice| &slice.spec.pool);
    let is_outdated = |pool: &Pool| pools().any(|it| it.name == pool.name && it.generation > pool.generation);
    slices.values().filter(|slice| !is_outdated(&slice.spec.pool)).cloned().collect()
}

fn judge(dra: &Dra, slices: &[Slice], taint_rules: &[Selector]) -> Result<Claim, Problem> {
    let (driver, needed) = (&dra.driver, dra.min.map_or(1, |min| min.0 as usize));
    if slices.is_empty() {
        return Err(Problem::fail("NotFound", format!("{driver} has no ResourceSlice for this node")));
    }
    let (mut usable, mut tainted) = (0, 0);
    for SliceSpec { pool, devices, .. } in slices.iter().map(|slice| &slice.spec) {
        for device in devices.iter().flatten() {
            let is_tainted = device.taints.iter().any(Taint::keeps_pods_off)
                || taint_rules.iter().any(|rule| rule.selects(&pool.name, &device.name));
            *(if is_tainted { &mut tainted } else { &mut usable }) += 1;
        }
    }
    let besides = if tainted > 0 { format!(", not counting {tainted} with a taint") } else { String::new() };
    let message = format!("{driver} offers {usable} of the {needed} devices needed{besides}");
    if usable < needed {
        return Err(Problem::fail("TooFew", message));
    }
    // kubelet deletes the node's slices when it starts, but in the background.
    let created = slices.iter().map(|slice| Some(slice.metadata.creation_timestamp.as_ref()?.0));
    Ok(Claim {
        message,
        since: created.min().flatten(),
        trace: Trace::Driver(driver.0.clone()),
        stale: format!("{driver} has ResourceSlices from the last boot, and has not started in this one"),
    })
}
