//! Finds monitors and their scripts wherever they are in a file: ConfigMaps, Helm values, or what wraps those.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use serde_json::Value;

use super::fields::Field;
use crate::manifest::{Document, Source};

/// A monitor in Helm values that are themselves a string, as in Argo CD's Application, is two deep.
const MAX_STRING_DEPTH: usize = 3;
/// The chart's values and the detector's flags that list the monitors to run.
const LIST_KEYS: [&str; 3] = ["log_monitors", "custom_plugin_monitors", "system_stats_monitor"];
const LIST_FLAGS: [&str; 5] = [
    "--config.system-log-monitor",
    "--config.custom-plugin-monitor",
    "--config.system-stats-monitor",
    "--system-log-monitors",
    "--custom-plugin-monitors",
];

#[derive(Default)]
pub struct Contents {
    pub monitors: Vec<Field>,
    /// Each with its file name.
    pub scripts: Vec<(String, String)>,
    /// The paths of the monitors that the detector is told to run.
    pub listed: BTreeSet<String>,
}

impl Contents {
    pub fn add(&mut self, source: &Source) -> Result<()> {
        self.search_text(source, "", 0)
    }

    fn search_text(&mut self, source: &Source, key: &str, depth: usize) -> Result<()> {
        let documents = source.documents().map_err(|finding| {
            let line = finding.line.map(|line| format!(":{line}")).unwrap_or_default();
            let key = if key.is_empty() { String::new() } else { format!("{key}: ") };
            let is_template = String::from_utf8_lossy(&source.bytes).contains("{{");
            let advice = if is_template { "; if this is a template, render it first" } else { "" };
            anyhow!("{}{line}: {key}{}{advice}", finding.file, finding.message)
        })?;
        documents.into_iter().try_for_each(|document| self.search(document, key, source, depth))
    }

    fn search(&mut self, document: Document, key: &str, source: &Source, depth: usize) -> Result<()> {
        match &document.value {
            value if is_monitor(value) => {
                self.monitors.push(Field { document, monitor: key.into(), path: String::new() });
            }
            Value::Object(fields) => {
                // kubectl keeps an older copy of the object in an annotation.
                for key in fields.keys().filter(|key| *key != "metadata") {
                    document.part(&[key]).map_or(Ok(()), |part| self.search(part, key, source, depth))?;
                }
            }
            Value::Array(_) => document.items().try_for_each(|item| self.search(item, key, source, depth))?,
            Value::String(text) if text.starts_with("#!") || key.ends_with(".sh") || key.ends_with(".py") => {
                self.scripts.push((key.into(), text.clone()));
            }
            Value::String(text) if depth < MAX_STRING_DEPTH && holds_monitors(text) => {
                self.search_text(&embedded(text, document.line(), source), key, depth + 1)?;
            }
            Value::String(text) if LIST_KEYS.contains(&key) => self.list(text),
            // The flags may be part of a shell's command line.
            Value::String(text) => (text.split_whitespace().filter_map(|word| word.split_once('=')))
                .filter(|(flag, _)| LIST_FLAGS.contains(flag))
                .for_each(|(_, paths)| self.list(paths)),
            _ => {}
        }
        Ok(())
    }

    fn list(&mut self, paths: &str) {
        let paths = paths.split(',').map(|path| path.trim_matches(['"', '\'', ' ', ';']));
        self.listed.extend(paths.filter(|path| !path.is_empty()).map(Into::into));
    }
}

/// Loose enough that a monitor with a mistake in it is reported, and not passed over.
fn is_monitor(value: &Value) -> bool {
    let has = |name| get(value, name).is_some();
    let mut rules = get(value, "rules").and_then(Value::as_array).into_iter().flatten();
    (get(value, "plugin").is_some_and(Value::is_string) && (has("rules") || has("conditions")))
        || rules.any(|rule| get(rule, "type").is_some_and(|it| it == "temporary" || it == "permanent"))
        || (has("invokeInterval")
            && ["cpu", "disk", "host", "memory", "net", "osFeature"].into_iter().any(has))
}

fn get<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// Whether a string is worth parsing. Other programs' files in the same manifest need not be valid YAML.
fn holds_monitors(text: &str) -> bool {
    let text = text.to_lowercase();
    let has = |word: &str| text.contains(word);
    let quotes = |word| has(&format!("\"{word}\""));
    has("custom_monitor_definitions:")
        || quotes("invokeinterval")
        || (quotes("plugin") && quotes("conditions"))
        || (quotes("rules") && ["plugin", "temporary", "permanent"].into_iter().any(quotes))
}

/// A string at this line of `outer`, as a file whose lines are those of `outer`.
fn embedded(text: &str, line: u64, outer: &Source) -> Source {
    let above = usize::try_from(line).unwrap_or_default().saturating_sub(1);
    let key_line = outer.bytes.split(|byte| *byte == b'\n').nth(above).unwrap_or_default();
    let text = match String::from_utf8_lossy(key_line).contains(" |") {
        true => format!("\n{text}"),
        // A quoted string's line breaks are not the file's, and JSON means the same without them.
        false if text.trim_start().starts_with('{') => text.replace(['\r', '\n'], " "),
        false => text.into(),
    };
    Source { name: outer.name.clone(), bytes: ("\n".repeat(above) + &text).into(), found: outer.found }
}
