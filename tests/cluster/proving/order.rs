//! `after`.

use harness::NodeExt;
use serde_json::json;

use super::{Bench, CHEAP};
use crate::promises::{CONDITION, Scene};

#[tokio::test]
async fn a_probe_starts_when_the_agents_own_conditions_pass_and_the_others_are_true_and_then_runs_on() {
    let bench = Bench::new(json!({})).await;
    bench.signal(false);
    let logs_runs = json!(["/bin/sh", "-c", "echo $$ >>$0", bench.file("runs")]);
    let probes = json!({"probes": [
        {"condition": CONDITION, "after": [CHEAP, "example.com/Driver"], "exec": {"command": logs_runs}, "interval": "1h"},
        {"condition": CHEAP, "invert": true, "file": {"path": bench.file("signal")}, "interval": "200ms", "failureThreshold": 1},
    ]});
    let mut agent = bench.launch().probes(probes).args(["--heartbeat=1s"]).start().await;
    let waits_for = async |what: &str| {
        let says = |node: &_| {
            NodeExt::condition(node, CONDITION).is_some_and(|it| it.message.as_deref() == Some(what))
        };
        bench.wait_node(&bench.name, what, says).await
    };
    waits_for("waits for example.com/Cheap, example.com/Driver").await;
    assert!(
        bench.plugin(["explain", &bench.name]).await.ok().contains("Unknown (waits for example.com/Cheap")
    );
    bench.signal(true);
    waits_for("waits for example.com/Driver").await;
    assert_eq!(bench.runs().len(), 0);
    bench.set_condition(&bench.name, "example.com/Driver", "True").await;
    bench.released().await;

    // Neither a later failure of those nor a restart takes its pass away.
    bench.signal(false);
    bench.wait_condition(&bench.name, CHEAP, "True").await;
    agent.restart().await;
    bench.wait_runs(2).await;
    bench.settle().await;
    assert_eq!(bench.story().await, ["held absent", "held Unknown", "held True", "free True"]);

    agent.reboot().await;
    waits_for("waits for example.com/Cheap").await;
    assert_eq!((bench.runs().len(), bench.taint_history().await), (2, vec![true, false, true]));
}

#[tokio::test]
async fn a_circle_is_refused_with_its_members() {
    let scene = Scene::new().await;
    let probe = |name: &str, after: &str| json!({"condition": name, "after": [after], "file": {"path": "/"}});
    let agent = scene
        .launch()
        .probes(json!({"probes": [probe("A", "C"), probe("B", "A"), probe("C", "B")]}))
        .spawn()
        .await;
    agent
        .wait_log("`after` makes a circle, so none of it could start: C waits for B waits for A waits for C")
        .await;
}

#[tokio::test]
async fn a_test_does_not_start_on_another_writers_word_from_the_last_boot() {
    let bench = Bench::new(super::bootstrap()).await;
    let mut probes = bench.probes(1);
    probes["probes"][1]["after"] = json!(["example.com/Driver"]);
    std::fs::write(bench.file("answer"), "0").unwrap();
    bench.set_condition(&bench.name, "example.com/Driver", "True").await;
    let mut agent = bench.launch().probes(probes).start().await;
    bench.released().await;

    bench.cordon(true).await;
    agent.reboot_later().await;
    let waiting = bench.shows("Unknown", "Waiting").await;
    assert_eq!(waiting.message.unwrap(), "waits for a report of example.com/Driver from this boot");
    assert_eq!(bench.runs().len(), 1);
    for status in ["False", "True"] {
        bench.set_condition(&bench.name, "example.com/Driver", status).await;
    }
    bench.wait_runs(2).await;
}
