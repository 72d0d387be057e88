//! Events on the Node. They go through a bounded queue, so that a slow API server costs Events and never
//! a decision.

use std::time::Duration;

use agent_core::probes::Notice;
use daemon::{Failure, FailureKind, FailureLog, request};
use jiff::Timestamp;
use kube::{Client, core::Request};
use rules::{Action, Decision, NodeView, duration::whole_seconds, text::printable};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use crate::PROGRAM;

const QUEUE: usize = 128;
/// When a whole fleet moves at once, its Events would compete with the taints still to be written. So an Event
/// waits this many times as long as its write took: a second if that was 5 ms, and the longest on a busy API server.
const DEFERENCE: u32 = 200;
const LONGEST_WAIT: Duration = Duration::from_secs(16);

pub struct Events(mpsc::Sender<(Client, Value, Instant)>);

impl Events {
    pub fn start() -> Self {
        let (queue, mut queued) = mpsc::channel(QUEUE);
        tokio::spawn(async move {
            let mut failures = FailureLog::new("record an Event");
            while let Some((client, event, due)) = queued.recv().await {
                sleep_until(due).await;
                match create(client, event).await {
                    Ok(()) => failures.clear(),
                    Err(failure) => failures.report(&failure),
                }
            }
        });
        Self(queue)
    }

    pub fn record(&self, client: &Client, node: &NodeView, decision: &Decision, write_took: Duration) {
        let reason = match decision.action {
            Action::Hold => "TaintAdded",
            Action::Adopt => "TaintAdopted",
            Action::Release if decision.other_owners.is_empty() => "TaintRemoved",
            _ => return,
        };
        let wait =
            write_took.saturating_mul(DEFERENCE).min(LONGEST_WAIT).mul_f64(1.0 + fastrand::f64() / 4.0);
        let notice = Notice { message: format!("rule {}: {decision}", decision.rule), count: 1 };
        self.queue(client, node, "Normal", reason, &notice, wait);
    }

    pub fn warn(&self, client: &Client, node: &NodeView, reason: &str, notice: &Notice) {
        self.queue(client, node, "Warning", reason, notice, Duration::ZERO);
    }

    fn queue(
        &self,
        client: &Client,
        node: &NodeView,
        kind: &str,
        reason: &str,
        notice: &Notice,
        wait: Duration,
    ) {
        let now = whole_seconds(Timestamp::now());
        let event = json!({
            "metadata": {"generateName": format!("{PROGRAM}-")},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid},
            "type": kind,
            "reason": reason,
            "message": printable(&notice.message, 1024),
            "source": {"component": PROGRAM, "host": node.name},
            "reportingComponent": PROGRAM,
            "reportingInstance": node.name,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": i32::try_from(notice.count).unwrap_or(i32::MAX),
        });
        // The journal has it in any case.
        drop(self.0.try_send((client.clone(), event, Instant::now() + wait)));
    }
}

/// Sent as plain JSON: the typed Event would add its whole codec to every node's memory.
async fn create(client: Client, event: Value) -> Result<(), Failure> {
    let create = Request::new("/api/v1/namespaces/default/events")
        .create(&Default::default(), event.to_string().into());
    let create = create.map_err(|error| Failure::new(FailureKind::Refused, error.to_string()))?;
    request(client.request_text(create)).await.map(drop)
}
