//! The probe files of a running agent. A broken one fails alone: its last good text stays in use, and the others load.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::parse::LoadError;
use crate::probe::Probe;
use crate::set::ProbeSet;

/// A file's path and bytes.
pub type Text = (PathBuf, Arc<[u8]>);

/// The probes to run, and what is wrong with the files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loaded {
    pub probes: Vec<Arc<Probe>>,
    pub faults: Vec<LoadError>,
    /// A broken file has no last good text, so nobody knows which probes it should have.
    pub lacks_probes: bool,
}

impl FromIterator<Arc<Probe>> for Loaded {
    fn from_iter<I: IntoIterator<Item = Arc<Probe>>>(probes: I) -> Self {
        Self { probes: probes.into_iter().collect(), ..Self::default() }
    }
}

#[derive(Clone, Default)]
pub struct ProbeFiles {
    /// In the order in which they were last loaded.
    in_use: Vec<Text>,
}

impl ProbeFiles {
    /// Takes in the files as they are now. An error stands for a file or a folder that cannot be read.
    pub fn load(&mut self, found: &[Result<Text, LoadError>]) -> Loaded {
        let unreadable = found.iter().filter_map(|file| file.as_ref().err());
        let mut faults = BTreeMap::from_iter(unreadable.map(|error| (error.path.clone(), error.clone())));
        let texts = Vec::from_iter(found.iter().flatten());
        let mut attempt = Attempt::of(texts.iter().copied());
        // Where two files clash, the one that has just changed is at fault. So what was in use goes first, and any
        // file that does not fit in beside that falls back in turn.
        let mut is_settled = faults.is_empty() && attempt.refused.is_empty();
        let is_changed = |text: &&&Text| !self.in_use.contains(text);
        let changed = Vec::from_iter(texts.iter().filter(is_changed).copied());
        let is_among = |texts: &[&Text], path: &PathBuf| texts.iter().any(|(other, _)| other == path);
        attempt.refused.retain(|error| is_among(&changed, &error.path));
        while !is_settled {
            faults.extend(attempt.refused.drain(..).map(|error| (error.path.clone(), error)));
            let is_broken = |path: &PathBuf| path.ancestors().any(|path| faults.contains_key(path));
            let kept = self.in_use.iter().filter(|text| is_broken(&text.0) || texts.contains(text));
            attempt = Attempt::of(kept.chain(changed.iter().copied().filter(|(path, _)| !is_broken(path))));
            is_settled = attempt.refused.iter().all(|error| faults.contains_key(&error.path));
        }
        self.in_use = attempt.accepted;
        let has_last_good = |broken: &PathBuf| self.in_use.iter().any(|(path, _)| path.starts_with(broken));
        Loaded {
            probes: attempt.set.into_probes().into_iter().map(Arc::new).collect(),
            lacks_probes: !faults.keys().all(has_last_good),
            faults: faults.into_values().collect(),
        }
    }
}

#[derive(Default)]
struct Attempt {
    set: ProbeSet,
    accepted: Vec<Text>,
    refused: Vec<LoadError>,
}

impl Attempt {
    fn of<'a>(texts: impl Iterator<Item = &'a Text>) -> Self {
        let mut attempt = Self::default();
        for text @ (path, bytes) in texts {
            match attempt.set.add(path, bytes) {
                Ok(()) => attempt.accepted.push(text.clone()),
                Err(error) => attempt.refused.push(error),
            }
        }
        attempt
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `a=XY`, the file `a` has probes of `X` and `Y`. `!` is a typo, and `?` a file that cannot be read. Returns the
    /// conditions, the broken files, and `+` if probes are lacking.
    fn load(files: &mut ProbeFiles, folder: &str) -> String {
        let read = |file: &str| {
            let (path, names) = file.split_once('=').unwrap();
            let probes = names.chars().map(|name| format!("- {{condition: '{name}', file: {{path: /a}}}}\n"));
            let text = format!("probes:\n{}", String::from_iter(probes));
            (names != "?").then(|| (path.into(), text.as_bytes().into())).ok_or(LoadError::new(
                path.as_ref(),
                None,
                "",
            ))
        };
        let Loaded { probes, faults, lacks_probes } =
            files.load(&Vec::from_iter(folder.split(' ').map(read)));
        let mut names = Vec::from_iter(probes.iter().map(|probe| probe.name.as_str()));
        names.sort();
        let broken = String::from_iter(faults.iter().map(|fault| fault.path.to_str().unwrap()));
        format!("{} {broken}{}", names.concat(), if lacks_probes { "+" } else { "" })
    }

    fn play<const N: usize>(folders: [&str; N]) -> [String; N] {
        let mut files = ProbeFiles::default();
        folders.map(|folder| load(&mut files, folder))
    }

    #[test]
    fn at_the_start_the_other_files_load_and_nothing_of_a_broken_one_does() {
        assert_eq!(play(["a=X! b=Y c=ZY d=Z e=?"]), ["YZ ace+"]);
    }

    #[test]
    fn a_broken_edit_keeps_that_files_last_probes_while_other_edits_take_effect() {
        assert_eq!(
            play(["a=X b=Y", "a=W! b=Z", "a=? b=YZ", "a=W b=Y", "b=Y"]),
            ["XY ", "XZ a", "XYZ a", "WY ", "Y "]
        );
        assert_eq!(play(["d/a=X b=Y", "d=? b=Z"]), ["XY ", "XZ d"]);
    }

    #[test]
    fn of_two_files_that_clash_the_changed_one_is_broken() {
        assert_eq!(play(["a=X b=YZ", "a=XY b=YZ", "0=Z a=X b=YZ"]), ["XYZ ", "XYZ a", "XYZ 0+"]);
    }

    #[test]
    fn a_probe_moves_between_files_unless_its_old_file_is_broken() {
        assert_eq!(play(["a=W b=XY c=Z", "a=WX b=Y c=!"]), ["WXYZ ", "WXYZ c"]);
        assert_eq!(play(["a=W b=XY", "a=WX b=!", "a=WX b=Y"]), ["WXY ", "WXY ab", "WXY "]);
    }
}
