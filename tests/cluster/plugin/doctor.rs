use harness::{Cluster, eventually, repo, rule, scratch};
use rules::AGENT_READY;
use serde_json::{Value, json};

use super::{CONDITION, alone, assert_says, exits, shell, without_daemon_set};

/// The checks that are not ok, as `name: result`.
pub async fn complaints(cluster: &Cluster) -> Vec<String> {
    let output = cluster.plugin(["doctor", "-o", "json"]).await;
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["result"] != "ok");
    let complaints: Vec<_> =
        checks.map(|check| format!("{}: {}", check["name"], check["result"]).replace('"', "")).collect();
    assert_eq!(output.succeeded(), !complaints.iter().any(|complaint| complaint.ends_with("failed")));
    complaints
}

async fn expect(cluster: &Cluster, expected: &[&str]) {
    harness::eventually_eq("doctor's complaints", async || complaints(cluster).await, expected).await;
}

#[tokio::test]
async fn it_finds_nodes_without_an_agent_and_certificates_near_expiry() {
    let ((cluster, _turn), folder) = (alone().await, scratch());
    cluster.create_node("worker", &[("test", "gpu")], &[]).await;
    cluster.create_node("windows", &[("kubernetes.io/os", "windows")], &[]).await;
    expect(&cluster, &["agents: warning"]).await;
    exits(1, cluster.plugin(["doctor", "--strict"]).await);
    cluster.create_rule(rule("gpu", CONDITION, json!({}))).await;
    assert_says(
        &exits(1, cluster.plugin(["doctor"]).await),
        &["FAIL agents no live agent on worker, so", "Cure: start the agent"],
    );

    let mut identity = cluster.host_identity("worker");
    identity.kubeconfig = folder.path().join("kubeconfig");
    let enroll = || cluster.plugin(["enroll", "worker", "--output"]).arg(&identity.kubeconfig);
    enroll().args(["--duration", "48h"]).await.ok();
    let _agent = cluster.agent("worker").identity(identity.clone()).start().await;
    expect(&cluster, &["certificates: failed"]).await;
    enroll().arg("--force").await.ok();
    expect(&cluster, &[]).await;

    let newcomer = cluster.certificate_identity("newcomer", "newcomers");
    let role = "kubectl create clusterrole nodes-and-rules --verb=list --resource=nodes,nodereadinessrules.readiness.node.x-k8s.io
        kubectl create clusterrolebinding newcomers --clusterrole=nodes-and-rules --group=newcomers";
    shell(&cluster, folder.path(), role).await.ok();
    let look = async || cluster.plugin(["doctor"]).env("KUBECONFIG", &newcomer.kubeconfig).await;
    let said = eventually("the role to apply", look, harness::Output::succeeded).await.ok();
    assert_says(&said, &["ok agents", "? fence not checked", "? crd not checked"]);
}

#[tokio::test]
async fn it_warns_of_mixed_versions_and_still_exits_with_0() {
    let ((cluster, _turn), today) = (alone().await, env!("CARGO_PKG_VERSION"));
    let says =
        async |phrase: &str| assert_says(&exits(0, cluster.plugin(["doctor", "--strict"]).await), &[phrase]);
    for name in ["new", "old"] {
        cluster.create_node(name, &[], &[]).await;
    }
    let _agent = cluster.agent("new").start().await;
    let mut old = cluster.agent("old").start().await;
    for name in ["new", "old"] {
        cluster.wait_condition(name, AGENT_READY, "True").await;
    }
    expect(&cluster, &[]).await;
    says(&format!("ok versions only {today} is in use")).await;

    old.kill();
    let report = async |fields: [&str; 2]| {
        let ready = json!({"type": AGENT_READY, "reason": fields[0], "message": fields[1]});
        cluster.patch_node_status("old", json!({"conditions": [ready]})).await
    };
    let mixed = format!(
        "warn versions mixed versions: agent 0.1.0 on old; agent {today} on new; chart and shim {today}"
    );
    report(["Running", "node-readiness-agent 0.1.0 is running in host mode"]).await;
    says(&mixed).await;

    cluster.delete_node("old").await;
    let relabel = async |version: &str| {
        let shim =
            format!("/apis/apps/v1/namespaces/{}/deployments/node-readiness-shim", cluster.namespace());
        let label = json!({"metadata": {"labels": {"app.kubernetes.io/version": version}}});
        cluster.rest().merge_patch(&shim, &label).await.unwrap()
    };
    relabel("0.1.0").await;
    let output = cluster.plugin(["doctor", "--strict"]).await;
    relabel(today).await;
    assert_says(&exits(0, output), &[&format!("mixed versions: agent {today} on new; chart and shim 0.1.0")]);
}

#[tokio::test]
async fn it_finds_an_outdated_crd_and_a_fence_that_does_not_deny_and_its_cures_work() {
    let (cluster, _turn) = alone().await;
    let before = cluster.create_node("windows", &[("kubernetes.io/os", "windows")], &[]).await;
    expect(&cluster, &[]).await;

    let older = json!([{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/suspend"}]);
    let crd = "nodereadinessrules.readiness.node.x-k8s.io";
    cluster.kubectl(["patch", "crd", crd, "--type=json", "-p", &older.to_string()]).await.ok();
    let cure = "kubectl apply --server-side --force-conflicts -f deploy/chart/crds";
    assert_says(&exits(1, cluster.plugin(["doctor"]).await), &["FAIL crd", "differs at spec.suspend", cure]);
    cluster
        .kubectl(["apply", "--server-side", "--force-conflicts", "-f"])
        .arg(repo("deploy/chart/crds"))
        .await
        .ok();

    cluster.kubectl(["delete", "validatingadmissionpolicybinding", "node-readiness-fence"]).await.ok();
    expect(&cluster, &["fence: failed"]).await;
    cluster.install_chart(&without_daemon_set()).await;
    expect(&cluster, &[]).await;
    assert_eq!(cluster.node("windows").await, before);
}

#[tokio::test]
async fn it_finds_that_the_api_server_has_stopped_refreshing_the_auto_tolerate_parameter() {
    let cluster = Cluster::private().mutating_policies().start().await;
    let verdict = async || {
        let said = cluster.plugin(["doctor"]).await.stdout;
        said.lines().find(|line| line.contains(" auto-tolerate ")).unwrap().to_owned()
    };
    assert_says(&verdict().await, &["ok auto-tolerate it is not enabled"]);
    if cluster.minor() < 32 {
        return; // There is no mutating policy to enable.
    }
    let expect = async |words: &str| eventually(words, verdict, |line| line.contains(words)).await;
    let on = json!({"autoTolerate": {"enabled": true}});
    cluster.install_chart(&on).await;
    cluster.create_rule(rule("a", CONDITION, json!({}))).await;
    expect("readiness-taints lacks readiness.k8s.io/a:NoSchedule").await;
    let _shim = cluster.shim().start().await;
    expect("a new DaemonSet tolerates [readiness.k8s.io/a:NoSchedule]").await;

    cluster.install_chart(&json!({})).await;
    let trial = json!({"metadata": {"name": "trial"}, "spec": {
        "selector": {"matchLabels": {"a": "b"}},
        "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "c"}]}},
    }});
    let admit = async || {
        cluster.rest().post("/apis/apps/v1/namespaces/default/daemonsets?dryRun=All", &trial).await.unwrap()
    };
    eventually("the policy to be gone", admit, |set| {
        set["spec"]["template"]["spec"]["tolerations"].is_null()
    })
    .await;
    cluster.install_chart(&on).await;
    cluster.create_rule(rule("b", CONDITION, json!({}))).await;
    expect("its parameter is stale").await;

    cluster.stop_api_server().await;
    cluster.start_api_server().await;
    expect("tolerates [readiness.k8s.io/a:NoSchedule, readiness.k8s.io/b:NoSchedule]").await;
}
