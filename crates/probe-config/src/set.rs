//! The probes of several files, and the limits that span them.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use crate::order::circle;
use crate::parse::{LoadError, Parsed, parse};
use crate::presets::Preset;
use crate::probe::Probe;

pub const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_PROBES: usize = 1000;
/// The Node keeps the verdict and the history of each condition that has a probe with `once`.
pub const MAX_TESTS: usize = 16;
/// The agent's annotation names each condition twice, and all of a Node's annotations share 256 KiB.
const MAX_NAME_BYTES: usize = 48 << 10;

#[derive(Default)]
pub struct ProbeSet {
    probes: Vec<Probe>,
    presets: HashSet<Preset>,
    name_bytes: usize,
    /// The file and line of each probe.
    origins: Vec<(PathBuf, u64)>,
}

impl ProbeSet {
    /// Adds the probes in `bytes`. `file` only names them in errors.
    pub fn with_file(mut self, file: &Path, bytes: &[u8]) -> Result<Self, LoadError> {
        self.add(file, bytes).map(|()| self)
    }

    /// Adds all of the file, or nothing.
    pub(crate) fn add(&mut self, file: &Path, bytes: &[u8]) -> Result<(), LoadError> {
        let (count, presets, name_bytes) = (self.probes.len(), self.presets.clone(), self.name_bytes);
        self.add_until_a_fault(file, bytes).inspect_err(|_| {
            self.probes.truncate(count);
            self.origins.truncate(count);
            (self.presets, self.name_bytes) = (presets, name_bytes);
        })
    }

    fn add_until_a_fault(&mut self, file: &Path, bytes: &[u8]) -> Result<(), LoadError> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(LoadError::new(file, None, "larger than the limit of 1Mi; split it"));
        }
        let Parsed { mut probes, presets } = parse(file, bytes)?;
        for (line, preset) in presets {
            // Two teams' files may both ask for it.
            if self.presets.insert(preset) {
                let own = parse(preset.name().as_ref(), preset.text().as_bytes())?.probes;
                probes.extend(own.into_iter().map(|(_, probe)| (line, probe)));
            }
        }
        let first_in_file = self.probes.len();
        for (line, probe) in probes {
            let refuse = |cause| Err(LoadError::new(file, Some(line), cause));
            let mut earlier = self.probes.iter().enumerate();
            if let Some((index, _)) = earlier.find(|(index, it)| clashes(it, &probe, *index >= first_in_file))
            {
                let (condition, (first, line)) = (&probe.name, &self.origins[index]);
                let cure = match (&probe.node_selector, index >= first_in_file) {
                    (None, _) if self.probes[index].node_selector.is_none() => "; rename or remove one",
                    (_, true) => ", which always comes first; swap them, or remove one",
                    (_, false) => {
                        ", which may run on the same node; rename one, or narrow their nodeSelectors"
                    }
                };
                return refuse(format!(
                    "{condition} already has a probe at {}:{line}{cure}",
                    first.display()
                ));
            }
            if self.probes.len() == MAX_PROBES {
                return refuse(format!("more than the limit of {MAX_PROBES} probes"));
            }
            if let Some(circle) = circle(&probe, &self.probes) {
                let members = circle.join(" waits for ");
                return refuse(format!("`after` makes a circle, so none of it could start: {members}"));
            }
            let tests = || self.probes.iter().chain([&probe]).filter(|it| it.once).map(|it| &it.name);
            if probe.once && tests().collect::<HashSet<_>>().len() > MAX_TESTS {
                return refuse(format!("more than the limit of {MAX_TESTS} conditions with `once`"));
            }
            let is_new = |name: &&str| self.probes.iter().all(|it| it.condition() != Some(name));
            self.name_bytes += probe.condition().filter(is_new).map_or(0, str::len);
            if self.name_bytes > MAX_NAME_BYTES {
                return refuse(
                    "the conditions' names are together longer than the limit of 48Ki; shorten them".into(),
                );
            }
            self.probes.push(probe);
            self.origins.push((file.into(), line));
        }
        Ok(())
    }

    pub fn into_probes(self) -> Vec<Probe> {
        self.probes
    }
}

/// Within a file the order settles which of two probes runs. Between files nothing does.
fn clashes(earlier: &Probe, later: &Probe, in_one_file: bool) -> bool {
    if earlier.condition().is_none() || earlier.condition() != later.condition() {
        return false;
    }
    let [earlier, later] = [earlier, later].map(|probe| probe.node_selector.clone().unwrap_or_default());
    if !in_one_file {
        return earlier.overlaps(&later);
    }
    earlier.match_labels.iter().all(|(key, value)| later.match_labels.get(key) == Some(value))
        && earlier.match_expressions.iter().all(|test| later.match_expressions.contains(test))
}

/// The probes that run on a node with these labels: for each condition, the first that selects it. While the labels
/// are unknown, only those that run on every node.
pub fn for_node<'a, P: Borrow<Probe>>(
    probes: &'a [P],
    labels: Option<&'a BTreeMap<String, String>>,
) -> impl Iterator<Item = &'a P> {
    let mut settled = HashSet::new();
    probes.iter().filter(move |&probe| {
        let probe: &Probe = probe.borrow();
        let selects = probe.node_selector.as_ref().map_or(Some(true), |it| Some(it.matches(labels?)));
        selects != Some(false)
            && probe.condition().is_none_or(|name| settled.insert(name))
            && selects.is_some()
    })
}
