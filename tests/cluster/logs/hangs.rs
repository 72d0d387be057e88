//! What hangs says so, and holds up nothing else.

use std::fs;

use harness::{Sandbox, binary, eventually};
use serde_json::json;

use super::*;

const OTHER: &str = "example.com/Other";

/// Its `mnt/log` shows `content`.
async fn hanging_file_system() -> Sandbox {
    let set_up = "mkdir mnt; echo started >content; exec 0<>/dev/fuse
        mount -i -t fuse -o fd=0,rootmode=40000,user_id=0,group_id=0 hanging mnt";
    Sandbox::start(&[], set_up, &binary("hanging_fs").display().to_string()).await
}

#[tokio::test]
async fn a_log_whose_file_system_hangs_is_unknown_and_delays_no_probe_no_reload_and_no_shutdown() {
    let (scene, files) = (Scene::new().await, hanging_file_system().await);
    let mut log = probe(&scene, json!({"from": files.at("mnt/log")}));
    (log["interval"], log["failureThreshold"]) = (json!("1h"), json!(9));
    let text = json!({"condition": "Text", "file": {"path": files.at("mnt/log"), "content": {"contains": "started"}}, "interval": "100ms"});
    let other = json!({"condition": OTHER, "exec": {"command": ["true"]}, "interval": "1s", "timeout": "20s", "failureThreshold": 1});
    let launch = scene.launch().program(files.beside(&binary("node-readiness-agent")));
    let mut agent = launch.probes(json!({"probes": [log, text, other]})).start().await;
    shows(&scene, "True", "").await;
    let hang = async || {
        let _first_time = fs::remove_file(files.at("hung"));
        fs::write(files.at("hang"), "").unwrap();
        append_to(&files.at("content"), "bad, and unseen");
        eventually("a read to hang", async || files.at("hung").exists(), |is_hung| *is_hung).await;
    };
    hang().await;
    shows(&scene, "Unknown", "is its file system hung?").await;
    fs::remove_file(files.at("hang")).unwrap();
    shows(&scene, "False", "bad, and unseen").await;

    hang().await;
    reload(&scene, &agent, file_of(other)).await;
    scene.wait_node(&scene.name, "no condition", |node| node.condition(CONDITION).is_none()).await;
    let seen = scene.recorder.history(|node| node.condition_status(OTHER).map(str::to_owned)).await;
    assert_eq!(seen, [None, Some("True".into())]);
    assert!(agent.terminate().await.success());
}

#[tokio::test]
async fn a_line_does_not_wait_for_another_member_of_all() {
    let scene = Scene::new().await;
    append(&scene, "started");
    let log = probe(&scene, json!({}))["log"].take();
    let all = json!([{"exec": {"command": ["sleep", "1d"]}}, {"log": log}]);
    let _agent = scene
        .launch()
        .probes(file_of(json!({"condition": CONDITION, "all": all, "timeout": "1h"})))
        .start()
        .await;
    append(&scene, "bad 1");
    shows(&scene, "False", "bad 1").await;
}
