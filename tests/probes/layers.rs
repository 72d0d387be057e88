//! The imports of `agent/src/probes` go one way.

use std::collections::BTreeMap;
use std::fs;

use harness::repo;

/// Each may use those before it.
const LAYERS: [&str; 5] = ["outcome", "host", "logs", "kinds", "engine"];

/// The code of each file in a layer, by module name, without comments and tests.
fn modules(layer: &str) -> BTreeMap<String, String> {
    let path = repo("agent/src/probes").join(layer);
    let files = match fs::read_dir(&path) {
        Ok(entries) => entries.map(|entry| entry.unwrap().path()).collect(),
        Err(_) => vec![path.with_extension("rs")],
    };
    let read = |file: std::path::PathBuf| {
        let text = fs::read_to_string(&file).unwrap();
        let code = text.lines().take_while(|line| *line != "mod tests {");
        let code = code.filter(|line| !line.trim_start().starts_with("//")).collect();
        (file.file_stem().unwrap().to_str().unwrap().to_owned(), code)
    };
    files.into_iter().map(read).collect()
}

#[test]
fn a_layer_uses_only_those_below_it() {
    assert_eq!(
        fs::read_dir(repo("agent/src/probes")).unwrap().count(),
        LAYERS.len() + 1,
        "a file has no layer"
    );
    for (height, layer) in LAYERS.iter().enumerate() {
        for (name, code) in modules(layer) {
            let way_out = if name == "mod" || name == *layer { "super::" } else { "super::super" };
            assert!(!code.contains(way_out), "{layer}/{name}: write {way_out} as crate::probes::LAYER");
            for path in code.split("crate::").skip(1) {
                let is_below = LAYERS[..height].iter().any(|it| path.starts_with(&format!("probes::{it}::")));
                assert!(is_below, "{layer}/{name} may not use crate::{}", path.split(';').next().unwrap());
            }
        }
    }
}

#[test]
fn the_files_of_a_layer_form_no_circle() {
    let uses = |code: &str, other: &str| {
        let mut statements = code.split("super::").skip(1).filter_map(|rest| rest.split(';').next());
        statements
            .any(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == other))
    };
    for layer in LAYERS {
        let mut left = modules(layer);
        while let Some((leaf, _)) = left.iter().find(|(_, code)| !left.keys().any(|other| uses(code, other)))
        {
            left.remove(&leaf.clone());
        }
        assert!(left.is_empty(), "{layer} has an import circle among {:?}", left.keys());
    }
}
