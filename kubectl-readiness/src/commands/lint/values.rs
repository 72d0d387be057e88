//! The chart's values, as far as they are about probes, merged as Helm merges them.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::manifest::Document;

/// Any of these at the top of a file makes it the chart's values rather than a probe file.
const CHART_VALUES: [&str; 14] = [
    "agent",
    "apiServer",
    "autoTolerate",
    "avoidVirtualNodes",
    "criticalPodQuota",
    "enabled",
    "fence",
    "flowControl",
    "global",
    "image",
    "monitoring",
    "openshift",
    "probeSets",
    "shim",
];

pub fn has_chart_keys(document: &Document) -> bool {
    CHART_VALUES.iter().any(|key| document.value.get(key).is_some())
}

/// Other charts have values too, and some call a field `probes`.
pub fn has_our_probes(document: &Document) -> bool {
    let is_probe = |item: &Value| item.get("condition").or(item.get("event")).is_some();
    let is_ours = |list: &Vec<Value>| list.is_empty() || list.iter().any(is_probe);
    let value = &document.value;
    value.get("probeSets").is_some()
        || value["presets"].is_array()
        || value["probes"].as_array().is_some_and(is_ours)
}

#[derive(Default)]
pub struct Values {
    /// By field: `probes`, `presets` or `probeSets.NAME`.
    pub lists: BTreeMap<String, Document>,
    pub replaced: Vec<Replaced>,
    /// `agent.notSecret`.
    pub not_secret: Vec<Value>,
}

pub struct Replaced {
    pub field: String,
    pub list: Document,
    /// The file and line of what took its place.
    pub by: String,
}

impl Values {
    /// Maps are merged, lists are replaced, and null deletes.
    pub fn merge(&mut self, later: &Document) {
        for field in ["probes", "presets"] {
            later.part(&[field]).into_iter().for_each(|list| self.replace(field.to_owned(), list));
        }
        if let Some(names) = later.value.pointer("/agent/notSecret") {
            self.not_secret = names.as_array().cloned().unwrap_or_default();
        }
        let Some(sets) = later.part(&["probeSets"]) else { return };
        match sets.value.as_object() {
            Some(names) => {
                let lists = names.keys().filter_map(|name| Some((name, sets.part(&[name])?)));
                lists.for_each(|(name, list)| self.replace(format!("probeSets.{name}"), list));
            }
            None => {
                let all = Vec::from_iter(
                    self.lists.keys().filter(|field| field.starts_with("probeSets.")).cloned(),
                );
                all.into_iter().for_each(|field| self.replace(field, sets.clone()));
                self.lists.insert("probeSets".to_owned(), sets);
            }
        }
    }

    fn replace(&mut self, field: String, list: Document) {
        let by = format!("{}:{}", list.file, list.line());
        self.replaced.extend(self.lists.insert(field.clone(), list).map(|list| Replaced { field, list, by }));
    }
}

/// A list from the values as a probe file, with each probe on the line where it was written.
pub fn probe_file(list: Option<&Document>, presets: &Value) -> String {
    let (mut text, mut line) = (format!(r#"{{"presets": {presets}, "probes": "#), 1);
    let mut go_to = |text: &mut String, document: &Document| {
        text.extend((line..document.line()).map(|_| '\n'));
        line = line.max(document.line());
    };
    match list {
        Some(list) if list.value.is_array() => {
            text.push('[');
            for probe in list.items() {
                go_to(&mut text, &probe);
                text += &format!("{},", probe.value);
            }
            text.push(']');
        }
        Some(other) => {
            go_to(&mut text, other);
            text += &other.value.to_string();
        }
        None => text += "null",
    }
    text + "}"
}
