//! A write as a JSON patch, whose `test` operations stand in for the `resourceVersion`.

use std::collections::BTreeSet;

use rules::{
    NodeView,
    annotations::{Annotations, Changes},
    names::is_readiness_key,
    orders::{QuarantineEnd, Recheck},
    overrides::Override,
};
use serde_json::{Value, json};

use crate::{Change, Dependencies, Pin};

const ANNOTATIONS: &str = "/metadata/annotations";
const LABELS: &str = "/metadata/labels";
const TAINTS: &str = "/spec/taints";
const CONDITIONS: &str = "/status/conditions";

/// `node` is the Node's JSON, which agrees with `before` on all `dependencies`.
pub fn of(change: &Change, before: &NodeView, dependencies: &Dependencies, node: &Value) -> Value {
    let mut patch = Patch { node, tests: Vec::new(), edits: Vec::new() };
    patch.test_dependencies(dependencies);
    patch.annotate(change.annotations(before));
    match change {
        Change::Conditions(write) => {
            let goes = |name: &str| write.set.contains_key(name) || write.delete.contains(name);
            patch.edit_list(CONDITIONS, |entry| entry["type"].as_str().is_some_and(goes), write.entries());
        }
        Change::Taints(write) => {
            let removed = before.taints.iter().filter(|taint| !write.taints.contains(taint));
            let added = write.taints.iter().filter(|taint| !before.taints.contains(taint));
            let goes = |entry: &Value| {
                removed.clone().any(|taint| entry["key"] == taint.key && entry["effect"] == taint.effect)
            };
            patch.edit_list(TAINTS, goes, added.map(|taint| json!(taint)));
        }
    }
    patch.tests.into_iter().chain(patch.edits).collect()
}

struct Patch<'a> {
    node: &'a Value,
    tests: Vec<Value>,
    edits: Vec<Value>,
}

fn member(map: &str, key: &str) -> String {
    format!("{map}/{}", key.replace('~', "~0").replace('/', "~1"))
}

impl<'a> Patch<'a> {
    fn entries(&self, list: &str) -> &'a [Value] {
        self.node.pointer(list).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// To the API server, a test for null passes if the member is missing, but not if its parent is.
    fn test(&mut self, path: &str) {
        match path.rsplit_once('/') {
            Some((parent, _)) if self.node.pointer(parent).is_none() => self.test(parent),
            _ => self.tests.push(json!({"op": "test", "path": path, "value": self.node.pointer(path)})),
        }
    }

    fn test_dependencies(&mut self, Dependencies { cordon, labels, conditions }: &Dependencies) {
        self.test("/metadata/uid");
        if *cordon {
            self.test("/spec/unschedulable");
        }
        labels.iter().for_each(|key| self.test(&member(LABELS, key)));
        let annotations = self.node.pointer(ANNOTATIONS).and_then(Value::as_object).into_iter().flatten();
        let ours = annotations.map(|(key, _)| key.clone()).filter(|key| Annotations::is_ours(key));
        // A person may add these at any time.
        let orders = [Override::key(), Recheck::key(), QuarantineEnd::key()];
        for key in ours.chain(orders).collect::<BTreeSet<String>>() {
            self.test(&member(ANNOTATIONS, &key));
        }
        for (index, taint) in self.entries(TAINTS).iter().enumerate() {
            let key = taint["key"].as_str().unwrap_or_default();
            if is_readiness_key(key) || (*cordon && NodeView::marks_removal(key)) {
                self.test(&format!("{TAINTS}/{index}"));
            }
        }
        for (index, condition) in self.entries(CONDITIONS).iter().enumerate() {
            self.test(&format!("{CONDITIONS}/{index}/type"));
            match condition["type"].as_str().and_then(|name| conditions.get(name)) {
                Some(Pin::Status) => self.test(&format!("{CONDITIONS}/{index}/status")),
                Some(Pin::Whole) => self.test(&format!("{CONDITIONS}/{index}")),
                None => {}
            }
        }
        // With every type in its place and none after the last, a condition that was missing still is.
        match self.entries(CONDITIONS).last() {
            Some(last) => {
                self.tests.push(
                    json!({"op": "test", "path": format!("{CONDITIONS}/-1/type"), "value": last["type"]}),
                );
            }
            None => self.test(CONDITIONS),
        }
    }

    /// Makes sure that there is a map or a list at `path` to add to.
    fn create(&mut self, path: &str, empty: Value) {
        if self.node.pointer(path).is_none() {
            self.test(path);
            self.edits.push(json!({"op": "add", "path": path, "value": empty}));
        }
    }

    fn annotate(&mut self, changes: Changes) {
        self.create(ANNOTATIONS, json!({}));
        for (key, value) in changes {
            let path = member(ANNOTATIONS, &key);
            self.test(&path);
            self.edits.push(match value {
                Some(value) => json!({"op": "add", "path": path, "value": value}),
                None => json!({"op": "remove", "path": path}),
            });
        }
    }

    fn edit_list(&mut self, list: &str, goes: impl Fn(&Value) -> bool, added: impl Iterator<Item = Value>) {
        self.create(list, json!([]));
        let removed = self.entries(list).iter().enumerate().rev().filter(|(_, entry)| goes(entry));
        self.edits
            .extend(removed.map(|(index, _)| json!({"op": "remove", "path": format!("{list}/{index}")})));
        self.edits
            .extend(added.map(|entry| json!({"op": "add", "path": format!("{list}/-"), "value": entry})));
    }
}
