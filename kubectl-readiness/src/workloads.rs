//! Pods and their controllers, as far as a taint concerns them.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{NodeSelectorTerm, PodSpec, Taint, Toleration},
};
use kube::core::ObjectMeta;
use rules::{NodeView, RuleTaint, Selector};
use serde_json::json;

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
    let (key, value, effect) = (taint.key.clone(), taint.value.clone(), taint.effect.as_str().to_owned());
    let taint = Taint { key, value, effect, time_added: None };
    pod.tolerations.iter().flatten().find(|toleration| covers(toleration, &taint))
}

pub fn tolerates(pod: &PodSpec, taint: &Taint) -> bool {
    pod.tolerations.iter().flatten().any(|toleration| covers(toleration, taint))
}

fn covers(toleration: &Toleration, taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    ["", &taint.effect].contains(&text(&toleration.effect))
        && ["", &taint.key].contains(&text(&toleration.key))
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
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

/// Whether the DaemonSet's node selector and affinity let it onto the node. What is not about labels is passed over.
pub fn selects(daemon_set: &DaemonSet, node: &NodeView) -> bool {
    let pod: Option<&PodSpec> = daemon_set.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
    let matches =
        |selector| serde_json::from_value::<Selector>(selector).map_or(true, |it| it.matches(&node.labels));
    let fits = |term: &NodeSelectorTerm| matches(json!({"matchExpressions": term.match_expressions}));
    let affinity = pod.and_then(|pod| pod.affinity.as_ref()?.node_affinity.as_ref());
    let required =
        affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    matches(json!({"matchLabels": pod.map(|pod| &pod.node_selector)}))
        && required.is_none_or(|required| required.node_selector_terms.iter().any(fits))
}
