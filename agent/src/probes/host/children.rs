//! Child processes: each in a process group of its own, none left running, none left a zombie.
//!
//! `tokio::process` is no use here. As PID 1 of its container the agent inherits orphans,
//! and reaping those takes the statuses of its own children along.

use std::collections::HashMap;
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process_group, wait, waitpid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::worker::{Task, lock};

type Running = Mutex<HashMap<Pid, watch::Sender<Option<WaitStatus>>>>;

#[derive(Default)]
pub struct Children {
    running: Arc<Running>,
    /// Started with the first child.
    reaper: Mutex<Option<Task>>,
}

impl Children {
    /// A child with a `lifeline` ends itself when that is closed. Any other is killed.
    pub fn spawn(&self, mut command: Command, lifeline: Option<PipeWriter>) -> io::Result<Child> {
        let mut reaper = lock(&self.reaper);
        if reaper.is_none() {
            let (mut exits, running) = (signal(SignalKind::child())?, self.running.clone());
            *reaper = Some(Task::spawn(async move {
                while exits.recv().await.is_some() {
                    reap(&running);
                }
            }));
        }
        let mut running = lock(&self.running);
        let pid = Pid::from_child(&command.process_group(0).spawn()?);
        let (report, status) = watch::channel(None);
        running.insert(pid, report);
        Ok(Child { pid, lifeline, exit: Exit(status) })
    }
}

fn reap(running: &Running) {
    let mut running = lock(running);
    let ended: Vec<_> = if getpid().is_init() {
        std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok()?).collect()
    } else {
        // Others in this process wait for children too, such as a kubeconfig's credential plugin.
        running.keys().filter_map(|&pid| waitpid(Some(pid), WaitOptions::NOHANG).ok()?).collect()
    };
    for (pid, status) in ended {
        if let Some(report) = running.remove(&pid) {
            report.send_replace(Some(status));
        }
    }
}

/// Dropping it ends the child.
pub struct Child {
    pid: Pid,
    lifeline: Option<PipeWriter>,
    pub exit: Exit,
}

impl Child {
    pub fn pid(&self) -> i32 {
        self.pid.as_raw_pid()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Once reaped, the number may be someone else's.
        if self.lifeline.is_none() && self.exit.0.borrow().is_none() {
            let _already_gone = kill_process_group(self.pid, Signal::KILL);
        }
    }
}

/// The end of a child, which can come long after SIGKILL if it is stuck in a driver.
#[derive(Clone)]
pub struct Exit(watch::Receiver<Option<WaitStatus>>);

impl Exit {
    pub async fn status(&mut self) -> Option<WaitStatus> {
        *self.0.wait_for(Option::is_some).await.ok()?
    }
}
