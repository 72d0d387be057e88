use std::io;
use std::path::Path;

use futures_util::future::BoxFuture;
use probe_config::kinds::usage::{Percent, Table, Usage};
use rules::duration::Human;
use rustix::io::Errno;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::root::{Host, is_absent};
use crate::probes::host::timeouts;
use crate::probes::outcome::{Outcome, Problem};

/// The cgroup of all pods, under either version of cgroups and either of kubelet's drivers.
const ALL_PODS: [&str; 4] = [
    "/sys/fs/cgroup/kubepods.slice",
    "/sys/fs/cgroup/kubepods",
    "/sys/fs/cgroup/pids/kubepods.slice",
    "/sys/fs/cgroup/pids/kubepods",
];

/// How much is used of one limit.
struct Level {
    used: u64,
    limit: u64,
    /// Where the limit is set.
    setting: &'static str,
}

impl Level {
    fn percent(&self) -> f64 {
        self.used as f64 * 100.0 / self.limit as f64
    }
}

impl Local for Usage {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(cx.check_on_host(self, check))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown("the kernel", limit)
    }
}

fn check(usage: &Usage, host: &Host) -> Outcome {
    let (things, levels) = match usage.of {
        Table::Pids => ("PIDs", pids(host)?),
        Table::Files => ("open files", files(host)?),
        Table::Conntrack => ("conntrack entries", conntrack(host)?),
    };
    let limited = levels.iter().filter(|level| level.limit > 0);
    let Some(level) = limited.max_by(|a, b| a.percent().total_cmp(&b.percent())) else {
        return Ok(format!("nothing limits {things}"));
    };
    let (Level { used, limit, setting }, Percent(most)) = (level, usage.at_most);
    let seen = format!("{used} of {limit} {things} ({setting}) are in use");
    match level.percent() > most {
        true => Err(Problem::fail("NearLimit", format!("{seen}, which is above {most}%"))),
        false => Ok(seen),
    }
}

fn pids(host: &Host) -> Result<Vec<Level>, Problem> {
    // As in `0.20 0.18 0.12 1/80 11206`, where 80 threads exist.
    let used = required(host, "/proc/loadavg", 4)?;
    let of = |path, setting| required(host, path, 0).map(|limit| Level { used, limit, setting });
    let of_pods = |folder| {
        let read = |file| number(host, &format!("{folder}/{file}"), 0).ok();
        Some(Level { limit: read("pids.max")?, used: read("pids.current")?, setting: "pids.max of kubepods" })
    };
    let mut levels = vec![
        of("/proc/sys/kernel/pid_max", "kernel.pid_max")?,
        of("/proc/sys/kernel/threads-max", "kernel.threads-max")?,
    ];
    levels.extend(ALL_PODS.into_iter().find_map(of_pods));
    Ok(levels)
}

fn files(host: &Host) -> Result<Vec<Level>, Problem> {
    let path = "/proc/sys/fs/file-nr";
    let read = |place| {
        number(host, path, place).map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::NFILE) => Problem::fail("NearLimit", "no more files can be opened (fs.file-max)"),
            _ => host.unreadable(path.as_ref(), &error),
        })
    };
    Ok(vec![Level { used: read(0)?, limit: read(2)?, setting: "fs.file-max" }])
}

/// The count is that of the reader's network namespace, which is the host's. A pod's own is counted apart.
fn conntrack(host: &Host) -> Result<Vec<Level>, Problem> {
    let path = "/proc/sys/net/netfilter/nf_conntrack_count";
    let used = match number(host, path, 0) {
        // The module is not loaded.
        Err(error) if is_absent(&error) && host.resolve("/proc/sys/net/core".as_ref()).is_ok() => {
            return Ok(Vec::new());
        }
        count => count.map_err(|error| host.unreadable(path.as_ref(), &error))?,
    };
    let limit = required(host, "/proc/sys/net/netfilter/nf_conntrack_max", 0)?;
    Ok(vec![Level { used, limit, setting: "net.netfilter.nf_conntrack_max" }])
}

fn required(host: &Host, path: &str, place: usize) -> Result<u64, Problem> {
    number(host, path, place).map_err(|error| host.unreadable(path.as_ref(), &error))
}

/// One of a file's words, which white space or `/` divides.
fn number(host: &Host, path: &str, place: usize) -> io::Result<u64> {
    let bytes = host.read(Path::new(path), 256)?;
    let text = String::from_utf8_lossy(&bytes);
    let word = text.split_whitespace().flat_map(|word| word.split('/')).nth(place);
    word.and_then(|word| word.parse().ok()).ok_or_else(|| io::Error::other("it lacks the number"))
}
