//! Fifty real agents under one `maxHeld`. It is one story, because fifty agents are slow to start.

use std::{collections::BTreeSet, fs, path::PathBuf, time::Duration};

use futures_util::future::join_all;
use harness::{Agent, Cluster, NodeExt, Recorder, eventually, eventually_eq, rule, scratch};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::json;
use tempfile::TempDir;

use super::{
    NO_SETTLING, file_probe, journal,
    proxy::{Fault, Proxy, Seen},
    slot_holders, touch,
};
use crate::promises::CONDITION;

const NODES: usize = 50;
const RULE: &str = "fleet";
const TAINT: &str = "readiness.k8s.io/fleet";
/// Longer than the longest pause between retries.
const QUIET: Duration = Duration::from_secs(6);

struct Fleet {
    agents: Vec<Agent>,
    /// Of the first three agents.
    proxies: Vec<Proxy>,
    recorder: Recorder,
    uid: String,
    deleted: Option<String>,
    folder: TempDir,
    cluster: Cluster,
}

fn name(index: usize) -> String {
    format!("node-{index:02}")
}

#[tokio::test]
async fn fifty_agents_that_fail_at_once_never_exceed_the_budget() {
    let mut fleet = Fleet::start().await;
    fleet.agents_killed_between_slot_and_taint_keep_or_return_their_slots().await;
    fleet.all_recover().await;
    fleet.all_fail_at_once_and_wait_quietly().await;
    fleet.a_freed_slot_is_taken().await;
    fleet.the_slot_of_a_deleted_node_is_taken().await;
    fleet.lowering_the_budget_releases_nothing_and_admits_nobody().await;
    fleet.a_shim_counts_the_deferred().await;
    fleet.all_recover().await;
    assert_eq!(fleet.held_counts().await.into_iter().max(), Some(5));
}

impl Fleet {
    async fn start() -> Self {
        // The controllers are there for the garbage collector.
        let cluster = Cluster::private().controllers().audit().start().await;
        let folder = scratch();
        let signals = folder.path().join("signals");
        fs::create_dir(&signals).unwrap();
        let (mut agents, mut proxies) = (Vec::new(), Vec::new());
        let names: Vec<String> = (0..NODES).map(name).collect();
        join_all(names.iter().map(|node| cluster.create_node(node, &[("test", RULE)], &[]))).await;
        for node in names {
            touch(&signals.join(&node));
            let mut launch = cluster.agent(&node).probes(file_probe(CONDITION, &signals.join(&node)));
            if proxies.len() < 3 {
                let proxy = Proxy::start(&cluster, cluster.host_identity(&node)).await;
                launch = launch.identity(proxy.identity.clone());
                proxies.push(proxy);
            }
            agents.push(launch.args(NO_SETTLING).spawn().await);
        }
        let recorder = cluster.record_nodes("").await;
        let uid = cluster.create_rule(rule(RULE, CONDITION, json!({"maxHeld": 5}))).await;
        join_all(agents.iter().map(|agent| agent.ready())).await;
        Self { agents, proxies, recorder, uid, deleted: None, folder, cluster }
    }

    async fn agents_killed_between_slot_and_taint_keep_or_return_their_slots(&mut self) {
        // One at a time: the loser of a race for a slot would write to its Node without having one.
        for (index, proxy) in self.proxies.iter().enumerate() {
            proxy.inject(Fault::Hang, Seen::writes_taints);
            fs::remove_file(self.signal(&name(index))).unwrap();

            proxy.spoiled(1, Seen::writes_taints).await;
            self.agents[index].kill();
            proxy.heal();
        }
        assert_eq!(slot_holders(&self.cluster, &self.uid).await, [0, 1, 2].map(name));
        self.fail_all();
        self.wait_for(2, NODES - 5).await;

        // Two come back still failing. The third has recovered, and its slot goes to a node that waits.
        touch(&self.signal(&name(2)));
        for agent in &mut self.agents[..3] {
            agent.restart().await;
        }
        let held = self.wait_for(5, NODES - 6).await;
        assert!(!held.contains(&name(2)), "{held:?}");
        self.slots_match(&held).await;
    }

    async fn all_fail_at_once_and_wait_quietly(&self) {
        let said: Vec<usize> = self.agents.iter().map(|agent| journal(agent, RULE).len()).collect();
        self.fail_all();
        let held = self.wait_for(5, NODES - 5).await;
        self.slots_match(&held).await;

        // Proving that nothing happens takes time. An agent that polled would never leave such a gap.
        let last_request = async || {
            let requests = self.agents.iter().flat_map(|agent| self.cluster.requests_by(&agent.identity));
            let now = jiff::Timestamp::now();
            let last = requests.map(|request| request.received).max().unwrap();
            let quiet = now.duration_since(last).max(jiff::SignedDuration::ZERO).unsigned_abs();
            tokio::time::sleep(QUIET.saturating_sub(quiet)).await;
            quiet
        };
        eventually("the whole fleet to make no request", last_request, |quiet| *quiet >= QUIET).await;

        for (index, agent) in
            self.agents.iter().enumerate().filter(|(index, _)| !held.contains(&name(*index)))
        {
            assert_eq!(journal(agent, RULE)[said[index]..], ["defer Budget"]);
        }
    }

    async fn a_freed_slot_is_taken(&self) {
        let recovering = self.wait_for(5, NODES - 5).await.remove(0);
        touch(&self.signal(&recovering));
        self.cluster.wait_released(&recovering, TAINT).await;
        let held = self.wait_for(5, NODES - 6).await;
        self.slots_match(&held).await;
    }

    async fn the_slot_of_a_deleted_node_is_taken(&mut self) {
        let doomed = self.wait_for(5, NODES - 6).await.remove(0);
        self.cluster.delete_node(&doomed).await;
        self.deleted = Some(doomed);
        let held = self.wait_for(5, NODES - 7).await;
        self.slots_match(&held).await;
    }

    async fn lowering_the_budget_releases_nothing_and_admits_nobody(&self) {
        let held = self.wait_for(5, NODES - 7).await;
        let before = self.held_counts().await.len();
        self.cluster.patch_rule(RULE, json!({"spec": {"maxHeld": 2}})).await;
        let has_fetched = |agent: &&Agent| {
            let requests = self.cluster.requests_by(&agent.identity).into_iter();
            requests
                .rev()
                .find(|request| request.resource != "events")
                .is_some_and(|request| request.name == RULE)
        };
        let informed = async || self.agents.iter().filter(has_fetched).count();
        eventually_eq("the agents that know the new budget", informed, NODES).await;

        for (gone, node) in held[..3].iter().enumerate() {
            touch(&self.signal(node));
            self.slots_match(&held[gone + 1..]).await;
        }
        touch(&self.signal(&held[3]));
        self.wait_for(2, NODES - 8).await;
        assert_eq!(self.held_counts().await[before..], [4, 3, 2, 1, 2]);
    }

    async fn a_shim_counts_the_deferred(&self) {
        let shim = self.cluster.shim().start().await;
        let summary = json!({"matched": 49, "held": 2, "deferred": 42, "released": 5, "failed": 0, "served": 49, "releasedFailing": 0});
        self.cluster.wait_rule(RULE, &summary.to_string(), |rule| rule["status"]["summary"] == summary).await;
        let labels = [("rule", RULE), ("reason", "budget")];
        assert_eq!(shim.metric("node_readiness_rule_deferred_nodes", &labels).await, Some(42.0));
    }

    async fn all_recover(&self) {
        (0..NODES).for_each(|index| touch(&self.signal(&name(index))));
        let passing = async || self.nodes(|node| node.condition_status(CONDITION) != Some("True")).await;
        eventually("every probe to pass", passing, Vec::is_empty).await;
        self.wait_for(0, 0).await;
        self.slots_match(&[]).await;
    }

    fn signal(&self, node: &str) -> PathBuf {
        self.folder.path().join("signals").join(node)
    }

    fn fail_all(&self) {
        let signals = self.folder.path().join("signals");
        fs::rename(&signals, self.folder.path().join(harness::unique("gone"))).unwrap();
        fs::create_dir(signals).unwrap();
    }

    async fn nodes(&self, wanted: impl Fn(&Node) -> bool) -> Vec<Node> {
        self.cluster.nodes().list(&Default::default()).await.unwrap().into_iter().filter(wanted).collect()
    }

    /// Waits for this many held and deferred nodes, and returns the names of the held.
    async fn wait_for(&self, held: usize, deferred: usize) -> Vec<String> {
        let pending = format!("readiness.k8s.io/pending-{}", self.uid);
        let look = async || {
            let nodes = self.nodes(|_| true).await;
            let held: Vec<String> =
                nodes.iter().filter(|node| node.has_taint(TAINT)).map(Node::name_any).collect();
            (held, nodes.iter().filter(|node| node.annotation(&pending).is_some()).count())
        };
        let what = format!("{held} held and {deferred} deferred");
        eventually(&what, look, |seen| (seen.0.len(), seen.1) == (held, deferred)).await.0
    }

    async fn slots_match(&self, held: &[String]) {
        eventually_eq("the slots", async || slot_holders(&self.cluster, &self.uid).await, held).await;
    }

    /// Every number of held nodes that the cluster has had, revision by revision.
    async fn held_counts(&self) -> Vec<usize> {
        let revisions = self.recorder.revisions().await;
        let deletion = revisions.iter().rposition(|node| node.metadata.name == self.deleted);
        let mut held = BTreeSet::new();
        let count = |(at, node): (usize, &Node)| {
            match node.has_taint(TAINT) && Some(at) != deletion {
                true => held.insert(node.name_any()),
                false => held.remove(&node.name_any()),
            };
            held.len()
        };
        let mut counts: Vec<usize> = revisions.iter().enumerate().map(count).collect();
        counts.dedup();
        counts
    }
}
