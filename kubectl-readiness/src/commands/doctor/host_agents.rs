//! Host agents that borrow the pod's token, and do not probe all that the pod does.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Event;
use kube::{Api, api::ListParams};
use rules::{AGENT_READY, Mode, NodeView, PROBES_MISSING, Status};

use super::Finding;
use crate::{cluster::Cluster, output::some_of};

const CURE: &str = "put the chart's probes and presets into /etc/node-readiness/probes.d on those nodes too";

pub async fn check(cluster: &Cluster, nodes: &[NodeView]) -> Result<Vec<Finding>> {
    let (api, filter) =
        (Api::<Event>::namespaced(cluster.client.clone(), "default"), format!("reason={PROBES_MISSING}"));
    let mut events = cluster.ask(api.list(&ListParams::default().fields(&filter))).await?.items;
    events.sort_by_key(|event| event.last_timestamp.as_ref().map(|time| time.0));
    let latest =
        BTreeMap::from_iter(events.into_iter().filter_map(|it| it.involved_object.uid.zip(it.message)));

    // By whether the host agent enforces, and what it says.
    let mut short = BTreeMap::<(bool, &String), Vec<String>>::new();
    for node in nodes {
        let own = node.conditions.get(AGENT_READY).filter(|own| own.status == Status::True);
        let is_host = node.annotations.agent.as_ref().is_some_and(|record| record.mode == Mode::Host);
        let said = match own.filter(|_| is_host) {
            Some(own) => (own.reason == PROBES_MISSING).then_some((true, &own.message)),
            None => latest.get(&node.uid).map(|message| (false, message)),
        };
        said.into_iter().for_each(|said| short.entry(said).or_default().push(node.name.clone()));
    }
    let finding = |((enforces, why), nodes): ((bool, &String), Vec<String>)| match (enforces, some_of(&nodes))
    {
        (true, nodes) => Finding::failed(format!("on {nodes} the pod stands by, but {why}"), CURE),
        (false, nodes) => {
            Finding::warning(format!("on {nodes} {why}, so it only closes the gate at boot"), CURE)
        }
    };
    Ok(Finding::or_ok(short.into_iter().map(finding), "none lacks a probe of the DaemonSet's"))
}
