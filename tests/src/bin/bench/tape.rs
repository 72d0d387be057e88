//! When each Node's taints changed, as a watcher such as the scheduler sees it.
//!
//! Bytes are stamped as they arrive, and parsed only once the stream has fallen quiet.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use daemon::protobuf::Events;
use harness::Cluster;
use http_body_util::BodyExt;
use rules::{NodeView, SlimNode};
use serde::Deserialize;
use serde_json::Deserializer;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::timeout;

use crate::wire::{self, Wire};

/// Nothing that is measured takes this long unless it is broken.
const LIMIT: Duration = Duration::from_secs(180);

pub struct Tape {
    cluster: Cluster,
    reader: Reader,
    /// Of the last event that was parsed.
    revision: String,
    quiet: Duration,
    events: Events,
    /// By node: how many taints it has, and since when.
    taints: HashMap<String, (usize, Instant)>,
}

#[derive(Deserialize)]
struct Event {
    object: SlimNode,
}

impl Tape {
    /// Records from now on. A silence of `quiet` is taken as a chance to parse.
    pub async fn start(cluster: &Cluster, quiet: Duration) -> Result<Self> {
        let list = cluster.rest().get("/api/v1/nodes?limit=1").await?;
        let revision = list["metadata"]["resourceVersion"].as_str().context("a list without a revision")?;
        Ok(Self {
            cluster: cluster.clone(),
            reader: Reader::open(cluster, revision).await?,
            revision: revision.to_owned(),
            quiet,
            events: Events::default(),
            taints: HashMap::new(),
        })
    }

    /// How long after `start` the last of `nodes` came to have exactly `wanted` taints.
    pub async fn until(&mut self, start: Instant, nodes: &[String], wanted: usize) -> Result<Duration> {
        loop {
            self.catch_up().await?;
            let arrival = |node| self.taints.get(node).filter(|(count, at)| *count == wanted && *at > start);
            let arrivals: Vec<Instant> = nodes.iter().filter_map(arrival).map(|(_, at)| *at).collect();
            let missing = nodes.len() - arrivals.len();
            if missing == 0 {
                return Ok(arrivals.into_iter().max().unwrap_or(start) - start);
            }
            ensure!(start.elapsed() < LIMIT, "after {LIMIT:?}, {missing} nodes do not have {wanted} taints");
        }
    }

    async fn catch_up(&mut self) -> Result<()> {
        let mut backlog = Vec::new();
        let has_ended = loop {
            match timeout(self.quiet, self.reader.chunks.recv()).await {
                Ok(Some(chunk)) => backlog.push(chunk),
                silence => break silence.is_ok(),
            }
        };
        for (arrived, chunk) in backlog {
            let lines = self.events.feed(&chunk).map_err(anyhow::Error::from_boxed)?;
            for event in Deserializer::from_slice(&lines).into_iter::<Event>() {
                self.note(event?.object.into(), arrived);
            }
            // A straggler must get its stamp now, not after the backlog.
            yield_now().await;
        }
        // A starved API server drops a watch that falls behind. The events that follow can only be stamped late.
        if has_ended {
            eprintln!("  the API server ended the watch; resuming it");
            self.events = Events::default();
            self.reader = Reader::open(&self.cluster, &self.revision).await?;
        }
        Ok(())
    }

    fn note(&mut self, node: NodeView, arrived: Instant) {
        self.revision = node.resource_version;
        if self.taints.get(&node.name).is_none_or(|(count, _)| *count != node.taints.len()) {
            self.taints.insert(node.name, (node.taints.len(), arrived));
        }
    }
}

/// One watch, read by a task that only stamps what arrives.
struct Reader {
    chunks: UnboundedReceiver<(Instant, Bytes)>,
    task: JoinHandle<()>,
}

impl Reader {
    async fn open(cluster: &Cluster, revision: &str) -> Result<Self> {
        let mut wire = Wire::open(cluster, cluster.admin()).await?;
        let watch = wire::get(&format!("/api/v1/nodes?watch=true&resourceVersion={revision}"));
        let mut body = wire.stream(watch).await?;
        let (sender, chunks) = unbounded_channel();
        let task = tokio::spawn(async move {
            let _open = wire;
            while let Some(Ok(frame)) = body.frame().await {
                drop(sender.send((Instant::now(), frame.into_data().unwrap_or_default())));
            }
        });
        Ok(Self { chunks, task })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.task.abort();
    }
}
