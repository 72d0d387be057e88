//! `once`.

use std::{fs, path::Path};

use harness::{Journald, NodeExt, Run, binary, eventually, eventually_eq};
use jiff::{SignedDuration, Timestamp};
use rules::api::STUCK;
use serde_json::json;

use super::{Bench, bootstrap};
use crate::promises::{CONDITION, Scene};

#[tokio::test]
async fn a_failure_stands_through_restarts_until_an_edit_and_a_pass_through_both() {
    let bench = Bench::new(bootstrap()).await;
    bench.signal(false);
    bench.answer(Some(1));
    let mut agent = bench.testing().start().await;
    bench.shows("Unknown", "Waiting").await;
    assert_eq!(bench.runs().len(), 0);
    bench.signal(true);
    bench.shows("False", "CommandFailed").await;

    bench.answer(Some(0));
    agent.restart().await;
    bench.settle().await;
    assert_eq!((bench.runs().len(), bench.taint_history().await), (1, vec![true]));
    agent.write_probes(bench.probes(2));
    bench.released().await;

    agent.write_probes(bench.probes(3));
    agent.restart().await;
    bench.settle().await;
    bench.shows("True", "ProbePassed").await;
    assert_eq!((bench.runs().len(), bench.taint_history().await), (2, vec![true, false]));
    let mut timeline = bench.timeline().await;
    timeline.sort();
    assert_eq!(timeline, ["hold ConditionsMet", "test Failed", "test Passed"]);
}

#[tokio::test]
async fn a_serving_node_skips_it_until_it_reboots_under_a_cordon() {
    let bench = Bench::of(Scene::new().await, bootstrap()).await;
    let mut agent = bench.testing().start().await;
    bench.shows("True", "Skipped").await;
    let counts =
        bench.plugin(["conditions", "-l", &format!("test={}", bench.name), "-o", "json"]).await.json();
    assert_eq!([&counts["conditions"][1]["skipped"], &counts["conditions"][1]["pass"]], [1, 0]);
    let explained = bench.plugin(["explain", &bench.name, "-o", "json"]).await.json();
    assert_eq!(explained["tests"][0]["state"], "skipped");
    agent.reboot().await;

    // A cordon that came after the boot did not keep its pods from starting.
    let later = format!("{:.0}", Timestamp::now() + SignedDuration::from_mins(10));
    let cordon =
        json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule", "timeAdded": later});
    bench.patch_node(&bench.name, json!({"spec": {"unschedulable": true, "taints": [cordon]}})).await;
    agent.reboot().await;
    bench.settle().await;
    assert_eq!((bench.runs().len(), bench.taint_history().await), (0, vec![false]));

    bench.remove_taint(&bench.name, "node.kubernetes.io/unschedulable").await;
    agent.reboot().await;
    bench.wait_runs(1).await;
    bench.cordon(false).await;
    agent.restart().await;
    bench.wait_runs(2).await;
    bench.answer(Some(0));
    bench.released().await;
    assert_eq!(bench.taint_history().await, [false, true, false]);
}

#[tokio::test]
async fn an_override_ends_a_run_and_no_skip_replaces_a_failure() {
    let bench = Bench::new(json!({})).await;
    bench.answer(Some(1));
    let mut agent = bench.testing().start().await;
    bench.shows("False", "CommandFailed").await;
    bench.answer(None);
    agent.write_probes(bench.probes(2));
    bench.wait_runs(2).await;

    bench.plugin(["release", &bench.name, "--for=1h", "--reason=it is needed"]).await.ok();
    let process = Path::new("/proc").join(&bench.runs()[1]);
    eventually_eq("the run to exist", async || process.exists(), false).await;
    bench.shows("False", "CommandFailed").await;
    bench.plugin(["release", &bench.name, "--undo"]).await.ok();
    bench.held().await;
    agent.reboot().await;
    bench.settle().await;
    bench.shows("False", "CommandFailed").await;
    assert_eq!(bench.runs().len(), 2);
    let timeline = bench.timeline().await;
    assert!(
        ["override Ended", "test CutShort", "hold null"].iter().all(|it| timeline.contains(&it.to_string())),
        "{timeline:?}"
    );
}

#[tokio::test]
async fn a_run_that_is_cut_short_is_tried_three_times_and_never_passes() {
    let bench = Bench::new(bootstrap()).await;
    let mut agent = bench.testing().start().await;
    bench.wait_runs(1).await;
    Run::new("kill").arg(&bench.runs()[0]).await.ok();
    bench.wait_runs(2).await;
    agent.reboot().await;
    bench.wait_runs(3).await;
    agent.respawn();
    assert_eq!(bench.shows("Unknown", "CutShort").await.message.unwrap(), "its test was cut short 3 times");
    bench.answer(Some(0));
    agent.restart().await;
    bench.settle().await;
    assert_eq!((bench.runs().len(), bench.taint_history().await), (3, vec![true]));
}

#[tokio::test]
async fn the_time_of_a_run_does_not_count_towards_an_escalation() {
    let bench = Bench::new(json!({"escalate": {"after": "3s"}})).await;
    let _agent = bench.testing().start().await;
    bench.wait_runs(1).await;
    let began = Timestamp::now();
    let is_overdue = |now: &Timestamp| *now > began + SignedDuration::from_secs(5);
    eventually("the hold to be overdue", async || Timestamp::now(), is_overdue).await;
    let failed_at = Timestamp::now();
    bench.answer(Some(1));
    let node = bench.wait_condition(&bench.name, STUCK, "True").await;
    let escalated_at = node.condition(STUCK).unwrap().last_transition_time.as_ref().unwrap().0;
    assert!(escalated_at >= failed_at + SignedDuration::from_secs(2), "{failed_at}, {escalated_at}");
}

#[tokio::test]
async fn its_output_ends_in_the_condition_and_is_whole_in_the_journal_up_to_the_limit() {
    for (lines, logged) in [(3000, 3001), (6000, 5001)] {
        let (bench, journald) = (Bench::new(bootstrap()).await, Journald::start().await);
        let progress = String::from_iter((0..lines).map(|n| format!("\x1b[1m{n} proceeded\r")));
        fs::write(bench.file("output"), progress + "GPU 7, serial 1654922006536: FAULTY").unwrap();
        bench.answer(Some(1));
        let launch = bench.testing().program(journald.beside(&binary("node-readiness-agent")));
        let _agent = launch.args(["--log=journald"]).spawn().await;
        let message = bench.shows("False", "CommandFailed").await.message.unwrap();
        assert!(
            message.ends_with("proceeded GPU 7, serial 1654922006536: FAULTY") && message.len() <= 512,
            "{message}"
        );

        let read = format!("journalctl -o cat REASON=TestOutput CONDITION={CONDITION}");
        let is_whole = |all: &String| all.trim_end().ends_with("FAULTY");
        let journal =
            eventually("the output's end", async || journald.sh(&read).await.stdout, is_whole).await;
        assert_eq!((journal.lines().count(), journal.contains('\x1b')), (logged, false));
    }
}

#[tokio::test]
async fn a_held_node_that_completed_a_bootstrap_under_nrc_may_have_workloads() {
    let bench = Bench::new(json!({})).await;
    bench.set_annotation(&bench.name, "readiness.k8s.io/bootstrap-completed-cni", Some("true")).await;
    let _agent = bench.testing().start().await;
    bench.shows("True", "Skipped").await;
    assert_eq!(bench.runs().len(), 0);
}
