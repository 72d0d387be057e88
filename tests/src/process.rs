//! Child processes and scratch folders that cannot outlive this process.

use std::fs::{self, File};
use std::io::PipeWriter;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::eventually;

/// Destructors do not run for statics or after SIGKILL, so a shell cleans up. It waits for the end of a
/// pipe that only this process can write to, then kills the process group that all our children join.
struct Janitor {
    group: i32,
    folder: PathBuf,
    _lifeline: PipeWriter,
}

static JANITOR: LazyLock<Janitor> =
    LazyLock::new(|| Janitor::hire().expect("cannot start the clean-up shell"));

impl Janitor {
    fn hire() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("node-readiness-").tempdir()?.keep();
        let (end, lifeline) = std::io::pipe()?;
        let shell = |script: &str| -> Result<Command> {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", script, "janitor"]).process_group(0);
            shell.stdin(end.try_clone()?).stdout(Stdio::null()).stderr(Stdio::null());
            Ok(shell)
        };
        // The first shell only keeps the group in being; the second stays outside it to survive the kill.
        let group = shell("read -r _")?.spawn()?.id();
        shell(r#"read -r _; kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#)?
            .arg(group.to_string())
            .arg(&folder)
            .spawn()?;
        Ok(Self { group: group.try_into()?, folder, _lifeline: lifeline })
    }
}

/// Makes the command's process die with this one.
pub(crate) fn tether(command: &mut Command) -> &mut Command {
    command.process_group(JANITOR.group)
}

/// An empty folder, removed on drop or at the latest when this process ends.
pub fn scratch() -> TempDir {
    tempfile::Builder::new().prefix("").tempdir_in(&JANITOR.folder).expect("cannot create a scratch folder")
}

/// A background process. Dropping it kills it; doing so in a panic prints the end of its log.
pub struct Process {
    name: String,
    command: Command,
    child: Child,
    log: PathBuf,
    /// Where the log of the current run begins.
    run_start: usize,
}

impl Process {
    /// Starts `command` with its stdout and stderr in a log file.
    pub fn spawn(name: &str, mut command: Command) -> Result<Self> {
        let log = JANITOR.folder.join(format!("{}.log", crate::unique("process")));
        let file = File::options().create(true).append(true).open(&log)?;
        tether(&mut command).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let child = command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?;
        Ok(Self { name: name.to_owned(), command, child, log, run_start: 0 })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed, in every run.
    pub fn log(&self) -> String {
        self.log_from(0)
    }

    /// What it has printed since it was last started.
    pub fn log_of_this_run(&self) -> String {
        self.log_from(self.run_start)
    }

    fn log_from(&self, offset: usize) -> String {
        let bytes = fs::read(&self.log).unwrap_or_default();
        String::from_utf8_lossy(bytes.get(offset..).unwrap_or_default()).into_owned()
    }

    pub(crate) fn log_tail(&self, count: usize) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "{} has already exited", self.name);
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for it to end by itself.
    pub async fn exited(&mut self) -> ExitStatus {
        let what = format!("{} to exit", self.name);
        eventually(&what, async || self.child.try_wait().unwrap(), Option::is_some).await.unwrap()
    }

    /// SIGTERM, then waits for the exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    /// SIGKILL; does nothing if it has already ended.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Runs the same command again, killing the last run if need be. The log carries on.
    pub fn respawn(&mut self) {
        self.kill();
        self.run_start = fs::read(&self.log).unwrap().len();
        self.child = self.command.spawn().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        // The control plane's logs are long and rarely to blame; `Cluster` shows them if it cannot start.
        if std::thread::panicking() && !self.name.starts_with("kube-") && self.name != "etcd" {
            eprintln!("---- log of {} ----\n{}", self.name, self.log_tail(60));
        }
    }
}
