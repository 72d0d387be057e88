use harness::{Cluster, NodeExt, eventually, rule, scratch};
use serde_json::json;

use super::{CONDITION, alone, assert_says, documented, exits, shell};

#[tokio::test]
async fn it_refuses_while_an_agent_runs_and_then_removes_all_that_is_ours_and_nothing_else() {
    let ((cluster, _turn), folder) = (alone().await, scratch());
    cluster.create_node("worker", &[("test", "gpu")], &["dedicated=gpu", "readiness.k8s.io/stray"]).await;
    cluster.create_node("never-had-an-agent", &[("test", "gpu")], &["readiness.k8s.io/gpu"]).await;
    cluster.set_annotation("worker", "example.com/note", Some("theirs")).await;
    cluster.set_condition("worker", "example.com/Theirs", "True").await;
    cluster.create_rule(rule("gpu", CONDITION, json!({"maxHeld": 1}))).await;
    let bootstrap =
        json!({"enforcementMode": "bootstrap-only", "nodeSelector": {"matchLabels": {"test": "gpu"}}});
    cluster.create_rule(rule("once", "example.com/Theirs", bootstrap)).await;
    let probes = json!({"probes": [{"condition": CONDITION, "file": {"path": folder.path().join("ready")}}]});
    let mut agent = cluster.agent("worker").probes(probes).start().await;
    cluster.wait_condition("worker", CONDITION, "False").await;
    cluster.plugin(["release", "worker", "--rule", "once", "--for", "1h", "--reason", "r"]).await.ok();
    let slots = async || {
        cluster.kubectl(["get", "leases", "-n", cluster.namespace(), "-o", "name"]).await.ok().lines().count()
    };
    assert_eq!(slots().await, 1);

    let recorder = cluster.record_node("worker").await;
    assert_says(
        &exits(1, cluster.plugin(["cleanup", "--roll-call", "60s"]).await),
        &["removed nothing: an agent is running on worker"],
    );
    agent.kill();
    assert_says(
        &cluster.plugin(["cleanup", "--dry-run"]).await.ok(),
        &["Would remove 2 taints", "2 conditions from 2 nodes, and 1 slot"],
    );
    assert_eq!(
        recorder.history(|node| (node.spec.clone(), node.metadata.annotations.clone())).await.len(),
        1
    );
    assert_eq!(slots().await, 1);

    // Its last heartbeat is seconds old.
    assert_says(
        &cluster.plugin(["cleanup", "--roll-call", "1s"]).await.ok(),
        &["Removed 2 taints", "no rule claims stay on worker"],
    );
    let node = cluster.node("worker").await;
    assert_eq!(node.taint_keys(), ["dedicated", "readiness.k8s.io/stray"]);
    assert_eq!(json!(node.metadata.annotations), json!({"example.com/note": "theirs"}));
    let mut conditions = Vec::from_iter(node.conditions().iter().map(|condition| &condition.type_));
    conditions.sort();
    assert_eq!(conditions, ["Ready", "example.com/Theirs"]);
    assert!(cluster.node("never-had-an-agent").await.taints().is_empty());
    assert_eq!(slots().await, 0);

    assert_says(&cluster.plugin(["cleanup", "--all-taints"]).await.ok(), &["Removed 1 taint, 0 annotations"]);
    assert_eq!(cluster.node("worker").await.taint_keys(), ["dedicated"]);
}

#[tokio::test]
async fn the_documented_uninstall_leaves_nothing_behind() {
    let (cluster, folder) = (Cluster::private().controllers().start().await, scratch());
    cluster.create_node("worker", &[("test", "gpu")], &[]).await;
    let mut migrated = rule("gpu", CONDITION, json!({}));
    migrated["metadata"]["finalizers"] = json!([rules::api::NRC_FINALIZER]);
    cluster.create_rule(migrated).await;
    let agent = cluster.agent("worker").daemonset().start().await;
    cluster.wait_held("worker", "readiness.k8s.io/gpu").await;
    let refusal = async || cluster.plugin(["cleanup", "--dry-run"]).await;
    let refusal = eventually("the DaemonSet to have a pod", refusal, |output| !output.succeeded()).await;
    assert_says(&exits(1, refusal), &["the DaemonSet node-readiness/node-readiness-agent still runs agents"]);

    let follow = async |step| shell(&cluster, folder.path(), &documented("uninstall.md", step)).await.ok();
    follow("2. Remove the chart").await;
    drop(agent);
    follow("3. Clean the Nodes").await;
    follow("4. Remove the rules").await;
    let node = json!(cluster.node("worker").await).to_string();
    assert!(!node.contains("readiness.k8s.io"), "{node}");
    assert_eq!(cluster.kubectl(["get", "crd,validatingadmissionpolicies", "-o", "name"]).await.ok(), "");
    assert_says(&cluster.plugin(["cleanup"]).await.ok(), &["Removed 0 taints"]);
    assert_says(&exits(2, cluster.plugin(["status"]).await), &["no NodeReadinessRule CRD"]);
}
