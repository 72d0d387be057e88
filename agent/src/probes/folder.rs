//! Finds and reads the probe files. Everything here blocks.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::host::read_regular;
use super::outcome::cause;
use super::parse::{LoadError, parse};
use super::spec::Probe;

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_FILES: usize = 1000;
const MAX_PROBES: usize = 1000;

/// The probes of a file, or of a folder's files in the order of their names. `path` must exist.
pub fn load(path: &Path) -> Result<Vec<Probe>, LoadError> {
    let mut probes = Vec::new();
    let mut origins = HashMap::new();
    for file in &files(path)? {
        let bytes = read_regular(file, MAX_FILE_BYTES + 1).map_err(|error| unreadable(file, &error))?;
        if bytes.len() > MAX_FILE_BYTES {
            return Err(LoadError::new(file, None, "larger than the limit of 1Mi; split it"));
        }
        for (line, probe) in parse(file, &bytes)? {
            let refuse = |cause| Err(LoadError::new(file, Some(line), cause));
            let condition = &probe.condition;
            if let Some((file, line)) = origins.insert(condition.clone(), (file, line)) {
                let first = file.display();
                return refuse(format!(
                    "{condition} already has a probe at {first}:{line}; rename or remove one"
                ));
            }
            if probes.len() == MAX_PROBES {
                return refuse(format!("more than the limit of {MAX_PROBES} probes"));
            }
            probes.push(probe);
        }
    }
    Ok(probes)
}

/// Like `load`, but nothing at `path` means no probes.
pub fn load_if_present(path: &Path) -> Result<Vec<Probe>, LoadError> {
    if matches!(path.try_exists(), Ok(false)) { Ok(Vec::new()) } else { load(path) }
}

pub fn files(path: &Path) -> Result<Vec<PathBuf>, LoadError> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path).map_err(|error| unreadable(path, &error))? {
        let entry = entry.map_err(|error| unreadable(path, &error))?;
        if is_probe_file(&entry.file_name()) && !entry.path().is_dir() {
            files.push(entry.path());
        }
        if files.len() > MAX_FILES {
            return Err(LoadError::new(
                path,
                None,
                format!("more than the limit of {MAX_FILES} probe files"),
            ));
        }
    }
    files.sort();
    Ok(files)
}

/// What editors and package managers leave behind either is hidden or has another ending.
pub fn is_probe_file(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_lowercase();
    !name.starts_with(['.', '#']) && [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending))
}

fn unreadable(path: &Path, error: &io::Error) -> LoadError {
    LoadError::new(path, None, format!("cannot read it: {}", cause(error)))
}
