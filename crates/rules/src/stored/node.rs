//! The parts of a Node that matter here.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Node, Taint},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Resource, core::ObjectMeta};
use serde::{Deserialize, Deserializer};

use super::{
    agent_record::{AgentRecord, Boot},
    annotations::Annotations,
    bookmark::{Bookmark, StandingFailure},
    older,
};
use crate::{
    api::{
        condition::{AGENT_READY, Condition, Status, is_kubernetes_condition},
        rule::Rule,
        spec::TaintId,
    },
    names::is_readiness_key,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: Annotations,
    /// The size of the other annotations, with which ours share a limit.
    pub foreign_annotation_bytes: usize,
    /// All of them, in order: a write replaces the whole list.
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    pub conditions: BTreeMap<String, Condition>,
    /// The types that the Node lists more than once. Each has one entry in `conditions`.
    pub duplicates: BTreeSet<String>,
    /// The boot that kubelet last reported from.
    pub kubelet_boot_id: Option<String>,
    pub allocatable: BTreeMap<String, String>,
}

impl NodeView {
    pub fn has_taint(&self, id: &TaintId) -> bool {
        self.taints.iter().any(|taint| id.is(taint))
    }

    /// Its taints that a rule could own, whether or not one does.
    pub fn readiness_taints(&self) -> impl Iterator<Item = &Taint> {
        self.taints.iter().filter(|taint| is_readiness_key(&taint.key))
    }

    /// Whether kubelet reports it Ready.
    pub fn is_ready(&self) -> bool {
        self.conditions.get("Ready").is_some_and(|ready| ready.status == Status::True)
    }

    /// Whether the `agent` annotation is from an earlier boot. A Node that has none has not rebooted.
    pub fn predates(&self, boot: &Boot) -> bool {
        self.annotations.agent.as_ref().is_some_and(|record| record.boot_id != boot.id)
    }

    /// The status that a probe carries on from; none after a reboot.
    pub fn published(&self, condition: &str, boot: &Boot) -> Option<Status> {
        self.conditions.get(condition).filter(|_| !self.predates(boot)).map(|condition| condition.status)
    }

    /// Whether the agent that last wrote here probes `condition`.
    pub fn is_probed(&self, condition: &str) -> bool {
        let recorded =
            self.annotations.agent.as_ref().is_some_and(|record| record.conditions.contains(condition));
        recorded && !is_kubernetes_condition(condition)
    }

    pub fn bookmark(&self, condition: &str) -> Option<&Bookmark> {
        self.annotations.agent.as_ref()?.bookmarks.get(condition)
    }

    /// What keeps `condition` failing until it is acknowledged, and the source that it is from.
    pub fn standing_failure(&self, condition: &str) -> Option<(u32, &StandingFailure)> {
        let bookmark = self.bookmark(condition)?;
        Some((bookmark.source, bookmark.failure.as_ref()?))
    }

    /// Whether the agent that last wrote here has a probe with `once` for `condition`.
    pub fn has_test(&self, condition: &str) -> bool {
        self.is_probed(condition) && self.annotations.agent.iter().any(|it| it.tests.contains_key(condition))
    }

    /// `None` unless `rule` has quarantined the node, and nobody has acknowledged that.
    pub fn quarantined_since(&self, rule: &Rule) -> Option<Timestamp> {
        let since = rule.quarantine().and(self.annotations.ledger.recent.get(&rule.uid))?.quarantined;
        since.filter(|_| self.annotations.quarantine_end(&rule.uid).is_none())
    }

    /// When an agent last wrote here, by its own clock.
    pub(crate) fn agent_heartbeat(&self) -> Option<Timestamp> {
        self.conditions.get(AGENT_READY)?.heartbeat
    }
}

/// A Node read without its images, managedFields and the rest, which are most of its size.
///
/// A field that is added here must also be added to the messages of `daemon::protobuf`.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Node)]
pub struct SlimNode {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: SlimSpec,
    #[serde(default)]
    status: SlimStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct SlimSpec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SlimStatus {
    conditions: Vec<WireCondition>,
    node_info: NodeInfo,
    allocatable: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: Option<String>,
}

/// The API server does not validate conditions, so a status may be any text and a time any year.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_heartbeat_time: Option<String>,
    last_transition_time: Option<String>,
}

fn slim_metadata<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Slim {
        name: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        creation_timestamp: Option<Time>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
    }
    let Slim { name, uid, resource_version, creation_timestamp, labels, annotations } =
        Slim::deserialize(from)?;
    Ok(ObjectMeta {
        name,
        uid,
        resource_version,
        creation_timestamp,
        labels,
        annotations,
        ..ObjectMeta::default()
    })
}

impl From<WireCondition> for (String, Condition) {
    fn from(wire: WireCondition) -> Self {
        let status = [Status::True, Status::False].into_iter().find(|status| status.as_str() == wire.status);
        let condition = Condition {
            status: status.unwrap_or(Status::Unknown),
            reason: wire.reason,
            message: wire.message,
            heartbeat: wire.last_heartbeat_time.and_then(|time| time.parse().ok()),
            transition: wire.last_transition_time.and_then(|time| time.parse().ok()),
        };
        (wire.r#type, condition)
    }
}

impl From<SlimNode> for NodeView {
    fn from(SlimNode { metadata, spec, status }: SlimNode) -> Self {
        let (mut conditions, mut duplicates) = (BTreeMap::<String, Condition>::new(), BTreeSet::new());
        for (name, mut condition) in status.conditions.into_iter().map(<(String, Condition)>::from) {
            if let Some(first) = conditions.remove(&name) {
                condition = first.or_later(condition);
                duplicates.insert(name.clone());
            }
            conditions.insert(name, condition);
        }
        let stored = metadata.annotations.unwrap_or_default();
        let mut annotations = Annotations::read(&stored);
        if let (Some(record), Some(stored)) = (&mut annotations.agent, stored.get(&AgentRecord::key())) {
            older::complete_record(record, stored, &conditions);
            older::complete_bookmarks(record, stored, &conditions);
        }
        older::complete_holds(&mut annotations.ledger);
        let foreign = stored.iter().filter(|(key, _)| !Annotations::is_ours(key));
        let mut node = Self {
            foreign_annotation_bytes: foreign.map(|(key, value)| key.len() + value.len()).sum(),
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            created: metadata.creation_timestamp.map(|time| time.0),
            labels: metadata.labels.unwrap_or_default(),
            annotations,
            taints: spec.taints,
            unschedulable: spec.unschedulable,
            conditions,
            duplicates,
            kubelet_boot_id: status.node_info.boot_id.filter(|id| !id.is_empty()),
            allocatable: status.allocatable,
        };
        older::complete_served(&mut node);
        node
    }
}
