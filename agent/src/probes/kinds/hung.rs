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
use crate::probes::outcome::{Outcome, Problem};

/// How many more hung tasks the kernel will log.
const REPORTS_LEFT: &str = "/proc/sys/kernel/hung_task_warnings";
/// The pause between two looks at a blocked task doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LAST_PAUSE: Duration = Duration::from_secs(5);

/// A thread in uninterruptible sleep.
struct Blocked {
    name: String,
    folder: PathBuf,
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
    let (end, mut pause) = (Instant::now() + hung.duration.0, FIRST_PAUSE);
    while let Some(Blocked { name, .. }) = blocked.first() {
        if Instant::now() >= end {
            let message = format!("task {name} has been blocked for more than {}", Human(hung.duration.0));
            return Err(Problem::fail("TaskHung", message));
        }
        sleep_until(end.min(Instant::now() + pause)).await;
        pause = LAST_PAUSE.min(pause * 2);
        let look_again = move |_: &Host| {
            blocked.retain(|task| switches_if_blocked(&task.folder) == Some(task.switches));
            Ok(blocked)
        };
        blocked = cx.on_host(look_again).await?;
    }
    Ok("none of the node's own tasks hangs".into())
}

/// `None` if there is no need to look.
fn find_blocked(hung: &Hung, host: &Host) -> Result<Option<Vec<Blocked>>, Problem> {
    let are_used_up =
        || fs::read(host.local(Path::new(REPORTS_LEFT))).is_ok_and(|left| left.trim_ascii() == b"0");
    if hung.only_unreported && !are_used_up() {
        return Ok(None);
    }
    let (Regex(wanted), mut devices, mut blocked) = (&hung.tasks, None, Vec::new());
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
        let own = Vec::from_iter(tasks::threads(&process).filter_map(|folder| {
            let switches = switches_if_blocked(&folder)?;
            Some(Blocked { name: format!("{}:{}", printable(&name, 64), id(&folder)), folder, switches })
        }));
        if !own.is_empty()
            && ownership::is_node_process(host, &id(&process))
            && found
                .name(DEVICE_GROUP)
                .map_or_else(|| !may_wait_for_a_pod(host), |it| is_the_nodes(it.as_str()))
        {
            blocked.extend(own);
        }
    }
    Ok(Some(blocked))
}

/// kubelet and the runtime look into pods' volumes, and /proc shows their wait for a dead server as it does a hang.
fn may_wait_for_a_pod(host: &Host) -> bool {
    MountTable::of_host(host).is_ok_and(|table| table.has_remote_volume())
}

fn switches_if_blocked(task: &Path) -> Option<u64> {
    // `status` costs several times as much to read.
    tasks::state(task).filter(|state| *state == b'D')?;
    let status = fs::read(task.join("status")).ok()?;
    let count = |line: &str| line.split_once("voluntary_ctxt_switches:")?.1.trim().parse::<u64>().ok();
    Some(String::from_utf8_lossy(&status).lines().filter_map(count).sum())
}
