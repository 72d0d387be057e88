//! The chart in a cluster.

use std::collections::BTreeSet;

use harness::{Cluster, Identity, eventually, eventually_eq, repo};
use serde_json::{Value, json};

/// What RBAC lets an identity do in a namespace, as "verb resource [name]", beyond what anyone may.
async fn rights(identity: &Identity, namespace: &str) -> BTreeSet<String> {
    let (path, review) =
        ("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", json!({"spec": {"namespace": namespace}}));
    let reply = identity.rest().await.post(path, &review).await.unwrap();
    let words = |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap_or_default();
    let mut rights = BTreeSet::new();
    for rule in reply["status"]["resourceRules"].as_array().unwrap() {
        for resource in
            words(&rule["resources"]).iter().filter(|resource| !resource.starts_with("selfsubject"))
        {
            let names = words(&rule["resourceNames"]).join(" ");
            rights.extend(
                words(&rule["verbs"]).iter().map(|verb| format!("{verb} {resource} {names}").trim().into()),
            );
        }
    }
    rights
}

fn expand(grants: &[(&str, &str)]) -> BTreeSet<String> {
    grants
        .iter()
        .flat_map(|(verbs, what)| verbs.split(' ').map(move |verb| format!("{verb} {what}")))
        .collect()
}

#[tokio::test]
async fn both_agent_identities_have_exactly_the_documented_rights() {
    let cluster = Cluster::shared().await;
    let everywhere = [
        ("get list watch patch", "nodes"),
        ("patch", "nodes/status"),
        ("get list watch", "nodereadinessrules"),
        ("list watch", "csinodes"),
        ("list watch", "resourceslices"),
        ("list watch", "devicetaintrules"),
    ];
    for identity in [cluster.host_identity("rights"), cluster.pod_identity("rights").await] {
        for (namespace, extra) in [
            ("kube-public", None),
            ("default", Some(("create", "events"))),
            (cluster.namespace(), Some(("list watch create delete", "leases"))),
        ] {
            let expected = &expand(&everywhere) | &expand(extra.as_slice());
            assert_eq!(rights(&identity, namespace).await, expected, "{} in {namespace}", identity.user);
        }
    }
}

#[tokio::test]
async fn the_shim_has_exactly_the_documented_rights() {
    let cluster = Cluster::shared().await;
    let shim = cluster.shim_identity().await;
    let everywhere = expand(&[
        ("list watch", "nodes"),
        ("list watch patch", "nodereadinessrules"),
        ("patch", "nodereadinessrules/status"),
    ]);
    let at_home = expand(&[
        ("create", "configmaps"),
        ("list watch update", "configmaps readiness-taints"),
        ("list watch patch delete", "leases"),
    ]);
    assert_eq!(rights(&shim, "default").await, everywhere);
    assert_eq!(rights(&shim, cluster.namespace()).await, &everywhere | &at_home);
}

#[tokio::test]
async fn agents_read_pods_only_in_the_namespaces_that_were_named() {
    let values = json!({"agent": {"podProbeNamespaces": ["kube-system"]}, "fence": {"enabled": false}});
    let cluster = Cluster::private().values(values).start().await;
    for identity in [cluster.host_identity("a"), cluster.pod_identity("a").await] {
        let agent = identity.rest().await;
        agent.get("/api/v1/namespaces/kube-system/pods").await.unwrap();
        for path in ["/api/v1/pods", "/api/v1/namespaces/default/pods"] {
            assert!(agent.get(path).await.unwrap_err().to_string().contains("forbidden"));
        }
    }

    // The fence is off here, which shows what it is for.
    cluster.create_node("b", &[], &[]).await;
    let cordon = json!({"spec": {"unschedulable": true}});
    cluster.host_identity("a").rest().await.merge_patch("/api/v1/nodes/b", &cordon).await.unwrap();
}

#[tokio::test]
async fn both_documented_installs_place_their_pods_on_a_held_node_under_restricted_pod_security() {
    let cluster = Cluster::private().restricted_pods().controllers().start().await;
    let taints =
        ["readiness.k8s.io/cni", "node.kubernetes.io/network-unavailable", "example.com/other:NoExecute"];
    cluster.create_node("held", &[], &taints).await;
    cluster.create_node("windows", &[("kubernetes.io/os", "windows")], &[]).await;
    let pods = "/api/v1/namespaces/node-readiness/pods";
    let placements = async || {
        let list = cluster.rest().get(pods).await.unwrap();
        let place = |pod: &Value| json!([pod["spec"]["containers"][0]["name"], pod["spec"]["nodeName"]]);
        list["items"].as_array().unwrap().iter().map(place).collect::<Value>()
    };
    let expected = json!([["agent", "held"], ["shim", "held"]]);
    eventually_eq("the chart's pods", placements, expected.clone()).await;

    // Without the label the pods are refused, so the second install has to bring its own.
    cluster.helm(["uninstall", cluster.release()]).await.ok();
    cluster
        .kubectl(["label", "namespace", "node-readiness", "pod-security.kubernetes.io/enforce-"])
        .await
        .ok();
    cluster.rest().delete(&format!("{pods}?gracePeriodSeconds=0")).await.unwrap();
    let pod = json!({"metadata": {"name": "a"}, "spec": {"hostNetwork": true, "containers": [{"name": "a", "image": "a"}]}});
    let attempt = async || format!("{:?}", cluster.rest().post(&format!("{pods}?dryRun=All"), &pod).await);
    eventually("Pod Security to refuse", attempt, |reply| reply.contains("violates PodSecurity")).await;
    eventually_eq("the old pods", placements, json!([])).await;

    cluster.kubectl(["apply", "--server-side", "-f"]).arg(repo("deploy/install.yaml")).await.ok();
    eventually_eq("install.yaml's pods", placements, expected).await;
}
