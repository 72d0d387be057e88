//! Nothing that a program writes to can stall it: not stderr, journald or systemd.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::SocketAddr,
    os::unix::net::UnixDatagram,
    path::{Path, PathBuf},
};

use harness::{Daemon, Run, binary, eventually, eventually_eq, http_get};
use rustix::fs::{Mode, OFlags, open};
use serde_json::{Value, json};

use super::NO_SETTLING;
use crate::{promises::Scene, shim::empty_cluster};

/// A shell script to launch in place of a program.
pub async fn script(scene: &Scene, text: String) -> PathBuf {
    let path = scene.file(&harness::unique("script"));
    // Written by a child: if this process had it open, so might another test's fork, and it could not run.
    let write = Run::new("sh").args(["-c", r#"cat > "$0" && chmod +x "$0""#]).arg(&path);
    write.stdin(format!("#!/bin/sh\n{text}\n")).await.ok();
    path
}

/// The start of a command line that runs a program with a `/run` of its own, and `folder` mounted at `place`.
pub fn with_mounted(folder: &Path, place: &str) -> String {
    let mounts = format!("mount -t tmpfs tmpfs /run && mkdir -p {place} && mount --bind {folder:?} {place}");
    format!(r#"exec unshare --map-root-user --mount sh -c '{mounts} && exec "$0" "$@"'"#)
}

/// A program's stderr, read only when the test says so.
struct Pipe {
    file: File,
    text: String,
}

impl Pipe {
    /// Also returns what to launch.
    async fn from(scene: &Scene, program: &str) -> (Self, PathBuf) {
        let path = scene.file("stderr");
        Run::new("mkfifo").arg(&path).await.ok();
        let file =
            open(&path, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).unwrap().into();
        let launcher = script(scene, format!(r#"exec {:?} "$@" 2>{path:?}"#, binary(program))).await;
        (Self { file, text: String::new() }, launcher)
    }

    async fn read_until(&mut self, what: &str, accept: impl Fn(&Value) -> bool) -> Value {
        let look = async || {
            let _would_block = self.file.read_to_string(&mut self.text);
            self.text.lines().filter_map(|line| serde_json::from_str(line).ok()).find(&accept)
        };
        eventually(what, look, Option::is_some).await.unwrap()
    }

    async fn address(&mut self) -> SocketAddr {
        let entry = self.read_until("the address", |entry| entry["address"].is_string()).await;
        entry["address"].as_str().unwrap().parse().unwrap()
    }

    fn fill(&mut self) {
        while self.file.write(b"\n").is_ok() {}
    }
}

async fn lost_entries(address: SocketAddr) -> u64 {
    let page = http_get(address, "/metrics").await.unwrap().1;
    let series = r#"node_readiness_log_entries_lost_total{sink="stderr"} "#;
    page.lines().find_map(|line| line.strip_prefix(series)).unwrap().parse().unwrap()
}

async fn stops_in_good_order(daemon: &mut Daemon) {
    assert_eq!(daemon.terminate().await.code(), Some(0));
}

#[tokio::test]
async fn with_stderr_full_the_agent_holds_answers_counts_what_is_lost_and_stops() {
    let scene = Scene::new().await;
    let (mut stderr, launcher) = Pipe::from(&scene, "node-readiness-agent").await;
    let flag = scene.file("flag");
    let probe =
        |n| json!({"condition": format!("example.com/P{n}"), "file": {"path": flag}, "failureThreshold": 1});
    // Each logs only about ten changes before it is damped.
    let probes = json!({"probes": Vec::from_iter((0..400).map(probe))});
    let mut agent = scene.launch().program(launcher).probes(probes).args(NO_SETTLING).spawn().await;
    let address = stderr.address().await;
    stderr.fill();
    scene.add_rule(json!({})).await;
    scene.held().await;
    assert_eq!(http_get(address, "/healthz").await.unwrap().0, 200);

    let flap = async || {
        fs::remove_file(&flag).or_else(|_| fs::write(&flag, "")).unwrap();
        lost_entries(address).await
    };
    let lost = eventually("the queue to overflow", flap, |lost| *lost > 0).await;
    let report = stderr.read_until("the loss", |entry| entry["reason"] == "LogEntriesLost").await;
    let reported: u64 = report["message"].as_str().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    assert!((lost..=lost_entries(address).await).contains(&reported), "{report}");

    stderr.fill();
    stops_in_good_order(&mut agent).await;
}

#[tokio::test]
async fn with_stderr_full_the_shim_writes_answers_and_stops() {
    let (cluster, _turn) = empty_cluster().await;
    let scene = Scene::on(cluster, false).await;
    let (mut stderr, launcher) = Pipe::from(&scene, "node-readiness-shim").await;
    let mut shim = scene.shim().program(launcher).spawn().await;
    let address = stderr.address().await;
    stderr.fill();
    // It logs its write of the ConfigMap.
    scene.add_rule(json!({})).await;
    crate::shim::summary_becomes(&scene, &scene.name, [1, 0, 1, 0, 1]).await;
    assert_eq!(lost_entries(address).await, 0);
    stops_in_good_order(&mut shim).await;
}

/// A socket whose reader has stopped.
fn full_socket(path: &Path) -> UnixDatagram {
    let socket = UnixDatagram::bind(path).unwrap();
    socket.set_nonblocking(true).unwrap();
    // Each sender has a limit of its own too, so it is full only when a new one is refused.
    let is_taken = || {
        let sender = UnixDatagram::unbound().unwrap();
        sender.set_nonblocking(true).unwrap();
        sender.send_to(b"", path).is_ok()
    };
    while is_taken() {}
    socket
}

async fn receives(socket: &UnixDatagram, text: &str) {
    let mut buffer = [0; 8192];
    let look = async || {
        let mut next = || {
            socket.recv(&mut buffer).ok().map(|size| String::from_utf8_lossy(&buffer[..size]).contains(text))
        };
        std::iter::from_fn(&mut next).any(|found| found)
    };
    eventually_eq(&format!("the arrival of {text}"), look, true).await;
}

#[tokio::test]
async fn a_stopped_journald_and_systemd_cost_neither_a_hold_nor_stderr_and_catch_up_later() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let (folder, notify) = (harness::scratch(), scene.file("notify"));
    let (journald, systemd) = (full_socket(&folder.path().join("socket")), full_socket(&notify));
    let (inside, program) =
        (with_mounted(folder.path(), "/run/systemd/journal"), binary("node-readiness-agent"));
    let launcher =
        script(&scene, format!("export NOTIFY_SOCKET={notify:?}\n{inside} {program:?} \"$@\"")).await;
    let mut agent = scene.launch().program(launcher).args(["--log", "auto"]).args(NO_SETTLING).spawn().await;
    scene.held().await;
    eventually("the hold on stderr", async || agent.log(), |log| log.contains("decision=hold")).await;

    // More changes of status than are queued for systemd.
    for _ in 0..20 {
        scene.report("True").await;
        scene.released().await;
        scene.report("False").await;
        scene.held().await;
    }
    receives(&systemd, "READY=1").await;
    receives(&journald, "DECISION").await;
    stops_in_good_order(&mut agent).await;
}
