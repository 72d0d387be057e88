use schemars::JsonSchema;
use serde::Deserialize;

use crate::probes::host::Host;
use crate::probes::mount_table::ensure_visible;
use crate::probes::outcome::{Outcome, Problem};
use crate::probes::values::{Amount, HostPath, Size};

/// Passes when the file system that holds a path has room.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Disk {
    /// Any path on the file system.
    pub path: HostPath,
    /// The space that must be free to ordinary users, such as 10Gi or 15%.
    min_free: Option<Amount>,
    /// The inodes that must be free, such as 100k or 5%.
    min_free_inodes: Option<Amount>,
}

impl Disk {
    pub fn validate(&self) -> Result<(), String> {
        self.min_free
            .or(self.min_free_inodes)
            .map(drop)
            .ok_or("give `minFree`, `minFreeInodes` or both".into())
    }

    pub fn look(&self, host: &Host) -> Outcome {
        let path = &self.path;
        ensure_visible(host, path)?;
        let stats = host.resolve(path).and_then(|found| Ok(rustix::fs::statvfs(host.local(&found))?));
        let stats = stats.map_err(|error| host.problem(path, &error))?;
        let [free, total] =
            [stats.f_bavail, stats.f_blocks].map(|blocks| blocks.saturating_mul(stats.f_frsize));

        let space = format!("{path} has {} of {} free", Size(free), Size(total));
        if let Some(needed) = self.min_free.filter(|needed| free < needed.of(total)) {
            return Err(Problem::fail("LowSpace", format!("{space}, and needs {needed}")));
        }
        // btrfs and others make inodes on demand, and report a total of 0.
        let (free, total) = (stats.f_favail, stats.f_files);
        match self.min_free_inodes.map(|needed| needed.of(total)).filter(|&needed| total > 0 && free < needed)
        {
            Some(needed) => Err(Problem::fail(
                "LowInodes",
                format!("{path} has {free} of {total} inodes free, and needs {needed}"),
            )),
            None => Ok(space),
        }
    }
}
