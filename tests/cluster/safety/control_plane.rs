//! What cannot be done to the shared cluster. One story, to pay for one cluster.

use harness::{Cluster, NodeExt, eventually};
use serde_json::json;

use super::{NO_SETTLING, says, slot_holders};
use crate::{crd::CRD, promises::Scene};

#[tokio::test]
async fn restarting_the_api_server_releases_nothing_and_deleting_the_crd_releases_all() {
    let cluster = Cluster::private().audit().start().await;
    let (held, healing) = (Scene::on(cluster.clone(), false).await, Scene::on(cluster.clone(), false).await);
    held.add_rule(json!({})).await;
    healing.add_rule(json!({})).await;
    let agents = [held.probing().args(NO_SETTLING).start().await, healing.probing().start().await];
    let shim = cluster.shim().start().await;
    held.held().await;
    healing.held().await;

    // With no budget anywhere, an agent that may not list the slots stops at the first refusal that reaches it.
    cluster.create_node("astray", &[], &[]).await;
    let astray = cluster.agent("astray").args(["--namespace", "elsewhere"]).start().await;

    cluster.stop_api_server().await;
    says(&agents[1], "/readyz", "cannot watch the Node").await;
    healing.signal(true);
    cluster.start_api_server().await;
    healing.released().await;
    agents[0].ready().await;
    shim.ready().await;
    cluster.wait_rule(&healing.name, "released", |rule| rule["status"]["summary"]["released"] == 1).await;
    assert_eq!(held.taint_history().await, [false, true]);
    astray.ready().await;
    held.settle().await;
    let requests = cluster.requests_by(&astray.identity);
    assert!(requests.iter().filter(|request| request.resource == "leases").count() <= 2, "{requests:#?}");

    let taint = json!({"key": "readiness.k8s.io/budgeted", "effect": "NoSchedule"});
    let uid = held.add_sibling("budgeted", "example.com/Never", json!({"taint": taint, "maxHeld": 1})).await;
    held.wait_held(&held.name, "readiness.k8s.io/budgeted").await;
    cluster.rest().delete(CRD).await.unwrap();
    held.wait_node(&held.name, "no taint", |node| node.taints().is_empty()).await;
    eventually("the slot to be freed", async || slot_holders(&cluster, &uid).await, Vec::is_empty).await;
    says(&agents[0], "/readyz", "is the NodeReadinessRule CRD installed?").await;
}
