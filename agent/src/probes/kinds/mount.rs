use std::io::ErrorKind;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::probes::host::Host;
use crate::probes::mount_table::MountTable;
use crate::probes::outcome::{Outcome, Problem, cause};
use crate::probes::values::{HostPath, Name};

/// Passes when a path is a mount point.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Mount {
    /// The mount point.
    pub path: HostPath,
    /// The type of file system that it must be, as `findmnt` shows it.
    #[serde(rename = "type")]
    fs_type: Option<Name>,
    /// It must be mounted read-write.
    #[serde(default)]
    writable: bool,
}

impl Mount {
    pub fn look(&self, host: &Host) -> Outcome {
        let path = &self.path;
        // Touching it sets off an automount, and shows up a server that has gone.
        let touched = host.resolve(path).and_then(|point| {
            rustix::fs::statfs(host.local(&point))?;
            Ok(point)
        });
        // The table can vouch for a path that the agent cannot reach.
        let point = touched.as_deref().unwrap_or(path);
        let table = MountTable::of_host(host)?;
        let mount = table.containing(point).filter(|mount| mount.point == point && mount.fs_type != "autofs");
        let mount = match (mount, &touched) {
            (None, Ok(_)) => return Err(Problem::fail("NotMounted", format!("{path} is not a mount point"))),
            (None, Err(error)) => return Err(host.problem(path, error)),
            (Some(_), Err(error))
                if !matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) =>
            {
                return Err(Problem::fail(
                    "Broken",
                    format!("{path} is mounted but unusable: {}", cause(error)),
                ));
            }
            (Some(mount), _) => mount,
        };
        let mounted = format!("{path} is mounted as {}", mount.fs_type);
        match &self.fs_type {
            Some(wanted) if !is_type(&mount.fs_type, &wanted.0) => {
                Err(Problem::fail("WrongType", format!("{mounted}, not {wanted}")))
            }
            _ if self.writable && !mount.writable => {
                Err(Problem::fail("ReadOnly", format!("{mounted}, but read-only")))
            }
            _ => Ok(mounted),
        }
    }
}

/// What fstab calls nfs, the kernel calls nfs4 once it has negotiated that version.
fn is_type(actual: &str, wanted: &str) -> bool {
    actual == wanted || (actual, wanted) == ("nfs4", "nfs")
}
