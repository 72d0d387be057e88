//! Helm never upgrades a CRD, and an old one silently drops the fields that it does not know.

use anyhow::Result;
use api_client::FailureKind;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::Finding;
use crate::cluster::Cluster;

const CURE: &str = "kubectl apply --server-side --force-conflicts -f deploy/chart/crds (never delete it: the rules would go too)";

pub async fn check(cluster: &Cluster) -> Result<Finding> {
    let shipped: CustomResourceDefinition = serde_json::from_value(rules::api::crd())?;
    let installed = match cluster
        .ask(cluster.api::<CustomResourceDefinition>().get(&shipped.name_any()))
        .await
    {
        Err(failure) if failure.kind == FailureKind::NotFound => {
            return Ok(Finding::failed("the NodeReadinessRule CRD is not installed", "install the chart"));
        }
        installed => installed?,
    };
    let version = env!("CARGO_PKG_VERSION");
    Ok(match first_difference(&json!(shipped.spec.versions), &json!(installed.spec.versions)) {
        None => Finding::ok(format!("it is the CRD of release {version}")),
        Some(path) => {
            let path = path.trim_start_matches('.');
            Finding::failed(
                format!("the CRD is outdated, or newer than this plugin ({version}): it differs at {path}"),
                CURE,
            )
        }
    })
}

/// Descriptions aside. The path leaves out the schema's own scaffolding, to read like a rule's fields.
fn first_difference(shipped: &Value, installed: &Value) -> Option<String> {
    match (shipped, installed) {
        (Value::Object(ours), Value::Object(theirs)) => {
            ours.keys().chain(theirs.keys()).filter(|key| *key != "description").find_map(|key| {
                let rest = first_difference(&shipped[key], &installed[key])?;
                let is_scaffolding =
                    ["schema", "openAPIV3Schema", "properties", "items"].contains(&key.as_str());
                Some(if is_scaffolding { rest } else { format!(".{key}{rest}") })
            })
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).find_map(|(ours, theirs)| first_difference(ours, theirs))
        }
        _ => (shipped != installed).then(String::new),
    }
}
