//! `check` and `wait` as commands.

use harness::{Process, eventually};
use serde_json::json;

use crate::support::{Folder, agent};

const PROBES: &str = "probes:
  - {condition: example.com/Ready, file: {path: /ready}, retryInterval: 1h}
  - {condition: example.com/Broken, file: {path: /fine}, invert: true, nodeSelector: {matchLabels: {a: b}}}
  - {condition: example.com/Storage, csi: {driver: csi.example.com}}
";

fn command(root: &Folder, args: &[&str]) -> harness::Run {
    let probes = root.write("probes.yaml", PROBES);
    agent().args(args).env("NODE_READINESS_PROBES", probes).env("NODE_READINESS_HOST_ROOT", root.path())
}

#[tokio::test]
async fn check_prints_a_table_and_marks_what_needs_a_cluster() {
    let root = Folder::new();
    root.write("fine", "");
    let output = command(&root, &["check"]).await;
    assert_eq!(output.code, Some(1));
    assert_eq!(
        output.stdout,
        "\
CONDITION              KIND   RESULT    STATUS   MESSAGE
example.com/Ready      file   fail      False    /ready does not exist
example.com/Broken *   file   pass      False    /fine exists
example.com/Storage    csi    skipped   -        needs the cluster, so only `run` can probe it

1 passed, 1 failed, 1 skipped
* has a nodeSelector, which takes the cluster to apply: the agent may not run it on this node
"
    );

    root.write("ready", "");
    let report = command(&root, &["check", "-o", "json"]).await.json();
    assert_eq!(report["passed"], true);
    let column = |name: &str| json!([0, 1, 2].map(|row| &report["probes"][row][name]));
    assert_eq!(column("status"), json!(["True", "False", null]));
    assert_eq!(column("needsCluster"), json!([false, false, true]));
}

#[tokio::test]
async fn check_exits_with_2_on_bad_input_and_0_with_no_probes() {
    let folder = Folder::new();
    let check = |path| agent().args(["check", "--probes"]).arg(path);
    assert!(check(folder.path().to_owned()).await.ok().starts_with("no probes in "));

    let typo = check(folder.at("typo")).await;
    assert_eq!(typo.code, Some(2));
    assert!(typo.stderr.ends_with("/typo: cannot read it: no such file or directory\n"), "{typo:?}");

    let file = folder.write("a.yaml", "probes:\n  - condition: a\n    flie: {path: /a}\n");
    let broken = check(folder.path().to_owned()).await;
    assert_eq!(broken.code, Some(2));
    assert_eq!(
        broken.stderr,
        format!("error: {}:3: unknown field `flie`; did you mean `file`?\n", file.display())
    );
}

#[tokio::test]
async fn wait_returns_as_soon_as_every_named_probe_passes() {
    let root = Folder::new();
    root.write("fine", "");
    let command =
        command(&root, &["wait", "--for=example.com/Ready", "--for=example.com/Broken", "--timeout=1h"]);
    let mut wait = Process::spawn("wait", command.into_command()).unwrap();
    let waiting = "waiting for example.com/Ready: /ready does not exist";
    eventually("it to say what it waits for", async || wait.log(), |log| log.contains(waiting)).await;
    assert!(wait.is_running());

    root.write("ready", "");
    assert!(wait.exited().await.success());
    assert!(wait.log().contains("example.com/Ready passes: /ready exists"));
}

#[tokio::test]
async fn wait_gives_up_in_time_and_refuses_what_it_cannot_wait_for() {
    let root = Folder::new();
    let cases = [
        ("example.com/Ready", 1, "example.com/Ready did not pass within 200ms"),
        ("example.com/Storage", 2, "needs the cluster"),
        ("example.com/ready", 2, "the closest is example.com/Ready"),
    ];
    for (condition, code, message) in cases {
        let output = command(&root, &["wait", "--timeout", "0.2", "--for", condition]).await;
        assert!(output.code == Some(code) && output.stderr.contains(message), "{output:?}");
    }
}

#[tokio::test]
async fn node_labels_choose_among_the_probes_for_a_condition_in_several_places() {
    let root = Folder::new();
    let probe = |path: &str, pool: Option<&str>| {
        let selector = pool.map(|pool| json!({"matchLabels": {"pool": pool}}));
        json!({"condition": "Disk", "file": {"path": path}, "nodeSelector": selector})
    };
    let file =
        |name: &str, probes: &[serde_json::Value]| root.write(name, json!({"probes": probes}).to_string());
    let pools = file("pools.yaml", &[probe("/gpu", Some("gpu")), probe("/other", None)]);
    let extra = file("extra/a.yaml", &[json!({"condition": "Extra", "file": {"path": "/gpu"}})]);
    root.write("gpu", "");
    let run = |args: &[&str]| {
        let agent =
            agent().args(args).arg("--probes").arg(&pools).arg("--probes").arg(extra.parent().unwrap());
        agent.arg("--host-root").arg(root.path())
    };
    assert!(run(&["check", "--node-labels=pool=gpu,zone=a"]).await.ok().contains("\n2 passed\n"));
    assert!(run(&["check", "--node-labels=pool=cpu"]).await.stdout.contains("/other does not exist"));
    run(&["wait", "--for=Disk", "--node-labels=pool=gpu"]).await.ok();
    assert!(run(&["wait", "--for=Disk"]).await.err().contains("choose with --node-labels"));

    let overlap = file("overlap.yaml", &[probe("/cpu", Some("cpu"))]);
    assert!(
        run(&["check"])
            .arg("--probes")
            .arg(overlap)
            .await
            .err()
            .contains("pools.yaml:1, which may run on the same node")
    );
    let shadowed = file("shadowed.yaml", &[probe("/other", None), probe("/gpu", Some("gpu"))]);
    assert!(
        agent().args(["check", "--probes"]).arg(shadowed).await.err().contains("which always comes first")
    );
}
