//! One set of probe files for several pools and teams.

use std::fs;

use harness::{NodeExt, scratch};
use serde_json::{Value, json};

use super::{CONDITION, Scene};
use crate::chart::render;

#[tokio::test]
async fn the_charts_sets_and_the_hosts_own_files_all_run_and_the_first_match_writes_a_condition() {
    let (scene, pod) = (Scene::new().await, scratch());
    scene.signal(true);
    let probe = |condition: &str, file: &str, selector: Value| json!({"condition": condition, "file": {"path": scene.file(file)}, "nodeSelector": selector, "interval": "1s", "failureThreshold": 1});
    let on_gpu = probe(CONDITION, "missing", json!({"matchLabels": {"pool": "gpu"}}));
    let sets = json!({"disk": [on_gpu, probe(CONDITION, "signal", Value::Null)], "net": [probe("Net", "signal", Value::Null)]});
    let chart =
        render(&json!({"probes": [probe("Base", "signal", Value::Null)], "probeSets": sets}).to_string())
            .await;

    // As kubelet does with the downward API.
    let template = &chart.get("DaemonSet", "node-readiness-agent")["spec"]["template"];
    for item in template["spec"]["volumes"][0]["downwardAPI"]["items"].as_array().unwrap() {
        let key = item["fieldRef"]["fieldPath"].as_str().unwrap().split('\'').nth(1).unwrap();
        let text = template["metadata"]["annotations"][key].as_str().unwrap();
        fs::write(pod.path().join(item["path"].as_str().unwrap()), text).unwrap();
    }
    scene.set_label(&scene.name, "pool", Some("gpu")).await;
    let folders = [pod.path(), &scene.file("own.d")].map(|folder| format!("--probes={}", folder.display()));
    let _agent = scene.launch().args(folders).start().await;
    scene.wait_condition(&scene.name, CONDITION, "False").await;
    scene.set_label(&scene.name, "pool", Some("cpu")).await;
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    assert_eq!(scene.recorder.condition_history(CONDITION).await, ["absent", "False", "True"]);

    fs::create_dir(scene.file("own.d")).unwrap();
    let own = json!({"probes": [probe("Own", "signal", Value::Null)]});
    fs::write(scene.file("own.d/a.yaml"), own.to_string()).unwrap();
    let all_pass = |node: &_| {
        ["Base", "Net", "Own"].iter().all(|name| NodeExt::condition_status(node, name) == Some("True"))
    };
    scene.wait_node(&scene.name, "every team's condition", all_pass).await;
}
