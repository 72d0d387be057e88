//! Which fields of a probe may be left unquoted in Helm values. Helm rewrites what it takes for a number or a
//! boolean, so the chart refuses those where text belongs, and `lint` says so beforehand.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// For `number`, `boolean` and `null`, the fields that take one, such as `.http.status[]`.
pub type Fields = BTreeMap<String, BTreeSet<String>>;

pub fn fields() -> Fields {
    let (root, mut found) = (crate::schema(), Fields::new());
    collect(&root, &root["definitions"]["Probe"], "", &mut found);
    found
}

/// In a probe file some text may be left unquoted, and the schema lists all three types for it.
pub fn is_text(schema: &Value) -> bool {
    types(schema) == ["string"] || types(schema) == ["string", "number", "boolean"]
}

/// The places in `probe` that are text but not quoted, such as `.exec.command[1]`.
pub fn offences(probe: &Value, allowed: &Fields) -> Vec<String> {
    let (mut found, mut open) = (Vec::new(), vec![(probe, String::new(), String::new())]);
    while let Some((value, place, field)) = open.pop() {
        let kind = match value {
            Value::Object(fields) => {
                open.extend(
                    fields
                        .iter()
                        .map(|(key, inner)| (inner, format!("{place}.{key}"), format!("{field}.{key}"))),
                );
                continue;
            }
            Value::Array(items) => {
                let item = |(index, inner)| (inner, format!("{place}[{index}]"), format!("{field}[]"));
                open.extend(items.iter().enumerate().map(item));
                continue;
            }
            Value::String(_) => continue,
            Value::Number(_) => "number",
            Value::Bool(_) => "boolean",
            Value::Null => "null",
        };
        found.extend((!allowed.get(kind).is_some_and(|fields| fields.contains(&field))).then_some(place));
    }
    found
}

/// The JSON types that a schema allows by itself.
fn types(schema: &Value) -> Vec<&str> {
    let listed = schema["type"].as_array().into_iter().flatten();
    listed.chain([&schema["type"]]).filter_map(Value::as_str).collect()
}

fn collect(root: &Value, schema: &Value, field: &str, found: &mut Fields) {
    let is_scalar = |kind: &&str| !["string", "array", "object"].contains(kind);
    for kind in types(schema).into_iter().filter(is_scalar).filter(|_| !is_text(schema)) {
        found.entry(kind.replace("integer", "number")).or_default().insert(field.to_owned());
    }
    let referred = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    let choices = ["allOf", "anyOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    for same in choices.chain(referred) {
        collect(root, same, field, found);
    }
    for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
        collect(root, inner, &format!("{field}.{name}"), found);
    }
    if let Some(item) = schema.get("items") {
        collect(root, item, &format!("{field}[]"), found);
    }
}
