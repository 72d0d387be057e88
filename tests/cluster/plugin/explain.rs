use harness::{Cluster, NodeExt, eventually, rule, scratch, unique};
use serde_json::json;

use super::{CONDITION, assert_says, exits, key};

#[tokio::test]
async fn it_names_the_rule_the_condition_the_probes_words_and_a_taint_of_nobodys() {
    let (cluster, folder) = (Cluster::shared().await, scratch());
    let id = unique("explain");
    cluster.create_node(&id, &[("test", &id)], &["readiness.k8s.io/stray=yes", "dedicated=gpu"]).await;
    cluster.create_rule(rule(&id, CONDITION, json!({}))).await;
    let probes = json!({"probes": [{"condition": CONDITION, "file": {"path": folder.path().join("ready")}}]});
    let agent = cluster.agent(&id).probes(probes).start().await;
    let node = cluster.wait_condition(&id, CONDITION, "False").await;
    let message = node.condition(CONDITION).unwrap().message.clone().unwrap();

    assert_says(
        &cluster.plugin(["explain", &format!("node/{id}")]).await.ok(),
        &[
            &format!("Node {id} is held by {id}."),
            "Agent: alive (host mode)",
            &format!("Rule {id}: held for"),
            &format!("{CONDITION} is False ({message})"),
            "it has the taint dedicated=gpu:NoSchedule",
            &format!("kubectl taint node {id} readiness.k8s.io/stray=yes:NoSchedule-"),
        ],
    );
    let explained = cluster.plugin(["explain", &id, "-o", "json"]).await.json();
    assert_eq!(explained["unclaimedTaints"], json!(["readiness.k8s.io/stray=yes:NoSchedule"]));
    assert_eq!(explained["rules"][0]["conditions"][0]["message"], message);
    assert!(explained["rules"][0]["since"].is_string());

    agent.write_probes("probes: [{condition: example.com/Works}]");
    let look = async || cluster.plugin(["explain", &id]).await.ok();
    eventually("the broken file to show", look, |text| text.contains("probes.yaml:1")).await;
}

#[tokio::test]
async fn it_shows_a_silent_agent_and_what_that_has_left_undone() {
    let cluster = Cluster::shared().await;
    let id = unique("silent");
    cluster.create_node(&id, &[("test", &id)], &[]).await;
    cluster.create_rule(rule(&id, CONDITION, json!({}))).await;
    let agent = cluster.agent(&id).start().await;
    cluster.wait_held(&id, &key(&id)).await;
    cluster.wait_condition(&id, rules::AGENT_READY, "True").await;
    drop(agent);
    let long_ago = json!({"type": rules::AGENT_READY, "lastHeartbeatTime": "2020-01-01T00:00:00Z"});
    cluster.patch_node_status(&id, json!({"conditions": [long_ago]})).await;

    cluster.set_condition(&id, CONDITION, "True").await;
    assert_says(&cluster.plugin(["explain", &id]).await.ok(), &["Agent: silent", "the taint should be gone"]);
    cluster.delete_rule(&id).await;
    assert_says(
        &cluster.plugin(["explain", &id]).await.ok(),
        &["held, though by no rule", &format!("is left from rule {id}")],
    );
}

#[tokio::test]
async fn a_reporters_message_reaches_the_terminal_as_one_line_of_text() {
    let cluster = Cluster::shared().await;
    let id = unique("noisy");
    cluster.create_node(&id, &[("test", &id)], &[&key(&id)]).await;
    cluster.create_rule(rule(&id, CONDITION, json!({}))).await;
    let condition =
        json!({"type": CONDITION, "status": "False", "reason": "a\rb", "message": "one\n\u{1b}[31mtwo\u{7}"});
    cluster.patch_node_status(&id, json!({"conditions": [condition]})).await;
    for command in ["explain", "status"] {
        // Forcing colour turns off the filter that would otherwise hide a slip.
        let text = cluster
            .plugin([command, &id, "-o", "wide"])
            .env("NO_COLOR", "")
            .env("CLICOLOR_FORCE", "1")
            .await
            .ok();
        assert!(text.contains("one [31mtwo") && !text.contains(['\r', '\u{7}']), "{text:?}");
    }
    assert_says(
        &exits(2, cluster.plugin(["explain", "no-such-node"]).await),
        &["\"no-such-node\" not found"],
    );
}

#[tokio::test]
async fn it_suggests_a_condition_with_nearly_the_missing_name() {
    let (cluster, id) = (Cluster::shared().await, unique("near"));
    cluster.create_node(&id, &[("test", &id)], &[&key(&id)]).await;
    for name in ["example.com/GPUReady", "example.com/StorageReady", "example.com/CNIReady"] {
        cluster.set_condition(&id, name, "True").await;
    }
    let wanted = [
        "example.com/GpuReady",
        "StorageReady",
        "example.com/StorgeReady",
        "example.com/Other",
        "a.io/Ready",
    ];
    let conditions = wanted.map(|name| json!({"type": name, "requiredStatus": "True"}));
    cluster.create_rule(rule(&id, "", json!({"conditions": conditions}))).await;
    let explained = cluster.plugin(["explain", &id, "-o", "json"]).await.json();
    let near = [0, 1, 2, 3, 4].map(|index| explained["rules"][0]["conditions"][index]["nearMatch"].as_str());
    let storage = Some("example.com/StorageReady");
    assert_eq!(near, [Some("example.com/GPUReady"), storage, storage, None, None]);
    assert_says(
        &cluster.plugin(["explain", &id]).await.ok(),
        &["has no example.com/GpuReady, but it has example.com/GPUReady"],
    );
}

#[tokio::test]
async fn it_names_the_daemonsets_that_the_taint_alone_keeps_off_the_node() {
    let (cluster, id) = (Cluster::shared().await, unique("kept"));
    cluster.create_namespace(&id).await;
    cluster.create_node(&id, &[("test", &id)], &[&key(&id), "dedicated=gpu"]).await;
    let (here, dedicated) = (json!({"test": id}), json!([{"key": "dedicated", "operator": "Exists"}]));
    for (name, selector, tolerations) in [
        ("cure", &here, &dedicated),
        ("already-there", &here, &dedicated),
        ("tolerant", &here, &json!([{"operator": "Exists"}])),
        ("not-wanted-anyway", &here, &json!([])),
        ("elsewhere", &json!({"test": "another"}), &dedicated),
    ] {
        let mut pod = json!({"nodeSelector": selector, "tolerations": tolerations, "containers": [{"name": "a", "image": "a"}]});
        let labels = json!({"app": name});
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        let path = format!("/apis/apps/v1/namespaces/{id}/daemonsets");
        let set =
            cluster.rest().post(&path, &json!({"metadata": {"name": name}, "spec": spec})).await.unwrap();
        if name == "already-there" {
            pod["nodeName"] = json!(id);
            let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": set["metadata"]["uid"]});
            let pod = json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": pod});
            cluster.rest().post(&format!("/api/v1/namespaces/{id}/pods"), &pod).await.unwrap();
        }
    }
    let kept_off = cluster.plugin(["explain", &id, "-o", "json"]).await.json()["daemonSetsKeptOff"].take();
    assert_eq!(
        kept_off,
        json!([{"name": format!("{id}/cure"), "taints": [format!("{}:NoSchedule", key(&id))], "owner": null}])
    );
    assert_says(
        &cluster.plugin(["explain", &id]).await.ok(),
        &["for want of a toleration", &format!("{id}/cure")],
    );
}

#[tokio::test]
async fn a_dead_agent_shows_at_once_by_its_pod_or_by_what_kubelet_has_said_since() {
    let (cluster, id) = (Cluster::shared().await, unique("dead"));
    cluster.create_node(&id, &[("test", &id)], &[]).await;
    cluster.set_condition(&id, CONDITION, "True").await;
    cluster.create_rule(rule(&id, CONDITION, json!({}))).await;
    drop(cluster.agent(&id).daemonset().start().await);
    let says = async |health: &str, evidence: &str| {
        assert_says(&cluster.plugin(["explain", &id]).await.ok(), &[&format!("Agent: {health} "), evidence]);
        let failed =
            cluster.plugin(["status", &id, "-o", "json"]).await.json()["rules"][0]["failedNodes"].take();
        assert!(
            failed.to_string().contains(evidence) && (failed == json!([])) == (health == "alive"),
            "{failed}"
        );
    };
    says("alive", "").await;

    let pods = format!("/api/v1/namespaces/{}/pods", cluster.namespace());
    let listed = cluster.rest().get(&format!("{pods}?fieldSelector=spec.nodeName%3D{id}")).await.unwrap();
    let pod = format!("{pods}/{}", listed["items"][0]["metadata"]["name"].as_str().unwrap());
    let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    let container = json!({"name": "agent", "image": "a", "imageID": "", "ready": false, "restartCount": 3, "state": state});
    cluster
        .rest()
        .merge_patch(&format!("{pod}/status"), &json!({"status": {"containerStatuses": [container]}}))
        .await
        .unwrap();
    says("stopped", "is not running (CrashLoopBackOff)").await;
    cluster.rest().delete(&format!("{pod}?gracePeriodSeconds=0")).await.unwrap();
    says("stopped", "the node has no agent pod").await;

    drop(cluster.agent(&id).start().await);
    says("alive", "").await;
    let later = format!("{:.0}", jiff::Timestamp::now() + jiff::SignedDuration::from_secs(5));
    let ready = |status| json!([{"type": "Ready", "status": status, "lastTransitionTime": later}]);
    cluster.patch_node_status(&id, json!({"conditions": ready("Unknown")})).await;
    says("unreachable", "its kubelet has gone silent").await;
    cluster
        .patch_node_status(&id, json!({"conditions": ready("True"), "nodeInfo": {"bootID": "next"}}))
        .await;
    says("stopped", "since the node rebooted").await;
}
