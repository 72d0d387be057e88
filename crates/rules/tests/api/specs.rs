//! A rule to start from. The decision tests of `agent-core` include this file too.

use rules::{Rule, Spec};
use serde_json::{Value, json};

pub const KEY: &str = "readiness.k8s.io/a";

pub fn rule(name: &str, changes: Value) -> Rule {
    Rule::new(name, format!("uid-{name}"), spec(changes))
}

/// A continuous rule on condition `C` and taint [`KEY`] for nodes in pool `x`, with `changes` laid over it.
pub fn spec(changes: Value) -> Spec {
    let mut spec = json!({
        "nodeSelector": {"matchLabels": {"pool": "x"}},
        "conditions": [{"type": "C", "requiredStatus": "True"}],
        "enforcementMode": "continuous",
        "taint": {"key": KEY, "effect": "NoSchedule"},
    });
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    serde_json::from_value(spec).unwrap()
}
