//! Finds and reads the probe files. Everything here blocks.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use probe_config::{LoadError, MAX_FILE_BYTES, Probe, ProbeSet, Text};

use crate::probes::host::root::read_regular;
use crate::probes::outcome::cause;

const MAX_FILES: usize = 1000;

/// The probes of a file, or of a folder's files in the order of their names. `path` must exist.
pub fn load(path: &Path) -> Result<Vec<Probe>, LoadError> {
    load_all(&[path.into()], |_| false)
}

/// Like `load`, for several paths. One that `may_be_missing`, and is, has no probes.
pub fn load_all(paths: &[PathBuf], may_be_missing: fn(&Path) -> bool) -> Result<Vec<Probe>, LoadError> {
    let add = |probes: ProbeSet, text: Result<Text, LoadError>| {
        text.and_then(|(file, bytes)| probes.with_file(&file, &bytes))
    };
    Ok(read_all(paths, may_be_missing).try_fold(ProbeSet::default(), add)?.into_probes())
}

/// Each file's bytes, or why it or its folder cannot be read.
pub fn read_all(
    paths: &[PathBuf],
    may_be_missing: fn(&Path) -> bool,
) -> impl Iterator<Item = Result<Text, LoadError>> {
    let present =
        paths.iter().filter(move |path| !(may_be_missing(path) && matches!(path.try_exists(), Ok(false))));
    let listed = present.flat_map(|path| match files(path) {
        Ok(files) => files.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    });
    let mut seen = HashSet::new();
    listed.filter(move |file| !file.as_ref().is_ok_and(|file| !seen.insert(file.clone()))).map(|file| {
        let file = file?;
        let bytes = read_regular(&file, MAX_FILE_BYTES + 1).map_err(|error| unreadable(&file, &error))?;
        Ok((file, bytes.into()))
    })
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
