use std::io::ErrorKind;

use futures_util::future::BoxFuture;
use probe_config::kinds::mount::Mount;
use rules::duration::Human;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::mounts::{MountTable, path_problem};
use crate::probes::host::root::Host;
use crate::probes::host::{takes_writes, timeouts};
use crate::probes::outcome::{Outcome, Problem, cause};

impl Local for Mount {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(cx.check_on_host(self, check))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::hung(&self.path, limit)
    }
}

fn check(wanted: &Mount, host: &Host) -> Outcome {
    let path = &wanted.path;
    // Touching it sets off an automount, and shows up a server that has gone.
    let touched = host.resolve(path).and_then(|point| {
        rustix::fs::statfs(host.local(&point))?;
        Ok(point)
    });
    // The table can vouch for a path that the agent cannot reach.
    let point = touched.as_deref().unwrap_or(path);
    let table = MountTable::of_host(host)?;
    let may_be_parent = wanted.or_parent && touched.is_ok();
    let mount = table
        .containing(point)
        .filter(|mount| (may_be_parent || mount.point == point) && mount.fs_type != "autofs");
    let mount = match (mount, &touched) {
        (None, Ok(_)) => return Err(Problem::fail("NotMounted", format!("{path} is not a mount point"))),
        (None, Err(error)) => return Err(path_problem(host, path, error)),
        (Some(_), Err(error))
            if !matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) =>
        {
            return Err(Problem::fail("Broken", format!("{path} is mounted but unusable: {}", cause(error))));
        }
        (Some(mount), _) => mount,
    };
    let mounted = match mount.point == point {
        true => format!("{path} is mounted as {}", mount.fs_type),
        false => format!("{path} lies in {}, which is mounted as {}", mount.point.display(), mount.fs_type),
    };
    match &wanted.fs_type {
        Some(fs_type) if !is_type(&mount.fs_type, &fs_type.0) => {
            Err(Problem::fail("WrongType", format!("{mounted}, not {fs_type}")))
        }
        _ if wanted.writable && !mount.writable => {
            Err(Problem::fail("ReadOnly", format!("{mounted}, but read-only")))
        }
        _ if wanted.writable && takes_writes::has_stopped(host, mount, &host.local(point)) => {
            Err(Problem::fail("ReadOnly", format!("{mounted}, but has stopped taking writes after an error")))
        }
        _ => Ok(mounted),
    }
}

/// What fstab calls nfs, the kernel calls nfs4 once it has negotiated that version.
fn is_type(actual: &str, wanted: &str) -> bool {
    actual == wanted || (actual, wanted) == ("nfs4", "nfs")
}
