use std::fs;

use harness::{Cluster, Process, eventually, rule, scratch, unique};
use serde_json::json;

use super::{CONDITION, assert_says, documented, exits, shell};

#[tokio::test]
async fn it_passes_only_once_the_new_boot_has_been_judged_and_released() {
    let (cluster, folder) = (Cluster::shared().await, scratch());
    let (id, ready) = (unique("reboot"), folder.path().join("ready"));
    fs::write(&ready, "").unwrap();
    cluster.create_node(&id, &[("test", &id)], &[]).await;
    cluster.create_rule(rule(&id, CONDITION, json!({}))).await;
    let look = |args: &[&str]| cluster.plugin(["wait", &id, "--timeout", "0"]).args(args);
    assert_says(&exits(1, look(&[]).await), &["no agent has reported"]);

    let probes = json!({"probes": [{"condition": CONDITION, "file": {"path": ready}}]});
    let mut agent = cluster.agent(&id).probes(probes).boot_id("aa-11").start().await;
    cluster.plugin(["wait", &id, "--boot-id", "AA11", "--timeout", "60s"]).await.ok();

    // The node goes down. Its conditions stay, which is all that `kubectl wait` looks at.
    agent.kill();
    fs::remove_file(&ready).unwrap();
    cluster.kubectl(["wait", "node", &id, &format!("--for=condition={CONDITION}")]).await.ok();
    assert_says(&exits(1, look(&["--boot-id", "bb-22"]).await), &["has judged boot aa-11, not bb-22"]);
    cluster.patch_node_status(&id, json!({"nodeInfo": {"bootID": "bb-22"}})).await;
    assert_says(&exits(1, look(&[]).await), &["has judged boot aa-11, not bb-22"]);

    let mut waiter =
        Process::spawn("wait", cluster.plugin(["wait", &id, "--after-boot", "aa-11"]).into_command())
            .unwrap();
    eventually("it to wait for a boot", async || waiter.log(), |log| log.contains("no boot since aa-11"))
        .await;
    agent.set_boot_id("bb-22");
    agent.restart().await;
    eventually(
        "it to wait for the probe",
        async || waiter.log(),
        |log| log.contains(&format!("{CONDITION} is False")),
    )
    .await;
    fs::write(&ready, "").unwrap();
    assert!(waiter.exited().await.success());
}

#[tokio::test]
async fn a_hold_that_is_only_put_off_counts_as_a_hold() {
    let cluster = Cluster::shared().await;
    let id = unique("put-off");
    cluster.create_node(&id, &[("test", &id)], &[]).await;
    cluster.create_rule(rule(&id, CONDITION, json!({"holdAfter": "1h"}))).await;
    let _agent = cluster.agent(&id).start().await;
    let look = async || exits(1, cluster.plugin(["wait", &id, "--timeout", "1s"]).await);
    let said = eventually("the deferral", look, |said| said.contains("holdAfter has not passed")).await;
    assert_says(&said, &[&format!("gave up on {id} after 1s")]);
}

#[tokio::test]
async fn the_manuals_maintenance_script_uncordons_only_a_node_that_passes_for_itself() {
    let (cluster, id, folder) = (Cluster::shared().await, unique("work"), scratch());
    cluster.create_node(&id, &[("test", &id)], &[]).await;
    cluster.create_rule(rule(&id, CONDITION, json!({}))).await;
    cluster.patch_node(&id, json!({"spec": {"unschedulable": true}})).await;
    let _agent = cluster.agent(&id).start().await;
    cluster.plugin(["release", &id, "--for=1h", "--reason=forgotten"]).await.ok();
    let script = documented("maintenance.md", "Bring it back").replace("worker-1", &id).replace("15m", "0");
    for (status, code, is_cordoned) in [("False", 1, Some(true)), ("True", 0, None)] {
        cluster.set_condition(&id, CONDITION, status).await;
        exits(code, shell(&cluster, folder.path(), &script).await);
        assert_eq!(cluster.node(&id).await.spec.unwrap().unschedulable, is_cordoned);
    }
}
