//! API Priority and Fairness: agents queue apart from everyone else, and being turned away is no outage.

use std::time::Duration;

use harness::{Cluster, Identity, eventually_eq};
use serde_json::json;

use super::proxy::{Fault, Seen};
use crate::{plugin::complaints, promises::Scene};

const LEVEL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/node-readiness-agents";

/// The UID of the priority level in which the API server serves a list of Nodes.
async fn level_of(identity: &Identity) -> String {
    let list = http::Request::get("/api/v1/nodes?limit=1").body(Vec::new().into()).unwrap();
    let reply = identity.client().await.send(list).await.unwrap();
    reply.headers()["x-kubernetes-pf-prioritylevel-uid"].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn agents_of_both_identities_have_a_level_that_nobody_shares_and_doctor_misses_it() {
    let cluster = Cluster::private().release("node-readiness", "kube-system").start().await;
    let level = cluster.rest().get(LEVEL).await.unwrap()["metadata"]["uid"].as_str().unwrap().to_owned();
    for agent in [cluster.host_identity("n"), cluster.pod_identity("n").await] {
        eventually_eq("the agent's level", async || level_of(&agent).await, level.as_str()).await;
    }
    let person = cluster.certificate_identity("person", "people");
    for other in [cluster.shim_identity().await, cluster.kubelet_identity("n"), person] {
        assert_ne!(level_of(&other).await, level, "{}", other.user);
    }

    let is_missed = async || complaints(&cluster).await.contains(&"flow-control: warning".to_owned());
    assert!(!is_missed().await);
    cluster.rest().delete(LEVEL).await.unwrap();
    assert!(is_missed().await);
    cluster.install_chart(&json!({"flowControl": {"enabled": false}})).await;
    assert!(cluster.plugin(["doctor"]).await.stdout.contains("no FlowSchema"));
}

#[tokio::test]
async fn after_a_storm_of_429s_that_outlasts_an_outage_it_holds_without_settling() {
    let scene = Scene::new().await;
    scene.report("True").await;
    scene.add_rule(json!({})).await;
    let proxy = scene.proxy().await;
    let launch = scene.launch().identity(proxy.identity.clone());
    let agent = launch.args(["--outage", "4s", "--settle", "1h"]).start().await;
    proxy.inject(Fault::Busy(1), |_| true);
    proxy.end_watches();
    proxy.spoiled(5, |seen| seen.is_on("nodes")).await;

    proxy.inject(Fault::Busy(1), Seen::writes_taints);
    scene.report("False").await;
    proxy.spoiled(4, Seen::writes_taints).await;
    proxy.heal();
    scene.held().await;
    scene.journal_is(&agent, ["hold ConditionsUnmet"]).await;
}

#[tokio::test]
async fn a_watch_or_a_write_that_waits_as_long_as_a_queue_allows_starts_no_settling() {
    let scene = Scene::new().await;
    scene.report("True").await;
    scene.add_rule(json!({})).await;
    let proxy = scene.proxy().await;
    let launch = scene.launch().identity(proxy.identity.clone());
    let agent = launch.args(["--outage", "4s", "--settle", "1h"]).start().await;
    let is_queued = |seen: &Seen| seen.is_watch && seen.is_on("nodes") || seen.writes_taints();
    proxy.inject(Fault::Slow(Duration::from_secs(15)), is_queued);
    proxy.end_watches();
    proxy.spoiled(1, is_queued).await;

    scene.report("False").await;
    scene.held().await;
    scene.journal_is(&agent, ["hold ConditionsUnmet"]).await;
}
