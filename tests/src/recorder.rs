//! Every revision of some Nodes, to prove that something never happened between two looks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{Api, ListParams, VersionMatch, WatchEvent, WatchParams};
use tokio::task::JoinHandle;

use crate::{Cluster, NodeExt, eventually};

pub struct Recorder {
    tape: Tape,
    task: JoinHandle<()>,
}

impl Cluster {
    /// Records one Node from its present state on. It need not exist yet.
    pub async fn record_node(&self, name: &str) -> Recorder {
        Recorder::start(self.nodes(), ListParams::default().fields(&format!("metadata.name={name}"))).await
    }

    /// Records the Nodes that match a label selector; an empty one matches all.
    pub async fn record_nodes(&self, selector: &str) -> Recorder {
        Recorder::start(self.nodes(), ListParams::default().labels(selector)).await
    }
}

impl Recorder {
    async fn start(api: Api<Node>, filter: ListParams) -> Self {
        let tape = Tape { api, filter, revisions: Arc::default() };
        let list = tape.api.list(&tape.filter).await.unwrap();
        let position = number(list.metadata.resource_version.as_deref());
        list.into_iter().for_each(|node| tape.push(node));
        Self { task: tokio::spawn(tape.clone().follow(position)), tape }
    }

    /// Every revision up to this moment, oldest first. A deletion shows as the Node's last state.
    pub async fn revisions(&self) -> Vec<Node> {
        let current = self.tape.api.list(&self.tape.filter).await.unwrap();
        let behind = async || current.iter().filter(|node| !self.tape.has(node)).count();
        eventually("the recorder to catch up", behind, |nodes| *nodes == 0).await;
        self.tape.revisions.lock().unwrap().clone()
    }

    /// What `view` makes of each revision, without consecutive repeats.
    pub async fn history<T: PartialEq>(&self, view: impl Fn(&Node) -> T) -> Vec<T> {
        let mut history: Vec<_> = self.revisions().await.iter().map(view).collect();
        history.dedup();
        history
    }

    /// For one Node: `[false]` means never tainted, `[true, false]` released once.
    pub async fn taint_history(&self, key: &str) -> Vec<bool> {
        self.history(|node| node.has_taint(key)).await
    }

    /// For one Node: the statuses that a condition went through, with `"absent"` for none.
    pub async fn condition_history(&self, kind: &str) -> Vec<String> {
        self.history(|node| node.condition_status(kind).unwrap_or("absent").to_owned()).await
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Clone)]
struct Tape {
    api: Api<Node>,
    filter: ListParams,
    revisions: Arc<Mutex<Vec<Node>>>,
}

impl Tape {
    fn has(&self, node: &Node) -> bool {
        let version = &node.metadata.resource_version;
        self.revisions.lock().unwrap().iter().rev().any(|seen| seen.metadata.resource_version == *version)
    }

    fn push(&self, node: Node) {
        if !self.has(&node) {
            self.revisions.lock().unwrap().push(node);
        }
    }

    async fn follow(self, mut position: u64) {
        loop {
            let _ = self.watch(&mut position).await;
            while self.replay(&mut position).await.is_err() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }

    async fn watch(&self, position: &mut u64) -> kube::Result<()> {
        let params = WatchParams {
            label_selector: self.filter.label_selector.clone(),
            field_selector: self.filter.field_selector.clone(),
            ..WatchParams::default()
        };
        let mut events = std::pin::pin!(self.api.watch(&params, &position.to_string()).await?);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(node) | WatchEvent::Modified(node) | WatchEvent::Deleted(node) => {
                    *position = number(node.resource_version().as_deref());
                    self.push(node);
                }
                WatchEvent::Bookmark(mark) => *position = number(Some(&mark.metadata.resource_version)),
                WatchEvent::Error(_) => break,
            }
        }
        Ok(())
    }

    /// A restarted API server cannot resume an old watch, but etcd still has each revision of the gap.
    async fn replay(&self, position: &mut u64) -> kube::Result<()> {
        let latest = number(self.api.list(&self.filter).await?.metadata.resource_version.as_deref());
        while *position < latest {
            let exactly = self.filter.clone().at(&(*position + 1).to_string()).matching(VersionMatch::Exact);
            self.api.list(&exactly).await?.into_iter().for_each(|node| self.push(node));
            *position += 1;
        }
        Ok(())
    }
}

fn number(resource_version: Option<&str>) -> u64 {
    resource_version.unwrap().parse().unwrap()
}
