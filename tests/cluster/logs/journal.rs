//! A quiet journal passes only while journald and journalctl both work.

use std::fs;

use harness::{Journald, Signal, binary, eventually};
use rustix::process::{Pid, kill_process};
use serde_json::json;

use super::*;

/// Takes the place of journalctl, and misbehaves as the files in /run say.
const UNRELIABLE: &str = r#"
    real=$(command -v journalctl); touch /run/journalctl; mount --bind "$real" /run/journalctl
    echo '#!/bin/sh
        if /bin/rm /run/die-once 2>/dev/null; then exit 1; fi
        if /bin/rm /run/stop-once 2>/dev/null; then kill -STOP $$; fi
        if [ -e /run/die-slowly ]; then /bin/sleep 6; echo out of luck >&2; exit 1; fi
        exec /run/journalctl "$@"' >unreliable
    chmod +x unreliable; mount --bind unreliable "$real""#;

fn on_journal(scene: &Scene, mut changes: Value) -> Value {
    (changes["from"], changes["identifier"]) = (json!("journal"), json!("test"));
    file_of(probe(scene, changes))
}

async fn start(scene: &Scene, journald: &Journald, changes: Value) -> Agent {
    let launch = scene.launch().program(journald.beside(&binary("node-readiness-agent")));
    let agent = launch.probes(on_journal(scene, changes)).start().await;
    shows(scene, "True", "").await;
    agent
}

/// Sends `signal` to the agent's journalctl, once that follows the journal.
async fn signal_follower(agent: &Agent, signal: Signal) {
    let look = async || {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", agent.pid())).unwrap();
        let follows = |pid: &&str| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|it| it.contains("--follow") && !it.contains("launch"))
        };
        children.split(' ').find(follows).and_then(|pid| Pid::from_raw(pid.parse().ok()?))
    };
    kill_process(eventually("journalctl", look, Option::is_some).await.unwrap(), signal).unwrap();
}

#[tokio::test]
async fn a_journalctl_that_dies_or_is_stopped_holds_no_node_and_hides_no_line() {
    let (scene, journald) = (Scene::new().await, Journald::start().await);
    journald.sh(&format!("{UNRELIABLE}; touch /run/die-once")).await.ok();
    let agent = start(&scene, &journald, json!({})).await;
    signal_follower(&agent, Signal::KILL).await;
    journald.write(["bad 1".into()]).await;
    shows(&scene, "False", "bad 1").await;
    signal_follower(&agent, Signal::STOP).await;
    journald.sh("touch /run/stop-once").await.ok();
    journald.write(["good".into()]).await;
    shows(&scene, "True", "").await;
    let seen =
        scene.recorder.history(|node| node.condition_status(CONDITION).unwrap_or("absent").to_owned()).await;
    assert_eq!(seen, ["absent", "True", "False", "True"]);
}

#[tokio::test]
async fn while_each_journalctl_dies_the_probe_cannot_tell() {
    let (scene, journald) = (Scene::new().await, Journald::start().await);
    journald.sh(UNRELIABLE).await.ok();
    let agent = start(&scene, &journald, json!({})).await;
    journald.sh("touch /run/die-slowly").await.ok();
    signal_follower(&agent, Signal::KILL).await;
    shows(&scene, "Unknown", "out of luck").await;
    journald.sh("rm /run/die-slowly").await.ok();
    shows(&scene, "True", "").await;
}

#[tokio::test]
async fn while_journald_is_stopped_the_probe_cannot_tell() {
    let (scene, mut journald) = (Scene::new().await, Journald::start().await);
    let _agent = start(&scene, &journald, json!({})).await;
    journald.process.signal(Signal::STOP);
    shows(&scene, "Unknown", "systemd-journald does not answer").await;
    journald.process.signal(Signal::CONT);
    shows(&scene, "True", "").await;
}

#[tokio::test]
async fn a_namespace_is_read_even_if_it_comes_later() {
    let (scene, journald) = (Scene::new().await, Journald::start().await);
    journald.sh("mkdir -p /var/log/journal/$(cat /etc/machine-id).unused").await.ok();
    let mut agent = start(&scene, &journald, json!({"count": 2})).await;
    scene.add_rule(json!({})).await;
    let _namespace = journald.start_namespace("app");
    journald.write_to("app", ["bad 1".into()]).await;
    restart(&scene, &mut agent).await;
    assert_eq!(scene.taint_history().await, [false]);
    journald.write_to("app", ["bad 2".into()]).await;
    shows(&scene, "False", "bad 2").await;
    signal_follower(&agent, Signal::CONT).await;
}

#[tokio::test]
async fn equal_lines_count_each_and_their_copies_after_a_flush_do_not() {
    let (scene, journald) = (Scene::new().await, Journald::start().await);
    let mut agent = start(&scene, &journald, json!({"count": 3})).await;
    scene.add_rule(json!({})).await;
    journald.write(["bad"; 3].map(Into::into)).await;
    shows(&scene, "False", "bad").await;
    acknowledge(&scene).await.ok();
    scene.released().await;
    journald.write(["bad twice"; 2].map(Into::into)).await;
    journald.sh("mkdir /var/log/journal; journalctl --flush").await.ok();
    signal_follower(&agent, Signal::KILL).await;
    signal_follower(&agent, Signal::CONT).await;
    settle(&scene, &agent).await;
    let patterns = json!([{"matches": "^worse"}, {"matches": "^bad"}]);
    reload(&scene, &agent, on_journal(&scene, json!({"count": 3, "patterns": patterns}))).await;
    restart(&scene, &mut agent).await;
    assert_eq!(scene.taint_history().await, [false, true, false]);
    journald.write(["worse".into()]).await;
    shows(&scene, "False", "worse").await;
}

#[tokio::test]
async fn an_acknowledged_line_does_not_fail_again_after_a_flush() {
    let (scene, journald) = (Scene::new().await, Journald::start().await);
    journald.write(["bad 1".into()]).await;
    let launch = scene.launch().program(journald.beside(&binary("node-readiness-agent")));
    let agent = launch.probes(on_journal(&scene, json!({}))).start().await;
    shows(&scene, "False", "bad 1").await;
    acknowledge(&scene).await.ok();
    shows(&scene, "True", "").await;
    journald.sh("mkdir /var/log/journal; journalctl --flush").await.ok();
    signal_follower(&agent, Signal::KILL).await;
    journald.write(["harmless".into()]).await;
    signal_follower(&agent, Signal::CONT).await;
    settle(&scene, &agent).await;
    journald.write(["bad 2".into()]).await;
    shows(&scene, "False", "bad 2").await;
    assert_eq!(agent.metric("problem_counter", &[("reason", "LogMatched")]).await, Some(2.0));
    assert_eq!(agent.log().matches("is False: bad 1").count(), 1);
}

#[tokio::test]
async fn a_journal_that_is_rotated_away_while_no_agent_runs_is_reported_as_lost() {
    let (scene, journald) = (Scene::new().await, Journald::start().await);
    let mut agent = start(&scene, &journald, json!({})).await;
    restart(&scene, &mut agent).await;
    assert_eq!(lines_lost(&agent).await, 0.0);
    agent.kill();
    journald.write(["bad, and gone".into()]).await;
    journald.sh("journalctl --rotate; journalctl --vacuum-time=1us").await.ok();
    journald.write(["harmless".into()]).await;
    restart(&scene, &mut agent).await;
    assert_eq!(lines_lost(&agent).await, 1.0);
}

#[tokio::test]
async fn while_journald_can_store_nothing_the_probe_cannot_tell_but_a_full_disk_alone_is_no_matter() {
    let (scene, journald) = (Scene::new().await, Journald::start().await);
    let small_disk = "mkdir /var/log/journal; mount -t tmpfs -o size=24m tmpfs /var/log/journal";
    journald.sh(&format!("{small_disk}; journalctl --flush")).await.ok();
    let _agent = start(&scene, &journald, json!({})).await;

    // Its file still has room.
    journald.sh("cat /dev/zero >/var/log/journal/filler || :").await.ok();
    journald.until("journalctl -t node-readiness-agent | grep -q 'is full; testing the journal'").await;
    // With its file gone it needs a new one, and /run has no room either.
    let no_way_out = "mount -t tmpfs -o ro tmpfs /run/log; journalctl --rotate
        cat /dev/zero >>/var/log/journal/filler || :";
    journald.sh(no_way_out).await.ok();
    shows(&scene, "Unknown", "systemd-journald stores nothing: the file system of /var/log/journal is full")
        .await;
    journald.sh("rm /var/log/journal/filler").await.ok();
    journald.write(["harmless".into()]).await;
    shows(&scene, "True", "").await;

    // A read-only mount over it leaves journald its open file, until it rotates.
    let read_only = "mount --bind -o ro /var/log/journal /var/log/journal; journalctl --relinquish-var";
    journald.sh(read_only).await.ok();
    shows(&scene, "Unknown", "/var/log/journal takes no writes").await;
    let seen =
        scene.recorder.history(|node| node.condition_status(CONDITION).unwrap_or("absent").to_owned()).await;
    assert_eq!(seen, ["absent", "True", "Unknown", "True", "Unknown"]);
}
