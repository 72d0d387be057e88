//! Probes in order, tests that run once, and rechecks (docs/tasks/prove-a-node.md).

mod once;
mod order;
mod recheck;

use std::{fs, ops::Deref};

use harness::{Agent, Launch, NodeExt, eventually_eq};
use k8s_openapi::api::core::v1::NodeCondition;
use serde_json::{Value, json};

use crate::promises::{CONDITION, Scene};

const CHEAP: &str = "example.com/Cheap";

/// A scene whose [`CONDITION`] is a test. It waits for [`CHEAP`], counts its runs, and goes on until it gets an answer.
struct Bench(Scene);

impl Deref for Bench {
    type Target = Scene;
    fn deref(&self) -> &Scene {
        &self.0
    }
}

fn bootstrap() -> Value {
    json!({"enforcementMode": "bootstrap-only", "recheckOnReboot": true})
}

impl Bench {
    /// A new node, whose cheap probe passes.
    async fn new(spec: Value) -> Self {
        Self::of(Scene::tainted().await, spec).await
    }

    async fn of(scene: Scene, spec: Value) -> Self {
        scene.add_rule(spec).await;
        scene.signal(true);
        Self(scene)
    }

    fn probes(&self, edition: u32) -> Value {
        let script = r#"echo $$ >>"$0/runs"; until [ -s "$0/answer" ]; do sleep 0.05; done
            cat "$0/output" 2>/dev/null; exit "$(cat "$0/answer")""#;
        let exec = json!({"command": ["/bin/sh", "-c", script, self.file("")], "env": {"EDITION": edition.to_string()}});
        json!({"probes": [
            {"condition": CHEAP, "file": {"path": self.file("signal")}, "interval": "200ms", "failureThreshold": 1},
            {"condition": CONDITION, "after": [CHEAP], "once": true, "exec": exec},
        ]})
    }

    fn testing(&self) -> Launch<'_, Agent> {
        self.launch().probes(self.probes(1)).args(["--outage=1h"])
    }

    /// The process of each run so far.
    fn runs(&self) -> Vec<String> {
        fs::read_to_string(self.file("runs")).unwrap_or_default().lines().map(Into::into).collect()
    }

    async fn wait_runs(&self, count: usize) {
        eventually_eq("the runs", async || self.runs().len(), count).await;
    }

    async fn shows(&self, status: &str, reason: &str) -> NodeCondition {
        let is_it = |it: &NodeCondition| it.status == status && it.reason.as_deref() == Some(reason);
        let what = format!("its test to be {status} for {reason}");
        let node =
            self.wait_node(&self.name, &what, |node| node.condition(CONDITION).is_some_and(is_it)).await;
        node.condition(CONDITION).unwrap().clone()
    }

    async fn cordon(&self, is_on: bool) {
        self.patch_node(&self.name, json!({"spec": {"unschedulable": is_on}})).await;
    }

    /// What `history` says of the node, as kind and ending.
    async fn timeline(&self) -> Vec<String> {
        let history = self.plugin(["history", &self.name, "-o", "json"]).await.json();
        let entries = history["entries"].as_array().unwrap().iter();
        let own = entries.filter(|it| !it["subject"].as_str().unwrap().contains("marker"));
        own.map(|it| format!("{} {}", it["kind"], it["endedBy"]).replace('"', "")).collect()
    }
}
