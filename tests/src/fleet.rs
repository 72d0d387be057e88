//! A fleet with a node in each state that an upgrade must leave alone.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use kube::ResourceExt;
use serde_json::Value;
use tempfile::TempDir;

use crate::sysfs::{self, Sysfs};
use crate::{Agent, Cluster, NodeExt, Recorder, eventually, repo, scratch};

pub const GPU: &str = "readiness.k8s.io/gpu";
pub const CNI: &str = "readiness.k8s.io/cni";
pub const LOG: &str = "readiness.k8s.io/log";
pub const REPAIR: &str = "readiness.k8s.io/repair";
pub const DRIVER: &str = "readiness.k8s.io/driver";
pub const SUCCESSOR: &str = "readiness.k8s.io/driver-v2";
pub const FIRST: &str = "readiness.k8s.io/first";
pub const PROVE: &str = "readiness.k8s.io/prove";
pub const FLAPS: &str = "readiness.k8s.io/flaps";
pub const PCI: &str = "readiness.k8s.io/pci";
/// The condition with which the rule `repair` escalates.
pub const ESCALATION: &str = "StorageReady";

/// One node. Its name is its state and its agent's mode.
pub struct Member {
    pub name: &'static str,
    /// The label by which rules and probes select it.
    pub pool: &'static str,
    /// What its probes find in /run.
    pub files: &'static [&'static str],
    /// What they find in /var/log/app.log.
    pub log: &'static str,
    pub taints: &'static [&'static str],
}

type Words = &'static [&'static str];

const fn member(name: &'static str, pool: &'static str, files: Words, taints: Words) -> Member {
    Member { name, pool, files, log: "", taints }
}

const fn logging(name: &'static str, log: &'static str, taints: Words) -> Member {
    Member { log, ..member(name, "logs", &["cni", "gpu"], taints) }
}

/// New ones go at the end, because each format's fixtures have the first so many.
const MEMBERS: [Member; 28] = [
    member("held-host", "a", &["cni"], &[GPU]),
    member("held-daemonset", "a", &["cni"], &[GPU]),
    member("deferred-host", "a", &["cni"], &[]),
    member("deferred-daemonset", "a", &["cni"], &[]),
    member("booting-host", "a", &["gpu"], &[CNI]),
    member("booting-daemonset", "a", &["gpu"], &[CNI]),
    // Only the record of their completed bootstrap keeps them open.
    member("bootstrapped-host", "a", &["gpu"], &[]),
    member("bootstrapped-daemonset", "a", &["gpu"], &[]),
    member("overridden-host", "a", &["cni"], &[]),
    member("overridden-daemonset", "a", &["cni"], &[]),
    member("rebooted-host", "a", &["cni", "gpu"], &[]),
    member("rebooted-daemonset", "a", &["cni", "gpu"], &[]),
    // One more reset makes the count.
    logging("quiet-daemonset", "started\nreset 1\n", &[]),
    logging("failed-host", "started\nlost 1\nworking\n", &[LOG]),
    // The line that failed it was in the log before this one.
    logging("rotated-daemonset", "started again\n", &[LOG]),
    logging("acknowledged-host", "started\nlost 1\nworking\n", &[]),
    logging("stalled-daemonset", "started\nstalled 1\nworking\n", &[LOG]),
    logging("counted-host", "started\nreset 1\nreset 2\n", &[LOG]),
    member("escalated-host", "repair", &["cni"], &[REPAIR]),
    // It waits for the rule's only escalation slot.
    member("unescalated-daemonset", "repair", &["cni"], &[REPAIR]),
    // It has completed `driver`. The successor held it too, until a person overrode that.
    member("succeeding-host", "driver", &["cni"], &[]),
    // It has completed `driver` and inherited the successor. Then someone put the taint back.
    member("retainted-daemonset", "driver", &[], &[DRIVER]),
    // It has passed `first`, and keeps that taint until `slow` has a verdict.
    member("waiting-host", "slow", &["cni", "gpu"], &[FIRST]),
    // Its test has failed.
    member("unproved-host", "proving", &["cni"], &[PROVE]),
    // Its test has passed, and passed again on request.
    member("proved-daemonset", "proving", &["cni", "gpu"], &[]),
    // It passes again.
    member("quarantined-host", "flapping", &["cni", "gpu"], &[FLAPS]),
    // It has lost one of its two GPUs, which only its record of them tells.
    member("reduced-host", "hardware", &["cni", "gpu"], &[PCI]),
    // It fails a rule that is overridden on every node.
    member("opened-daemonset", "emergency", &["cni"], &[]),
];

/// A folder of `tests/fixtures`, and the nodes in it.
#[derive(Clone, Copy)]
pub struct Format {
    folder: &'static str,
    pub members: &'static [Member],
}

pub const FORMAT_1: Format = Format { folder: "format-1", members: MEMBERS.split_at(12).0 };
pub const FORMAT_2: Format = Format { folder: "format-2", members: MEMBERS.split_at(23).0 };
pub const FORMAT_3: Format = Format { folder: "format-3", members: &MEMBERS };

impl Format {
    pub fn has(self, state: &str) -> bool {
        self.members.iter().any(|member| member.state() == state)
    }

    pub fn path(self, name: &str) -> PathBuf {
        repo("tests/fixtures").join(self.folder).join(name)
    }

    pub fn nodes(self) -> Vec<&'static str> {
        self.members.iter().map(|member| member.name).collect()
    }
}

impl Member {
    pub fn state(&self) -> &'static str {
        self.name.split('-').next().unwrap()
    }
}

pub fn nodes_in(state: &str) -> Vec<&'static str> {
    MEMBERS.iter().filter(|member| member.state() == state).map(|member| member.name).collect()
}

pub struct Fleet {
    pub cluster: Cluster,
    pub format: Format,
    agents: BTreeMap<String, Agent>,
    /// A host root for each node.
    roots: TempDir,
}

impl Fleet {
    pub fn new(cluster: &Cluster, format: Format) -> Self {
        let fleet = Self { cluster: cluster.clone(), format, agents: BTreeMap::new(), roots: scratch() };
        for Member { name, files, log, .. } in format.members {
            for folder in ["run", "var/log"] {
                fs::create_dir_all(fleet.roots.path().join(name).join(folder)).unwrap();
            }
            files.iter().for_each(|file| fleet.set_file(name, file, true));
            fs::write(fleet.log(name), log).unwrap();
        }
        fleet.sysfs().plug(1, sysfs::GPU);
        fleet
    }

    pub fn set_file(&self, node: &str, file: &str, exists: bool) {
        let path = self.roots.path().join(node).join("run").join(file);
        if exists { fs::write(path, "") } else { fs::remove_file(path) }.unwrap();
    }

    /// That of the one node whose devices are probed.
    pub fn sysfs(&self) -> Sysfs {
        Sysfs::new(&self.roots.path().join("reduced-host"))
    }

    /// The node's /var/log/app.log.
    pub fn log(&self, node: &str) -> PathBuf {
        self.roots.path().join(node).join("var/log/app.log")
    }

    fn append(&self, node: &str, line: &str) {
        let mut log = fs::File::options().append(true).open(self.log(node)).unwrap();
        log.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Replaces the agents of `nodes` with `program`, and waits until each has enforced for a few seconds.
    pub async fn run(&mut self, nodes: &[&str], program: &Path, boot: &str) {
        let probes = fs::read_to_string(self.format.path("probes/fleet.yaml")).unwrap();
        for &node in nodes {
            if let Some(mut last) = self.agents.remove(node) {
                last.terminate().await;
            }
            let root = self.roots.path().join(node);
            let launch = self.cluster.agent(node).program(program.into()).probes(&probes).boot_id(boot);
            let launch = launch.args(["--heartbeat=2s", "--host-root", root.to_str().unwrap()]);
            let launch = if node.ends_with("daemonset") { launch.daemonset() } else { launch };
            self.agents.insert(node.into(), launch.spawn().await);
        }
        // An updated agent is not ready while one of its probes has no verdict.
        let decided = nodes.iter().filter(|node| !node.starts_with("waiting"));
        join_all(decided.map(|node| self.agents[*node].ready())).await;
        // The last agent has exited, so a later heartbeat is this one's.
        let later = Timestamp::now() + SignedDuration::from_secs(2);
        let is_fresh =
            |it: &NodeCondition| it.last_heartbeat_time.as_ref().is_some_and(|time| time.0 > later);
        let enforces = |node: &Node| {
            let mut probed = node.conditions().iter().filter(|it| it.type_.starts_with("example.com/"));
            node.condition("example.com/GPU").is_some() && probed.all(is_fresh)
        };
        for node in nodes {
            self.cluster.wait_node(node, "heartbeats from its new agent", enforces).await;
        }
    }

    pub fn leases_path(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.cluster.namespace())
    }

    /// The holder of each slot, by the UID of its Lease.
    pub async fn slots(&self) -> BTreeMap<String, String> {
        let list = self.cluster.rest().get(&self.leases_path()).await.unwrap();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let slot = |lease: &Value| (text(&lease["metadata"]["uid"]), text(&lease["spec"]["holderIdentity"]));
        list["items"].as_array().unwrap().iter().map(slot).collect()
    }

    /// Waits until the nodes in this state, and no others, have the slots of the rule `gpu`.
    pub async fn wait_slots(&self, state: &str) {
        let is_in_pool = |name: &&String| MEMBERS.iter().any(|it| it.name == *name && it.pool == "a");
        let are_theirs = |slots: &BTreeMap<_, String>| {
            let holders = Vec::from_iter(slots.values().filter(is_in_pool));
            holders.len() == 2 && nodes_in(state).iter().all(|node| holders.iter().any(|it| it == node))
        };
        eventually(&format!("the {state} nodes to have the slots"), async || self.slots().await, are_theirs)
            .await;
    }

    /// Every revision of every node has the taints of its state and no others, and no condition changes its status.
    pub async fn assert_nothing_moved(&self, recorder: &Recorder) {
        let revisions = recorder.revisions().await;
        for Member { name, taints, .. } in self.format.members {
            let own = || revisions.iter().filter(|node| node.name_any() == *name);
            let mut history: Vec<_> = own().map(Node::taint_keys).collect();
            history.dedup();
            assert_eq!(history, [*taints], "the taints of {name}");

            let statuses = |node: &Node| {
                BTreeMap::from_iter(node.conditions().iter().map(|it| (it.type_.clone(), it.status.clone())))
            };
            let mut history: Vec<_> = own().map(statuses).collect();
            history.dedup();
            assert_eq!(history.len(), 1, "the conditions of {name}: {history:#?}");
        }
    }

    /// Shows that the agents were not merely idle: the held nodes pass, and the deferred ones get their slots.
    pub async fn pass_the_slots_on(&self) {
        for node in nodes_in("held") {
            self.set_file(node, "gpu", true);
            self.cluster.wait_released(node, GPU).await;
        }
        for node in nodes_in("deferred") {
            self.cluster.wait_held(node, GPU).await;
        }
        self.wait_slots("deferred").await;
    }

    /// Likewise for the nodes that later formats add: each leaves its state as it would have without the upgrade.
    pub async fn move_the_others_on(&self, plugin: &Path) {
        let cluster = &self.cluster;
        let plugin = || crate::Run::new(plugin).env("KUBECONFIG", &cluster.admin().kubeconfig);
        for (node, line) in [("quiet-daemonset", "reset 2"), ("acknowledged-host", "lost 2")] {
            self.append(node, line);
            cluster.wait_held(node, LOG).await;
        }
        for (node, condition) in [
            ("quiet-daemonset", "LogCount"),
            ("acknowledged-host", "Log"),
            ("failed-host", "Log"),
            ("rotated-daemonset", "Log"),
            ("stalled-daemonset", "LogWindow"),
            ("counted-host", "LogCount"),
        ] {
            let condition = format!("--condition=example.com/{condition}");
            plugin().args(["acknowledge", node, &condition, "--reason=mended"]).await.ok();
            cluster.wait_released(node, LOG).await;
        }

        self.set_file("escalated-host", "gpu", true);
        cluster
            .wait_node("escalated-host", "no escalation", |node| node.condition(ESCALATION).is_none())
            .await;
        cluster.wait_condition("unescalated-daemonset", ESCALATION, "False").await;

        cluster.set_annotation("succeeding-host", "readiness.k8s.io/override", None).await;
        cluster.wait_held("succeeding-host", SUCCESSOR).await;
        self.set_file("retainted-daemonset", "cni", true);
        cluster.wait_released("retainted-daemonset", DRIVER).await;
        cluster.delete_rule("slow").await;
        cluster.wait_released("waiting-host", FIRST).await;

        if self.format.has("unproved") {
            self.set_file("unproved-host", "gpu", true);
            plugin()
                .args(["recheck", "unproved-host", "--condition=example.com/Test", "--reason=mended"])
                .await
                .ok();
            cluster.wait_released("unproved-host", PROVE).await;
            plugin().args(["acknowledge", "quarantined-host", "--rule=flaps", "--reason=mended"]).await.ok();
            cluster.wait_released("quarantined-host", FLAPS).await;
            let condition = "--condition=example.com/PCI";
            plugin().args(["acknowledge", "reduced-host", condition, "--reason=taken out"]).await.ok();
            cluster.wait_released("reduced-host", PCI).await;
            plugin().args(["release", "--all", "--rule=emergency", "--undo"]).await.ok();
            cluster.wait_held("opened-daemonset", "readiness.k8s.io/emergency").await;
        }
    }
}
