use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::BoxFuture;
use probe_config::expected::Regex;
use probe_config::kinds::hung::Hung;
use probe_config::matcher::DEVICE_GROUP;
use rules::duration::Human;
use rules::text::printable;
use tokio::time::{Instant, sleep_until};

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::mounts::MountTable;
use crate::probes::host::root::Host;
use crate::probes::host::{ownership, tasks};
use crate::probes::outcome::{Outcome, Problem, excerpt};

/// How many more hung tasks the kernel will log.
const REPORTS_LEFT: &str = "/proc/sys/kernel/hung_task_warnings";
/// The pause between two looks at a blocked task doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LAST_PAUSE: Duration = Duration::from_secs(5);

/// A thread in uninterruptible sleep, or stopped by a signal or a debugger.
struct Blocked {
    name: String,
    folder: PathBuf,
    is_stopped: bool,
    /// It may only be waiting for a pod's volume.
    is_excused: bool,
    /// How often it has left a CPU. As long as that stays the same, it has not run.
    switches: u64,
}

impl Local for Hung {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(run(self, cx))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        let message =
            format!("a task was still blocked after {limit}; give the probe a `timeout` longer than `for`");
        Problem::unknown("Timeout", message)
    }
}

/// A run lasts until each task that it found blocked has run. So it needs no memory of the last run, and an agent
/// that starts during a hang does not begin with a pass.
async fn run(hung: &Hung, cx: &mut Context) -> Outcome {
    let fields = hung.clone();
    let Some(mut blocked) = cx.on_host(move |host| find_blocked(&fields, host)).await? else {
        return Ok("the kernel has not run out of reports of hung tasks".into());
    };
    let excused = blocked.extract_if(.., |task| task.is_excused).last();
    let (end, mut pause) = (Instant::now() + hung.duration.0, FIRST_PAUSE);
    while !blocked.is_empty() {
        if Instant::now() >= end {
            return Err(Problem::fail("TaskHung", describe(&blocked, Human(hung.duration.0))));
        }
        sleep_until(end.min(Instant::now() + pause)).await;
        pause = LAST_PAUSE.min(pause * 2);
        let look_again = move |_: &Host| {
            blocked.retain(|task| look_at(&task.folder) == Some((task.is_stopped, task.switches)));
            Ok(blocked)
        };
        blocked = cx.on_host(look_again).await?;
    }
    Ok(match excused {
        Some(task) => format!("task {} is blocked, but may be waiting for a pod's network volume", task.name),
        None => "none of the node's own tasks hangs".into(),
    })
}

fn describe(tasks: &[Blocked], time: Human) -> String {
    let clause = |task: &Blocked| {
        let state = if task.is_stopped { "stopped" } else { "blocked" };
        format!("task {} has been {state} for more than {time}", task.name)
    };
    // A signal stops every thread of a process, and one of them says it all.
    let processes = tasks.chunk_by(|a, b| a.folder.parent() == b.folder.parent());
    Vec::from_iter(processes.filter_map(<[_]>::first).map(clause)).join("; ")
}

/// `None` if there is no need to look.
fn find_blocked(hung: &Hung, host: &Host) -> Result<Option<Vec<Blocked>>, Problem> {
    let are_used_up =
        || fs::read(host.local(Path::new(REPORTS_LEFT))).is_ok_and(|left| left.trim_ascii() == b"0");
    if hung.only_unreported && !are_used_up() {
        return Ok(None);
    }
    let (Regex(wanted), mut devices, mut blocked) = (&hung.tasks, None, Vec::new());
    let mut lacks_one = hung.must_run;
    let id = |folder: &Path| folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
    for process in tasks::processes(host)? {
        let name = fs::read(process.join("comm")).unwrap_or_default();
        let name = String::from_utf8_lossy(name.trim_ascii_end());
        let Some(found) = wanted.captures(&name) else { continue };
        let mut is_the_nodes =
            |device: &str| match devices.get_or_insert_with(|| ownership::node_devices(host)) {
                Some(names) => names.contains(device),
                None => ownership::looks_like_the_nodes(device),
            };
        let is_in_no_container = || ownership::is_node_process(host, &id(&process));
        lacks_one = lacks_one && !(tasks::live_task(&process).is_some() && is_in_no_container());
        let device = found.name(DEVICE_GROUP);
        let stuck = Vec::from_iter(tasks::threads(&process).filter_map(|it| Some((look_at(&it)?, it))));
        if stuck.is_empty() || !is_in_no_container() || device.is_some_and(|it| !is_the_nodes(it.as_str())) {
            continue;
        }
        let may_wait = device.is_none() && may_wait_for_a_pod(host);
        blocked.extend(stuck.into_iter().map(|((is_stopped, switches), folder)| {
            let name = format!("{}:{}", printable(&name, 64), id(&folder));
            Blocked { name, folder, is_stopped, is_excused: may_wait && !is_stopped, switches }
        }));
    }
    if lacks_one {
        let message = format!("the node runs no process whose name matches {}", excerpt(wanted.as_str()));
        return Err(Problem::fail("NotRunning", message));
    }
    Ok(Some(blocked))
}

/// kubelet and the runtime look into pods' volumes, and /proc shows their wait for a dead server as it does a hang.
/// `wchan` and `stack` would tell the two apart, but only to an agent with CAP_SYS_PTRACE or CAP_SYS_ADMIN.
fn may_wait_for_a_pod(host: &Host) -> bool {
    MountTable::of_host(host).is_ok_and(|table| table.has_remote_volume())
}

/// Whether it is stopped, and its count of switches. `None` unless it is blocked.
fn look_at(task: &Path) -> Option<(bool, u64)> {
    // `status` costs several times as much to read.
    let state = tasks::state(task).filter(|state| b"DTt".contains(state))?;
    let status = fs::read(task.join("status")).ok()?;
    let count = |line: &str| line.split_once("voluntary_ctxt_switches:")?.1.trim().parse::<u64>().ok();
    Some((state != b'D', String::from_utf8_lossy(&status).lines().filter_map(count).sum()))
}
