//! Nodes without kubelets: making them, changing them as other writers would, and reading them.

use std::fmt;

use k8s_openapi::api::core::v1::{Node, NodeCondition, Taint};
use kube::api::{Api, DeleteParams, PostParams};
use serde_json::{Value, json};

use crate::rest::has_code;
use crate::{Cluster, eventually};

/// Parses kubectl's `key[=value][:Effect]`; the effect defaults to `NoSchedule`.
pub fn taint(text: &str) -> Taint {
    let (pair, effect) = text.split_once(':').unwrap_or((text, "NoSchedule"));
    let (key, value) = pair.split_once('=').map_or((pair, None), |(key, value)| (key, Some(value)));
    Taint { key: key.into(), value: value.map(Into::into), effect: effect.into(), time_added: None }
}

pub trait NodeExt {
    fn taints(&self) -> &[Taint];
    fn conditions(&self) -> &[NodeCondition];
    fn annotation(&self, key: &str) -> Option<&str>;

    fn has_taint(&self, key: &str) -> bool {
        self.taints().iter().any(|taint| taint.key == key)
    }

    fn taint_keys(&self) -> Vec<&str> {
        self.taints().iter().map(|taint| taint.key.as_str()).collect()
    }

    fn condition(&self, kind: &str) -> Option<&NodeCondition> {
        self.conditions().iter().find(|condition| condition.type_ == kind)
    }

    /// `"True"`, `"False"` or `"Unknown"`, if the condition is there.
    fn condition_status(&self, kind: &str) -> Option<&str> {
        self.condition(kind).map(|condition| condition.status.as_str())
    }
}

impl NodeExt for Node {
    fn taints(&self) -> &[Taint] {
        self.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
    }

    fn conditions(&self) -> &[NodeCondition] {
        self.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }
}

/// Prints only the parts of a Node that explain a failed wait.
struct Brief(Option<Node>);

impl fmt::Debug for Brief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(node) = &self.0 else { return f.write_str("no such Node") };
        let brief = json!({
            "labels": node.metadata.labels,
            "annotations": node.metadata.annotations,
            "taints": node.taints(),
            "conditions": node.conditions(),
        });
        write!(f, "{brief:#}")
    }
}

impl Cluster {
    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.client())
    }

    /// A Ready, schedulable Linux node with these labels and exactly these taints (see [`taint`]).
    pub async fn create_node(&self, name: &str, labels: &[(&str, &str)], taints: &[&str]) -> Node {
        let now = now();
        let room = json!({"cpu": "8", "memory": "32Gi", "pods": "110"});
        let mut node = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}},
            "spec": {"taints": taints.iter().map(|text| taint(text)).collect::<Vec<_>>()},
            "status": {"capacity": room, "allocatable": room, "conditions": [{
                "type": "Ready", "status": "True", "reason": "KubeletReady",
                "lastHeartbeatTime": now, "lastTransitionTime": now,
            }]},
        });
        for (key, value) in labels {
            node["metadata"]["labels"][key] = json!(value);
        }
        self.rest().post("/api/v1/nodes", &node).await.unwrap();
        // Admission adds this taint to every new Node, and no node controller runs here to lift it.
        self.remove_taint(name, "node.kubernetes.io/not-ready").await
    }

    pub async fn node(&self, name: &str) -> Node {
        self.nodes().get(name).await.unwrap()
    }

    pub async fn delete_node(&self, name: &str) {
        self.nodes().delete(name, &DeleteParams::default()).await.unwrap();
    }

    /// Reads, changes and writes a Node's metadata and spec, again if another writer got in between.
    pub async fn edit_node(&self, name: &str, edit: impl Fn(&mut Node)) -> Node {
        loop {
            let mut node = self.node(name).await;
            edit(&mut node);
            match self.nodes().replace(name, &PostParams::default(), &node).await {
                Err(error) if has_code(&error, 409) => {}
                written => return written.unwrap(),
            }
        }
    }

    pub async fn add_taint(&self, node: &str, text: &str) -> Node {
        self.edit_node(node, |node| taints_mut(node).push(taint(text))).await
    }

    pub async fn remove_taint(&self, node: &str, key: &str) -> Node {
        self.edit_node(node, |node| taints_mut(node).retain(|taint| taint.key != key)).await
    }

    /// `None` removes the label.
    pub async fn set_label(&self, node: &str, key: &str, value: Option<&str>) -> Node {
        self.patch_node(node, json!({"metadata": {"labels": {key: value}}})).await
    }

    /// `None` removes the annotation.
    pub async fn set_annotation(&self, node: &str, key: &str, value: Option<&str>) -> Node {
        self.patch_node(node, json!({"metadata": {"annotations": {key: value}}})).await
    }

    /// Writes a condition as another reporter would, with a fresh heartbeat.
    pub async fn set_condition(&self, node: &str, kind: &str, status: &str) -> Node {
        let now = now();
        let condition = json!({
            "type": kind, "status": status, "reason": "Reported", "message": "set by another writer",
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        });
        self.patch_node_status(node, json!({"conditions": [condition]})).await
    }

    /// A merge patch of the Node.
    pub async fn patch_node(&self, name: &str, patch: Value) -> Node {
        let node = self.rest().merge_patch(&format!("/api/v1/nodes/{name}"), &patch).await;
        serde_json::from_value(node.unwrap()).unwrap()
    }

    /// A strategic merge patch of what is under `status`.
    pub async fn patch_node_status(&self, name: &str, status: Value) -> Node {
        let path = format!("/api/v1/nodes/{name}/status");
        let node = self.rest().strategic_patch(&path, &json!({"status": status})).await;
        serde_json::from_value(node.unwrap()).unwrap()
    }

    /// Waits until the Node exists and `accept` likes it.
    pub async fn wait_node(&self, name: &str, what: &str, accept: impl Fn(&Node) -> bool) -> Node {
        let look = async || Brief(self.nodes().get(name).await.ok());
        let what = format!("node {name}: {what}");
        eventually(&what, look, |seen| seen.0.as_ref().is_some_and(&accept)).await.0.unwrap()
    }

    pub async fn wait_held(&self, node: &str, key: &str) -> Node {
        self.wait_node(node, &format!("taint {key} present"), |node| node.has_taint(key)).await
    }

    pub async fn wait_released(&self, node: &str, key: &str) -> Node {
        self.wait_node(node, &format!("taint {key} absent"), |node| !node.has_taint(key)).await
    }

    pub async fn wait_condition(&self, node: &str, kind: &str, status: &str) -> Node {
        self.wait_node(node, &format!("{kind} is {status}"), |node| {
            node.condition_status(kind) == Some(status)
        })
        .await
    }
}

fn taints_mut(node: &mut Node) -> &mut Vec<Taint> {
    node.spec.get_or_insert_default().taints.get_or_insert_default()
}

fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
