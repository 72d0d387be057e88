//! What keeps one wrong rule, probe or component from taking a fleet down (docs/reference/safety.md).

mod budget;
mod clocks;
mod conflicts;
mod control_plane;
mod counts;
mod credentials;
mod escalation;
mod faults;
mod fights;
mod fleet;
mod flow_control;
mod gateway;
mod maintenance;
mod older_fence;
mod outages;
mod output;
mod override_all;
mod pool;
mod protobuf;
mod proxy;
mod quarantine;
mod rule_fields;
mod scale;
mod serving;
mod shim_writes;
mod shims;
mod starvation;
mod successors;
mod transport;

use std::{fs, path::Path, time::Duration};

use harness::{Agent, Cluster, Launch, NodeExt, eventually, eventually_eq};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use self::proxy::Proxy;
use crate::{
    promises::{CONDITION, Scene},
    wire,
};

/// For tests that are not about settling, so that a slow machine is never taken for an outage.
const NO_SETTLING: [&str; 2] = ["--outage", "1h"];

impl Scene {
    async fn proxy(&self) -> Proxy {
        Proxy::start(self, self.host_identity(&self.name)).await
    }

    fn behind(&self, proxy: &Proxy) -> Launch<'_, Agent> {
        self.launch().identity(proxy.identity.clone()).args(NO_SETTLING)
    }

    async fn edit_rule(&self, spec: Value) {
        self.patch_rule(&self.name, json!({"spec": spec})).await;
    }

    /// Has an admission policy refuse to add the scene's taint to its node.
    async fn refuse_hold(&self) {
        let taint = &self.taint;
        let is_untainted =
            format!("!has(object.spec.taints) || object.spec.taints.all(t, t.key != '{taint}')");
        self.refuse(&is_untainted, json!({"spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]}}))
            .await;
    }

    /// Has an admission policy demand `expression` of the scene's node, which the patch `offence` would break.
    pub async fn refuse(&self, expression: &str, offence: Value) {
        self.refuse_on("", expression, offence).await;
    }

    /// The same for a subresource, such as `/status`.
    async fn refuse_on(&self, subresource: &str, expression: &str, offence: Value) {
        let name = &self.name;
        let nodes = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": [format!("nodes{subresource}")], "resourceNames": [name]});
        let policy = json!({
            "matchConstraints": {"resourceRules": [nodes]},
            "validations": [{"expression": expression, "message": "not on my watch"}],
        });
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        for (kind, spec) in [("policies", policy), ("policybindings", binding)] {
            let path = format!("/apis/admissionregistration.k8s.io/v1/validatingadmission{kind}");
            self.rest().post(&path, &json!({"metadata": {"name": name}, "spec": spec})).await.unwrap();
        }
        let path = format!("/api/v1/nodes/{name}{subresource}?dryRun=All");
        let look = async || self.rest().merge_patch(&path, &offence).await.is_err();
        eventually_eq("the policy to refuse", look, true).await;
    }

    /// Waits until the Node says that the rule `uid` waits for `reason`.
    async fn pending(&self, uid: &str, reason: &str) -> Node {
        let key = format!("readiness.k8s.io/pending-{uid}");
        let says = |node: &_| NodeExt::annotation(node, &key).is_some_and(|text| text.contains(reason));
        self.wait_node(&self.name, &format!("pending for {reason}"), says).await
    }

    /// Waits until the journal has exactly these decisions for the scene's rule, each with its reason.
    async fn journal_is<const N: usize>(&self, agent: &Agent, expected: [&str; N]) {
        eventually_eq("the journal", async || journal(agent, &self.name), expected).await;
    }

    async fn deferred_metric(&self, agent: &Agent, reason: &str, expected: f64) {
        let labels = [("rule", self.name.as_str()), ("reason", reason)];
        let look = async || agent.metric("node_readiness_rule_deferred_nodes", &labels).await;
        eventually_eq("the deferred nodes", look, Some(expected).filter(|count| *count > 0.0)).await;
    }
}

fn journal(agent: &Agent, rule: &str) -> Vec<String> {
    let line = |entry: &Value| Some(format!("{} {}", entry["decision"].as_str()?, entry["reason"].as_str()?));
    agent.entries().iter().filter(|entry| entry["rule"] == rule).filter_map(line).collect()
}

/// Waits until `path` of the agent's server says `text`.
async fn says(agent: &Agent, path: &str, text: &str) {
    eventually(
        &format!("{path} to say {text}"),
        async || agent.get(path).await.1,
        |page| page.contains(text),
    )
    .await;
}

fn with_max_age(max_age: &str) -> Value {
    json!({"conditions": [{"type": CONDITION, "requiredStatus": "True", "maxAge": max_age}]})
}

/// Reports a pass whose writer was last heard of `age` ago.
async fn report_aged(scene: &Scene, age: Duration) {
    let then = format!("{:.0}", Timestamp::now() - age);
    let condition =
        json!({"type": CONDITION, "status": "True", "lastHeartbeatTime": then, "lastTransitionTime": then});
    scene.patch_node_status(&scene.name, json!({"conditions": [condition]})).await;
}

/// Runs `story` while another writer keeps the condition fresh.
async fn with_heartbeats(scene: &Scene, story: impl Future<Output = ()>) {
    let writer = async {
        loop {
            report_aged(scene, Duration::ZERO).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! { biased; () = writer => {}, () = story => {} }
}

/// The nodes that have a slot of the rule `uid`, sorted.
async fn slot_holders(cluster: &Cluster, uid: &str) -> Vec<String> {
    let path = format!("{}?labelSelector=readiness.k8s.io/rule-uid%3D{uid}", leases(cluster));
    let list = cluster.rest().get(&path).await.unwrap();
    let holder = |lease: &Value| lease["spec"]["holderIdentity"].as_str().unwrap().to_owned();
    let mut holders: Vec<String> = list["items"].as_array().unwrap().iter().map(holder).collect();
    holders.sort();
    holders
}

fn leases(cluster: &Cluster) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", cluster.namespace())
}

/// A probe that passes while `path` exists, and fails at the first miss.
fn file_probe(condition: &str, path: &Path) -> Value {
    json!({"probes": [{"condition": condition, "file": {"path": path}, "interval": "1s", "failureThreshold": 1}]})
}

fn touch(path: &Path) {
    fs::write(path, "").unwrap();
}

/// For the pauses between six attempts. Only lower bounds, which a slow machine cannot break.
#[track_caller]
fn assert_slows_down(pauses: &[Duration]) {
    assert!(pauses[0] >= Duration::from_millis(100) && pauses[4] >= Duration::from_secs(2), "{pauses:?}");
}
