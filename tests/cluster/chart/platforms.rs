//! What managed and hardened clusters need of the chart.

use std::{fs, time::Duration};

use harness::{
    Cluster, PATIENCE, Run, eventually, eventually_eq, eventually_within, repo, rule, scratch, tools, yaml,
};
use serde_json::{Value, json};

use super::{Objects, render, try_render};

const PODS: &str = "/api/v1/namespaces/node-readiness/pods";

/// `component@node` of each pod that is not being deleted, sorted.
async fn placements(cluster: &Cluster) -> Vec<String> {
    let list = cluster.rest().get(PODS).await.unwrap();
    let live =
        list["items"].as_array().unwrap().iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let place = |pod: &Value| format!("{}@{}", pod["spec"]["containers"][0]["name"], pod["spec"]["nodeName"]);
    let mut places = Vec::from_iter(live.map(|pod| place(pod).replace('"', "")));
    places.sort();
    places
}

/// As a kubelet does. Until then, a deleted pod keeps its host port.
async fn finish_deletions(cluster: &Cluster) {
    let list = cluster.rest().get(PODS).await.unwrap();
    for pod in list["items"].as_array().unwrap().iter().map(|pod| &pod["metadata"]) {
        if !pod["deletionTimestamp"].is_null() {
            let path = format!("{PODS}/{}?gracePeriodSeconds=0", pod["name"].as_str().unwrap());
            let _may_be_gone = cluster.rest().delete(&path).await;
        }
    }
}

async fn doctor_says(cluster: &Cluster, phrases: &[&str]) {
    let look = async || cluster.plugin(["doctor"]).await.stdout;
    eventually(&format!("{phrases:?}"), look, |said| phrases.iter().all(|phrase| said.contains(phrase)))
        .await;
}

#[tokio::test]
async fn where_critical_pods_need_a_quota_they_start_on_real_nodes_only_and_doctor_says_why_not() {
    // As GKE configures its API server.
    let critical = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical", "system-cluster-critical"]});
    let quota = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{"resource": "pods", "matchScopes": [critical]}],
    });
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ResourceQuota", "configuration": quota}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, admission.to_string()).unwrap();
    let options = Cluster::private().controllers().values(json!({"criticalPodQuota": {"enabled": false}}));
    let cluster = options
        .api_server_arg(&format!("--admission-control-config-file={}", file.path().display()))
        .start()
        .await;
    for (name, label) in [
        ("real", ("pool", "a")),
        ("other", ("pool", "b")),
        ("fargate", ("eks.amazonaws.com/compute-type", "fargate")),
        ("aci", ("type", "virtual-kubelet")),
    ] {
        cluster.create_node(name, &[("test", "all"), label], &[]).await;
    }
    doctor_says(
        &cluster,
        &["FAIL  agent-pods", "lacks 2 pods", "insufficient quota", "criticalPodQuota.enabled=true"],
    )
    .await;

    let not_b = json!({"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["b"]}]});
    let own = json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [not_b]}}}});
    // The quota comes before the new templates, and pods of the old ones can start in between.
    cluster.install_chart(&json!({"agent": own, "shim": own})).await;
    let look = async || {
        finish_deletions(&cluster).await;
        placements(&cluster).await
    };
    eventually_eq("the pods", look, ["agent@real", "shim@real"]).await;
    cluster.create_rule(rule("all", "example.com/A", json!({}))).await;
    let unfit = "can run no agent: aci (virtual), fargate (Fargate), other (outside agent.nodeSelector or agent.affinity)";
    doctor_says(&cluster, &["ok    agent-pods", unfit, "no live agent on real, so"]).await;

    // As kubelet reports a host whose root is not shared.
    let pod = cluster.rest().get(PODS).await.unwrap()["items"][0]["metadata"]["name"].take();
    let waiting = json!({"reason": "CreateContainerError", "message": r#"path "/" is mounted on "/" but it is not a shared or slave mount"#});
    let status = json!({"name": "agent", "image": "a", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": waiting}});
    let path = format!("{PODS}/{}/status", pod.as_str().unwrap());
    cluster.rest().merge_patch(&path, &json!({"status": {"containerStatuses": [status]}})).await.unwrap();
    doctor_says(&cluster, &["the pod cannot start on real", "agent.mountPropagation=None"]).await;
}

#[tokio::test]
async fn the_shim_moves_off_a_dead_node() {
    let cluster = Cluster::private().controllers().values(json!({"agent": {"enabled": false}})).start().await;
    cluster.create_node("first", &[], &[]).await;
    eventually_eq("the pods", async || placements(&cluster).await, ["shim@first"]).await;
    cluster.create_node("second", &[], &["readiness.k8s.io/held:NoExecute"]).await;
    cluster.add_taint("first", "node.kubernetes.io/not-ready:NoExecute").await;
    let (limit, look) = (PATIENCE + Duration::from_secs(60), async || placements(&cluster).await);
    eventually_within(limit, "the shim to move", look, |pods| *pods == ["shim@second"]).await;
}

#[tokio::test]
async fn openshift_apparmor_and_an_unshared_root_each_have_a_value() {
    let container = |objects: &Objects| objects.agent_template()["spec"]["containers"][0].clone();
    let plain = container(&render("").await);
    assert_eq!(
        [&plain["securityContext"]["seLinuxOptions"], &plain["securityContext"]["appArmorProfile"]],
        [&Value::Null; 2]
    );
    let root = container(&render("agent: {hostAccess: true}").await);
    assert_eq!(root["securityContext"]["appArmorProfile"], json!({"type": "Unconfined"}));

    let values = "{openshift: {enabled: true}, agent: {mountPropagation: None, appArmorProfile: {type: Localhost, localhostProfile: ours}}}";
    let objects = render(values).await;
    let agent = container(&objects);
    assert_eq!(
        agent["securityContext"]["appArmorProfile"],
        json!({"type": "Localhost", "localhostProfile": "ours"})
    );
    assert_eq!(agent["securityContext"]["seLinuxOptions"]["type"], "spc_t");
    assert_eq!(agent["volumeMounts"][1]["mountPropagation"], "None");
    assert_eq!(objects.get("Role", "node-readiness-scc")["rules"][0]["resourceNames"], json!(["privileged"]));
    assert_eq!(objects.get("RoleBinding", "node-readiness-scc")["subjects"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn argo_cd_keeps_the_crd_and_kube_system_gets_no_quota() {
    let objects = try_render("", &["--include-crds", "--namespace=kube-system"]).await.unwrap();
    let crd = objects.get("CustomResourceDefinition", "nodereadinessrules.readiness.node.x-k8s.io");
    assert_eq!(crd["metadata"]["annotations"]["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
    assert!(!objects.names().iter().any(|name| name.starts_with("ResourceQuota")));
}

#[tokio::test]
async fn it_works_as_a_dependency_with_a_condition() {
    let parent = scratch();
    let dependency = json!({"name": "node-readiness", "version": "*", "condition": "node-readiness.enabled"});
    let chart =
        json!({"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]});
    fs::write(parent.path().join("Chart.yaml"), chart.to_string()).unwrap();
    fs::create_dir(parent.path().join("charts")).unwrap();
    Run::new("cp")
        .arg("-r")
        .arg(repo("deploy/chart"))
        .arg(parent.path().join("charts/node-readiness"))
        .await
        .ok();
    for enabled in [true, false] {
        let helm = Run::new(tools::find("helm").unwrap()).arg("template").arg(parent.path());
        let manifests = helm.arg(format!("--set=node-readiness.enabled={enabled}")).await.ok();
        assert_eq!(manifests.contains("kind: DaemonSet") && manifests.contains("startup-taint[.]"), enabled);
    }
}

#[tokio::test]
async fn text_in_a_probe_arrives_as_typed_or_the_chart_says_to_quote_it() {
    let rendered = async |probe: &str, text: &str| {
        let values = format!("probes: [{{condition: a, {}}}]", probe.replace("TEXT", text));
        let objects = try_render(&values, &["--set=agent.hostAccess=true"]).await?;
        Ok::<_, String>(yaml(
            objects.agent_template()["metadata"]["annotations"]["readiness.k8s.io/probes"].as_str().unwrap(),
        ))
    };
    let command = "exec: {command: [chmod, TEXT]}";
    for text in ["0755", "1.10", "yes", "~", "1e3", "0x10", "1_000", "2026-01-01", "1:30"] {
        let arrived = |file: Value| assert_eq!(file["probes"][0]["exec"]["command"][1], text);
        match rendered(command, text).await {
            Ok(file) => arrived(file),
            Err(error) => {
                assert!(error.contains("probes[0].exec.command[1]") && error.contains("quote it"), "{error}")
            }
        }
        arrived(rendered(command, &format!("'{text}'")).await.unwrap());
    }
    for (probe, place) in [
        ("exec: {command: [a], env: {MODE: TEXT}}", "exec.env.MODE"),
        ("exec: {command: [a], env: {N: a}}", "exec.env"),
        ("http: {url: 'http://a', headers: {Version: TEXT}}", "http.headers.Version"),
        ("http: {url: 'http://a', body: {contains: TEXT}}", "http.body.contains"),
        ("file: {path: /a, content: {matches: TEXT}}", "file.content.matches"),
        ("process: {name: TEXT}", "process.name"),
        ("process: {name: a}, nodeSelector: {matchLabels: {rack: TEXT}}", "nodeSelector.matchLabels.rack"),
    ] {
        let error = rendered(probe, "1.10").await.unwrap_err();
        assert!(error.contains(&format!("probes[0].{place}")) && error.contains("quote it"), "{error}");
    }
    let numbers = "http: {url: 'http://a', status: [200, 204], insecureSkipVerify: yes, body: ~}, timeout: 2.5, failureThreshold: 2";
    assert_eq!(rendered(numbers, "").await.unwrap()["probes"][0]["timeout"], 2.5);
}
