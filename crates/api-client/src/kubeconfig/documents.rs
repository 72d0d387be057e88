//! Kubeconfig files as plain YAML. Only the entries in use are given types, so the others may hold anything.

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::unusable::Unusable;

/// Every other scalar in a cluster or a user is text.
const SWITCHES: [&str; 3] = ["disable-compression", "insecure-skip-tls-verify", "provideClusterInfo"];

/// In order: the first that has a setting or an entry wins.
pub struct Documents<'a>(Vec<(&'a Path, Value)>);

/// A cluster, user or context.
pub struct Entry<'a> {
    file: &'a Path,
    title: String,
    pub fields: Map<String, Value>,
}

impl<'a> Documents<'a> {
    pub fn read(files: &'a [PathBuf]) -> Result<Self, Unusable> {
        let any_exists = files.iter().any(|file| file.exists());
        let mut documents = Vec::new();
        for file in files.iter().filter(|file| !any_exists || file.exists()) {
            let name = file.display();
            let bytes = fs::read(file).map_err(|error| Unusable(format!("cannot read {name}: {error}")))?;
            let options =
                serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
            for document in serde_saphyr::read_with_options(&mut bytes.as_slice(), options) {
                let document: Option<Map<String, Value>> = document.map_err(|error| {
                    let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
                    Unusable(format!("{name}{line}: not a valid kubeconfig"))
                })?;
                documents
                    .extend(document.and_then(|fields| tidy("", fields.into())).map(|tidy| (&**file, tidy)));
            }
        }
        Ok(Self(documents))
    }

    pub fn current_context(&self) -> Option<&str> {
        self.0.iter().find_map(|(_, document)| document["current-context"].as_str())
    }

    pub fn entry(&self, kind: &str, name: &str) -> Option<Entry<'a>> {
        self.0.iter().find_map(|(file, document)| {
            let mut entries = document[format!("{kind}s")].as_array()?.iter();
            let entry = entries.find(|entry| entry["name"].as_str().unwrap_or_default() == name)?;
            let fields = entry[kind].as_object().cloned().unwrap_or_default();
            Some(Entry { file, title: format!("{kind} {name:?}"), fields })
        })
    }
}

/// `None` for what is null or empty, which Go cannot tell from absent. `key` is the field that `value` is under.
fn tidy(key: &str, value: Value) -> Option<Value> {
    let tidy = match (key, value) {
        (_, Value::Null) => return None,
        // Some other program's own data.
        ("extension", value) => return Some(value),
        (_, Value::Object(fields)) => {
            let kept =
                fields.into_iter().filter_map(|(key, value)| tidy(&key, value).map(|value| (key, value)));
            let mut fields = Map::from_iter(kept);
            match key {
                "env" => drop(fields.entry("value").or_insert("".into())),
                "extensions" if !fields.contains_key("name") || !fields.contains_key("extension") => {
                    return None;
                }
                _ => {}
            }
            fields.into()
        }
        // An empty argument is still an argument.
        ("args", Value::Array(items)) => {
            items.into_iter().map(|item| tidy("", item).unwrap_or("".into())).collect()
        }
        (_, Value::Array(items)) => items.into_iter().filter_map(|item| tidy(key, item)).collect(),
        (_, value) if value.is_string() || SWITCHES.contains(&key) => value,
        (_, scalar) => scalar.to_string().into(),
    };
    (![json!(""), json!([]), json!({})].contains(&tidy)).then_some(tidy)
}

impl Entry<'_> {
    pub fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    /// A relative path starts at the file that has it.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.file.parent().unwrap_or(self.file).join(path)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Unusable> {
        serde_json::from_value(self.fields.clone().into()).map_err(|_| {
            let is_wrong =
                |field: &&String| serde_json::from_value::<T>(json!({*field: self.fields[*field]})).is_err();
            self.fault(
                self.fields.keys().find(is_wrong).map_or("a field", String::as_str),
                "has the wrong form",
            )
        })
    }

    pub fn fault(&self, field: &str, cause: impl Display) -> Unusable {
        Unusable(format!("{}: {}: {field} {cause}", self.file.display(), self.title))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_empty_goes_unless_it_is_passed_to_a_program() {
        let user = json!({
            "token": "", "as-groups": [], "auth-provider": {"name": null, "config": {}}, "username": 7,
            "extensions": [{"name": "a", "extension": null}, {"name": "b", "extension": {"empty": "", "n": 1}}],
            "exec": {"args": ["", null, 1], "env": [null, {"name": "A", "value": ""}], "provideClusterInfo": true},
        });
        let expected = json!({
            "username": "7",
            "extensions": [{"name": "b", "extension": {"empty": "", "n": 1}}],
            "exec": {"args": ["", "", "1"], "env": [{"name": "A", "value": ""}], "provideClusterInfo": true},
        });
        assert_eq!(tidy("user", user), Some(expected));
    }
}
