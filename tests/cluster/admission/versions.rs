//! How the chart picks the version of MutatingAdmissionPolicy.

use harness::{Cluster, Output, repo};

use super::{can_mutate, cluster};
use crate::chart::{render, try_render};

/// Asks a live cluster, changing nothing.
async fn try_upgrade(cluster: &Cluster, settings: &str) -> Output {
    let upgrade = cluster.helm(["upgrade", cluster.release()]).arg(repo("deploy/chart"));
    upgrade.args(["--dry-run=server", "--set", settings]).await
}

fn expected_version(cluster: &Cluster) -> &'static str {
    match cluster.minor() {
        ..34 => "v1alpha1",
        34..36 => "v1beta1",
        _ => "v1",
    }
}

#[tokio::test]
async fn the_chart_uses_the_served_version_or_says_that_the_cluster_is_too_old() {
    let cluster = cluster().await;
    let output = try_upgrade(&cluster, "autoTolerate.enabled=true").await;
    if can_mutate(&cluster) {
        let version = expected_version(&cluster);
        assert!(output.ok().contains(&format!("k8s.io/{version}\nkind: MutatingAdmissionPolicy\n")));
        let other = if version == "v1" { "v1alpha1" } else { "v1" };
        let error =
            try_upgrade(&cluster, &format!("autoTolerate.enabled=true,autoTolerate.apiVersion={other}"))
                .await
                .err();
        assert!(error.contains(&format!("serves MutatingAdmissionPolicy as {version}")), "{error}");
    } else {
        let error = output.err();
        assert!(error.contains("needs Kubernetes 1.32 or later"), "{error}");
    }
}

#[tokio::test]
async fn a_cluster_with_default_flags_is_told_what_auto_tolerate_needs() {
    let cluster = Cluster::shared().await;
    let version = expected_version(&cluster);
    let flags = "--feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io";
    for told in ["", version] {
        let output =
            try_upgrade(&cluster, &format!("autoTolerate.enabled=true,autoTolerate.apiVersion={told}")).await;
        let cure = match cluster.minor() {
            ..32 => "needs Kubernetes 1.32 or later".to_owned(),
            32..36 => format!("{flags}/{version}=true"),
            _ => String::new(),
        };
        assert!(output.succeeded() == cure.is_empty() && output.stderr.contains(&cure), "{output:?}");
    }
}

#[tokio::test]
async fn without_a_cluster_the_chart_has_to_be_told_the_version() {
    let error = try_render("autoTolerate: {enabled: true}", &[]).await.unwrap_err();
    assert!(error.contains("Set autoTolerate.apiVersion"), "{error}");
    for version in ["v1alpha1", "v1beta1", "v1"] {
        let objects = render(&format!("autoTolerate: {{enabled: true, apiVersion: {version}}}")).await;
        let policy = objects.get("MutatingAdmissionPolicy", "node-readiness-auto-tolerate");
        assert_eq!(policy["apiVersion"], format!("admissionregistration.k8s.io/{version}"));
    }
}

#[tokio::test]
async fn the_newest_of_the_versions_that_a_gitops_tool_passes_wins() {
    let served = ["v1beta1", "v1"]
        .map(|v| format!("--api-versions=admissionregistration.k8s.io/{v}/MutatingAdmissionPolicy"));
    let objects = try_render("autoTolerate: {enabled: true}", &[&served[0], &served[1]]).await.unwrap();
    let binding = objects.get("MutatingAdmissionPolicyBinding", "node-readiness-auto-tolerate");
    assert_eq!(binding["apiVersion"], "admissionregistration.k8s.io/v1");
}
