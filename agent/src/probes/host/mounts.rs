//! The kernel's mount tables. Everything here blocks.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::root::{Host, is_absent};
use crate::probes::outcome::Problem;

pub const HIDDEN_PROC_ADVICE: &str =
    "give the agent a view of the host's /proc without hidepid= or ProtectProc=";

pub struct MountTable(Vec<Mount>);

pub struct Mount {
    id: String,
    parent: String,
    device: String,
    source: PathBuf,
    /// The folder of the file system that shows at `point`.
    subtree: PathBuf,
    pub point: PathBuf,
    pub fs_type: String,
    pub writable: bool,
}

impl MountTable {
    /// The table as the host has it. A sandbox's own has extra entries, and calls writable mounts read-only.
    pub fn of_host(host: &Host) -> Result<Self, Problem> {
        let path = Path::new(if host.is_sandboxed() { "/proc/1/mountinfo" } else { "/proc/self/mountinfo" });
        Self::read(&host.local(path)).map_err(|_| {
            let message = format!("cannot read {}; {HIDDEN_PROC_ADVICE}", path.display());
            Problem::unknown("Obscured", message)
        })
    }

    fn read(path: &Path) -> io::Result<Self> {
        fs::read(path).map(|bytes| Self::parse(&bytes))
    }

    fn parse(mountinfo: &[u8]) -> Self {
        Self(mountinfo.split(|&byte| byte == b'\n').filter_map(Mount::parse).collect())
    }

    /// Whether a pod has a volume whose server can go away, and then keeps every caller waiting.
    pub fn has_remote_volume(&self) -> bool {
        const REMOTE: [&str; 12] = [
            "9p", "beegfs", "ceph", "cifs", "fuse", "gpfs", "lustre", "nfs", "nfs4", "smb3", "virtiofs",
            "wekafs",
        ];
        let is_remote = |kind: &str| REMOTE.contains(&kind.split('.').next().unwrap_or(kind));
        self.0.iter().any(|mount| is_remote(&mount.fs_type) && mount.point.iter().any(|part| part == "pods"))
    }

    pub fn has_source(&self, source: &Path) -> bool {
        self.0.iter().any(|mount| mount.source == source)
    }

    /// The mount that `path` lies in. Descends as the kernel does, so one that was mounted over is passed by.
    pub fn containing(&self, path: &Path) -> Option<&Mount> {
        let ids: HashSet<_> = self.0.iter().map(|mount| &mount.id).collect();
        let is_top = |mount: &Mount| mount.parent == mount.id || !ids.contains(&mount.parent);
        let mut above: Vec<_> = self.0.iter().filter(|mount| path.starts_with(&mount.point)).collect();
        above.sort_by_key(|mount| mount.point.as_os_str().len());
        let mut current = above.remove(above.iter().position(|mount| is_top(mount))?);
        while let Some(child) = above.iter().position(|mount| mount.parent == current.id) {
            current = above.remove(child);
        }
        Some(current)
    }
}

impl Mount {
    /// One line of mountinfo, as in proc(5).
    fn parse(line: &[u8]) -> Option<Self> {
        let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
        let [id, parent, device, subtree, point, options, rest @ ..] = &fields[..] else { return None };
        let separator = rest.iter().position(|field| *field == b"-")?;
        let [_, fs_type, source, fs_options, ..] = &rest[separator..] else { return None };
        let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
        let has_stopped = |option: &[u8]| matches!(option, b"ro" | b"emergency_ro" | b"shutdown");
        Some(Self {
            id: text(id),
            parent: text(parent),
            device: text(device),
            source: unescape(source),
            subtree: unescape(subtree),
            point: unescape(point),
            fs_type: text(fs_type),
            // After a disk error only the file system's own options turn read-only.
            writable: options.starts_with(b"rw") && !fs_options.split(|&byte| byte == b',').any(has_stopped),
        })
    }

    /// The kernel's name of its block device. Only the source tells if the device has vanished, and for Btrfs,
    /// which makes up a device number.
    pub fn device_name(&self, host: &Host) -> Option<String> {
        let by_number = fs::read_link(host.local(Path::new("/sys/dev/block")).join(&self.device)).ok();
        let by_source = || {
            let source = host.resolve(&self.source).unwrap_or_else(|_| self.source.clone());
            (source.parent()? == Path::new("/dev") && !source.ends_with("root")).then_some(source)
        };
        let device = by_number.or_else(|| self.is_on_a_device().then(by_source)?)?;
        Some(device.file_name()?.to_str()?.to_owned())
    }

    pub fn is_on_a_device(&self) -> bool {
        self.source.starts_with("/dev")
    }

    /// Where in the file system `path` lies.
    fn locate(&self, path: &Path) -> PathBuf {
        self.subtree.join(path.strip_prefix(&self.point).unwrap_or(path))
    }
}

/// The kernel writes a space in a path as `\040`.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let [byte, rest @ ..] = field {
        let octal = rest.get(..3).filter(|_| *byte == b'\\');
        let escaped = octal.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        path.push(escaped.unwrap_or(*byte));
        field = &rest[if escaped.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(path).into()
}

/// What an error on `path` means. Only a path that the host lacks too is a failure.
pub fn path_problem(host: &Host, path: &Path, error: &io::Error) -> Problem {
    if is_absent(error) {
        let missing = || Problem::fail("NotFound", format!("{} does not exist", path.display()));
        return ensure_visible(host, path).err().unwrap_or_else(missing);
    }
    host.unreadable(path, error)
}

/// Refuses to judge `path` if the sandbox shows something else there than the host has: a mount that did not
/// propagate, or the likes of `PrivateTmp=`.
pub fn ensure_visible(host: &Host, path: &Path) -> Result<(), Problem> {
    if !host.is_sandboxed() {
        return Ok(());
    }
    let Some(path) = path
        .ancestors()
        .find_map(|ancestor| Some(host.resolve(ancestor).ok()?.join(path.strip_prefix(ancestor).ok()?)))
    else {
        return Ok(());
    };
    let own = MountTable::read(Path::new("/proc/self/mountinfo"));
    let (Ok(hosts), Ok(own)) = (MountTable::of_host(host), own) else { return Ok(()) };
    let local = host.local(&path);
    let (Some(real), Some(seen)) = (hosts.containing(&path), own.containing(&local)) else { return Ok(()) };

    // A sandbox mounts these two afresh, with the same content.
    let kernels = real.fs_type == seen.fs_type && matches!(&*real.fs_type, "proc" | "sysfs");
    let same = real.device == seen.device && (host.is_mounted() || real.locate(&path) == seen.locate(&local));
    if kernels || same {
        return Ok(());
    }
    let cure = match host.is_mounted() {
        true => "mount the host root with mountPropagation: HostToContainer",
        false => "lift the setting that hides it with `systemctl edit node-readiness-agent`",
    };
    let path: PathBuf = path.components().collect();
    Err(Problem::unknown("Obscured", format!("the agent does not see the host's {}; {cure}", path.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_lies_in_the_mount_that_the_kernel_would_reach() {
        let table = MountTable::parse(
            b"21 30 0:5 / /proc rw - proc proc rw\n\
              30 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
              31 30 0:40 / /mnt/a/buried rw - tmpfs tmpfs rw\n\
              32 30 0:41 / /mnt/a rw shared:2 master:3 - tmpfs tmpfs rw\n\
              33 32 8:2 / /mnt/a rw - xfs /dev/sda2 ro,attr2\n\
              34 30 0:42 / /mnt/my\\040disk ro - nfs4 srv:/x rw\n\
              35 30 8:3 / /stopped rw - ext4 /dev/sda3 rw,errors=remount-ro,emergency_ro\n\
              36 30 8:4 / /working rw - ext4 /dev/sda4 rw,errors=remount-ro\n",
        );
        let at = |path: &str| {
            let mount = table.containing(Path::new(path)).unwrap();
            (mount.point.to_str().unwrap(), &*mount.fs_type, mount.writable)
        };
        assert_eq!([at("/stopped").2, at("/working").2], [false, true]);
        assert_eq!(at("/proc/1"), ("/proc", "proc", true));
        assert_eq!(at("/mnt/ab"), ("/", "ext4", true));
        assert_eq!(at("/mnt/a/buried"), ("/mnt/a", "xfs", false));
        assert_eq!(at("/mnt/my disk"), ("/mnt/my disk", "nfs4", false));
    }
}
