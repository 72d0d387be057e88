//! The fields of Kubernetes' messages that [`rules::SlimNode`] and [`crate::Failure`] read: decoded by their
//! numbers, serialised under their JSON names.
//!
//! Text that the API server does not validate is taken as bytes. Another writer may have cut it in the middle of
//! a character, and that must not make the Node unreadable.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;
use serde::{Serialize, Serializer};
use tower::BoxError;

const MAGIC: &[u8] = b"k8s\0";

pub fn object_as_json(object: Bytes) -> Result<Vec<u8>, BoxError> {
    Ok(serde_json::to_vec(&Object::decode(object)?)?)
}

pub fn append_event(event: Bytes, lines: &mut Vec<u8>) -> Result<(), BoxError> {
    #[derive(Serialize)]
    struct Line {
        r#type: String,
        object: Object,
    }
    let WatchEvent { r#type, object } = WatchEvent::decode(event)?;
    serde_json::to_writer(&mut *lines, &Line { r#type, object: Object::decode(object.raw)? })?;
    lines.push(b'\n');
    Ok(())
}

#[derive(Serialize)]
#[serde(tag = "kind")]
enum Kind {
    Node(Box<Node>),
    NodeList(NodeList),
    Status(Status),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    api_version: String,
    #[serde(flatten)]
    kind: Kind,
}

impl Object {
    fn decode(object: Bytes) -> Result<Self, BoxError> {
        let envelope = object.strip_prefix(MAGIC).ok_or("the reply is not Kubernetes' protobuf")?;
        let Envelope { of, raw } = Envelope::decode(object.slice_ref(envelope))?;
        let kind = match of.kind.as_str() {
            "Node" => Kind::Node(Message::decode(raw)?),
            "NodeList" => Kind::NodeList(Message::decode(raw)?),
            "Status" => Kind::Status(Message::decode(raw)?),
            other => return Err(format!("the reply is a {other:?}, not a Node").into()),
        };
        Ok(Self { api_version: of.api_version, kind })
    }
}

#[derive(Message)]
struct WatchEvent {
    #[prost(string, tag = "1")]
    r#type: String,
    #[prost(message, required, tag = "2")]
    object: Embedded,
}

#[derive(Message)]
struct Embedded {
    #[prost(bytes = "bytes", tag = "1")]
    raw: Bytes,
}

#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = "1")]
    of: TypeMeta,
    #[prost(bytes = "bytes", tag = "2")]
    raw: Bytes,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, tag = "1")]
    api_version: String,
    #[prost(string, tag = "2")]
    kind: String,
}

#[derive(Message, Serialize)]
struct Status {
    #[prost(bytes = "bytes", tag = "3")]
    #[serde(serialize_with = "text")]
    message: Bytes,
    #[prost(string, tag = "4")]
    reason: String,
    #[prost(message, optional, tag = "5")]
    details: Option<StatusDetails>,
    #[prost(int32, tag = "6")]
    code: i32,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct StatusDetails {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, tag = "5")]
    retry_after_seconds: i32,
}

#[derive(Message, Serialize)]
struct NodeList {
    #[prost(message, required, tag = "1")]
    metadata: ListMeta,
    #[prost(message, repeated, tag = "2")]
    items: Vec<Node>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    #[prost(string, tag = "2")]
    resource_version: String,
    #[prost(string, tag = "3")]
    #[serde(skip_serializing_if = "String::is_empty")]
    r#continue: String,
}

#[derive(Message, Serialize)]
struct Node {
    #[prost(message, required, tag = "1")]
    metadata: ObjectMeta,
    #[prost(message, required, tag = "2")]
    spec: NodeSpec,
    #[prost(message, required, tag = "3")]
    status: NodeStatus,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct ObjectMeta {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(string, tag = "6")]
    resource_version: String,
    #[prost(message, required, tag = "8")]
    creation_timestamp: Time,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "12")]
    #[serde(serialize_with = "annotations")]
    annotations: Vec<Annotation>,
}

#[derive(Message)]
struct Annotation {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

#[derive(Message, Serialize)]
struct NodeSpec {
    #[prost(bool, tag = "4")]
    unschedulable: bool,
    #[prost(message, repeated, tag = "5")]
    taints: Vec<Taint>,
}

/// Whole, because a write sends the other writers' taints back.
#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Taint {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    #[serde(skip_serializing_if = "String::is_empty")]
    value: String,
    #[prost(string, tag = "3")]
    effect: String,
    #[prost(message, required, tag = "4")]
    time_added: Time,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeStatus {
    #[prost(message, repeated, tag = "2")]
    #[serde(serialize_with = "resources")]
    allocatable: Vec<Resource>,
    #[prost(message, repeated, tag = "4")]
    conditions: Vec<Condition>,
    #[prost(message, required, tag = "7")]
    node_info: NodeInfo,
}

#[derive(Message)]
struct Resource {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(message, required, tag = "2")]
    quantity: Quantity,
}

#[derive(Message)]
struct Quantity {
    #[prost(string, tag = "1")]
    text: String,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    #[prost(bytes = "bytes", tag = "1")]
    #[serde(serialize_with = "text")]
    r#type: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    #[serde(serialize_with = "text")]
    status: Bytes,
    #[prost(message, required, tag = "3")]
    last_heartbeat_time: Time,
    #[prost(message, required, tag = "4")]
    last_transition_time: Time,
    #[prost(bytes = "bytes", tag = "5")]
    #[serde(serialize_with = "text")]
    reason: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    #[serde(serialize_with = "text")]
    message: Bytes,
}

#[derive(Message, Serialize)]
struct NodeInfo {
    #[prost(bytes = "bytes", tag = "3")]
    #[serde(rename = "bootID", serialize_with = "text")]
    boot_id: Bytes,
}

/// One that was never set is an empty message, and null in JSON.
#[derive(Message)]
struct Time {
    #[prost(int64, optional, tag = "1")]
    seconds: Option<i64>,
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.seconds.and_then(|seconds| Timestamp::from_second(seconds).ok()).serialize(to)
    }
}

fn text<S: Serializer>(bytes: &Bytes, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&String::from_utf8_lossy(bytes))
}

fn annotations<S: Serializer>(entries: &[Annotation], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(entries.iter().map(|entry| (&entry.key, String::from_utf8_lossy(&entry.value))))
}

fn resources<S: Serializer>(entries: &[Resource], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(entries.iter().map(|entry| (String::from_utf8_lossy(&entry.name), &entry.quantity.text)))
}
