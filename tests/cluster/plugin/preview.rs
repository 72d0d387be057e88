use harness::{Cluster, rule};
use serde_json::{Value, json};

use super::{CONDITION, alone, assert_says, exits};

fn pod(mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "app", "image": "app"}]);
    spec
}

async fn create_workload(cluster: &Cluster, kind: &str, metadata: Value, spec: Value) {
    let labels = json!({"app": metadata["name"]});
    let template = json!({"metadata": {"labels": labels}, "spec": pod(spec)});
    let object =
        json!({"metadata": metadata, "spec": {"selector": {"matchLabels": labels}, "template": template}});
    cluster.rest().post(&format!("/apis/apps/v1/namespaces/preview/{kind}"), &object).await.unwrap();
}

fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[tokio::test]
async fn it_foretells_the_holds_that_agents_then_make_and_whether_a_node_is_left() {
    let (cluster, _turn) = alone().await;
    for name in ["failing", "fine", "silent"] {
        cluster.create_node(name, &[("test", "gpu")], &[]).await;
    }
    cluster.set_condition("failing", CONDITION, "False").await;
    cluster.set_condition("fine", CONDITION, "True").await;
    cluster.plugin(["release", "fine", "failing", "--for", "1h", "--reason", "it will run out"]).await.ok();
    let preview = |spec| cluster.plugin(["preview", "-f", "-"]).stdin(rule("gpu", CONDITION, spec));

    assert_says(
        &preview(json!({"dryRun": true})).await.ok(),
        &[
            "once it is enforced",
            "Held: 2 nodes (1 only for lack of a condition",
            "No agent: failing, fine, silent",
            "3 now, 1 after",
        ],
    );
    let forecast = preview(json!({})).args(["-o", "json"]).await.json();
    assert_eq!(column(&forecast["rules"][0]["held"], "node"), json!(["failing", "silent"]));

    cluster.patch_node("fine", json!({"spec": {"unschedulable": true}})).await;
    assert_says(
        &exits(1, preview(json!({})).await),
        &["2 now, 0 after", "No schedulable node would be left"],
    );
    assert_says(&preview(json!({"maxHeld": 1})).await.ok(), &["maxHeld lets it take 1", "2 now, 1 after"]);
    assert_says(&exits(2, preview(json!({"maxHeld": 0})).await), &["stdin:1: error: spec.maxHeld"]);
    assert_eq!(cluster.kubectl(["get", "nrr", "-o", "name"]).await.ok(), "");

    cluster.plugin(["release", "failing", "--undo"]).await.ok();
    cluster.create_rule(rule("gpu", CONDITION, json!({}))).await;
    for name in ["failing", "silent"] {
        let _agent = cluster.agent(name).start().await;
        cluster.wait_held(name, "readiness.k8s.io/gpu").await;
    }
    cluster.set_condition("failing", CONDITION, "True").await;
    assert_says(&preview(json!({})).await.ok(), &["1 already tainted", "Released: failing"]);
}

#[tokio::test]
async fn it_lists_the_pods_to_be_evicted_and_the_workloads_without_a_toleration() {
    let (cluster, _turn) = alone().await;
    cluster.create_namespace("preview").await;
    // Cordoned and tainted, so that the controllers add no pod of their own.
    for (name, pool) in [("held", "gpu"), ("other", "cpu")] {
        cluster.create_node(name, &[("test", pool)], &["closed"]).await;
    }
    let key = "readiness.k8s.io/gpu";
    for (name, node, tolerations) in [
        ("bare", "held", json!([])),
        ("elsewhere", "other", json!([])),
        (
            "for-a-minute",
            "held",
            json!([{"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}]),
        ),
        ("right-value", "held", json!([{"key": key, "value": "pending"}])),
        ("tolerates-all", "held", json!([{"operator": "Exists"}])),
        ("wrong-effect", "held", json!([{"key": key, "operator": "Exists", "effect": "NoSchedule"}])),
        ("wrong-value", "held", json!([{"key": key, "value": "other"}])),
    ] {
        let object = json!({"metadata": {"name": name}, "spec": pod(json!({"nodeName": node, "tolerations": tolerations}))});
        cluster.rest().post("/api/v1/namespaces/preview/pods", &object).await.unwrap();
    }
    let owner = cluster
        .rest()
        .post("/api/v1/namespaces/preview/configmaps", &json!({"metadata": {"name": "operator"}}))
        .await;
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "operator", "uid": owner.unwrap()["metadata"]["uid"]}]);
    let helm = json!({"meta.helm.sh/release-name": "dns"});
    for (kind, metadata, spec) in [
        (
            "daemonsets",
            json!({"name": "driver", "ownerReferences": owners}),
            json!({"nodeSelector": {"found-later": "true"}}),
        ),
        ("daemonsets", json!({"name": "cpu-only"}), json!({"nodeSelector": {"test": "cpu"}})),
        (
            "daemonsets",
            json!({"name": "tolerant"}),
            json!({"tolerations": [{"key": key, "operator": "Exists"}]}),
        ),
        (
            "deployments",
            json!({"name": "dns", "annotations": helm}),
            json!({"priorityClassName": "system-cluster-critical"}),
        ),
        ("deployments", json!({"name": "shop"}), json!({})),
    ] {
        create_workload(&cluster, kind, metadata, spec).await;
    }
    let preview = |effect| {
        let spec = json!({"taint": {"key": key, "value": "pending", "effect": effect}});
        cluster.plugin(["preview", "-f", "-", "-o", "json"]).stdin(rule("gpu", CONDITION, spec))
    };

    let forecast: Value = serde_json::from_str(&exits(1, preview("NoExecute").await)).unwrap();
    let mut evicted = forecast["rules"][0]["evicted"].clone();
    evicted.as_array_mut().unwrap().retain(|pod| pod["pod"].as_str().unwrap().starts_with("preview/"));
    assert_eq!(
        column(&evicted, "pod"),
        json!(["bare", "for-a-minute", "wrong-effect", "wrong-value"].map(|name| format!("preview/{name}")))
    );
    assert_eq!(column(&evicted, "afterSeconds"), json!([0, 60, 0, 0]));
    assert_eq!(
        forecast["rules"][0]["intolerant"],
        json!([
            {"kind": "DaemonSet", "name": "preview/driver", "owner": "ConfigMap/operator"},
            {"kind": "Deployment", "name": "preview/dns", "owner": "Helm release dns"},
        ])
    );
    assert_eq!(preview("NoSchedule").await.json()["rules"][0]["evicted"], json!([]));
}

#[tokio::test]
async fn strict_fails_when_a_whole_pool_would_be_held_though_another_stays_open() {
    let (cluster, _turn) = alone().await;
    for (name, pool) in [("a", "gpu"), ("b", "gpu"), ("c", "gpu"), ("d", "gpu"), ("open", "cpu")] {
        cluster.create_node(name, &[("test", pool)], &[]).await;
    }
    let preview = |spec| cluster.plugin(["preview", "-f", "-"]).stdin(rule("gpu", CONDITION, spec));
    assert_says(&preview(json!({})).await.ok(), &["Every node that it matches would be held."]);
    exits(1, preview(json!({})).arg("--strict").await);
    assert_says(
        &exits(1, preview(json!({"maxHeld": "50%"})).arg("--strict").await),
        &["but for maxHeld", "lets it take 2"],
    );
    cluster.set_condition("a", CONDITION, "True").await;
    preview(json!({})).arg("--strict").await.ok();
    preview(json!({"nodeSelector": {"matchLabels": {"test": "empty"}}})).arg("--strict").await.ok();

    cluster.create_rule(rule("gpu", CONDITION, json!({}))).await;
    preview(json!({"holdAfter": "1m", "conditionPolicy": "allOf"})).arg("--strict").await.ok();
    let said = preview(json!({"enforcementMode": "bootstrap-only"})).await.ok();
    assert_says(&said, &["would refuse this edit: spec.enforcementMode cannot change"]);
}
