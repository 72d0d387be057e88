//! Whether a host agent that borrows the pod's token may take the node over from that pod.
//!
//! Its package needs no set-up, so installing that must not end a condition that some rule waits for.

use std::{collections::BTreeSet, sync::Arc};

use probe_config::{Probe, ProbeSet, for_node};
use rules::{AGENT_READY, Boot, Mode, NodeView, Selector, Status};

/// What the DaemonSet's pod on this node probes.
#[derive(Clone, Debug, Default)]
pub struct PodProbes {
    conditions: Vec<(String, Option<Selector>)>,
    /// Why its files cannot be loaded, as when the chart is newer than this agent.
    fault: Option<String>,
}

/// The host agent does not probe all that the pod does.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall {
    /// As a clause.
    pub why: String,
    /// It only closes the gate at boot, and the pod does the rest.
    pub leaves_it_to_the_pod: bool,
}

impl PodProbes {
    /// From the name and text of each of its probe files.
    pub fn of(files: &[(String, String)]) -> Self {
        let add =
            |set: ProbeSet, (name, text): &(String, String)| set.with_file(name.as_ref(), text.as_bytes());
        match files.iter().try_fold(ProbeSet::default(), add) {
            Ok(set) => {
                let probes = set.into_probes().into_iter().filter(|probe| !probe.makes_events);
                Self {
                    conditions: probes.map(|probe| (probe.name, probe.node_selector)).collect(),
                    fault: None,
                }
            }
            Err(error) => Self { conditions: Vec::new(), fault: Some(error.to_string()) },
        }
    }

    pub(crate) fn shortfall(&self, own: &[Arc<Probe>], node: &NodeView) -> Option<Shortfall> {
        if self.conditions.is_empty() && self.fault.is_none() {
            return None;
        }
        let selecting =
            self.conditions.iter().filter(|(_, nodes)| nodes.iter().all(|it| it.matches(&node.labels)));
        let pods = BTreeSet::from_iter(selecting.map(|(name, _)| name.as_str()));
        let own =
            BTreeSet::from_iter(for_node(own, Some(&node.labels)).filter_map(|probe| probe.condition()));
        let lacking = Vec::from_iter(pods.difference(&own).copied());
        let why = match &self.fault {
            Some(fault) => format!("cannot load the probes of the DaemonSet's pod: {fault}"),
            None if lacking.is_empty() => return None,
            None => format!("does not probe {}, which the DaemonSet's pod does", lacking.join(", ")),
        };
        // One that has taken over already, in whichever boot, gives the node back only if that ends none of its own conditions.
        Some(Shortfall { why, leaves_it_to_the_pod: !is_the_hosts(node) || own.is_subset(&pods) })
    }
}

/// Whether the Node keeps the DaemonSet's agent standing by.
pub(crate) fn is_claimed_by_host(node: &NodeView, boot: &Boot) -> bool {
    is_the_hosts(node) && !node.predates(boot)
}

fn is_the_hosts(node: &NodeView) -> bool {
    node.annotations.agent.as_ref().is_some_and(|record| record.mode == Mode::Host)
        && node.conditions.get(AGENT_READY).is_none_or(|own| own.status != Status::False)
}
