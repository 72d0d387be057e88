//! The way to the API server: the client, the watches on it, and the requests that are open.

use std::sync::Arc;

use agent_core::{Core, Input, Listing, PodProbes, Reply};
use daemon::{
    Backoff, Event, FailureKind, Watch,
    client::{Connection, Connector},
    watch,
};
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Client, core::PartialObjectMeta, runtime::watcher::Config};
use rules::{Moment, RuleOverride, SlimNode, StoredRule, slots::RULE_LABEL};

use super::{
    api::{Api, slot_of},
    pod_token::PodToken,
};

pub struct Link {
    pub connector: Connector,
    node_name: String,
    namespace: String,
    backoff: Backoff,
    /// If the credentials are kubelet's.
    pod_token: Option<PodToken>,
    /// A connection to use as soon as it has a token, if it needs one.
    next_connection: Option<Connection>,
    api: Option<Api>,
    node_watch: Watch<SlimNode>,
    rule_watch: Watch<PartialObjectMeta<StoredRule>>,
    slot_watch: Option<Watch<Lease>>,
    replies: FuturesUnordered<BoxFuture<'static, Reply>>,
}

impl Link {
    pub fn new(connector: Connector, node_name: String, namespace: String, backoff: Backoff) -> Self {
        Self {
            pod_token: None,
            next_connection: None,
            api: None,
            node_watch: Watch::silent(),
            rule_watch: Watch::silent(),
            slot_watch: None,
            replies: FuturesUnordered::new(),
            connector,
            node_name,
            namespace,
            backoff,
        }
    }

    pub fn client(&self) -> Option<&Client> {
        self.api.as_ref().map(|api| &api.client)
    }

    /// What is wrong with the credentials.
    pub fn problem(&self) -> Option<String> {
        self.connector.problem().or_else(|| self.pod_token.as_ref()?.problem())
    }

    /// Whether it can have no credentials until kubelet has started.
    pub fn needs_kubelet(&self) -> bool {
        self.connector.has_no_file() || self.pod_token.as_ref().is_some_and(PodToken::has_no_pod)
    }

    /// Starts all that the core asks for.
    pub fn send_requests(&mut self, core: &mut Core, now: Moment) {
        let Some(api) = &self.api else { return };
        while let Some(request) = core.next_request(now) {
            self.replies.push(api.clone().send(request).boxed());
        }
        let open = || watch(api.leases.clone(), Config::default().labels(RULE_LABEL), Backoff::default());
        self.slot_watch = core.watches_slots().then(|| self.slot_watch.take().unwrap_or_else(open));
    }

    /// `None` if what has happened concerns only the credentials. Cancel-safe.
    pub async fn next(&mut self) -> Option<Input> {
        let is_usable = self.pod_token.as_ref().is_none_or(PodToken::has_token);
        if let Some(connection) = self.next_connection.take_if(|_| is_usable) {
            return Some(self.connect(connection));
        }
        Some(tokio::select! {
            Some(reply) = self.replies.next() => {
                if matches!(&reply, Reply::Node(Err(failure)) if failure.kind == FailureKind::Unauthorized) {
                    self.pod_token.iter_mut().for_each(PodToken::note_refusal);
                }
                Input::Reply(reply)
            }
            connection = self.connector.next() => self.take_credentials(connection?)?,
            Some(probes) = OptionFuture::from(self.pod_token.as_mut().map(PodToken::next)) => {
                self.connector.note_unauthorized(self.pod_token.as_ref().is_some_and(PodToken::is_kubelet_refused));
                Input::PodProbes(probes?)
            }
            event = self.node_watch.next() => {
                self.note_credentials(&event);
                Input::Node(event.map(|node| Arc::new(node.into())))
            }
            event = self.rule_watch.next() => Input::Rules(event.map(listing)),
            Some(event) = OptionFuture::from(self.slot_watch.as_mut().map(Watch::next)) => {
                Input::Slots(event.map(slot_of))
            }
        })
    }

    fn take_credentials(&mut self, mut connection: Connection) -> Option<Input> {
        let follow = |kubelet| PodToken::new(kubelet, &self.node_name, &self.namespace, self.backoff.clone());
        let last = std::mem::replace(&mut self.pod_token, connection.kubelet.take().map(follow));
        self.next_connection = Some(connection);
        // An agent that has been given credentials of its own need not measure up to the pod.
        (last.is_some() && self.pod_token.is_none()).then(|| Input::PodProbes(PodProbes::default()))
    }

    fn connect(&mut self, Connection { client, certificate_expiry, .. }: Connection) -> Input {
        let api = Api::new(client.clone(), &self.node_name, &self.namespace);
        let own = Config::default().fields(&format!("metadata.name={}", self.node_name));
        self.node_watch = watch(api.nodes.clone(), own, self.backoff.clone());
        self.rule_watch = watch(kube::Api::all(client), Config::default(), self.backoff.clone());
        (self.api, self.slot_watch) = (Some(api), None);
        Input::Connected { certificate_expiry }
    }

    fn note_credentials(&mut self, event: &Event<SlimNode>) {
        let is_refused = match event {
            Event::Failed(failure) => failure.kind == FailureKind::Unauthorized,
            Event::InitDone => false,
            _ => return,
        };
        match &mut self.pod_token {
            None => self.connector.note_unauthorized(is_refused),
            Some(token) if is_refused => token.note_refusal(),
            Some(_) => {}
        }
    }
}

fn listing(PartialObjectMeta { metadata, .. }: PartialObjectMeta<StoredRule>) -> Listing {
    Listing {
        stored_override: RuleOverride::read(&metadata),
        uid: metadata.uid.unwrap_or_default(),
        resource_version: metadata.resource_version.unwrap_or_default(),
        generation: metadata.generation.unwrap_or_default(),
        terminating: metadata.deletion_timestamp.is_some(),
    }
}
