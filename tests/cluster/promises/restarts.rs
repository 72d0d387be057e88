//! Installing, restarting and rebooting: no blip, and no false pass.

use harness::{Cluster, NodeExt, rule, unique};
use serde_json::{Value, json};

use super::{CONDITION, Scene};

fn record(node: &k8s_openapi::api::core::v1::Node) -> Value {
    serde_json::from_str(node.annotation("readiness.k8s.io/agent").unwrap_or("null")).unwrap()
}

#[tokio::test]
async fn neither_a_first_install_nor_a_restart_with_a_slow_probe_blips() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let mut agent = scene.slow_probing().args(["--heartbeat", "1s"]).start().await;
    scene.settle().await;
    assert_eq!(scene.story().await, ["free absent"]);
    scene.answer(Some(0));
    let first =
        scene.wait_condition(&scene.name, CONDITION, "True").await.condition(CONDITION).cloned().unwrap();

    assert!(agent.terminate().await.success());
    scene.answer(None);
    agent.restart().await;
    scene.settle().await;
    let waiting = scene.node(&scene.name).await.condition(CONDITION).cloned().unwrap();
    scene.answer(Some(0));
    let refreshed = |node: &_| {
        NodeExt::condition(node, CONDITION).unwrap().last_heartbeat_time > waiting.last_heartbeat_time
    };
    let node = scene.wait_node(&scene.name, "a new heartbeat", refreshed).await;

    assert_eq!(scene.story().await, ["free absent", "free True"]);
    assert_eq!(node.condition(CONDITION).unwrap().last_transition_time, first.last_transition_time);
}

#[tokio::test]
async fn the_failure_threshold_carries_on_from_the_published_pass() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    scene.report("True").await;
    let probe = json!({"condition": CONDITION, "file": {"path": scene.file("missing")}, "interval": "100ms", "failureThreshold": 1000});
    let agent = scene.launch().probes(json!({"probes": [probe]})).start().await;
    let failures = async || agent.metric("node_readiness_probe_results_total", &[("result", "fail")]).await;
    harness::eventually("the probe to fail a few times", failures, |runs| *runs >= Some(3.0)).await;
    scene.settle().await;
    assert_eq!(scene.story().await, ["free absent", "free True"]);
}

#[tokio::test]
async fn stopping_the_agent_leaves_the_node_as_it_is() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let mut agent = scene.probing().start().await;
    let before = scene.wait_condition(&scene.name, CONDITION, "False").await;
    assert!(agent.terminate().await.success());
    assert_eq!(scene.node(&scene.name).await, before);
}

#[tokio::test]
async fn a_reboot_voids_the_old_pass_before_the_probe_has_answered() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    scene.answer(Some(0));
    let mut agent = scene.slow_probing().start().await;
    let old_boot = record(&scene.wait_condition(&scene.name, CONDITION, "True").await)["bootID"].clone();

    agent.kill();
    scene.answer(None);
    agent.reboot().await;
    assert_eq!(scene.story().await, ["free absent", "free True", "held True", "held absent"]);
    let old_pass_in_new_boot =
        |node: &_| record(node)["bootID"] != old_boot && node.condition(CONDITION).is_some();
    assert_eq!(scene.recorder.history(old_pass_in_new_boot).await, [false]);

    scene.answer(Some(0));
    scene.released().await;
}

#[tokio::test]
async fn after_a_reboot_a_default_that_is_met_holds_nothing() {
    let scene = Scene::new().await;
    scene
        .add_rule(
            json!({"conditions": [{"type": CONDITION, "requiredStatus": "True", "defaultStatus": "True"}]}),
        )
        .await;
    scene.answer(Some(0));
    let mut agent = scene.slow_probing().start().await;
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    agent.kill();
    scene.answer(None);
    agent.reboot().await;
    assert_eq!(scene.story().await, ["free absent", "free True", "free absent"]);
}

#[tokio::test]
async fn a_removed_probe_loses_its_condition_but_a_broken_edit_changes_nothing() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    scene.signal(true);
    let agent = scene.probing().start().await;
    scene.wait_condition(&scene.name, CONDITION, "True").await;

    agent.write_probes("probes:\n  - condition: a/B\n    fil: {path: /x}\n");
    agent.wait_log("probes.yaml:3").await;
    let (status, why) = agent.get("/readyz").await;
    assert!(status == 503 && why.contains("probes.yaml:3"), "{status} {why}");
    scene.settle().await;
    assert_eq!(scene.story().await, ["free absent", "free True"]);

    agent.write_probes("probes: []");
    scene.wait_node(&scene.name, "no condition", |node| node.condition(CONDITION).is_none()).await;
    assert_eq!(scene.story().await, ["free absent", "free True", "held True", "held absent"]);
    let (status, why) = agent.get("/readyz").await;
    assert_eq!((status, why.trim()), (503, "updated probes no longer pass: example.com/Ready"));
}

#[tokio::test]
async fn a_node_created_again_gets_its_conditions_before_it_is_released() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    scene.signal(true);
    let _agent = scene.probing().start().await;
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    scene.delete_node(&scene.name).await;
    scene.create_node(&scene.name, &[("test", &scene.name)], &[&scene.taint]).await;
    scene.released().await;
    assert_eq!(scene.story().await, ["free absent", "free True", "held absent", "held True", "free True"]);
}

#[tokio::test]
async fn it_may_start_before_the_api_server_the_crd_and_its_node() {
    let cluster = Cluster::private().without_chart().start().await;
    let name = unique("early");
    let taint = format!("readiness.k8s.io/{name}");
    cluster.stop_api_server().await;
    let mut agent = cluster.agent(&name).args(["--outage", "1ms", "--settle", "1h"]).spawn().await;
    agent.wait_log("cannot watch the Node").await;
    assert_eq!((agent.get("/healthz").await.0, agent.get("/readyz").await.0), (200, 503));

    cluster.start_api_server().await;
    cluster.install_chart(&json!({})).await;
    let why = async || agent.get("/readyz").await.1;
    harness::eventually("the agent to miss its Node", why, |why| why.contains("to be registered")).await;
    cluster.create_rule(rule(&name, CONDITION, json!({}))).await;
    cluster.create_node(&name, &[("test", &name)], &[]).await;
    cluster.wait_held(&name, &taint).await;
    agent.ready().await;
    assert!(agent.is_running());
}

#[tokio::test]
async fn a_daemonset_agent_stands_by_for_a_host_agent_until_the_node_is_handed_back() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    scene.signal(true);
    let mut host = scene.probing().start().await;
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    let failing = json!({"probes": [{"condition": CONDITION, "file": {"path": scene.file("missing")}, "interval": "100ms"}]});
    let pod = scene.launch().daemonset().probes(&failing).args(["--heartbeat", "1s"]).start().await;
    pod.wait_log("standing by").await;
    pod.wait_log("is False").await;

    // No timed takeover: the host agent's death changes nothing.
    host.kill();
    assert!(pod.get("/status").await.1.contains("standingBy"));
    assert!(!scene.requests_by(&pod.identity).iter().any(|request| request.is_write()));
    assert_eq!(scene.story().await, ["free absent", "free True"]);

    scene.set_annotation(&scene.name, "readiness.k8s.io/agent", None).await;
    scene.held().await;
    scene.wait_node(&scene.name, "the pod's record", |node| record(node)["mode"] == "daemonset").await;

    host.restart().await;
    assert_eq!(record(&scene.released().await)["mode"], "host");
}
