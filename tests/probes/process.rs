use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use harness::{Process, Run, eventually, unique};
use serde_json::json;

use crate::support::{Folder, check, check_isolated};

#[tokio::test]
async fn a_long_name_must_match_in_full_and_a_zombie_does_not_count() {
    let folder = Folder::new();
    let name = unique("a-long-scanner-name");
    symlink("/bin/sh", folder.at(&name)).unwrap();
    Run::new("mkfifo").arg(folder.at("never")).await.ok();
    let probe = || {
        check([
            json!({"process": {"name": name}}),
            json!({"process": {"commandLine": format!("{name} -c read .* --mode=strict$")}}),
            json!({"process": {"name": format!("{name}d")}}),
            json!({"process": {"name": name, "commandLine": "--mode=lax"}}),
        ])
    };
    probe().await[0].fails("NotRunning", &format!("no process named {name} runs"));

    let mut command = Command::new(folder.at(&name));
    command.args(["-c", "read _ <never", "--mode=strict"]).current_dir(folder.path());
    let mut scanner = Process::spawn("scanner", command).unwrap();
    let [by_name, by_line, longer, other_line] = probe().await;
    by_name.passes(&format!("runs as PID {}", scanner.pid()));
    by_line.passes("matching");
    longer.fails("NotRunning", "");
    other_line.fails("NotRunning", r#"and matching "--mode=lax""#);

    let stat = format!("/proc/{}/stat", scanner.pid());
    scanner.signal(harness::Signal::KILL);
    eventually("a zombie", async || fs::read_to_string(&stat).unwrap(), |stat| stat.contains(") Z")).await;
    check([json!({"process": {"name": name[..15]}})]).await[0].fails("NotRunning", "");
}

#[tokio::test]
async fn a_script_and_a_renamed_program_are_found_and_the_agent_never_finds_itself() {
    let folder = Folder::new();
    folder.write("a-script-with-a-long-name.sh", "#!/bin/sh\n: >started; sleep 600; :\n");
    folder.probes([
        json!({"process": {"name": "a-script-with-a-long-name.sh"}}),
        json!({"process": {"name": "sleep"}}),
        json!({"process": {"name": "sh", "commandLine": "MainThread"}}),
        json!({"process": {"name": "slee"}}),
        json!({"process": {"name": "node-readiness-agent"}}),
    ]);
    let script = "chmod +x a-*.sh; ./a-*.sh &
        sh -c 'printf MainThread >/proc/$$/comm; : >renamed; sleep 600; :' & sleep 600 &
        until [ -e started ] && [ -e renamed ] && grep -q sleep /proc/$!/comm; do sleep 0.02; done; check";
    let [script, short, renamed, prefix, itself] = check_isolated(&folder, script).await;
    script.passes("");
    short.passes("");
    renamed.passes("");
    prefix.fails("NotRunning", "");
    itself.fails("NotRunning", "");
}

#[tokio::test]
async fn it_sees_the_hosts_processes_from_a_container_and_could_not_tell_if_they_are_hidden() {
    let folder = Folder::new();
    folder.probes([json!({"process": {"name": "sleep"}})]);
    let script = r#"
        sleep 600 & until grep -q sleep /proc/$!/comm; do sleep 0.02; done
        mkdir -p host/proc empty; mount --rbind /proc host/proc
        unshare --pid --fork --mount-proc "$AGENT" check --probes probes.yaml -o json --host-root host
        check --host-root empty
        mount -o remount,hidepid=ptraceable /proc
        unshare --user "$AGENT" check --probes probes.yaml -o json || true"#;
    let [from_container, no_proc, hidden] = check_isolated(&folder, script).await;
    from_container.passes("named sleep");
    no_proc.cannot_tell("Obscured", "/proc");
    hidden.cannot_tell("Obscured", "hidepid");
}

/// Its main thread exits, and another goes on.
const HEADLESS: &str = "#include <pthread.h>
#include <unistd.h>
static void *serve(void *unused) { for (;;) pause(); }
int main(void) { pthread_t thread; pthread_create(&thread, 0, serve, 0); pthread_exit(0); }
";

#[tokio::test]
async fn a_daemon_whose_main_thread_has_exited_still_runs() {
    let (folder, name) = (Folder::new(), unique("a-long-daemon-name"));
    Run::new("cc")
        .arg(folder.write("daemon.c", HEADLESS))
        .args(["-pthread", "-o"])
        .arg(folder.at(&name))
        .await
        .ok();
    let mut command = Command::new(folder.at(&name));
    command.arg("--serve");
    let daemon = Process::spawn("daemon", command).unwrap();
    let stat = format!("/proc/{}/stat", daemon.pid());
    eventually("its exit", async || fs::read_to_string(&stat).unwrap(), |stat| stat.contains(") Z")).await;

    let [by_name, by_line] = check([
        json!({"process": {"name": name}}),
        json!({"process": {"commandLine": format!("{name} --serve$")}}),
    ])
    .await;
    by_name.passes(&format!("runs as PID {}", daemon.pid()));
    by_line.passes(&format!("runs as PID {}", daemon.pid()));
}
