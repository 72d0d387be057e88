//! Every line counts exactly once, or is reported as lost.

use std::{fs, io::Write};

use harness::{Sandbox, Signal, binary, eventually};
use serde_json::json;

use super::*;

fn rotate(scene: &Scene) {
    for (from, to) in [("log.1", "log.2"), ("log", "log.1")] {
        let _may_be_absent = fs::rename(scene.file(from), scene.file(to));
    }
}

#[tokio::test]
async fn a_line_that_is_written_to_the_old_file_after_a_rotation_counts() {
    let scene = Scene::new().await;
    let _agent = start(&scene, json!({})).await;
    fs::create_dir(scene.file("old")).unwrap();
    for place in ["log.1", "old/log"] {
        let mut writer = fs::File::options().append(true).open(scene.file("log")).unwrap();
        fs::rename(scene.file("log"), scene.file(place)).unwrap();
        append(&scene, &format!("bad in the file after {place}"));
        shows(&scene, "False", &format!("after {place}")).await;
        append(&scene, "good");
        shows(&scene, "True", "").await;
        writeln!(writer, "bad in {place}").unwrap();
        shows(&scene, "False", &format!("bad in {place}")).await;
    }
}

#[tokio::test]
async fn the_middle_file_of_two_rotations_is_read_and_older_ones_are_not() {
    let scene = Scene::new().await;
    ["log.7", "log.1"].iter().for_each(|old| append_to(&scene.file(old), &format!("bad long ago in {old}")));
    let mut agent = start(&scene, json!({"count": 2})).await;
    agent.kill();
    rotate(&scene);
    append(&scene, "bad in the middle");
    rotate(&scene);
    append(&scene, "started again");
    restart(&scene, &mut agent).await;
    assert_eq!(scene.taint_history().await, [false]);
    append(&scene, "bad once more");
    scene.held().await;
}

#[tokio::test]
async fn a_log_that_starts_again_with_the_same_first_line_is_read_from_its_start() {
    let scene = Scene::new().await;
    let mut agent = start(&scene, json!({})).await;
    append(&scene, "filler\nbad 1");
    shows(&scene, "False", "bad 1").await;
    acknowledge(&scene).await.ok();
    scene.released().await;
    agent.kill();
    fs::write(scene.file("log"), "started\nbad 2\nfiller, and more filler\n").unwrap();
    agent.restart().await;
    shows(&scene, "False", "bad 2").await;
    assert_eq!(lines_lost(&agent).await, 1.0, "nobody knows what the log had when it was truncated");
}

#[tokio::test]
async fn a_count_outlasts_a_rotation_and_a_restart_and_counts_no_copy() {
    for window in [json!(null), json!("1h")] {
        let scene = Scene::new().await;
        let mut agent = start(&scene, json!({"count": 4, "within": window})).await;
        let counted = async |count| {
            eventually("the count", async || record(&scene).await, |it| it.matches("millis").count() == count)
                .await
        };
        append(&scene, "bad 1\nbad 2");
        counted(2).await;
        fs::copy(scene.file("log"), scene.file("log.1")).unwrap();
        fs::write(scene.file("log"), "bad 3\n").unwrap();
        counted(3).await;
        assert_eq!(lines_lost(&agent).await, 1.0, "a line may have come between the copy and the truncation");
        agent.kill();
        fs::remove_file(scene.file("log.1")).unwrap();
        restart(&scene, &mut agent).await;
        assert_eq!(scene.taint_history().await, [false]);
        append(&scene, "bad 4");
        scene.held().await;
    }
}

#[tokio::test]
async fn the_first_line_of_a_new_log_counts_where_there_are_no_birth_times() {
    let (scene, sandbox) =
        (Scene::new().await, Sandbox::start(&[], "mkdir ram; mount -t ramfs ram ram", "sleep 1d").await);
    let probes = |name| file_of(probe(&scene, json!({"from": sandbox.at(name)})));
    let launch = scene.launch().program(sandbox.beside(&binary("node-readiness-agent")));
    let agent = launch.probes(probes("ram/new")).start().await;
    shows(&scene, "Unknown", "does not exist").await;
    sandbox.sh("echo bad at first >ram/first; mv ram/first ram/new; echo bad before >ram/there").await.ok();
    shows(&scene, "False", "bad at first").await;
    agent.write_probes(probes("ram/there"));
    shows(&scene, "False", "bad before").await;
}

#[tokio::test]
async fn a_deleted_log_is_read_to_its_end_and_let_go() {
    let scene = Scene::new().await;
    let mut agent = start(&scene, json!({})).await;
    let mut writer = fs::File::options().append(true).open(scene.file("log")).unwrap();
    agent.signal(Signal::STOP);
    writeln!(writer, "bad at last").unwrap();
    fs::remove_file(scene.file("log")).unwrap();
    agent.signal(Signal::CONT);
    shows(&scene, "False", "bad at last").await;
    let open = async || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().flatten();
        Vec::from_iter(
            descriptors.filter_map(|it| Some(fs::read_link(it.path()).ok()?.display().to_string())),
        )
    };
    eventually("the log to be closed", open, |files| !files.iter().any(|it| it.ends_with("/log (deleted)")))
        .await;
    assert_eq!(lines_lost(&agent).await, 0.0);
}
