//! What is left of kubernetes-sigs/node-readiness-controller.

use anyhow::Result;
use k8s_openapi::api::{admissionregistration::v1::ValidatingWebhookConfiguration, apps::v1::Deployment};
use kube::{Resource, ResourceExt, api::ListParams};
use rules::{NodeReadinessRule, StoredRule};

use super::Finding;
use crate::{cluster::Cluster, output::some_of, workloads};

const NAME: &str = "node-readiness-controller";

/// By its image, or by the name that its chart or its plain manifests give it, since mirrors rename images.
fn is_nrc(deployment: &Deployment) -> bool {
    let pod = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
    let images =
        pod.into_iter().flat_map(|pod| &pod.containers).filter_map(|container| container.image.as_deref());
    // Its reporter's image is in a folder of this name too, and may stay.
    let mut programs = images.filter_map(|image| image.rsplit('/').next()?.split([':', '@']).next());
    let label = deployment.labels().get("app.kubernetes.io/name").map(String::as_str);
    programs.any(|program| program == NAME)
        || matches!(label, Some(NAME | "nrr-controller" | "nrrcontroller"))
        || deployment.name_any() == "nrr-controller-manager"
}

fn is_running(deployment: &Deployment) -> bool {
    let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas);
    wanted.max(deployment.status.as_ref().and_then(|status| status.replicas)) > Some(0)
}

pub async fn controller(cluster: &Cluster) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for deployment in cluster.list(ListParams::default(), |found| is_nrc(&found).then_some(found)).await? {
        if is_running(&deployment) {
            let (namespace, name) = (deployment.namespace().unwrap_or_default(), deployment.name_any());
            findings.push(Finding::failed(
                format!(
                    "NRC is still running as {namespace}/{name}, and moves the same taints as the agents"
                ),
                format!(
                    "kubectl -n {namespace} scale deployment {name} --replicas=0 (see docs/tasks/migration.md)"
                ),
            ));
        }
        let Some(release) = workloads::helm_release(&deployment.metadata) else { continue };
        let goes_with_it = |StoredRule { metadata, .. }| {
            (workloads::helm_release(&metadata) == Some(release)).then_some(metadata.name?)
        };
        let doomed = cluster.list(ListParams::default(), goes_with_it).await?;
        if !doomed.is_empty() {
            findings.push(Finding::warning(
                format!(
                    "uninstalling the Helm release {release} would delete these rules: {}",
                    some_of(&doomed)
                ),
                "take them out of the release first, as docs/tasks/migration.md shows; an annotation alone is not enough",
            ));
        }
    }
    Ok(Finding::or_ok(findings, "node-readiness-controller is not running"))
}

pub async fn webhooks(cluster: &Cluster) -> Result<Vec<Finding>> {
    let group = NodeReadinessRule::group(&());
    let leftover = |configuration: ValidatingWebhookConfiguration| {
        let name = configuration.name_any();
        // A policy engine may guard rules too, but not at the path that NRC's code generator chose.
        let is_nrcs = configuration.webhooks?.iter().any(|webhook| {
            let mut groups = webhook.rules.iter().flatten().flat_map(|rule| rule.api_groups.iter().flatten());
            let path = webhook.client_config.service.as_ref().and_then(|service| service.path.as_deref());
            groups.any(|named| *named == group)
                && [&webhook.name, path.unwrap_or_default()].concat().contains("nodereadinessrule")
        });
        is_nrcs.then(|| {
            Finding::failed(
                format!("NRC's webhook {name} is still registered; without NRC to answer it, no rule can be created or edited"),
                format!("kubectl delete validatingwebhookconfiguration {name}"),
            )
        })
    };
    Ok(Finding::or_ok(
        cluster.list(ListParams::default(), leftover).await?,
        "NRC's webhook is not registered",
    ))
}
