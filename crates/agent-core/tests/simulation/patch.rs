//! The two kinds of patch, as the API server applies them to a Node's JSON.

use serde_json::Value;

/// A strategic merge patch. Of a Node's lists only the conditions are merged; the others are replaced.
pub fn merge(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *target = patch };
    if !target.is_object() {
        *target = Value::Object(Default::default());
    }
    let target = target.as_object_mut().unwrap();
    for (name, value) in fields {
        match value {
            Value::Null => drop(target.remove(&name)),
            Value::Array(entries) if name == "conditions" => {
                let list = target.entry(name).or_insert(Value::Array(Vec::new()));
                merge_by_type(list.as_array_mut().unwrap(), entries);
            }
            value => merge(target.entry(name).or_insert(Value::Null), value),
        }
    }
}

/// A deletion takes every entry of its type, and a merge changes only the first.
fn merge_by_type(list: &mut Vec<Value>, mut entries: Vec<Value>) {
    for deletion in entries.extract_if(.., |entry| entry["$patch"] == "delete") {
        list.retain(|entry| entry["type"] != deletion["type"]);
    }
    for entry in entries {
        let index = list.iter().position(|old| old["type"] == entry["type"]).unwrap_or_else(|| {
            list.push(Value::Null);
            list.len() - 1
        });
        merge(&mut list[index], entry);
    }
}

/// A JSON patch. Returns `false` if one of its tests fails, or a part of a list that it names is gone.
pub fn apply(node: &mut Value, operations: &Value) -> bool {
    operations.as_array().unwrap().iter().all(|operation| {
        let (kind, path) = (operation["op"].as_str().unwrap(), operation["path"].as_str().unwrap());
        let (parents, last) = path.rsplit_once('/').unwrap();
        let parent = parents.split('/').skip(1).try_fold(&mut *node, child);
        match (kind, parent) {
            // A member that is missing equals null, unless its parent is missing too.
            ("test", Some(parent)) => {
                let is_map = parent.is_object();
                let found = child(parent, last);
                return found.map_or(is_map && operation["value"].is_null(), |it| *it == operation["value"]);
            }
            (_, None) => return false,
            ("add", Some(Value::Array(list))) if last == "-" => list.push(operation["value"].clone()),
            ("add", Some(Value::Object(map))) => drop(map.insert(unescape(last), operation["value"].clone())),
            ("remove", Some(Value::Array(list))) => match last.parse().unwrap() {
                index if index < list.len() => drop(list.remove(index)),
                _ => return false,
            },
            ("remove", Some(Value::Object(map))) => drop(map.remove(&unescape(last)).expect(path)),
            _ => panic!("the API server cannot apply {operation}"),
        }
        true
    })
}

fn child<'a>(parent: &'a mut Value, step: &str) -> Option<&'a mut Value> {
    match parent.as_array().map(Vec::len) {
        Some(length) if step == "-1" => parent.get_mut(length.checked_sub(1)?),
        Some(_) => parent.get_mut(step.parse::<usize>().unwrap()),
        None if step.contains('~') => parent.get_mut(unescape(step)),
        None => parent.get_mut(step),
    }
}

fn unescape(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}
