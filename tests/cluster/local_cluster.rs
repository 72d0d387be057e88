//! What other tests take for granted about the harness.

use std::path::Path;
use std::process::Command;

use harness::{Cluster, NodeExt, Process, Run, Signal, eventually, eventually_eq, scratch, unique};
use serde_json::json;

#[tokio::test]
async fn each_identity_is_who_it_claims_to_be() {
    let cluster = Cluster::shared().await;
    let node = unique("who");
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let pod = cluster.pod_identity(&node).await;
    for identity in [&cluster.host_identity(&node), &cluster.kubelet_identity(&node), &pod] {
        let reply =
            identity.rest().await.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review).await;
        assert_eq!(reply.unwrap()["status"]["userInfo"]["username"], identity.user);
        let audited =
            async || cluster.requests_by(identity).into_iter().map(|r| r.resource).collect::<Vec<_>>();
        eventually_eq("the audited requests", audited, ["selfsubjectreviews"]).await;
    }
    assert_eq!(cluster.requests_by(&pod)[0].token_node, Some(node));
}

#[tokio::test]
async fn the_recorder_misses_no_revision_across_an_api_server_restart() {
    let cluster = Cluster::private().without_chart().start().await;
    let node = cluster.create_node("a", &[], &["example.com/first=1:NoExecute"]).await;
    assert_eq!(node.taint_keys(), ["example.com/first"]);
    let recorder = cluster.record_node("a").await;

    cluster.stop_api_server().await;
    cluster.start_api_server().await;
    // Blocking, so that the recorder's task cannot reconnect until the blip is over.
    for change in ["blip:NoSchedule", "blip-"] {
        assert!(
            cluster.kubectl(["taint", "node", "a", change]).into_command().output().unwrap().status.success()
        );
    }

    assert_eq!(recorder.taint_history("blip").await, [false, true, false]);
}

#[tokio::test]
async fn children_and_scratch_folders_go_when_the_test_process_is_killed() {
    const ROLE: &str = "NODE_READINESS_TEST_VICTIM";
    if std::env::var_os(ROLE).is_some() {
        let (folder, mut sleep) = (scratch(), Command::new("sleep"));
        sleep.arg("600");
        let mut child = Process::spawn("sleep", sleep).unwrap();
        println!("\nleaving /proc/{}/cwd {}", child.pid(), folder.path().display());
        child.exited().await;
        return;
    }
    let name = "local_cluster::children_and_scratch_folders_go_when_the_test_process_is_killed";
    let again =
        Run::new(std::env::current_exe().unwrap()).args(["--exact", name, "--nocapture"]).env(ROLE, "1");
    let mut victim = Process::spawn("the victim", again.into_command()).unwrap();
    let announced =
        async || victim.log().lines().find_map(|line| line.strip_prefix("leaving ").map(String::from));
    let line = eventually("the victim's child", announced, Option::is_some).await.unwrap();
    let (child, folder) = line.split_once(' ').unwrap();
    let left = async || [child, folder].map(|path| Path::new(path).exists());
    assert_eq!(left().await, [true, true]);

    victim.signal(Signal::KILL);

    eventually_eq("what is left", left, [false, false]).await;
}
