//! The override on a rule, in a fleet whose agents are too old to read it.

use harness::NodeExt;
use harness::fleet::{GPU, nodes_in};

use crate::old_fleet;

#[tokio::test]
async fn it_opens_the_nodes_of_older_agents_until_it_is_undone() {
    let (fleet, _shim) = old_fleet::start().await;
    let cluster = &fleet.cluster;
    let release = || cluster.plugin(["release", "--all", "--rule=gpu"]);
    let recorder = cluster.record_node("held-host").await;
    release().args(["--for=1h", "--reason=a mistyped probe"]).await.ok();
    // Each agent has seen the override once it has freed its slot, and no deferred node takes one.
    let is_of_pool = |holder: &String| holder.starts_with("held") || holder.starts_with("deferred");
    harness::eventually("free slots", async || fleet.slots().await, |all| !all.values().any(is_of_pool))
        .await;
    for node in [nodes_in("held"), nodes_in("deferred")].concat() {
        assert!(!cluster.node(node).await.has_taint(GPU), "{node}");
    }
    assert_eq!(recorder.taint_history(GPU).await, [true, false]);
    cluster.wait_rule("gpu", "no holds", |rule| rule["status"]["summary"]["held"] == 0).await;

    release().arg("--undo").await.ok();
    old_fleet::wait_for_status(cluster).await;
}
