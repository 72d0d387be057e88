//! Whether a file system that calls itself read-write has stopped taking writes. Everything here blocks.
//!
//! Nothing is written to one that shows no sign of trouble.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
use rustix::io::Errno;

use super::mounts::Mount;
use super::root::{Host, is_in_this_boot};

/// `local` is a path in `mount`, as this process sees it.
pub fn has_stopped(host: &Host, mount: &Mount, local: &Path) -> bool {
    // ext4 and XFS refuse even this once they are shut down, and it takes no right.
    if rustix::fs::getxattr(local, "security.node-readiness", &mut [0; 0][..]) == Err(Errno::IO) {
        return true;
    }
    // Before Linux 6.15 nothing in the mount table says that an error has stopped ext4.
    let Some(device) = mount.fs_type.starts_with("ext").then(|| mount.device_name(host)).flatten() else {
        return false;
    };
    let read = |path: String| fs::read_to_string(host.local(path.as_ref())).unwrap_or_default();
    let fact = |name: &str| read(format!("/sys/fs/ext4/{device}/{name}"));
    let last_error = fact("last_error_time").trim().parse().unwrap_or(0);
    if !is_in_this_boot(SystemTime::UNIX_EPOCH + Duration::from_secs(last_error)) {
        return false;
    }
    // A write comes last, because each one that fails adds to the kernel's log.
    let may_write =
        || rustix::fs::statvfs(local).is_ok_and(|it| !it.f_flag.contains(StatVfsMountFlags::RDONLY));
    let write = || rustix::fs::open(local, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
    read(format!("/proc/fs/ext4/{device}/options")).contains("errors=remount-ro")
        || fact("last_error_func").trim() == "ext4_journal_check_start"
        || may_write() && matches!(write(), Err(Errno::IO | Errno::ROFS))
}
