//! The host's /sys. Everything here blocks.
//!
//! Its links are all relative, so the kernel may follow them, which is much cheaper than [`Host::resolve`].

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, openat, readlinkat, statat};
use rustix::io::Errno;

use super::root::{Host, is_absent};
use crate::probes::outcome::Problem;

/// Paths are relative to /sys.
pub struct Sysfs<'a> {
    host: &'a Host,
    folder: OwnedFd,
}

impl<'a> Sysfs<'a> {
    /// An empty /sys is not a machine without devices.
    pub fn of(host: &'a Host) -> Result<Self, Problem> {
        let path = Path::new("/sys");
        let folder = rustix::fs::open(host.local(path), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        let sysfs = Self { host, folder: folder.map_err(|error| host.unreadable(path, &error.into()))? };
        match sysfs.list("")?.is_empty() {
            true => Err(Problem::unknown("Obscured", "/sys is empty; mount sysfs where the agent sees it")),
            false => Ok(sysfs),
        }
    }

    /// The names in a folder, in order. One that is absent has none.
    pub fn list(&self, folder: &str) -> Result<Vec<String>, Problem> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let entries = fs::read_dir(self.host.local(&Path::new("/sys").join(folder)));
        let mut names: Vec<_> = match entries.and_then(|entries| entries.map(name).collect()) {
            Err(error) if is_absent(&error) => Vec::new(),
            names => names.map_err(|error| self.unreadable(folder, &error))?,
        };
        names.sort();
        Ok(names)
    }

    /// `None` if there is no such attribute, or its device has just gone.
    pub fn read(&self, path: &str) -> Result<Option<String>, Problem> {
        // An attribute is at most a page, and comes whole.
        let mut page = [0; 4096];
        let file = openat(&self.folder, path, OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty());
        match file.map_err(io::Error::from).and_then(|file| File::from(file).read(&mut page)) {
            Ok(length) => Ok(Some(String::from_utf8_lossy(&page[..length]).trim().to_owned())),
            Err(error) if is_absent(&error) || Errno::from_io_error(&error) == Some(Errno::NODEV) => Ok(None),
            Err(error) => Err(self.unreadable(path, &error)),
        }
    }

    /// For an attribute that a healthy device may refuse with `EINVAL`.
    pub fn read_if_supported(&self, path: &str) -> Result<Option<String>, Problem> {
        match self.read(path) {
            Err(problem) if problem.reason != "PermissionDenied" => Ok(None),
            read => read,
        }
    }

    /// Likewise, and `None` for `N/A` too.
    pub fn number(&self, path: &str) -> Result<Option<u64>, Problem> {
        Ok(self.read_if_supported(path)?.and_then(|text| text.parse().ok()))
    }

    pub fn has(&self, path: &str) -> bool {
        statat(&self.folder, path, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// The last part of where a link leads.
    pub fn link_name(&self, path: &str) -> Option<String> {
        let target = readlinkat(&self.folder, path, Vec::new()).ok()?;
        target.to_str().ok()?.rsplit('/').next().map(Into::into)
    }

    /// The firmware's name for the machine, which some clouds set to the instance type.
    pub fn product(&self) -> Option<String> {
        let name = self.read("class/dmi/id/product_name").ok()??;
        Some(rules::text::printable(&name, 64)).filter(|name| !name.is_empty())
    }

    fn unreadable(&self, path: &str, error: &io::Error) -> Problem {
        self.host.unreadable(&Path::new("/sys").join(path), error)
    }
}
