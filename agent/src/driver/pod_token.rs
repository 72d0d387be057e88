//! For an agent with no credentials of its own: the token of the DaemonSet's pod on its node.
//!
//! kubelet may watch the pods of its node and ask for their tokens, and its identity is used for just those two.

use std::time::Duration;

use agent_core::PodProbes;
use daemon::{
    Backoff, Event, Failure, FailureKind, FailureLog, Mirror, Watch, client::Kubelet, request, watch,
};
use futures_util::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    core::{ObjectMeta, PartialObjectMeta, Request},
    runtime::watcher::Config,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use tracing::info;

const SERVICE_ACCOUNT: &str = "node-readiness-agent";
/// The chart puts each probe file into an annotation of the pod, whose key is this or goes on with a dot.
const PROBE_FILES: &str = "readiness.k8s.io/probes";
const LIFETIME: Duration = Duration::from_secs(3600);
/// A refusal may have another cause than the token, which must not make it ask without end.
const SHORTEST_USE: Duration = Duration::from_secs(10);
const CURE: &str =
    "it asks as kubelet, so check kubelet's certificate, and that NODE_NAME is kubelet's name for the node";

pub struct PodToken {
    kubelet: Kubelet,
    namespace: String,
    watch: Watch<PartialObjectMeta<Pod>>,
    pods: Mirror<AgentPod>,
    /// The pod whose token is wanted.
    chosen: Option<AgentPod>,
    asking: Option<BoxFuture<'static, Result<Token, Failure>>>,
    ask_at: Instant,
    issued_at: Option<Instant>,
    backoff: Backoff,
    watch_failures: FailureLog,
    token_failures: FailureLog,
}

#[derive(Clone, PartialEq)]
struct AgentPod {
    name: String,
    uid: String,
    /// The greatest is the one to use: a pod that stays, and then the newest.
    rank: (bool, Option<Timestamp>),
    /// The name and text of each.
    probe_files: Vec<(String, String)>,
}

struct Token {
    text: String,
    lifetime: Duration,
}

impl PodToken {
    pub fn new(kubelet: Kubelet, node_name: &str, namespace: &str, backoff: Backoff) -> Self {
        let own = format!("spec.nodeName={node_name},spec.serviceAccountName={SERVICE_ACCOUNT}");
        let pods = Api::namespaced(kubelet.client.clone(), namespace);
        Self {
            watch: watch(pods, Config::default().fields(&own), backoff.clone()),
            pods: Mirror::default(),
            namespace: namespace.to_owned(),
            chosen: None,
            asking: None,
            ask_at: Instant::now(),
            issued_at: None,
            watch_failures: FailureLog::new("find the DaemonSet's pod").with_cure(CURE),
            token_failures: FailureLog::new("get the token of the DaemonSet's pod").with_cure(CURE),
            kubelet,
            backoff,
        }
    }

    pub fn has_token(&self) -> bool {
        self.issued_at.is_some()
    }

    pub fn has_no_pod(&self) -> bool {
        self.pods.is_current() && self.chosen.is_none()
    }

    pub fn is_kubelet_refused(&self) -> bool {
        [&self.watch_failures, &self.token_failures]
            .iter()
            .any(|log| log.kind() == Some(FailureKind::Unauthorized))
    }

    /// Once it has a token, the agent's own requests show whether that works.
    pub fn problem(&self) -> Option<String> {
        let namespace = &self.namespace;
        let waits =
            || format!("waiting for the DaemonSet's pod in {namespace}, whose token it gets through kubelet");
        let failure = self.watch_failures.problem().or(self.token_failures.problem());
        failure.or_else(|| (self.has_no_pod() || !self.has_token()).then(waits))
    }

    /// The API server has answered 401 to the token, as it does after the machine has been suspended for long.
    pub fn note_refusal(&mut self) {
        if let Some(issued_at) = self.issued_at.filter(|_| self.token_failures.kind().is_none()) {
            self.ask_at = self.ask_at.min(issued_at + SHORTEST_USE);
        }
    }

    /// Takes one step. Returns what the pod probes, if that may have changed. Cancel-safe.
    pub async fn next(&mut self) -> Option<PodProbes> {
        tokio::select! {
            event = self.watch.next() => return self.take_event(event),
            () = sleep_until(self.ask_at), if self.asking.is_none() && self.chosen.is_some() => {
                let ask = |pod| ask(self.kubelet.client.clone(), self.namespace.clone(), pod).boxed();
                self.asking = self.chosen.clone().map(ask);
            }
            Some(reply) = OptionFuture::from(self.asking.as_mut()) => self.take_reply(reply),
        }
        None
    }

    fn take_event(&mut self, event: Event<PartialObjectMeta<Pod>>) -> Option<PodProbes> {
        self.watch_failures.observe(&event);
        self.pods.apply(event, |pod, _| Some(pod.metadata.into()));
        let best = self.pods.items.values().max_by_key(|pod| pod.rank).cloned();
        if !self.pods.is_current() || best == self.chosen {
            return None;
        }
        let last = std::mem::replace(&mut self.chosen, best);
        self.token_failures.clear();
        let pod = self.chosen.as_ref()?;
        if last.is_none_or(|last| last.uid != pod.uid) {
            info!("using the token of the pod {}/{}", self.namespace, pod.name);
            (self.asking, self.ask_at) = (None, Instant::now());
        }
        Some(PodProbes::of(&pod.probe_files))
    }

    fn take_reply(&mut self, reply: Result<Token, Failure>) {
        self.asking = None;
        let pause = match reply {
            Ok(Token { text, lifetime }) => {
                self.kubelet.token.send_replace(text);
                self.issued_at = Some(Instant::now());
                self.token_failures.clear();
                self.backoff.reset();
                lifetime.mul_f64(0.7 + fastrand::f64() / 10.0)
            }
            Err(failure) => {
                self.token_failures.report(&failure);
                self.backoff.after(&failure)
            }
        };
        self.ask_at = Instant::now() + pause;
    }
}

impl From<ObjectMeta> for AgentPod {
    fn from(metadata: ObjectMeta) -> Self {
        let is_probe_file = |key: &str| {
            key.strip_prefix(PROBE_FILES).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            rank: (metadata.deletion_timestamp.is_none(), metadata.creation_timestamp.map(|time| time.0)),
            probe_files: metadata
                .annotations
                .into_iter()
                .flatten()
                .filter(|(key, _)| is_probe_file(key))
                .collect(),
        }
    }
}

async fn ask(kubelet: Client, namespace: String, pod: AgentPod) -> Result<Token, Failure> {
    let unusable = |why: String| Failure::new(FailureKind::Refused, why);
    let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid});
    let wanted = json!({"spec": {"boundObjectRef": bound, "expirationSeconds": LIFETIME.as_secs()}});
    let tokens =
        Request::new(format!("/api/v1/namespaces/{namespace}/serviceaccounts/{SERVICE_ACCOUNT}/token"));
    let create = tokens.create(&Default::default(), wanted.to_string().into());
    let reply: Value = request(kubelet.request(create.map_err(|error| unusable(error.to_string()))?)).await?;
    let text = reply["status"]["token"].as_str().ok_or_else(|| unusable("the reply has no token".into()))?;
    // The API server may grant less. Going by its figure needs no clock that agrees with it.
    let granted = reply["spec"]["expirationSeconds"].as_u64().map_or(LIFETIME, Duration::from_secs);
    Ok(Token { text: text.to_owned(), lifetime: granted.clamp(Duration::from_secs(1), LIFETIME) })
}
