//! Nodes are read in protobuf, and must mean what the API server's JSON means.

use daemon::{
    FailureKind, failure_of_status,
    protobuf::{self, MEDIA_TYPE},
    request,
};
use futures_util::{StreamExt, TryStreamExt};
use harness::{Cluster, NodeExt, unique};
use http::{Request, header};
use http_body_util::BodyExt;
use kube::{
    Api,
    api::{ListParams, Patch, PatchParams, WatchEvent, WatchParams},
};
use rules::{NodeView, SlimNode};
use serde_json::json;

use super::proxy::Fault;
use crate::{
    promises::{CONDITION, Scene},
    shim::empty_cluster,
};

/// The same Nodes by way of protobuf, and of JSON.
fn both_ways(cluster: &Cluster) -> [Api<SlimNode>; 2] {
    [protobuf::nodes(cluster.client()), Api::all(cluster.client())]
}

fn by_name(scene: &Scene) -> WatchParams {
    WatchParams::default().fields(&format!("metadata.name={}", scene.name)).timeout(60)
}

#[tokio::test]
async fn every_field_that_is_read_arrives_as_in_json() {
    // Other tests could not list a Node with such times.
    let (cluster, _turn) = empty_cluster().await;
    cluster.create_node("odd", &[], &[]).await;
    let taints = json!([
        {"key": "example.com/draining", "value": "yes", "effect": "NoExecute", "timeAdded": "2026-01-02T03:04:05Z"},
        {"key": "readiness.k8s.io/gpu", "effect": "NoSchedule"},
    ]);
    let metadata = json!({"labels": {"empty": ""}, "annotations": {
        "readiness.k8s.io/override": json!({"rules": ["*"], "until": "2999-01-01T00:00:00Z", "reason": "größer"}).to_string(),
    }});
    let spec = json!({"taints": taints, "unschedulable": true});
    cluster.patch_node("odd", json!({"metadata": metadata, "spec": spec})).await;
    let conditions = json!([
        {"type": "example.com/Bare"},
        {"type": "example.com/Odd", "status": "yes", "reason": "\"", "message": "größer\n\u{1b}",
         "lastHeartbeatTime": "1970-01-01T00:00:00Z", "lastTransitionTime": "1969-07-20T20:17:40Z"},
        {"type": "example.com/Late", "status": "False", "lastHeartbeatTime": "9999-12-31T23:59:59Z"},
    ]);
    let status =
        json!({"conditions": conditions, "nodeInfo": {"bootID": "b"}, "allocatable": {"cpu": "7500m"}});
    cluster.rest().strategic_patch("/api/v1/nodes/odd/status", &json!({"status": status})).await.unwrap();

    let [protobuf, json] = both_ways(&cluster);
    let node = NodeView::from(protobuf.get("odd").await.unwrap());
    assert_eq!(node, json.get("odd").await.unwrap().into());
    assert_eq!(json!(node.taints), taints);
    assert_eq!((node.conditions.len(), node.kubelet_boot_id.as_deref()), (4, Some("b")));
}

#[tokio::test]
async fn a_list_comes_in_pages() {
    let (cluster, group) = (Cluster::shared().await, unique("paged"));
    let names = ["a", "b", "c"].map(|suffix| format!("{group}-{suffix}"));
    for name in &names {
        cluster.create_node(name, &[("test", &group)], &[]).await;
    }
    let (nodes, params) = (protobuf::nodes(cluster.client()), ListParams::default());
    let params = params.labels(&format!("test={group}")).limit(2);
    let first = nodes.list(&params).await.unwrap();
    let token = first.metadata.continue_.as_ref().unwrap();
    let second = nodes.list(&params.continue_token(token)).await.unwrap();

    assert_eq!(second.metadata.continue_, None);
    assert_eq!(second.metadata.resource_version, first.metadata.resource_version);
    assert_eq!(Vec::from_iter(first.into_iter().chain(second).map(|node| NodeView::from(node).name)), names);
}

#[tokio::test]
async fn a_watch_brings_large_nodes_deletions_and_bookmarks() {
    let scene = Scene::new().await;
    let since = scene.node(&scene.name).await.metadata.resource_version.unwrap();
    // Far more than one chunk of the stream.
    scene.set_annotation(&scene.name, "example.com/large", Some(&"x".repeat(200_000))).await;
    scene.report("True").await;
    scene.delete_node(&scene.name).await;

    let mut stories = Vec::new();
    for nodes in both_ways(&scene) {
        let changes = nodes.watch(&by_name(&scene).disable_bookmarks(), &since).await.unwrap();
        let story = changes.take(3).map_ok(|event| match event {
            WatchEvent::Modified(node) => ("modified", NodeView::from(node)),
            WatchEvent::Deleted(node) => ("deleted", node.into()),
            other => panic!("{other:?}"),
        });
        stories.push(story.try_collect::<Vec<_>>().await.unwrap());
    }
    assert_eq!(stories[0], stories[1]);
    assert_eq!(Vec::from_iter(stories[0].iter().map(|(verb, _)| *verb)), ["modified", "modified", "deleted"]);

    // The API server tries to send one shortly before a watch runs out.
    let (nodes, deleted_at) = (protobuf::nodes(scene.client()), &stories[0][2].1.resource_version);
    let first_event = async || {
        let events = nodes.watch(&by_name(&scene).timeout(4), deleted_at).await.unwrap();
        events.boxed().try_next().await.unwrap()
    };
    let event = harness::eventually("a bookmark", first_event, Option::is_some).await;
    let Some(WatchEvent::Bookmark(bookmark)) = event else { panic!("{event:?}") };
    assert!(bookmark.metadata.resource_version.parse::<u64>().unwrap() >= deleted_at.parse().unwrap());
}

#[tokio::test]
async fn refusals_keep_their_kind_and_their_words() {
    let scene = Scene::new().await;
    let stale = Patch::Strategic(json!({"metadata": {"resourceVersion": "1"}}));
    let invalid = Patch::Strategic(json!({"spec": {"taints": [{"key": "a", "effect": "Never"}]}}));
    let mut outcomes = Vec::new();
    for nodes in both_ways(&scene) {
        let params = PatchParams::default();
        let failures = [
            request(nodes.get("no-such-node")).await,
            request(nodes.patch(&scene.name, &params, &stale)).await,
            request(nodes.patch(&scene.name, &params, &invalid)).await,
        ];
        outcomes.push(failures.map(Result::unwrap_err).map(|failure| (failure.kind, failure.message)));
    }
    assert_eq!(outcomes[0], outcomes[1]);
    let kinds = outcomes[0].each_ref().map(|(kind, _)| *kind);
    assert_eq!(kinds, [FailureKind::NotFound, FailureKind::Conflict, FailureKind::Refused]);
}

#[tokio::test]
async fn a_watch_from_too_long_ago_has_expired() {
    let cluster = Cluster::private().start().await;
    // An API server remembers no changes from before its start.
    cluster.stop_api_server().await;
    cluster.start_api_server().await;
    let events = protobuf::nodes(cluster.client()).watch(&WatchParams::default(), "1").await.unwrap();
    let event = events.boxed().try_next().await.unwrap();
    let Some(WatchEvent::Error(status)) = event else { panic!("{event:?}") };
    assert_eq!(failure_of_status(&status).kind, FailureKind::Expired);
}

#[tokio::test]
async fn text_cut_in_the_middle_of_a_character_does_not_stop_a_release() {
    let scene = Scene::tainted().await;
    scene.add_rule(json!({})).await;
    scene.set_annotation(&scene.name, "example.com/note", Some("cut~")).await;
    let condition = json!({"type": CONDITION, "status": "True", "reason": "cut~", "message": "cut~"});
    scene.patch_node_status(&scene.name, json!({"conditions": [condition]})).await;

    // Only a writer that speaks protobuf can store such bytes.
    let (client, path) = (scene.client(), format!("/api/v1/nodes/{}/status", scene.name));
    let read = Request::get(&path).header(header::ACCEPT, MEDIA_TYPE).body(Vec::new().into()).unwrap();
    let mut node = client.send(read).await.unwrap().collect().await.unwrap().to_bytes().to_vec();
    while let Some(at) = node.windows(4).position(|bytes| bytes == b"cut~") {
        node[at + 3] = 0xc3;
    }
    let write = Request::put(&path).header(header::CONTENT_TYPE, MEDIA_TYPE).body(node).unwrap();
    client.request_text(write).await.unwrap();

    let _agent = scene.launch().start().await;
    assert_eq!(scene.released().await.annotation("example.com/note"), Some("cut\u{fffd}"));
}

#[tokio::test]
async fn the_agent_asks_for_protobuf_and_makes_do_with_json() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let proxy = scene.proxy().await;
    proxy.inject(Fault::OnlyJson, |seen| seen.is_on("nodes"));
    let _agent = scene.behind(&proxy).start().await;
    scene.held().await;
    scene.report("True").await;
    scene.released().await;

    let requests = proxy.seen(|seen| seen.is_on("nodes"));
    assert!(requests.iter().any(|seen| seen.is_watch));
    assert!(
        requests.iter().all(|seen| seen.accepts == format!("{MEDIA_TYPE}, application/json")),
        "{requests:?}"
    );
}
