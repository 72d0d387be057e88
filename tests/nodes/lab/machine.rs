//! One machine of the lab, from first boot to deletion.

use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering};

use harness::{Cluster, NodeExt, Output, Process, Run, eventually, repo, taint, tools};
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use super::show;

/// The name of the agent's program, unit, package and journal identifier.
pub const AGENT: &str = "node-readiness-agent";

/// Debian with systemd as PID 1. Dropping it deletes it; in a panic, it prints its logs first.
pub struct Machine {
    pub name: String,
    cluster: Cluster,
    power: Process,
}

impl Machine {
    pub(super) async fn create(cluster: Cluster, prefix: &str) -> Self {
        // The last byte of its address. None is used twice, so no stale ARP entry can mislead.
        static NEXT: AtomicU8 = AtomicU8::new(11);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let name = format!("{prefix}-{number}");
        let kubelet = tools::find("kubelet").unwrap().canonicalize().unwrap();
        script("create", &name).arg(number.to_string()).arg(kubelet.parent().unwrap()).await.ok();
        let power = Process::spawn(&name, script("boot", &name).into_command()).unwrap();
        let machine = Self { name, cluster, power };
        machine.booted().await;
        machine
    }

    /// A shell script, run as root; the first command that fails ends it.
    pub fn sh(&self, commands: &str) -> Run {
        script("enter", &self.name).args(["sh", "-ec", commands])
    }

    /// Replaces a file in one step, making its folder if need be.
    pub async fn write(&self, path: &str, text: impl ToString) {
        let commands = r#"mkdir -p "${0%/*}"; cat >"$0~"; mv "$0~" "$0""#;
        self.sh(commands).arg(path).stdin(text).await.ok();
    }

    /// Copies a file of any kind onto the machine.
    pub async fn receive(&self, from: &Path, to: &str) {
        let mut copy = self.sh(r#"cat >"$0""#).arg(to).into_command();
        assert!(copy.stdin(File::open(from).unwrap()).status().unwrap().success());
    }

    /// Adds `[Service]` settings to a unit, from its next start on.
    pub async fn drop_in(&self, unit: &str, settings: &str) {
        let path = format!("/etc/systemd/system/{unit}.service.d/test.conf");
        self.write(&path, format!("[Service]\n{settings}\n")).await;
        self.sh("systemctl daemon-reload").await.ok();
    }

    /// One value of `systemctl show`.
    pub async fn property(&self, unit: &str, name: &str) -> String {
        self.sh(&format!("systemctl show {unit} --value --property {name}")).await.ok().trim().to_owned()
    }

    pub async fn wait_property(&self, unit: &str, name: &str, accept: impl Fn(&str) -> bool) -> String {
        let look = async || self.property(unit, name).await;
        eventually(&format!("{name} of {unit}"), look, |value| accept(value)).await
    }

    /// Installs the package, with credentials and this probe file. Like the package, it starts nothing.
    pub async fn install_agent(&self, probes: impl ToString) {
        self.sh("dpkg --install /opt/lab/agent.deb").await.ok();
        self.write("/etc/node-readiness/kubeconfig", self.cluster.host_identity(&self.name).config()).await;
        self.write("/etc/node-readiness/probes.d/test.yaml", probes).await;
    }

    /// Sets kubelet up to start at the next boot, and to register with these taints (`key[=value][:Effect]`).
    pub async fn install_kubelet(&self, taints: &[&str]) {
        let kubeconfig = self.cluster.kubelet_identity(&self.name).config();
        self.write("/etc/kubernetes/kubelet.conf", kubeconfig).await;
        self.write("/etc/kubernetes/ca.crt", fs::read_to_string(self.cluster.ca_file()).unwrap()).await;
        let taints = json!(taints.iter().map(|text| taint(text)).collect::<Vec<_>>());
        let commands = r#"
            echo "registerWithTaints: $0" >>/etc/kubernetes/kubelet.yaml
            systemctl start containerd
            for image in /opt/lab/*.tar; do ctr --namespace k8s.io images import "$image"; done
            systemctl enable containerd kubelet"#;
        self.sh(commands).arg(taints.to_string()).await.ok();
    }

    /// Installs and starts kubelet (and so the agent's unit, if that is installed), and waits for [`Self::ready`].
    pub async fn join(&self, taints: &[&str]) -> Node {
        self.install_kubelet(taints).await;
        self.sh("systemctl start kubelet").await.ok();
        self.ready().await
    }

    /// Waits until kubelet has reported Ready in this boot, and Kubernetes has lifted its own taints.
    pub async fn ready(&self) -> Node {
        let boot = self.sh("cat /proc/sys/kernel/random/boot_id").await.ok();
        let ready = |node: &Node| {
            json!(node.status)["nodeInfo"]["bootID"] == boot.trim()
                && node.condition_status("Ready") == Some("True")
                && !node.taint_keys().iter().any(|key| key.starts_with("node.kubernetes.io/"))
        };
        self.cluster.wait_node(&self.name, "Ready in this boot", ready).await
    }

    /// Cuts the power and boots again, which empties `/run`. Returns when systemd has started every unit.
    pub async fn reboot(&mut self) {
        self.begin_reboot().await;
        self.booted().await;
    }

    /// [`Self::reboot`] for a boot that is meant to stall: returns as soon as systemd answers.
    pub async fn begin_reboot(&mut self) {
        script("cut-power", &self.name).await.ok();
        self.power.respawn();
        self.answering().await;
    }

    async fn answering(&self) {
        let look = async || self.sh("systemctl show --property Version").await;
        eventually(&format!("systemd on {}", self.name), look, Output::succeeded).await;
    }

    async fn booted(&self) {
        self.answering().await;
        let look = async || self.sh("systemctl is-active multi-user.target").await;
        eventually(&format!("{} to finish booting", self.name), look, Output::succeeded).await;
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = format!(
                "set +e; journalctl -n 60 -t {AGENT}; journalctl -n 15 -t systemd; journalctl -n 15 -t kubelet; tail -n 15 /var/log/containers/*"
            );
            show(&self.name, self.sh(&logs));
        }
        let deleted = script("delete", &self.name).into_command().status();
        assert!(std::thread::panicking() || deleted.unwrap().success(), "cannot delete {}", self.name);
    }
}

fn script(verb: &str, name: &str) -> Run {
    Run::new(repo("tests/lab/node")).args([verb, name])
}
