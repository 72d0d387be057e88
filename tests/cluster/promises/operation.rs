//! The agent as a program: what it costs, what it says, and how it refuses.

use std::process::Command;

use harness::{NodeExt, Process, RULES, Run, binary, eventually, eventually_eq};
use serde_json::{Value, json};

use super::{CONDITION, Scene};

#[tokio::test]
async fn a_steady_agent_reads_nothing_and_writes_only_heartbeats() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let chatty =
        json!({"condition": CONDITION, "exec": {"command": ["/bin/date", "+%N"]}, "interval": "100ms"});
    let agent = scene.launch().probes(json!({"probes": [chatty]})).args(["--heartbeat", "2s"]).start().await;
    let beat = |node: &_| {
        NodeExt::condition(node, "readiness.k8s.io/AgentReady").map(|c| c.last_heartbeat_time.clone())
    };
    let beats = async || scene.recorder.history(beat).await.len();
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    let start = beats().await;
    eventually("a first heartbeat", &beats, |seen| *seen > start).await;
    let (since, entries) = (jiff::Timestamp::now(), agent.entries().len());

    // Neither a status write nor a label on the rule is worth a fetch.
    scene
        .rest()
        .merge_patch(&format!("{RULES}/{}/status", scene.name), &json!({"status": {"observedGeneration": 1}}))
        .await
        .unwrap();
    scene.patch_rule(&scene.name, json!({"metadata": {"labels": {"team": "a"}}})).await;
    let start = beats().await;
    eventually("three more", &beats, |seen| *seen >= start + 3).await;

    // Other tests' rules come and go on this cluster, and each is fetched once.
    let others = |request: &harness::AuditEntry| {
        request.resource == "nodereadinessrules" && request.verb == "get" && request.name != scene.name
    };
    let requests = scene.requests_by(&agent.identity);
    let steady: Vec<_> =
        requests.iter().filter(|request| request.received > since && !others(request)).collect();
    assert!(steady.len() >= 2, "{steady:#?}");
    assert!(
        steady.iter().all(|request| request.verb == "patch" && request.resource == "nodes/status"),
        "{steady:#?}"
    );
    let written = scene.recorder.revisions().await;
    let written: Vec<_> =
        written.iter().filter_map(|node| beat(node)?).filter(|time| time.0 > since).collect();
    assert!(written.windows(2).all(|pair| pair[1].0.as_second() - pair[0].0.as_second() >= 2), "{written:?}");
    // One may have been stamped with the second in which `since` fell.
    assert!(steady.len() <= written.len() + 1, "{steady:#?} for {written:?}");
    assert_eq!(agent.entries().len(), entries, "{}", agent.log());
    assert!(requests.iter().all(|request| request.user_agent.starts_with("node-readiness-agent/")));
}

#[tokio::test]
async fn a_rival_writer_is_reported_once_and_not_fought_write_for_write() {
    let scene = Scene::new().await;
    scene.signal(true);
    let agent = scene.probing().start().await;
    for _ in 0..3 {
        scene.wait_condition(&scene.name, CONDITION, "True").await;
        scene.report("False").await;
    }
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    agent.wait_log("another writer keeps overwriting example.com/Ready").await;

    let repairs = || {
        scene
            .requests_by(&agent.identity)
            .iter()
            .filter(|r| r.resource == "nodes/status" && r.code == 200)
            .count()
    };
    let before = repairs();
    for _ in 0..50 {
        scene.report("False").await;
    }
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    assert!(repairs() - before <= 6, "{} repairs", repairs() - before);
    assert_eq!(agent.log().matches("keeps overwriting").count(), 1);
}

#[tokio::test]
async fn status_and_metrics_tell_why_the_node_is_held_and_forget_a_deleted_rule() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let agent = scene.probing().start().await;
    scene.wait_condition(&scene.name, CONDITION, "False").await;

    let address = agent.address().await.to_string();
    let status = Run::new(binary("node-readiness-agent")).args(["status", "--listen", &address]).await.ok();
    let name = &scene.name;
    for part in [
        format!("{name} is held by {name}"),
        format!("{}:NoSchedule", scene.taint),
        format!("{CONDITION} is False"),
    ] {
        assert!(status.contains(&part), "{part} is not in:\n{status}");
    }
    let rule = ("rule", name.as_str());
    assert_eq!(agent.get("/readyz").await.0, 200, "readiness does not depend on the probes");
    assert_eq!(agent.metric("node_readiness_rule_nodes", &[rule, ("state", "held")]).await, Some(1.0));
    assert_eq!(
        agent.metric("node_readiness_taint_operations_total", &[rule, ("operation", "add")]).await,
        Some(1.0)
    );

    scene.delete_rule(name).await;
    eventually("its series to go", async || agent.get("/metrics").await.1, |page| !page.contains(name)).await;
}

#[tokio::test]
async fn given_kubelets_identity_it_names_the_cure_and_takes_a_new_kubeconfig_without_a_restart() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let kubelet = scene.kubelet_identity(&scene.name);
    let agent = scene.launch().identity(kubelet.clone()).spawn().await;
    let entry = agent.wait_log("this is kubelet's identity").await;
    assert!(entry["message"].as_str().unwrap().contains("kubectl readiness enroll"));
    assert_eq!(scene.recorder.revisions().await.len(), 1);

    std::fs::copy(scene.host_identity(&scene.name).kubeconfig, &kubelet.kubeconfig).unwrap();
    scene.held().await;
}

/// A journald of its own, in a mount namespace that the agent and journalctl then enter.
const JOURNALD: &str = r#"
    set -eu
    mount -t tmpfs tmpfs /run
    mount -t tmpfs tmpfs /var/log
    tr -d - < /proc/sys/kernel/random/uuid > /run/machine-id
    mount --bind /run/machine-id /etc/machine-id
    mount --bind /dev/null /dev/kmsg || true
    mkdir -p /run/systemd/journald.conf.d
    printf '[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\n' > /run/systemd/journald.conf.d/test.conf
    exec /lib/systemd/systemd-journald
"#;

#[tokio::test]
async fn decisions_reach_a_real_journal_with_their_fields() {
    assert!(
        std::path::Path::new("/lib/systemd/systemd-journald").exists(),
        "this test needs systemd's journald installed"
    );
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "--net", "sh", "-c", JOURNALD]);
    let mut journald = Process::spawn("journald (it needs user namespaces)", unshare).unwrap();
    let pid = journald.pid().to_string();
    let inside = |program: &std::ffi::OsStr| {
        Run::new("nsenter")
            .args(["--target", &pid, "--user", "--mount", "--preserve-credentials"])
            .arg(program)
    };
    let is_up = async || {
        assert!(journald.is_running(), "{}", journald.log());
        let is_journald = std::fs::read_to_string(format!("/proc/{pid}/comm"))
            .is_ok_and(|name| name.starts_with("systemd"));
        is_journald && inside("test".as_ref()).args(["-S", "/run/systemd/journal/socket"]).await.succeeded()
    };
    eventually_eq("journald's socket", is_up, true).await;

    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let run = inside(binary("node-readiness-agent").as_ref())
        .args(["run", "--listen", "127.0.0.1:0", "--node-name", &scene.name])
        .env("NODE_READINESS_PROBES", scene.file("no-probes"))
        .env("KUBECONFIG", scene.host_identity(&scene.name).kubeconfig);
    let agent = Process::spawn("the agent", run.into_command()).unwrap();
    scene.held().await;
    scene.report("True").await;

    let read = async || {
        let filter =
            ["-t", "node-readiness-agent", "-o", "json", &format!("RULE={}", scene.name)].map(str::to_owned);
        let lines = inside("journalctl".as_ref()).args(filter).await.stdout;
        lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect::<Vec<Value>>()
    };
    let entries = eventually("two entries", read, |entries| entries.len() == 2).await;
    let fields = |entry: &Value| {
        ["NODE", "TAINT", "CONDITION", "DECISION", "REASON", "PRIORITY"]
            .map(|name| entry[name].as_str().unwrap().to_owned())
    };
    assert_eq!(fields(&entries[0]), [&scene.name, &scene.taint, CONDITION, "hold", "ConditionsUnmet", "4"]);
    assert_eq!(fields(&entries[1]), [&scene.name, &scene.taint, CONDITION, "release", "ConditionsMet", "6"]);
    let message = entries[1]["MESSAGE"].as_str().unwrap();
    assert!(
        message.starts_with(&format!("released {} after ", scene.taint))
            && message.ends_with(": example.com/Ready is True"),
        "{message}"
    );
    eventually("stderr to have it too", async || agent.log(), |log| log.contains(message)).await;
}
