//! From the state that NRC leaves and back to it, by the very commands in docs/tasks/migration.md.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::symlink,
};

use futures_util::{StreamExt, stream};
use harness::{Cluster, NodeExt, RULES, Run, eventually_eq, repo, rule, scratch};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_says, doctor::complaints, documented, exits, key, shell};

const FLEET: usize = 1000;
const CNI: &str = "example.com/CNIReady";
const DISK: &str = "example.com/DiskReady";

/// A node with an agent to come: its name, whether CNI and DISK are True, and the rules whose taints it has.
const NODES: [(&str, bool, bool, &[&str]); 6] = [
    ("healthy", true, true, &[]),
    ("held-at-bootstrap", false, true, &["cni"]),
    ("held-later", true, false, &["disk", "unchecked"]),
    ("marked-by-name", false, true, &[]),
    ("marked-by-uid", false, true, &[]),
    ("recovers-meanwhile", true, false, &["disk", "unchecked"]),
];

fn nrc_rule(name: &str, mode: &str, pool: Value, conditions: Value) -> Value {
    json!({
        "name": name,
        "enforcementMode": mode,
        "nodeSelector": {"matchLabels": pool},
        "conditions": conditions,
        "taint": {"key": key(name), "value": "pending", "effect": "NoSchedule"},
    })
}

async fn install_nrc(cluster: &Cluster) {
    let needs = |condition| json!({"type": condition, "requiredStatus": "True"});
    let with_default =
        json!({"type": "example.com/Optional", "requiredStatus": "False", "defaultStatus": "False"});
    let few = json!({"pool": "few"});
    let rules = [
        nrc_rule("cni", "bootstrap-only", json!({"kubernetes.io/os": "linux"}), json!([needs(CNI)])),
        nrc_rule("disk", "continuous", few.clone(), json!([needs(DISK)])),
        // Our CRD refuses defaultStatus with bootstrap-only.
        nrc_rule("unchecked", "bootstrap-only", few, json!([needs(DISK), with_default])),
    ];
    let values = json!({"nodeReadinessRules": rules, "validatingWebhook": {"enabled": true}});
    let install = cluster.helm(["install", "nrc", "-n", "nrc", "--create-namespace", "--values", "-"]);
    install.arg(repo("tests/cluster/plugin/nrc-chart")).stdin(values).await.ok();
    for name in ["cni", "disk", "unchecked"] {
        cluster.patch_rule(name, json!({"metadata": {"finalizers": [rules::api::NRC_FINALIZER]}})).await;
    }
}

async fn create_nodes(cluster: &Cluster, cni_uid: &str) -> Vec<String> {
    let status = |is_true| if is_true { "True" } else { "False" };
    let (marker, marked) = (key(&format!("bootstrap-completed-{cni_uid}")), r#"{"rule-name":"cni"}"#);
    for (name, cni, disk, holders) in NODES {
        let taints = Vec::from_iter(holders.iter().map(|rule| format!("{}=pending", key(rule))));
        cluster
            .create_node(name, &[("pool", "few")], &Vec::from_iter(taints.iter().map(String::as_str)))
            .await;
        cluster.set_condition(name, CNI, status(cni)).await;
        cluster.set_condition(name, DISK, status(disk)).await;
    }
    cluster.set_annotation("marked-by-uid", &marker, Some(marked)).await;
    cluster.set_annotation("marked-by-name", &key("bootstrap-completed-cni"), Some("true")).await;

    let rest = Vec::from_iter((NODES.len()..FLEET).map(|index| format!("worker-{index:04}")));
    let create = async |name: &String| {
        let metadata =
            json!({"name": name, "labels": {"kubernetes.io/os": "linux"}, "annotations": {&marker: marked}});
        cluster.rest().post("/api/v1/nodes", &json!({"metadata": metadata})).await.unwrap();
    };
    stream::iter(&rest).for_each_concurrent(8, create).await;
    NODES.iter().map(|(name, ..)| name.to_string()).chain(rest).collect()
}

async fn report_as_nrc(cluster: &Cluster, nodes: &[String]) {
    let evaluation = |name| {
        json!({
            "nodeName": name,
            "taintStatus": "Absent",
            "lastEvaluationTime": "2026-01-01T00:00:00Z",
            "conditionResults": [{"type": CNI, "currentStatus": "True", "requiredStatus": "True"}],
        })
    };
    let status = json!({"observedGeneration": 1, "appliedNodes": nodes, "nodeEvaluations": Vec::from_iter(nodes.iter().map(evaluation))});
    cluster
        .rest()
        .merge_patch(&format!("{RULES}/cni/status?fieldManager=manager"), &json!({"status": status}))
        .await
        .unwrap();
}

/// Each rule's UID, and when it was deleted, which a finalizer would otherwise hide.
async fn identities(cluster: &Cluster) -> BTreeMap<String, [Value; 2]> {
    let list = cluster.rest().get(RULES).await.unwrap();
    let metadata = list["items"].as_array().unwrap().iter().map(|rule| &rule["metadata"]);
    metadata
        .map(|of| (of["name"].as_str().unwrap().into(), [of["uid"].clone(), of["deletionTimestamp"].clone()]))
        .collect()
}

/// A cluster with no chart, and the folder in which an operator would run the commands.
async fn desk() -> (Cluster, TempDir) {
    let folder = scratch();
    symlink(repo("deploy"), folder.path().join("deploy")).unwrap();
    fs::write(folder.path().join("values.yaml"), "probes: []\n").unwrap();
    (Cluster::private().without_chart().start().await, folder)
}

fn commands(cluster: &Cluster, folder: &TempDir, heading: &str) -> Run {
    let run = shell(cluster, folder.path(), &documented("migration.md", heading));
    run.env("NRC_RELEASE", "nrc")
        .env("NRC_NAMESPACE", "nrc")
        .env("NRC_CHART", repo("tests/cluster/plugin/nrc-chart"))
}

#[tokio::test]
async fn the_documented_steps_keep_every_rule_and_taint_and_shrink_the_status() {
    let (cluster, folder) = desk().await;
    let step = |heading| commands(&cluster, &folder, heading);
    install_nrc(&cluster).await;
    let before = identities(&cluster).await;
    let nodes = create_nodes(&cluster, before["cni"][0].as_str().unwrap()).await;
    report_as_nrc(&cluster, &nodes).await;
    let size_before = cluster.rule("cni").await.to_string().len();
    let recorder = cluster.record_nodes("pool=few").await;
    assert_says(
        &exits(1, cluster.plugin(["doctor"]).await),
        &[
            "FAIL crd",
            "NRC is still running as nrc/nrc-manager",
            "delete these rules: cni, disk, unchecked",
            "NRC's webhook nrc-webhook",
        ],
    );

    assert_says(
        &exits(1, step("1. Save and check the rules").await),
        &["defaultStatus cannot be used", "3 rules, 0 probes: 1 error"],
    );
    step("2. Stop NRC and keep its rules").await.ok();
    cluster.set_condition("recovers-meanwhile", DISK, "True").await;
    step("3. Replace the CRD and install").await.ok();
    let mut agents = Vec::new();
    for (name, ..) in NODES {
        agents.push(cluster.agent(name).daemonset().start().await);
    }
    let _shim = cluster.shim().start().await;
    let verified = exits(1, step("4. Verify").await);
    assert_says(&verified, &["cni enforcing 1000 1 0"]);
    assert_eq!(complaints(&cluster).await, ["agents: failed"], "only six nodes have an agent here");
    step("5. Remove NRC").await.ok();

    // Every agent has made its first decisions once each taint is adopted or gone, and each passing node marked.
    for (name, entries) in NODES.map(|(name, ..)| name).into_iter().zip([2, 2, 3, 2, 2, 2]) {
        let ledger = async || {
            let annotations = cluster.node(name).await.metadata.annotations.unwrap_or_default();
            rules::annotations::Annotations::read(&annotations).ledger.mentions().count()
        };
        eventually_eq(&format!("the annotations of {name}"), ledger, entries).await;
    }
    cluster.wait_released("recovers-meanwhile", &key("disk")).await;
    let revisions = recorder.revisions().await;
    for (name, .., holders) in NODES {
        let of_this_node = revisions.iter().filter(|node| node.metadata.name.as_deref() == Some(name));
        let mut history = Vec::from_iter(of_this_node.map(|node| node.taint_keys().join(",")));
        history.dedup();
        let mut expected = vec![Vec::from_iter(holders.iter().map(|rule| key(rule))).join(",")];
        expected.extend((name == "recovers-meanwhile").then(String::new));
        assert_eq!(history, expected, "{name}");
    }
    assert_eq!(identities(&cluster).await, before);
    let reported = cluster
        .wait_rule("cni", "the shim's status", |rule| rule["status"]["summary"]["matched"] == FLEET)
        .await;
    let size_after = reported.to_string().len();
    println!("the rule went from {size_before} to {size_after} bytes");
    assert!(size_after < size_before / 5, "{size_before} bytes became {size_after}");

    // The rule that our CRD would refuse is enforced, and NRC's finalizer does not keep a rule from going.
    cluster.set_condition("held-later", DISK, "True").await;
    cluster.wait_released("held-later", &key("unchecked")).await;
    cluster.kubectl(["delete", "nrr", "cni", "--timeout=60s"]).await.ok();
    cluster.wait_released("held-at-bootstrap", &key("cni")).await;
}

#[tokio::test]
async fn the_documented_way_back_keeps_every_rule_taint_and_marker_and_nothing_else_of_ours() {
    let (cluster, folder) = desk().await;
    let step = |heading| commands(&cluster, &folder, heading);
    step("3. Replace the CRD and install").await.ok();
    let pool = json!({"matchLabels": {"pool": "few"}});
    let cni = cluster
        .create_rule(rule("cni", CNI, json!({"nodeSelector": pool, "enforcementMode": "bootstrap-only"})))
        .await;
    cluster
        .create_rule(rule(
            "disk",
            DISK,
            json!({"nodeSelector": pool, "maxHeld": "50%", "escalate": {"after": "1s"}}),
        ))
        .await;
    let mut agents = Vec::new();
    for (name, disk, record) in
        [("healthy", "True", "history"), ("held", "False", "held-"), ("deferred", "False", "pending-")]
    {
        cluster.create_node(name, &[("pool", "few")], &[&key("cni")]).await;
        cluster.set_condition(name, DISK, disk).await;
        let probes = json!({"probes": [{"condition": CNI, "file": {"path": "/"}}]});
        agents.push(cluster.agent(name).daemonset().probes(probes).args(["--outage=1h"]).start().await);
        let has_record = |node: &Node| node.annotations().keys().any(|found| found.starts_with(&key(record)));
        cluster.wait_node(name, record, |node| has_record(node) && !node.has_taint(&key("cni"))).await;
    }
    cluster.wait_condition("held", rules::api::STUCK, "True").await;
    let (before, recorder) = (identities(&cluster).await, cluster.record_nodes("").await);

    assert_says(
        &exits(0, step("1. See what would change").await),
        &[
            "rule disk: NRC ignores maxHeld, escalate",
            "NRC would hold deferred at once",
            "only agents write example.com/CNIReady",
        ],
    );
    drop(agents);
    step("2. Remove node-readiness, and keep the holds").await.ok();
    step("3. Put NRC back").await.ok();

    assert_eq!(identities(&cluster).await, before);
    for revision in recorder.revisions().await {
        let expected = Vec::from_iter((revision.name_any() == "held").then(|| key("disk")));
        assert_eq!(revision.taint_keys(), expected);
    }
    for name in ["healthy", "held", "deferred"] {
        let node = cluster.node(name).await;
        assert_eq!(Vec::from_iter(node.annotations().keys()), [&key(&format!("bootstrap-completed-{cni}"))]);
        let conditions = BTreeSet::from_iter(node.conditions().iter().map(|it| it.type_.as_str()));
        assert_eq!(conditions, ["Ready", CNI, DISK].into());
    }
    assert_eq!(
        cluster.kubectl(["get", "leases", "-A", "-l", rules::slots::RULE_LABEL, "-o", "name"]).await.ok(),
        ""
    );

    // NRC's Go types would choke on our fields, and it must be able to write the rules and their status.
    let spec = cluster.rule("disk").await["spec"].take();
    assert_eq!([&spec["maxHeld"], &spec["escalate"]], [&Value::Null; 2]);
    cluster.patch_rule("disk", json!({"metadata": {"finalizers": [rules::api::NRC_FINALIZER]}})).await;
    report_as_nrc(&cluster, &["healthy".to_owned()]).await;
    cluster.kubectl(["-n", "nrc", "get", "deployment", "nrc-manager"]).await.ok();
}
