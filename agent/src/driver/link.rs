//! The way to the API server: the client, the watches on it, and the requests that are open.

use std::sync::Arc;

use agent_core::{Core, Input, Listing, Reply};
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

use super::api::{Api, slot_of};

pub struct Link {
    pub connector: Connector,
    node_name: String,
    namespace: String,
    backoff: Backoff,
    api: Option<Api>,
    node_watch: Watch<SlimNode>,
    rule_watch: Watch<PartialObjectMeta<StoredRule>>,
    slot_watch: Option<Watch<Lease>>,
    replies: FuturesUnordered<BoxFuture<'static, Reply>>,
}

impl Link {
    pub fn new(connector: Connector, node_name: String, namespace: String, backoff: Backoff) -> Self {
        Self {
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

    /// Starts all that the core asks for.
    pub fn send_requests(&mut self, core: &mut Core, now: Moment) {
        let Some(api) = &self.api else { return };
        while let Some(request) = core.next_request(now) {
            self.replies.push(api.clone().send(request).boxed());
        }
        let open = || watch(api.leases.clone(), Config::default().labels(RULE_LABEL), Backoff::default());
        self.slot_watch = core.watches_slots().then(|| self.slot_watch.take().unwrap_or_else(open));
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Input {
        tokio::select! {
            Some(reply) = self.replies.next() => Input::Reply(reply),
            connection = self.connector.next() => self.connect(connection),
            event = self.node_watch.next() => {
                self.note_credentials(&event);
                Input::Node(event.map(|node| Arc::new(node.into())))
            }
            event = self.rule_watch.next() => Input::Rules(event.map(listing)),
            Some(event) = OptionFuture::from(self.slot_watch.as_mut().map(Watch::next)) => {
                Input::Slots(event.map(slot_of))
            }
        }
    }

    fn connect(&mut self, Connection { client, certificate_expiry }: Connection) -> Input {
        let api = Api::new(client.clone(), &self.node_name, &self.namespace);
        let own = Config::default().fields(&format!("metadata.name={}", self.node_name));
        self.node_watch = watch(api.nodes.clone(), own, self.backoff.clone());
        self.rule_watch = watch(kube::Api::all(client), Config::default(), self.backoff.clone());
        (self.api, self.slot_watch) = (Some(api), None);
        Input::Connected { certificate_expiry }
    }

    fn note_credentials(&mut self, event: &Event<SlimNode>) {
        match event {
            Event::Failed(failure) => {
                self.connector.note_unauthorized(failure.kind == FailureKind::Unauthorized)
            }
            Event::InitDone => self.connector.note_unauthorized(false),
            _ => {}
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
