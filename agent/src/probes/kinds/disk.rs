use futures_util::future::BoxFuture;
use probe_config::kinds::disk::Disk;
use probe_config::values::Size;
use rules::duration::Human;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::mounts::{ensure_visible, path_problem};
use crate::probes::host::root::Host;
use crate::probes::host::timeouts;
use crate::probes::outcome::{Outcome, Problem};

impl Local for Disk {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(cx.check_on_host(self, check))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::hung(&self.path, limit)
    }
}

fn check(disk: &Disk, host: &Host) -> Outcome {
    let path = &disk.path;
    ensure_visible(host, path)?;
    let stats = host.resolve(path).and_then(|found| Ok(rustix::fs::statvfs(host.local(&found))?));
    let stats = stats.map_err(|error| path_problem(host, path, &error))?;
    let [free, total] = [stats.f_bavail, stats.f_blocks].map(|blocks| blocks.saturating_mul(stats.f_frsize));

    let space = format!("{path} has {} of {} free", Size(free), Size(total));
    if let Some(needed) = disk.min_free.filter(|needed| free < needed.of(total)) {
        return Err(Problem::fail("LowSpace", format!("{space}, and needs {needed}")));
    }
    // btrfs and others make inodes on demand, and report a total of 0.
    let (free, total) = (stats.f_favail, stats.f_files);
    match disk.min_free_inodes.map(|needed| needed.of(total)).filter(|&needed| total > 0 && free < needed) {
        Some(needed) => Err(Problem::fail(
            "LowInodes",
            format!("{path} has {free} of {total} inodes free, and needs {needed}"),
        )),
        None => Ok(space),
    }
}
