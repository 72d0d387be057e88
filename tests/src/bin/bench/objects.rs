//! The Nodes, rules and probes of the bench, and the writes to them.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::wire::{self, Call};

/// Only nodes with this label are gated; the others serve as the floor.
const GATED: &str = "example.com/gated";

pub fn node_name(group: &str, index: usize) -> String {
    format!("{group}-{index:04}.eu-west-1.compute.internal")
}

pub fn node_names(group: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| node_name(group, index)).collect()
}

pub fn rule_name(signal: usize) -> String {
    format!("signal-{signal}")
}

pub fn condition_type(signal: usize) -> String {
    format!("example.com/Signal{signal}Ready")
}

pub fn taint(signal: usize) -> Value {
    json!({"key": format!("readiness.k8s.io/{}", rule_name(signal)), "effect": "NoSchedule"})
}

/// Keeps a signal's taint on the gated nodes until `conditions` are `True`.
pub fn rule(signal: usize, mode: &str, conditions: impl IntoIterator<Item = usize>) -> Value {
    let required = |signal| json!({"type": condition_type(signal), "requiredStatus": "True"});
    let spec = json!({
        "nodeSelector": {"matchLabels": {GATED: "true"}},
        "enforcementMode": mode,
        "conditions": conditions.into_iter().map(required).collect::<Vec<_>>(),
    });
    harness::rule(&rule_name(signal), "", spec)
}

pub fn continuous_rule(signal: usize) -> Value {
    rule(signal, "continuous", [signal])
}

/// A file of `count` HTTP probes with default intervals.
pub fn http_probes(count: usize, server: SocketAddr) -> Value {
    let url = format!("http://{server}/healthz");
    let probe = |signal| json!({"condition": condition_type(signal), "http": {"url": url}});
    json!({"probes": (0..count).map(probe).collect::<Vec<_>>()})
}

pub fn condition(kind: &str, passes: bool) -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    json!({
        "type": kind,
        "status": if passes { "True" } else { "False" },
        "reason": "Reported",
        "message": "the component that owns this condition has checked it",
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    })
}

/// Another writer sets the first signal's condition.
pub fn set_condition(node: &str, passes: bool) -> Call {
    let patch = json!({"status": {"conditions": [condition(&condition_type(0), passes)]}});
    wire::patch(&format!("/api/v1/nodes/{node}/status?fieldManager=reporter"), &patch)
}

pub fn set_conditions(nodes: &[String], passes: bool) -> impl Iterator<Item = Call> {
    nodes.iter().map(move |node| set_condition(node, passes))
}

/// The least that can move the first signal's taint: no guard, and no record of who owns it.
pub fn set_taint(node: &str, is_present: bool) -> Call {
    let patch = json!({"spec": {"taints": Vec::from_iter(is_present.then(|| taint(0)))}});
    wire::patch(&format!("/api/v1/nodes/{node}?fieldManager=gate"), &patch)
}

pub fn create(node: &Value) -> Call {
    wire::post("/api/v1/nodes?fieldManager=kubelet", node)
}

/// A cloud node with 30 images, registered with the taints of the first `taints` signals.
pub fn node(name: &str, is_gated: bool, taints: usize) -> Value {
    let id = || format!("{:032x}", fastrand::u128(..));
    let image = |index| {
        let repository = format!("registry.example.com/platform/service-{index}");
        let names = [format!("{repository}@sha256:{}{}", id(), id()), format!("{repository}:v1.{index}.0")];
        json!({"names": names, "sizeBytes": fastrand::u32(..)})
    };
    let room = json!({
        "cpu": "16", "memory": "64Gi", "pods": "110", "ephemeral-storage": "200Gi",
        "hugepages-1Gi": "0", "hugepages-2Mi": "0",
    });
    let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable", "Ready"];
    json!({
        "metadata": {
            "name": name,
            "labels": {
                GATED: is_gated.to_string(),
                "beta.kubernetes.io/arch": "amd64",
                "beta.kubernetes.io/instance-type": "m7i.4xlarge",
                "beta.kubernetes.io/os": "linux",
                "example.com/capacity-type": "on-demand",
                "example.com/node-pool": "general",
                "failure-domain.beta.kubernetes.io/region": "eu-west-1",
                "failure-domain.beta.kubernetes.io/zone": "eu-west-1a",
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/hostname": name,
                "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": "m7i.4xlarge",
                "topology.disk.csi.example.com/zone": "eu-west-1a",
                "topology.kubernetes.io/region": "eu-west-1",
                "topology.kubernetes.io/zone": "eu-west-1a",
            },
            "annotations": {
                "csi.volume.kubernetes.io/nodeid": json!({"disk.csi.example.com": id()}).to_string(),
                "node.alpha.kubernetes.io/ttl": "0",
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "spec": {"providerID": format!("example://{}", id()), "taints": Vec::from_iter((0..taints).map(taint))},
        "status": {
            "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}, {"type": "Hostname", "address": name}],
            "allocatable": room,
            "capacity": room,
            "conditions": conditions.map(|kind| condition(kind, kind == "Ready")),
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "images": Vec::from_iter((0..30).map(image)),
            "nodeInfo": {
                "architecture": "amd64", "operatingSystem": "linux", "osImage": "Debian GNU/Linux 12",
                "bootID": id(), "machineID": id(), "systemUUID": id(), "kernelVersion": "6.1.0",
                "containerRuntimeVersion": "containerd://2.1.0", "kubeletVersion": "v1.34.3",
            },
        },
    })
}
