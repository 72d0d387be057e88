//! Each request of the core as HTTP.

use std::sync::Arc;

use agent_core::{Change, Dependencies, Guard, Reply, Request, RuleQuery, json_patch};
use daemon::{Failure, FailureKind, protobuf, request};
use http::{HeaderValue, header::CONTENT_TYPE};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Client,
    api::{DeleteParams, GetParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
};
use rules::{
    CountedRule, NodeView, SlimNode,
    slots::{self, NODE_ANNOTATION, RULE_LABEL, Slot},
};
use serde::Deserialize;
use serde_json::Value;

use crate::PROGRAM;

/// All that the API server says when a `test` of a JSON patch fails.
const TEST_FAILED: &str = "the server rejected our request due to an error in our request (HTTP 422)";

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub nodes: kube::Api<SlimNode>,
    pub leases: kube::Api<Lease>,
    rules: kube::Api<CountedRule>,
    node_name: String,
}

impl Api {
    pub fn new(client: Client, node_name: &str, namespace: &str) -> Self {
        Self {
            nodes: protobuf::nodes(client.clone()),
            leases: kube::Api::namespaced(client.clone(), namespace),
            rules: kube::Api::all(client.clone()),
            node_name: node_name.to_owned(),
            client,
        }
    }

    pub async fn send(self, wanted: Request) -> Reply {
        let node = |reply: Result<SlimNode, Failure>| Reply::Node(reply.map(|node| Arc::new(node.into())));
        let leases = |reply: Result<Vec<Lease>, Failure>| {
            Reply::Slots(reply.map(|leases| leases.into_iter().filter_map(slot_of).collect()))
        };
        match wanted {
            Request::ReadNode => node(request(self.nodes.get(&self.node_name)).await),
            Request::WriteNode { before, write, guard: Guard::Revision } => {
                // Strategic for the taints too: the API server applies that kind a little faster than a plain merge.
                let patch = write.change.patch(&before);
                node(self.patch(&write.change, "application/strategic-merge-patch+json", patch).await)
            }
            Request::WriteNode { before, write, guard: Guard::Only(dependencies) } => {
                node(self.write_narrowly(&before, &write.change, &dependencies).await)
            }
            Request::ReadRule(query) => {
                let params = match &query {
                    RuleQuery::Fetch { resource_version, .. } | RuleQuery::Count { resource_version, .. } => {
                        GetParams::at(resource_version)
                    }
                    RuleQuery::LookUp { .. } => GetParams::default(),
                };
                let rule = request(self.rules.get_with(query.name(), &params)).await;
                Reply::Rule(query, rule.map(|rule| Box::new(rule.into())))
            }
            Request::ListSlots => {
                let listed = request(self.leases.list(&ListParams::default().labels(RULE_LABEL))).await;
                leases(listed.map(|list| list.items))
            }
            Request::CreateSlot { rule_uid, index, node_uid } => {
                let lease = self.lease(rule_uid, index, node_uid);
                leases(
                    request(self.leases.create(&PostParams::default(), &lease)).await.map(|made| vec![made]),
                )
            }
            Request::DeleteSlot(Slot { rule_uid, index, lease_uid, .. }) => {
                let ours = Preconditions { uid: Some(lease_uid), resource_version: None };
                let (name, params) =
                    (slots::name(&rule_uid, index), DeleteParams::default().preconditions(ours));
                leases(request(self.leases.delete(&name, &params)).await.map(|_| Vec::new()))
            }
        }
    }

    /// A JSON patch addresses taints and conditions by position, so it starts from the Node's own JSON.
    async fn write_narrowly(
        &self,
        before: &NodeView,
        change: &Change,
        dependencies: &Dependencies,
    ) -> Result<SlimNode, Failure> {
        let changed = || Failure::new(FailureKind::Conflict, "what the write depends on has changed");
        let read = nodes().get(&self.node_name, &GetParams::default()).map_err(unusable)?;
        let json: Value = request(self.client.request(read)).await?;
        if !dependencies.hold(before, &SlimNode::deserialize(&json).map_err(unusable)?.into()) {
            return Err(changed());
        }
        let patch = json_patch::of(change, before, dependencies, &json);
        let written = self.patch(change, "application/json-patch+json", patch).await;
        written.map_err(|failure| if failure.message == TEST_FAILED { changed() } else { failure })
    }

    async fn patch(&self, change: &Change, kind: &'static str, body: Value) -> Result<SlimNode, Failure> {
        // Looking for unknown fields costs the API server a pass over the whole Node, for warnings that nobody reads.
        let params = PatchParams { field_manager: Some(PROGRAM.to_owned()), ..PatchParams::default() }
            .validation_ignore();
        let (name, body) = (&self.node_name, Patch::Merge(body));
        let patch = match change {
            Change::Conditions(..) => nodes().patch_subresource("status", name, &params, &body),
            Change::Taints(_) => nodes().patch(name, &params, &body),
        };
        let mut patch = patch.map_err(unusable)?;
        patch.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        request(self.nodes.clone().into_client().request(patch)).await
    }

    fn lease(&self, rule_uid: String, index: u32, node_uid: String) -> Lease {
        let mut metadata = ObjectMeta { name: Some(slots::name(&rule_uid, index)), ..ObjectMeta::default() };
        if slots::escalating_rule(&rule_uid).is_some() {
            metadata.annotations = Some([(NODE_ANNOTATION.to_owned(), node_uid)].into());
        } else {
            metadata.owner_references = Some(vec![OwnerReference {
                api_version: "v1".to_owned(),
                kind: "Node".to_owned(),
                name: self.node_name.clone(),
                uid: node_uid,
                ..OwnerReference::default()
            }]);
        }
        metadata.labels = Some([(RULE_LABEL.to_owned(), rule_uid)].into());
        let spec = LeaseSpec { holder_identity: Some(self.node_name.clone()), ..LeaseSpec::default() };
        Lease { metadata, spec: Some(spec) }
    }
}

fn nodes() -> kube::core::Request {
    kube::core::Request::new("/api/v1/nodes")
}

fn unusable(error: impl ToString) -> Failure {
    Failure::new(FailureKind::Refused, error.to_string())
}

pub fn slot_of(Lease { metadata, spec }: Lease) -> Option<agent_core::Lease> {
    let slot = Slot::of(&metadata)?;
    Some(agent_core::Lease { slot, holder: spec.and_then(|spec| spec.holder_identity).unwrap_or_default() })
}
