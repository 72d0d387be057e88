//! The tests' side of `tests/lab`: one control plane for all tests, and fresh machines for each.
//!
//! ```ignore
//! let lab = Lab::with_chart(json!({"probes": [{"condition": "example.com/Up", "file": {"path": "/run/up"}}]})).await;
//! let node = lab.machine("up").await;   // systemd is running
//! node.join(&[]).await;                 // and so is kubelet
//! node.sh("touch /run/up").await.ok();
//! lab.wait_condition(&node.name, "example.com/Up", "True").await;
//! ```

mod journal;
mod machine;

use std::ops::Deref;
use std::path::{Path, PathBuf};

use harness::{Cluster, Shared, eventually};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, DeleteParams, ListParams};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

pub use self::journal::Entry;
pub use self::machine::{AGENT, Machine};

/// The bridge's address. It is also the first of the Service range, so the `kubernetes` Service works
/// without kube-proxy.
pub const API_SERVER: &str = "10.99.0.1";

/// A [`Cluster`] whose Pod Security level is `restricted`, with no rules, Nodes or pods, for one test at a time.
pub struct Lab {
    cluster: Cluster,
    state: MutexGuard<'static, State>,
}

/// What one test leaves for the next to undo.
struct State {
    values: Option<Value>,
    api_server_stopped: bool,
}

impl Lab {
    /// With the chart installed from these values and the lab's image.
    pub async fn with_chart(values: Value) -> Self {
        let mut lab = Self::emptied().await;
        lab.upgrade(values).await;
        lab
    }

    /// With all of the chart but the DaemonSet.
    pub async fn for_systemd() -> Self {
        Self::with_chart(json!({"agent": {"enabled": false}})).await
    }

    /// With neither the chart nor its namespace.
    pub async fn without_chart() -> Self {
        let mut lab = Self::emptied().await;
        // Null equals no values that a test asks for, so the next one upgrades what this one installs.
        if lab.state.values.replace(Value::Null).is_some() {
            lab.helm(["uninstall", lab.release(), "--ignore-not-found"]).await.ok();
            lab.kubectl(["delete", "namespace", lab.namespace(), "--ignore-not-found"]).await.ok();
        }
        lab
    }

    async fn emptied() -> Self {
        static STATE: Mutex<State> = Mutex::const_new(State { values: None, api_server_stopped: false });
        static CLUSTER: Shared = Shared::new();
        // Outside the lab this would start a control plane on the real machine's network.
        assert!(folder().is_dir());
        let state = STATE.lock().await;
        let address = format!("{API_SERVER}:443").parse().unwrap();
        let options = Cluster::private().for_kubelets(address, "10.99.0.0/29").restricted_pods();
        let cluster = CLUSTER.get(options.without_chart().start()).await;
        let mut lab = Self { cluster, state };
        if lab.state.api_server_stopped {
            lab.start_api_server().await;
        }
        // Until the first install there is no such kind.
        let _ = lab.rest().delete(harness::RULES).await;
        lab.rest().delete("/api/v1/nodes").await.unwrap();
        for namespace in ["default", lab.namespace()] {
            let at_once = DeleteParams::default().grace_period(0);
            lab.pods(namespace).delete_collection(&at_once, &ListParams::default()).await.unwrap();
            lab.rest().delete(&format!("/api/v1/namespaces/{namespace}/events")).await.unwrap();
        }
        lab
    }

    /// `helm upgrade` to exactly these values and the lab's image. It does not wait for the rollout.
    pub async fn upgrade(&mut self, mut values: Value) {
        values["image"] = image();
        if self.state.values.replace(Value::Null).as_ref() != Some(&values) {
            self.install_chart(&values).await;
        }
        self.state.values = Some(values);
    }

    /// Waits until every node runs a ready agent of the DaemonSet's current template.
    pub async fn rolled_out(&self) {
        let rollout = ["rollout", "status", "daemonset/node-readiness-agent", "--timeout=120s"];
        self.kubectl(rollout).args(["--namespace", self.namespace()]).await.ok();
    }

    pub async fn stop_api_server(&mut self) {
        self.state.api_server_stopped = true;
        self.cluster.stop_api_server().await;
    }

    pub async fn start_api_server(&mut self) {
        self.cluster.start_api_server().await;
        self.state.api_server_stopped = false;
    }

    /// A booted machine that is not yet a node. Its name starts with `prefix`.
    pub async fn machine(&self, prefix: &str) -> Machine {
        Machine::create(self.cluster.clone(), prefix).await
    }

    pub fn pods(&self, namespace: &str) -> Api<Pod> {
        Api::namespaced(self.client(), namespace)
    }

    /// The DaemonSet's pod on a node, once there is one and `accept` likes its JSON.
    pub async fn agent_pod(&self, node: &Machine, what: &str, accept: impl Fn(&Value) -> bool) -> Value {
        let filter = ListParams::default()
            .labels("app.kubernetes.io/component=agent")
            .fields(&format!("spec.nodeName={}", node.name));
        let look = async || json!(self.pods(self.namespace()).list(&filter).await.unwrap().items.first());
        let what = format!("the agent's pod on {}: {what}", node.name);
        eventually(&what, look, |pod| !pod.is_null() && accept(pod)).await
    }

    /// An ordinary pod in `default`: it tolerates nothing, and needs the CNI.
    pub async fn create_pod(&self, name: &str) {
        let container = json!({
            "name": "idle",
            "image": "localhost/pause:lab",
            "securityContext": {
                "runAsNonRoot": true,
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        });
        let pod = json!({"metadata": {"name": name}, "spec": {"containers": [container]}});
        self.rest().post("/api/v1/namespaces/default/pods", &pod).await.unwrap();
    }

    pub async fn wait_pod(&self, name: &str, what: &str, accept: impl Fn(&Value) -> bool) -> Value {
        let look = async || json!(self.pods("default").get(name).await.unwrap());
        eventually(&format!("pod {name}: {what}"), look, accept).await
    }
}

impl Deref for Lab {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.state.api_server_stopped {
            show("the cluster", self.kubectl(["get", "nodes,pods,events", "--all-namespaces"]));
        }
    }
}

/// The chart's `image` value for the image that every node has.
pub fn image() -> Value {
    json!({"repository": "localhost/node-readiness", "tag": "lab"})
}

/// Whether a pod, as JSON, is Ready.
pub fn is_ready(pod: &Value) -> bool {
    pod_condition(pod, "Ready")["status"] == "True"
}

/// Null if the pod has no such condition.
pub fn pod_condition<'a>(pod: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// One of the files that `tests/lab/build` made. Machines see them in `/opt/lab`.
pub fn built(name: &str) -> PathBuf {
    folder().join("share").join(name)
}

fn folder() -> PathBuf {
    let folder = std::env::var_os("NODE_READINESS_LAB");
    Path::new(&folder.expect("these tests need the lab: run `make test-nodes`")).into()
}

/// Prints a command's output beside a failure. It blocks, so that `drop` can call it.
fn show(title: &str, command: harness::Run) {
    if let Ok(output) = command.into_command().output() {
        eprintln!("---- {title} ----\n{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    }
}

#[tokio::test]
async fn the_lab_runs_pods_and_has_no_way_out() {
    let lab = Lab::for_systemd().await;
    let mut node = lab.machine("plain").await;
    node.join(&[]).await;
    lab.create_pod("work").await;
    lab.wait_pod("work", "running", is_ready).await;
    node.reboot().await;
    node.ready().await;
    assert_eq!(node.sh("ip route show default").await.ok(), "");
}
