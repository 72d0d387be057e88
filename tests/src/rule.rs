//! Rules as plain JSON, so that tests can also send what the Rust types cannot express.

use serde_json::{Value, json};

use crate::{Cluster, eventually};

/// The collection's path, for [`crate::Rest`].
pub const RULES: &str = "/apis/readiness.node.x-k8s.io/v1alpha1/nodereadinessrules";

/// A continuous rule `name` that keeps `readiness.k8s.io/<name>:NoSchedule` on nodes labelled `test=<name>`
/// until `condition` is `True`. Each field of `spec` replaces the one of that name; `null` removes it.
pub fn rule(name: &str, condition: &str, spec: Value) -> Value {
    let mut fields = json!({
        "nodeSelector": {"matchLabels": {"test": name}},
        "conditions": [{"type": condition, "requiredStatus": "True"}],
        "enforcementMode": "continuous",
        "taint": {"key": format!("readiness.k8s.io/{name}"), "effect": "NoSchedule"},
    });
    let map = fields.as_object_mut().unwrap();
    map.extend(spec.as_object().expect("spec must be an object").clone());
    map.retain(|_, value| !value.is_null());
    json!({
        "apiVersion": "readiness.node.x-k8s.io/v1alpha1",
        "kind": "NodeReadinessRule",
        "metadata": {"name": name},
        "spec": fields,
    })
}

impl Cluster {
    /// Creates a rule from a whole manifest ([`rule`], `json!` or [`crate::yaml`]) and returns its UID.
    pub async fn create_rule(&self, manifest: Value) -> String {
        let created = self.rest().post(&format!("{RULES}?fieldValidation=Strict"), &manifest).await;
        let created = created.unwrap_or_else(|error| panic!("cannot create the rule: {error}"));
        created["metadata"]["uid"].as_str().unwrap().to_owned()
    }

    pub async fn rule(&self, name: &str) -> Value {
        self.rest().get(&format!("{RULES}/{name}")).await.unwrap()
    }

    /// A merge patch, such as `json!({"spec": {"dryRun": false}})`.
    pub async fn patch_rule(&self, name: &str, patch: Value) -> Value {
        self.rest().merge_patch(&format!("{RULES}/{name}"), &patch).await.unwrap()
    }

    pub async fn delete_rule(&self, name: &str) {
        self.rest().delete(&format!("{RULES}/{name}")).await.unwrap();
    }

    pub async fn wait_rule(&self, name: &str, what: &str, accept: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("rule {name}: {what}"), async || self.rule(name).await, accept).await
    }
}
