//! The host's file tree, wherever this process sees it. Everything here blocks.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::io::Errno;

use super::clock::uptime;
use super::handle::Handle;
use crate::probes::outcome::{Problem, cause};

/// The kernel's own limit.
const MAX_SYMLINKS: u32 = 40;

#[derive(Clone, Debug)]
pub struct Host {
    root: Arc<Path>,
}

impl Host {
    pub fn new(root: PathBuf) -> Self {
        Self { root: fs::canonicalize(&root).unwrap_or(root).into() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether the host is seen from a container.
    pub fn is_mounted(&self) -> bool {
        self.root() != Path::new("/")
    }

    /// Whether this process has a mount table of its own, in a pod or a hardened unit, so that PID 1's is
    /// the host's. A command typed into a shell trusts what the shell sees.
    pub fn is_sandboxed(&self) -> bool {
        self.is_mounted() || rustix::process::getppid().is_some_and(|parent| parent.is_init())
    }

    /// Where this process finds `path`, a host path that is free of symlinks.
    pub fn local(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Follows symlinks as the host would, to the host path of something that exists.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.resolve_noting(path, &mut |_, _| ())
    }

    /// Like `resolve`, and calls `note` with a local folder and a name before each lookup.
    ///
    /// Left to the kernel, an absolute link such as /var/run would lead out of the host root. `openat2`
    /// could prevent that, but needs Linux 5.6 and is refused under systemd's `RestrictSUIDSGID=`.
    pub fn resolve_noting(&self, path: &Path, note: &mut dyn FnMut(&Path, &OsStr)) -> io::Result<PathBuf> {
        if !self.root.is_dir() {
            return Err(io::Error::other(format!("the host root {} is not a folder", self.root.display())));
        }
        let (mut resolved, mut rest, mut links) = (PathBuf::from("/"), path.to_owned(), 0);
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { return Ok(resolved) };
            let mut tail = components.as_path().to_owned();
            match component {
                Component::RootDir => resolved = "/".into(),
                Component::ParentDir => drop(resolved.pop()),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    let folder = self.local(&resolved);
                    note(&folder, name);
                    match fs::read_link(folder.join(name)) {
                        Ok(_) if links == MAX_SYMLINKS => return Err(Errno::LOOP.into()),
                        Ok(target) => {
                            links += 1;
                            // Through this link /proc/mounts would be the sandbox's table.
                            let is_self = resolved == Path::new("/proc") && name == "self";
                            let use_init = is_self && self.is_sandboxed() && folder.join("1").exists();
                            tail = if use_init { Path::new("1") } else { &target }.join(tail);
                        }
                        Err(error) if error.kind() == ErrorKind::InvalidInput => resolved.push(name),
                        Err(error) => return Err(error),
                    }
                }
            }
            rest = tail;
        }
    }

    /// The first `limit` bytes of a host file.
    pub fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        read_regular(&self.local(&self.resolve(path)?), limit)
    }

    /// An error on `path` that leaves the question open.
    pub fn unreadable(&self, path: &Path, error: &io::Error) -> Problem {
        let path = path.display();
        match error.kind() {
            ErrorKind::PermissionDenied => self.denied(&format!("use {path}")),
            _ => Problem::unknown("Unreadable", format!("cannot read {path}: {}", cause(error))),
        }
    }

    /// The agent may not do `what`, and how to let it.
    pub fn denied(&self, what: &str) -> Problem {
        let cure = match (rustix::process::geteuid().is_root(), self.is_mounted()) {
            (false, true) => "set the chart value agent.hostAccess=true",
            (false, false) => "run the agent as root",
            (true, true) => "allow it in the pod's capabilities or the host's SELinux or AppArmor policy",
            (true, false) => "allow it with `systemctl edit node-readiness-agent`",
        };
        Problem::unknown("PermissionDenied", format!("no permission to {what}; {cure}"))
    }
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// It trusts the clock, for want of anything else that dates a file.
pub fn is_in_this_boot(time: SystemTime) -> bool {
    let age = SystemTime::now().duration_since(time).unwrap_or_default();
    age <= uptime()
}

/// The first `limit` bytes of a regular file.
pub fn read_regular(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    Handle::of(path)?.0.read(0, limit as u64)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn symlinks_never_lead_out_of_the_host_root() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        fs::create_dir_all(at("run/app")).unwrap();
        fs::create_dir(at("var")).unwrap();
        symlink("/run", at("var/run")).unwrap();
        symlink("../../../../run/app", at("var/up")).unwrap();
        symlink("/etc", at("var/outside")).unwrap();
        symlink("loop", at("loop")).unwrap();
        let host = Host::new(root.path().into());
        let resolve = |path: &str| host.resolve(Path::new(path));

        for path in ["/var/run/app", "/var/up", "/var/run/../run/./app/", "/../run/app"] {
            assert_eq!(resolve(path).unwrap(), Path::new("/run/app"), "{path}");
        }
        assert!(is_absent(&resolve("/var/outside").unwrap_err()));
        assert_eq!(Errno::from_io_error(&resolve("/loop").unwrap_err()), Some(Errno::LOOP));
    }
}
