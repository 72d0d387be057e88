//! Every request that the loop makes, each as a future that owns what it needs.

use std::collections::BTreeSet;

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Api, Client,
    api::{DeleteParams, GetParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
};
use plumbing::{Failure, FailureKind, protobuf, request};
use rules::{
    ConditionWrite, NodeView, Rule, SlimNode, StoredRule, TaintWrite,
    slots::{self, RULE_LABEL, Slot},
};
use serde_json::Value;

use super::rule_book::Listing;
use crate::PROGRAM;

const FETCHES_AT_ONCE: usize = 8;

pub type Call = BoxFuture<'static, Reply>;

pub enum Write {
    Conditions(ConditionWrite),
    Taints(TaintWrite),
}

impl Write {
    /// Strategic for the taints too: the API server applies that kind a little faster than a plain merge.
    fn patch(&self, node: &NodeView) -> Patch<Value> {
        Patch::Strategic(match self {
            Self::Conditions(write) => write.patch(node),
            Self::Taints(write) => write.patch(node),
        })
    }
}

pub enum Reply {
    Written {
        before: Box<NodeView>,
        write: Write,
        after: Result<NodeView, Failure>,
    },
    Read {
        uid: String,
        node: Result<Option<NodeView>, Failure>,
    },
    Fetched(Vec<(Listing, Result<Option<Rule>, Failure>)>),
    /// The rule that now has the name which the annotation `id` gives.
    LookedUp {
        id: String,
        rule: Result<Option<Rule>, Failure>,
    },
    /// This node's slots, after trying to take one for `rule_uid`.
    Tried {
        rule_uid: String,
        slots: Result<Vec<Slot>, Failure>,
    },
    Audited(Result<Vec<Slot>, Failure>),
    Freed(Slot, Result<(), Failure>),
}

#[derive(Clone)]
pub struct Calls {
    pub nodes: Api<SlimNode>,
    pub leases: Api<Lease>,
    rules: Api<StoredRule>,
}

fn unless_missing<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.kind == FailureKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Calls {
    pub fn new(client: &Client, namespace: &str) -> Self {
        let leases = Api::namespaced(client.clone(), namespace);
        Self { nodes: protobuf::nodes(client.clone()), rules: Api::all(client.clone()), leases }
    }

    pub fn write(&self, node: &NodeView, write: Write) -> Call {
        let (nodes, before) = (self.nodes.clone(), Box::new(node.clone()));
        async move {
            let params = PatchParams { field_manager: Some(PROGRAM.to_owned()), ..PatchParams::default() };
            let (name, patch) = (&before.name, write.patch(&before));
            let after = match write {
                Write::Conditions(_) => request(nodes.patch_status(name, &params, &patch)).await,
                Write::Taints(_) => request(nodes.patch(name, &params, &patch)).await,
            };
            Reply::Written { before, write, after: after.map(NodeView::from) }
        }
        .boxed()
    }

    pub fn read(&self, node: &NodeView) -> Call {
        let (nodes, name, uid) = (self.nodes.clone(), node.name.clone(), node.uid.clone());
        async move {
            Reply::Read { uid, node: unless_missing(request(nodes.get(&name)).await.map(NodeView::from)) }
        }
        .boxed()
    }

    pub fn fetch(&self, listings: Vec<Listing>) -> Call {
        let calls = self.clone();
        let fetch = move |listing: Listing| {
            // Naming the revision lets the API server answer a whole fleet from its cache.
            let rule = calls.clone().rule(listing.name.clone(), GetParams::at(&listing.resource_version));
            rule.map(|rule| (listing, rule))
        };
        stream::iter(listings)
            .map(fetch)
            .buffer_unordered(FETCHES_AT_ONCE)
            .collect()
            .map(Reply::Fetched)
            .boxed()
    }

    /// A live read, unlike [`Self::fetch`].
    pub fn look_up(&self, id: String, name: String) -> Call {
        self.clone().rule(name, GetParams::default()).map(|rule| Reply::LookedUp { id, rule }).boxed()
    }

    async fn rule(self, name: String, params: GetParams) -> Result<Option<Rule>, Failure> {
        unless_missing(request(self.rules.get_with(&name, &params)).await.map(Rule::from))
    }

    pub fn audit_slots(&self, node: &NodeView) -> Call {
        let (calls, name) = (self.clone(), node.name.clone());
        async move { Reply::Audited(calls.all_slots().await.map(|leases| slots_of(&name, &leases))) }.boxed()
    }

    pub fn take_slot(&self, node: &NodeView, rule_uid: String, max_held: u32) -> Call {
        let (calls, node) = (self.clone(), node.clone());
        async move {
            let slots = calls.try_slot(&node, &rule_uid, max_held).await;
            Reply::Tried { rule_uid, slots }
        }
        .boxed()
    }

    async fn try_slot(&self, node: &NodeView, rule_uid: &str, max_held: u32) -> Result<Vec<Slot>, Failure> {
        /// Spreads a race over enough names without walking a budget of millions.
        const CHOICES: usize = 1024;
        let leases = self.all_slots().await?;
        let mut own = slots_of(&node.name, &leases);
        if own.iter().any(|slot| slot.rule_uid == rule_uid && slot.node_uid == node.uid) {
            return Ok(own);
        }
        let taken = taken(leases.iter().filter_map(|lease| lease.metadata.name.as_ref()), rule_uid);
        let Some(index) = fastrand::choice(slots::open(&taken, max_held).take(CHOICES).collect::<Vec<u32>>())
        else {
            return Ok(own);
        };
        match request(self.leases.create(&PostParams::default(), &lease(node, rule_uid, index))).await {
            Ok(created) => own.extend(slots_of(&node.name, &[created])),
            Err(failure) if failure.kind == FailureKind::Conflict => {}
            Err(failure) => return Err(failure),
        }
        Ok(own)
    }

    pub fn free_slot(&self, slot: Slot) -> Call {
        let leases = self.leases.clone();
        async move {
            // By now the name may be another node's.
            let ours = Preconditions { uid: Some(slot.lease_uid.clone()), resource_version: None };
            let params = DeleteParams::default().preconditions(ours);
            let freed = match request(leases.delete(&slots::name(&slot.rule_uid, slot.index), &params)).await
            {
                Err(failure) if !matches!(failure.kind, FailureKind::NotFound | FailureKind::Conflict) => {
                    Err(failure)
                }
                _ => Ok(()),
            };
            Reply::Freed(slot, freed)
        }
        .boxed()
    }

    async fn all_slots(&self) -> Result<Vec<Lease>, Failure> {
        Ok(request(self.leases.list(&ListParams::default().labels(RULE_LABEL))).await?.items)
    }
}

/// The indexes of one rule's slots among these Lease names.
pub fn taken<'a>(names: impl Iterator<Item = &'a String>, rule_uid: &str) -> BTreeSet<u32> {
    names
        .filter_map(|name| slots::parse_name(name))
        .filter(|(uid, _)| *uid == rule_uid)
        .map(|(_, index)| index)
        .collect()
}

pub fn slots_of(node_name: &str, leases: &[Lease]) -> Vec<Slot> {
    let slot = |Lease { metadata, spec }: &Lease| {
        spec.as_ref()?.holder_identity.as_ref().filter(|holder| *holder == node_name)?;
        let (rule_uid, index) = slots::parse_name(metadata.name.as_ref()?)?;
        let node_uid = metadata.owner_references.iter().flatten().next().map(|owner| owner.uid.clone());
        Some(Slot {
            rule_uid: rule_uid.to_owned(),
            index,
            node_uid: node_uid.unwrap_or_default(),
            lease_uid: metadata.uid.clone()?,
        })
    };
    leases.iter().filter_map(slot).collect()
}

fn lease(node: &NodeView, rule_uid: &str, index: u32) -> Lease {
    let owner = OwnerReference {
        api_version: "v1".to_owned(),
        kind: "Node".to_owned(),
        name: node.name.clone(),
        uid: node.uid.clone(),
        ..OwnerReference::default()
    };
    Lease {
        metadata: ObjectMeta {
            name: Some(slots::name(rule_uid, index)),
            labels: Some([(RULE_LABEL.to_owned(), rule_uid.to_owned())].into()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        },
        spec: Some(LeaseSpec { holder_identity: Some(node.name.clone()), ..LeaseSpec::default() }),
    }
}
