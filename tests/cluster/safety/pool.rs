//! Several nodes under one rule, whose condition another writer reports.

use std::{collections::BTreeMap, ops::Deref};

use harness::{Agent, Cluster, NodeExt, eventually_eq, rule, unique};
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::ListParams};
use serde_json::{Value, json};

use super::{NO_SETTLING, slot_holders};
use crate::promises::CONDITION;

/// Its methods take and give short names for nodes; [`Pool::name`] has the full one.
pub struct Pool {
    cluster: Cluster,
    /// The name of the rule, and the label of the nodes.
    pub id: String,
    pub uid: String,
    pub taint: String,
    pub agents: BTreeMap<&'static str, Agent>,
}

impl Deref for Pool {
    type Target = Cluster;
    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Pool {
    /// A rule with this effect and `spec`, and nodes that pass it.
    pub async fn new(cluster: Cluster, effect: &str, mut spec: Value, nodes: &[&'static str]) -> Self {
        let id = unique("pool");
        let taint = format!("readiness.k8s.io/{id}");
        spec["taint"] = json!({"key": taint, "effect": effect});
        let uid = cluster.create_rule(rule(&id, CONDITION, spec)).await;
        let mut pool = Self { cluster, id, uid, taint, agents: BTreeMap::new() };
        for node in nodes {
            pool.create_node(&pool.name(node), &[("test", &pool.id)], &[]).await;
            pool.report(&[node], "True").await;
            pool.start_agent(node).await;
        }
        pool
    }

    pub fn name(&self, node: &str) -> String {
        format!("{}-{node}", self.id)
    }

    /// A node that registers with the rule's taint.
    pub async fn register(&self, node: &str) {
        self.create_node(&self.name(node), &[("test", &self.id)], &[&self.taint]).await;
    }

    pub async fn start_agent(&mut self, node: &'static str) {
        let agent = self.agent(&self.name(node)).args(NO_SETTLING).start().await;
        self.agents.insert(node, agent);
    }

    pub async fn report(&self, nodes: &[&str], status: &str) {
        for node in nodes {
            self.set_condition(&self.name(node), CONDITION, status).await;
        }
    }

    pub async fn cordon(&self, node: &str, is_cordoned: bool) {
        self.kubectl([if is_cordoned { "cordon" } else { "uncordon" }, &self.name(node)]).await.ok();
    }

    pub async fn edit_rule(&self, spec: Value) {
        self.patch_rule(&self.id, json!({"spec": spec})).await;
    }

    fn short(&self, name: &str) -> String {
        name.replace(&self.name(""), "")
    }

    async fn those(&self, test: impl Fn(&Node) -> bool) -> Vec<String> {
        let nodes = self.nodes().list(&ListParams::default().labels(&format!("test={}", self.id))).await;
        nodes.unwrap().iter().filter(|node| test(node)).map(|node| self.short(&node.name_any())).collect()
    }

    pub async fn held(&self) -> Vec<String> {
        self.those(|node| node.has_taint(&self.taint)).await
    }

    /// The nodes on which the rule waits for `reason`.
    pub async fn deferred(&self, reason: &str) -> Vec<String> {
        let key = format!("readiness.k8s.io/pending-{}", self.uid);
        self.those(|node| node.annotation(&key).is_some_and(|record| record.contains(reason))).await
    }

    pub async fn with_slots(&self) -> Vec<String> {
        slot_holders(self, &self.uid).await.iter().map(|name| self.short(name)).collect()
    }

    /// Waits until exactly these nodes are held, have a slot, and wait for one.
    pub async fn becomes(&self, held: &[&str], with_slots: &[&str], deferred: &[&str]) {
        let look = async || [self.held().await, self.with_slots().await, self.deferred("Budget").await];
        eventually_eq("the nodes held, with slots, and deferred", look, [held, with_slots, deferred]).await;
    }

    /// The same, where it is chance which nodes those are.
    pub async fn counts_become(&self, expected: [usize; 3]) {
        let look = async || {
            [self.held().await, self.with_slots().await, self.deferred("Budget").await].map(|all| all.len())
        };
        eventually_eq("how many are held, have slots, and are deferred", look, expected).await;
    }
}
