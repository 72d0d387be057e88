//! Pods and their controllers, as far as a taint concerns them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PodSpec, Toleration};
use kube::core::ObjectMeta;
use rules::RuleTaint;

use crate::output::clean;

/// `namespace/name`.
pub fn path(metadata: &ObjectMeta) -> String {
    clean(format!(
        "{}/{}",
        metadata.namespace.as_deref().unwrap_or_default(),
        metadata.name.as_deref().unwrap_or_default()
    ))
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn helm_release(metadata: &ObjectMeta) -> Option<&str> {
    annotation(metadata, "meta.helm.sh/release-name")
}

/// Who would undo an edit of the object, and so is where a toleration has to be added.
pub fn owner(metadata: &ObjectMeta) -> Option<String> {
    let owners = metadata.owner_references.as_deref().unwrap_or_default();
    let controller = owners.iter().find(|owner| owner.controller == Some(true)).or(owners.first());
    let label = |key| metadata.labels.as_ref()?.get(key);
    let owner = controller
        .map(|owner| format!("{}/{}", owner.kind, owner.name))
        .or_else(|| helm_release(metadata).map(|release| format!("Helm release {release}")))
        .or_else(|| label("addonmanager.kubernetes.io/mode").map(|_| "the addon manager".into()))
        .or_else(|| label("app.kubernetes.io/managed-by").cloned());
    owner.map(clean)
}

/// The first toleration that covers `taint`, which is the one whose `tolerationSeconds` counts.
pub fn toleration<'a>(pod: &'a PodSpec, taint: &RuleTaint) -> Option<&'a Toleration> {
    let text = |field: &'a Option<String>| field.as_deref().unwrap_or_default();
    pod.tolerations.iter().flatten().find(|toleration| {
        ["", taint.effect.as_str()].contains(&text(&toleration.effect))
            && ["", taint.key.as_str()].contains(&text(&toleration.key))
            && (text(&toleration.operator) == "Exists"
                || text(&toleration.value) == taint.value.as_deref().unwrap_or_default())
    })
}

/// Whether the pod's `nodeSelector` asks for another value of a label. A label that the node merely lacks
/// rules nothing out: feature discovery may add it later.
pub fn is_meant_for_others(pod: &PodSpec, labels: &BTreeMap<String, String>) -> bool {
    pod.node_selector
        .iter()
        .flatten()
        .any(|(key, wanted)| labels.get(key).is_some_and(|value| value != wanted))
}

pub fn is_critical(metadata: &ObjectMeta, pod: &PodSpec) -> bool {
    metadata.namespace.as_deref() == Some("kube-system")
        || matches!(
            pod.priority_class_name.as_deref(),
            Some("system-cluster-critical" | "system-node-critical")
        )
}
