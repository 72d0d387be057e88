//! What the agent promises (docs/architecture.md), each against a real API server with no shim running.

mod conditions;
mod gating;
mod open_gates;
mod operation;
mod ownership;
mod pools;
mod restarts;
mod updates;

use std::{fs, ops::Deref, path::PathBuf};

use harness::{Agent, Cluster, Launch, NodeExt, Recorder, rule, scratch, unique};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const CONDITION: &str = "example.com/Ready";

/// A node, and the name, label and taint for a rule that selects it alone.
pub struct Scene {
    cluster: Cluster,
    pub name: String,
    pub taint: String,
    pub recorder: Recorder,
    folder: TempDir,
}

impl Deref for Scene {
    type Target = Cluster;
    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Scene {
    pub async fn new() -> Self {
        Self::on(Cluster::shared().await, false).await
    }

    /// The node registers with the rule's taint.
    pub async fn tainted() -> Self {
        Self::on(Cluster::shared().await, true).await
    }

    pub async fn on(cluster: Cluster, tainted: bool) -> Self {
        let name = unique("node");
        let taint = format!("readiness.k8s.io/{name}");
        cluster.create_node(&name, &[("test", &name)], tainted.then_some(taint.as_str()).as_slice()).await;
        Self { recorder: cluster.record_node(&name).await, cluster, name, taint, folder: scratch() }
    }

    /// The scene's rule, on [`CONDITION`], with `spec` laid over it. Returns its UID.
    pub async fn add_rule(&self, spec: Value) -> String {
        self.create_rule(rule(&self.name, CONDITION, spec)).await
    }

    /// A second rule on the same node and with the same taint, unless `spec` says otherwise.
    pub async fn add_sibling(&self, suffix: &str, condition: &str, spec: Value) -> String {
        let mut manifest = rule(&self.name, condition, spec);
        manifest["metadata"]["name"] = format!("{}-{suffix}", self.name).into();
        self.create_rule(manifest).await
    }

    pub fn launch(&self) -> Launch<'_, Agent> {
        self.agent(&self.name)
    }

    /// An agent that probes [`CONDITION`] by a file; see [`Self::signal`].
    pub fn probing(&self) -> Launch<'_, Agent> {
        self.launch().probes(self.probe(json!({"file": {"path": self.file("signal")}})))
    }

    /// An agent whose probe of [`CONDITION`] has no verdict until [`Self::answer`].
    pub fn slow_probing(&self) -> Launch<'_, Agent> {
        let script = r#"until [ -s "$0" ]; do sleep 0.05; done; exit "$(cat "$0")""#;
        let command = json!(["/bin/sh", "-c", script, self.file("answer")]);
        self.launch().probes(self.probe(json!({"exec": {"command": command}, "timeout": "10m"})))
    }

    fn probe(&self, mut probe: Value) -> Value {
        probe["condition"] = CONDITION.into();
        probe["interval"] = "200ms".into();
        json!({"probes": [probe]})
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn signal(&self, passing: bool) {
        let path = self.file("signal");
        if passing { fs::write(path, "") } else { fs::remove_file(path) }.unwrap();
    }

    pub fn answer(&self, exit_code: Option<u8>) {
        fs::write(self.file("answer"), exit_code.map(|code| code.to_string()).unwrap_or_default()).unwrap();
    }

    /// Sets [`CONDITION`] as another writer.
    pub async fn report(&self, status: &str) {
        self.set_condition(&self.name, CONDITION, status).await;
    }

    pub async fn held(&self) -> Node {
        self.wait_held(&self.name, &self.taint).await
    }

    pub async fn released(&self) -> Node {
        self.wait_released(&self.name, &self.taint).await
    }

    /// Waits for the annotation `readiness.k8s.io/<name>` to be there, or not.
    pub async fn annotated(&self, name: &str, present: bool) -> Node {
        let key = format!("readiness.k8s.io/{name}");
        self.wait_node(&self.name, &format!("{key} present: {present}"), |node| {
            node.annotation(&key).is_some() == present
        })
        .await
    }

    pub async fn taint_history(&self) -> Vec<bool> {
        self.recorder.taint_history(&self.taint).await
    }

    /// Each state of the taint and of [`CONDITION`] that the Node has been in.
    pub async fn story(&self) -> Vec<String> {
        let state = |node: &Node| {
            let taint = if node.has_taint(&self.taint) { "held" } else { "free" };
            format!("{taint} {}", node.condition_status(CONDITION).unwrap_or("absent"))
        };
        self.recorder.history(state).await
    }

    /// Returns once the agent has acted on all that came before: a rule of no consequence goes through it.
    pub async fn settle(&self) {
        let suffix = unique("marker");
        let key = format!("readiness.k8s.io/{suffix}");
        let taint = json!({"key": key, "effect": "PreferNoSchedule"});
        let selector = json!({"matchLabels": {"kubernetes.io/hostname": self.name}});
        self.add_sibling(&suffix, "example.com/Never", json!({"taint": taint, "nodeSelector": selector}))
            .await;
        self.wait_held(&self.name, &key).await;
        self.delete_rule(&format!("{}-{suffix}", self.name)).await;
        self.wait_released(&self.name, &key).await;
    }
}

/// The decisions that `agent` has logged for one rule, once there are `count` of them.
pub async fn decisions(agent: &Agent, rule: &str, count: usize) -> Vec<String> {
    let look = async || {
        let entries = agent.entries().into_iter().filter(|entry| entry["rule"] == rule);
        entries.filter_map(|entry| Some(entry["decision"].as_str()?.to_owned())).collect::<Vec<_>>()
    };
    harness::eventually("decisions in the log", look, |seen| seen.len() >= count).await
}
