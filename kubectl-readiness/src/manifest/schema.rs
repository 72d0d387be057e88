//! A manifest's shape against the shipped CRD's schema, with strict field validation.
//!
//! The Rust types cannot do this: they must read whatever is stored, so they pass over unknown fields.

use std::sync::LazyLock;

use kube::Resource;
use rules::NodeReadinessRule;
use serde_json::{Map, Value, json};

/// The CRD's schema, with the fields that the API server knows by itself.
static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let mut schema = rules::api::crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
    schema["required"] = json!(["apiVersion", "kind", "metadata", "spec"]);
    let text = json!({"type": "string"});
    let texts = json!({"type": "object", "additionalProperties": text});
    let fields = &mut schema["properties"];
    fields["apiVersion"] = json!({"type": "string", "enum": [NodeReadinessRule::api_version(&())]});
    fields["kind"] = json!({"type": "string", "enum": [NodeReadinessRule::kind(&())]});
    fields["metadata"] = json!({"type": "object", "properties": {
        "name": text, "generateName": text, "namespace": text, "labels": texts, "annotations": texts,
        "finalizers": {"type": "array", "items": text},
        "uid": {}, "resourceVersion": {}, "generation": {}, "selfLink": {}, "ownerReferences": {}, "managedFields": {},
        "creationTimestamp": {}, "deletionTimestamp": {}, "deletionGracePeriodSeconds": {},
    }});
    keep_only_names(&mut fields["status"]);
    schema
});

/// The server drops a manifest's status unchecked, but only after looking for unknown fields.
fn keep_only_names(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, _| keyword == "properties" || keyword == "items");
    keywords.get_mut("items").into_iter().for_each(keep_only_names);
    let fields = keywords.get_mut("properties").and_then(Value::as_object_mut);
    fields.into_iter().flat_map(Map::values_mut).for_each(keep_only_names);
}

/// Each field that is wrong, and how. Fields that are null are dropped, as the server drops them.
pub fn check(manifest: &mut Value) -> Vec<(String, String)> {
    let mut found = Vec::new();
    walk(manifest, &SCHEMA, "", &mut found);
    found
}

fn walk(value: &mut Value, schema: &Value, path: &str, found: &mut Vec<(String, String)>) {
    // kubectl sends 3.0 as 3.
    if let Some(whole) = value.as_f64().filter(|number| value.is_f64() && number.fract() == 0.0) {
        *value = (whole as i64).into();
    }
    if let Some(message) = wrong_type(value, schema).or_else(|| wrong_value(value, schema, path)) {
        return found.push((path.to_owned(), message));
    }
    let below = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                walk(item, &schema["items"], &format!("{path}[{index}]"), found);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields.iter_mut() {
                match (
                    schema["properties"].get(name).or(schema.get("additionalProperties")),
                    &schema["properties"],
                ) {
                    (Some(_), _) if field.is_null() => {}
                    (Some(inner), _) => walk(field, inner, &below(name), found),
                    (None, Value::Object(known)) => found.push((below(name), unknown_field(name, known))),
                    (None, _) => {}
                }
            }
            fields.retain(|_, field| !field.is_null());
            let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let missing = required.filter(|name| !fields.contains_key(*name));
            found.extend(missing.map(|name| (below(name), "this field is required".to_owned())));
        }
        _ => {}
    }
}

fn wrong_type(value: &Value, schema: &Value) -> Option<String> {
    if schema["x-kubernetes-int-or-string"] == true {
        let fits = value.is_i64() || value.as_str().is_some_and(|text| text.ends_with('%'));
        return (!fits).then(|| "expected a whole number, without quotes, or a percentage".to_owned());
    }
    let (fits, expected) = match schema["type"].as_str()? {
        "string" if value.is_boolean() || value.is_number() => {
            let kind = if value.is_boolean() { "a boolean" } else { "a number" };
            let seconds = if value.is_number() { ", with a unit if it is a duration" } else { "" };
            return Some(format!("YAML reads this as {kind}; put it in quotes{seconds}"));
        }
        "string" => (value.is_string(), "a string"),
        "boolean" => (value.is_boolean(), "true or false, without quotes"),
        "integer" => (value.is_i64() || value.is_u64(), "a whole number, without quotes"),
        "array" => (value.is_array(), "a list"),
        _ => (value.is_object(), "a mapping"),
    };
    (!fits).then(|| format!("expected {expected}"))
}

/// `Spec::problems` has the other limits, with better words for them.
fn wrong_value(value: &Value, schema: &Value, path: &str) -> Option<String> {
    if let Some(allowed) = schema["enum"].as_array().filter(|allowed| !allowed.contains(value)) {
        let allowed: Vec<&str> = allowed.iter().filter_map(Value::as_str).collect();
        return Some(format!("{value} is not one of {}", allowed.join(", ")));
    }
    if let Some((least, _)) =
        schema["minimum"].as_f64().zip(value.as_f64()).filter(|(least, number)| number < least)
    {
        return Some(format!("use at least {least}"));
    }
    let text = value.as_str()?;
    if let Some(most) = schema["maxLength"].as_u64().filter(|most| text.chars().count() as u64 > *most) {
        return Some(format!("use at most {most} characters"));
    }
    let is_duration = path.starts_with("spec.")
        && [".holdAfter", ".releaseAfter", "].maxAge", ".after", ".per"]
            .iter()
            .any(|name| path.ends_with(name));
    rules::duration::parse(text)
        .err()
        .filter(|_| is_duration && !path.contains("Labels"))
        .map(|error| error.to_string())
}

fn unknown_field(name: &str, known: &Map<String, Value>) -> String {
    let likeness = |other: &&String| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    match known.keys().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|best| likeness(best) > 0.85)
    {
        Some(best) => format!("unknown field; did you mean {best}?"),
        None => {
            format!("unknown field; the fields here are {}", Vec::from_iter(known.keys().cloned()).join(", "))
        }
    }
}
