//! A policy can be installed and still do nothing, so these ask the API server to act, in a dry run.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use api_client::FailureKind;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::ConfigMap};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
};
use rules::{NodeView, Rule, SlimNode, api::TAINTS_CONFIG_MAP};
use serde_json::json;

use super::{Finding, Grade};
use crate::{
    certificate::{AGENT_GROUP, agent_user},
    cluster::Cluster,
};

const FENCE: &str = "node-readiness-fence";
const AUTO_TOLERATE: &str = "node-readiness-auto-tolerate";

/// As the agent of a node that does not exist, tries to label a real one.
pub async fn fence(cluster: &Cluster, nodes: &[NodeView]) -> Result<Finding> {
    let Some(node) = nodes.first() else { return Ok(Finding::unknown("there is no Node to try it on")) };
    let agent = cluster.impersonating(agent_user("readiness-doctor.invalid"), AGENT_GROUP)?;
    let label = Patch::Merge(json!({"metadata": {"labels": {"readiness.k8s.io/doctor": "dry-run"}}}));
    match agent
        .ask(agent.api::<SlimNode>().patch(&node.name, &PatchParams::default().dry_run(), &label))
        .await
    {
        Err(failure) if failure.message.contains(FENCE) => {
            Ok(Finding::ok("it stops an agent from changing another node"))
        }
        Err(failure) => Err(failure).context("cannot try a write as an agent"),
        Ok(_) => Ok(Finding::failed(
            format!("the fence does not deny: another node's agent could change {}", node.name),
            format!(
                "upgrade the chart with fence.enabled=true, which installs the ValidatingAdmissionPolicy {FENCE} and its binding"
            ),
        )),
    }
}

pub async fn auto_tolerate(cluster: &Cluster, rules: &[Rule]) -> Result<Finding> {
    let Some(namespace) = parameter_namespace(cluster).await? else {
        return Ok(Finding::ok("it is not enabled"));
    };
    // A rule made a moment ago takes a moment to reach the ConfigMap, and that to reach the policy.
    let mut finding = compare(cluster, &namespace, rules).await?;
    for _ in 0..3 {
        if finding.result == Grade::Ok {
            break;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        finding = compare(cluster, &namespace, rules).await?;
    }
    Ok(finding)
}

async fn parameter_namespace(cluster: &Cluster) -> Result<Option<String>> {
    for version in ["v1", "v1beta1", "v1alpha1"] {
        let kind =
            GroupVersionKind::gvk("admissionregistration.k8s.io", version, "MutatingAdmissionPolicyBinding");
        let api: Api<DynamicObject> = Api::all_with(cluster.client.clone(), &ApiResource::from_gvk(&kind));
        match cluster.ask(api.get(AUTO_TOLERATE)).await {
            Err(failure) if matches!(failure.kind, FailureKind::NotServed | FailureKind::NotFound) => {}
            binding => return Ok(binding?.data["spec"]["paramRef"]["namespace"].as_str().map(Into::into)),
        }
    }
    Ok(None)
}

/// The rules' taints, against the ConfigMap, against what a DaemonSet is given.
async fn compare(cluster: &Cluster, namespace: &str, rules: &[Rule]) -> Result<Finding> {
    let maps: Api<ConfigMap> = Api::namespaced(cluster.client.clone(), namespace);
    let data =
        cluster.ask(maps.get_opt(TAINTS_CONFIG_MAP)).await?.and_then(|map| map.data).unwrap_or_default();
    let listed = data.get("taints").into_iter().flat_map(|list| list.split(','));
    let listed: BTreeSet<String> = listed.filter(|taint| !taint.is_empty()).map(Into::into).collect();
    let enforcing =
        rules.iter().filter(|rule| rule.freeze().is_none() && !rule.terminating).filter_map(Rule::spec);
    if let Some(taint) =
        enforcing.map(|spec| spec.taint.id().to_string()).find(|taint| !listed.contains(taint))
    {
        return Ok(Finding::failed(
            format!("the ConfigMap {namespace}/{TAINTS_CONFIG_MAP} lacks {taint}"),
            format!("the shim keeps it; see `kubectl -n {namespace} logs deployment/node-readiness-shim`"),
        ));
    }

    let given = tolerations_given(cluster, namespace).await?;
    let list = |taints: &BTreeSet<String>| format!("[{}]", Vec::from_iter(taints.iter().cloned()).join(", "));
    Ok(if given == listed {
        Finding::ok(format!("a new DaemonSet tolerates {}", list(&given)))
    } else {
        Finding::failed(
            format!(
                "its parameter is stale: a new DaemonSet tolerates {}, but the ConfigMap lists {}",
                list(&given),
                list(&listed)
            ),
            "restart each kube-apiserver, which stops refreshing ConfigMap parameters once no policy has used one",
        )
    })
}

async fn tolerations_given(cluster: &Cluster, namespace: &str) -> Result<BTreeSet<String>> {
    let labels = json!({"app": "readiness-doctor"});
    let trial = serde_json::from_value(json!({
        "metadata": {"generateName": "readiness-doctor-"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "none", "image": "none"}]}},
        },
    }))?;
    let api: Api<DaemonSet> = Api::namespaced(cluster.client.clone(), namespace);
    let how = PostParams { dry_run: true, ..PostParams::default() };
    let admitted = cluster.ask(api.create(&how, &trial)).await.context("cannot try a DaemonSet")?;
    let tolerations = admitted.spec.and_then(|spec| spec.template.spec?.tolerations).unwrap_or_default();
    let ours = |key: &String| rules::names::is_readiness_key(key);
    Ok(tolerations
        .into_iter()
        .filter_map(|it| Some(format!("{}:{}", it.key.filter(ours)?, it.effect?)))
        .collect())
}
