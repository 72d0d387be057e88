//! A bad change of the probes stops at the first nodes, and harms no other team's probes.

use std::fs;

use harness::{Agent, NodeExt, eventually, eventually_eq};
use serde_json::{Value, json};

use super::{CONDITION, Scene};

const OTHER: &str = "example.com/Other";

/// It passes while the scene has a file of this name.
fn probe(scene: &Scene, condition: &str, file: &str) -> Value {
    json!({"condition": condition, "file": {"path": scene.file(file)}, "interval": "200ms"})
}

fn file(probes: &[&Value]) -> Value {
    json!({"probes": probes})
}

/// As a rollout does: the next agent starts with other probes.
fn replace(agent: &mut Agent, probes: &[&Value]) {
    agent.kill();
    agent.write_probes(file(probes));
    agent.respawn();
}

async fn is_not_ready(agent: &Agent, why: &str) {
    let says_so = |(code, text): &(u16, String)| *code == 503 && text.trim() == why;
    eventually(why, async || agent.get("/readyz").await, says_so).await;
}

async fn plugin(scene: &Scene, args: &[&str]) -> String {
    Vec::from_iter(scene.plugin(args).await.ok().split_whitespace()).join(" ")
}

#[tokio::test]
async fn an_update_that_makes_a_probe_fail_keeps_the_agent_unready_through_restarts_until_it_is_rolled_back()
{
    let scene = Scene::new().await;
    scene.signal(true);
    let good = probe(&scene, CONDITION, "signal");
    let mut agent = scene.launch().daemonset().probes(file(&[&good])).start().await;
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    let regressed = format!("updated probes no longer pass: {CONDITION}");

    let (mut inverted, typo) = (good.clone(), probe(&scene, CONDITION, "singal"));
    inverted["invert"] = true.into();
    for bad in [&typo, &typo, &probe(&scene, CONDITION, "sginal"), &inverted] {
        replace(&mut agent, &[bad]);
        is_not_ready(&agent, &regressed).await;
        scene.wait_condition(&scene.name, CONDITION, "False").await;
    }
    let explained = plugin(&scene, &["explain", &scene.name]).await;
    assert!(explained.contains("not ready, which stops a rollout"), "{explained}");

    // The node has broken down meanwhile, which is not the old probe's fault.
    scene.signal(false);
    replace(&mut agent, &[&good]);
    agent.ready().await;
    agent.wait_log("signal does not exist").await;
    assert_eq!(agent.get("/readyz").await.0, 200);

    scene.signal(true);
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    replace(&mut agent, &[&typo]);
    is_not_ready(&agent, &regressed).await;
    agent.reboot().await;
    scene.wait_condition(&scene.name, CONDITION, "False").await;
    assert_eq!(agent.get("/readyz").await.0, 200, "a node that has rebooted may need time");
}

#[tokio::test]
async fn an_updated_agent_waits_for_the_changed_probes_verdicts_and_is_ready_on_a_node_that_merely_fails() {
    let scene = Scene::new().await;
    let slow = |condition: &str| {
        let script = r#"until [ -s "$0" ]; do sleep 0.05; done; exit "$(cat "$0")""#;
        let command = json!(["/bin/sh", "-c", script, scene.file("answer")]);
        json!({"condition": condition, "exec": {"command": command}, "timeout": "10m", "interval": "200ms"})
    };
    let (failing, never) = (
        probe(&scene, OTHER, "absent"),
        json!({"condition": "a/Slow", "exec": {"command": ["/bin/sleep", "600"]}, "timeout": "10m"}),
    );
    let mut agent = scene.launch().daemonset().probes(file(&[&failing, &never])).start().await;
    scene.wait_condition(&scene.name, OTHER, "False").await;

    let probes = [&probe(&scene, OTHER, "still-absent"), &never, &slow(CONDITION)];
    replace(&mut agent, &probes);
    is_not_ready(&agent, &format!("updated probes have no verdict yet: {CONDITION}")).await;
    scene.answer(Some(0));
    agent.ready().await;
    scene.wait_condition(&scene.name, CONDITION, "True").await;

    scene.answer(Some(1));
    scene.wait_condition(&scene.name, CONDITION, "False").await;
    assert_eq!(agent.get("/readyz").await.0, 200);
    // The same probes in another layout are no update, so it waits for no verdict.
    scene.answer(None);
    agent.kill();
    agent.write_probes(format!("# moved\nprobes:\n- {}\n- {}\n- {}\n", probes[2], probes[1], probes[0]));
    agent.restart().await;
}

#[tokio::test]
async fn an_update_that_takes_away_a_pass_that_a_rule_needs_is_not_ready_and_a_change_of_labels_is() {
    let scene = Scene::new().await;
    scene.signal(true);
    scene.add_rule(json!({})).await;
    scene.set_label(&scene.name, "pool", Some("gpu")).await;
    let mut good = probe(&scene, CONDITION, "signal");
    good["nodeSelector"] = json!({"matchLabels": {"pool": "gpu"}});
    let mut agent =
        scene.launch().daemonset().probes(file(&[&good, &probe(&scene, OTHER, "signal")])).start().await;
    scene.wait_condition(&scene.name, OTHER, "True").await;
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    let is_gone = async |name: &str| {
        scene.wait_node(&scene.name, "it to go", |node| node.condition(name).is_none()).await
    };

    let mut elsewhere = good.clone();
    elsewhere["nodeSelector"]["matchLabels"]["pool"] = "gpus".into();
    for bad in [&probe(&scene, "example.com/Raedy", "signal"), &elsewhere] {
        replace(&mut agent, &[bad]);
        is_gone(CONDITION).await;
        is_not_ready(&agent, &format!("updated probes no longer pass: {CONDITION}")).await;
    }
    replace(&mut agent, &[&good]);
    scene.released().await;
    agent.ready().await;

    scene.set_label(&scene.name, "pool", None).await;
    is_gone(CONDITION).await;
    scene.settle().await;
    assert_eq!(agent.get("/readyz").await.0, 200);
}

#[tokio::test]
async fn a_broken_file_fails_alone_and_its_condition_stands_until_a_reboot() {
    let scene = Scene::new().await;
    scene.signal(true);
    scene.add_rule(json!({})).await;
    let theirs = file(&[&probe(&scene, CONDITION, "signal")]);
    let mut agent = scene.launch().probes(&theirs).start().await;
    let ours = file(&[&probe(&scene, OTHER, "other")]);
    fs::write(agent.probes_folder().join("ours.yaml"), ours.to_string()).unwrap();
    let taint = format!("{}-other", scene.taint);
    scene.add_sibling("other", OTHER, json!({"taint": {"key": taint, "effect": "NoSchedule"}})).await;
    scene.wait_condition(&scene.name, OTHER, "False").await;
    scene.wait_held(&scene.name, &taint).await;

    agent.kill();
    agent.write_probes("probes:\n  - condition: a/B\n    file: {path: /x}\n    intervall: 1s\n");
    agent.respawn();
    fs::write(scene.file("other"), "").unwrap();
    scene.wait_released(&scene.name, &taint).await;
    agent.kill();
    agent.respawn();
    agent.wait_log("probes.yaml:4: unknown field `intervall`").await;
    scene.settle().await;
    assert_eq!(scene.story().await, ["free absent", "free True"]);
    assert_eq!(agent.metric("node_readiness_config_valid", &[]).await, Some(0.0));
    let (code, why) = agent.get("/readyz").await;
    assert!(code == 503 && why.contains("probes.yaml:4"), "{code} {why}");

    agent.kill();
    agent.set_boot_id("second");
    agent.respawn();
    scene.wait_node(&scene.name, "the old pass to go", |node| node.condition(CONDITION).is_none()).await;
    scene.wait_condition(&scene.name, OTHER, "True").await;
    scene.wait_released(&scene.name, &taint).await;
    assert_eq!(scene.story().await[2..], ["held True", "held absent"]);
    let explained = scene.plugin(["explain", &scene.name]).await.ok();
    assert!(explained.lines().next().unwrap().contains("probes.yaml:4: unknown field"), "{explained}");

    agent.write_probes(&theirs);
    scene.released().await;
    agent.ready().await;
}

#[tokio::test]
async fn a_condition_that_was_left_alone_goes_once_the_mended_file_lacks_its_probe() {
    let scene = Scene::new().await;
    let mut agent = scene.probing().start().await;
    scene.wait_condition(&scene.name, CONDITION, "False").await;
    agent.kill();
    agent.write_probes("probes: [oops");
    agent.respawn();
    let complains = |node: &_| {
        NodeExt::condition(node, rules::AGENT_READY).unwrap().reason.as_deref() == Some("ConfigInvalid")
    };
    assert_eq!(
        scene.wait_node(&scene.name, "a complaint", complains).await.condition_status(CONDITION),
        Some("False")
    );
    agent.write_probes("probes: []");
    scene.wait_node(&scene.name, "the condition to go", |node| node.condition(CONDITION).is_none()).await;
}

#[tokio::test]
async fn a_failures_new_message_reaches_the_node_before_the_heartbeat_and_endless_change_costs_no_more() {
    let scene = Scene::new().await;
    fs::write(scene.file("port"), "port 4").unwrap();
    let command =
        json!(["/bin/sh", "-c", r#"echo "$(cat "$0") is down at $(date +%N)"; exit 1"#, scene.file("port")]);
    let noisy = json!({"condition": CONDITION, "exec": {"command": command}, "interval": "200ms"});
    let agent = scene.launch().probes(file(&[&noisy])).start().await;
    scene.wait_condition(&scene.name, CONDITION, "False").await;
    fs::write(scene.file("port"), "port 9").unwrap();

    let message = |node: &_| Some(NodeExt::condition(node, CONDITION)?.message.clone()?[..6].to_owned());
    scene.wait_node(&scene.name, "the new message", |node| message(node).as_deref() == Some("port 9")).await;
    let whole = |node: &_| NodeExt::condition(node, CONDITION).and_then(|it| it.message.clone());
    assert_eq!(scene.recorder.history(whole).await.into_iter().flatten().count(), 2, "{}", agent.log());
    let explained = plugin(&scene, &["explain", &scene.name]).await;
    assert!(explained.contains("that no rule names") && explained.contains("port 9 is down"), "{explained}");
}

#[tokio::test]
async fn conditions_counts_the_nodes_by_result_reason_and_revision() {
    let scene = Scene::new().await;
    scene.signal(true);
    let mut problem = probe(&scene, OTHER, "signal");
    problem["invert"] = true.into();
    let (good, bad) = (probe(&scene, CONDITION, "signal"), probe(&scene, CONDITION, "singal"));
    let blind = json!({"condition": CONDITION, "exec": {"command": ["/bin/sh", "-c", "exit 3"]}});
    let mut agents = Vec::new();
    for (index, (probe, status)) in
        [(&good, "True"), (&good, "True"), (&bad, "False"), (&blind, "Unknown")].into_iter().enumerate()
    {
        let name = format!("{}-{index}", scene.name);
        scene.create_node(&name, &[("test", &scene.name)], &[]).await;
        agents.push(scene.agent(&name).probes(file(&[probe, &problem])).start().await);
        scene.wait_condition(&name, CONDITION, status).await;
        scene.wait_condition(&name, OTHER, "False").await;
    }
    let selector = format!("test={}", scene.name);
    let read = async || -> Value {
        serde_json::from_str(&scene.plugin(["conditions", "-l", &selector, "-o", "json"]).await.ok()).unwrap()
    };
    let counts = |it: &Value| ["pass", "fail", "unknown", "missing"].map(|count| it[count].as_u64().unwrap());
    let report = read().await;
    let [other, ready] = [0, 1].map(|index| &report["conditions"][index]);
    assert_eq!((&other["condition"], counts(other)), (&json!(OTHER), [4, 0, 0, 1]));
    assert_eq!((&ready["condition"], counts(ready)), (&json!(CONDITION), [2, 1, 1, 1]));
    let revisions = ready["revisions"].as_array().unwrap();
    assert_eq!((revisions.len(), counts(&revisions[0])), (4, [2, 0, 0, 0]));
    let failing = revisions.iter().find(|it| it["fail"] == 1).unwrap()["revision"].as_str().unwrap();
    let table = plugin(&scene, &["conditions", "-l", &selector]).await;
    assert!(table.contains(&format!("{CONDITION} {failing} 0 1 0 0 NotFound (1)")), "{table}");

    // A dead agent's pass is none.
    agents[0].kill();
    let long_ago = json!({"type": rules::AGENT_READY, "lastHeartbeatTime": "2020-01-01T00:00:00Z", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    scene.patch_node_status(&format!("{}-0", scene.name), json!({"conditions": [long_ago]})).await;
    eventually_eq("the counts", async || counts(&read().await["conditions"][1]), [1, 1, 2, 1]).await;
}
