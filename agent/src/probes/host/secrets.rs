//! The one folder whose files a probe may send to a server or give to a command. Everything here blocks.
//!
//! It is in the agent's own file tree, where a pod has its Secret, and not under the host root.

use std::path::{Path, PathBuf};
use std::{fs, io};

use probe_config::secret::Secret;

use super::handle::Handle;
use crate::probes::outcome::{Problem, cause};

pub const DEFAULT_FOLDER: &str = "/etc/node-readiness/secrets";
const MAX_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub struct Secrets(pub PathBuf);

impl Secrets {
    /// Read for each run, to follow its rotation.
    pub fn value(&self, secret: &Secret) -> Result<String, Problem> {
        let path = self.0.join(secret.file.as_str());
        let text = self.read(&path).map_err(|error| {
            Problem::unknown("NoSecret", format!("cannot use {}: {}", path.display(), cause(&error)))
        })?;
        Ok(format!("{}{text}", secret.prefix))
    }

    fn read(&self, path: &Path) -> io::Result<String> {
        // A Secret's volume is made of links, so they are followed. The kernel then says where the file that it
        // found lies, which leaves no moment in which to swap a link.
        let (handle, _) = Handle::of(path)?;
        if !fs::read_link(handle.path())?.starts_with(fs::canonicalize(&self.0)?) {
            return Err(io::Error::other("it is a link that leads out of its folder"));
        }
        let bytes = handle.read(0, MAX_BYTES + 1)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(io::Error::other("it is larger than the limit of 64Ki"));
        }
        let text = str::from_utf8(&bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))?;
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(io::Error::other("it is empty")),
            text => Ok(text.into()),
        }
    }
}
