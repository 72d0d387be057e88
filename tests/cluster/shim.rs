//! Rule status and the toleration ConfigMap. A shim sees the whole cluster, so these share one in turns.

use harness::{Cluster, Daemon, RULES, Shared, eventually, eventually_eq, rule, unique};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

const CONDITION: &str = "example.com/Ready";
const CONFIG_MAP: &str = "/api/v1/namespaces/node-readiness/configmaps/readiness-taints";

pub async fn empty_cluster() -> (Cluster, MutexGuard<'static, ()>) {
    static CLUSTER: Shared = Shared::new();
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    let cluster = CLUSTER.get(Cluster::private().audit().start()).await;
    for collection in [RULES, "/api/v1/nodes"] {
        cluster.rest().delete(collection).await.unwrap();
    }
    (cluster, turn)
}

pub async fn summary_becomes(
    cluster: &Cluster,
    name: &str,
    [matched, held, released, deferred, failed]: [u32; 5],
) -> Value {
    let summary = json!({"matched": matched, "held": held, "released": released, "deferred": deferred, "failed": failed});
    let counts = summary.as_object().unwrap();
    let has_it = |rule: &Value| counts.iter().all(|(name, count)| rule["status"]["summary"][name] == *count);
    cluster.wait_rule(name, &format!("summary {summary}"), has_it).await["status"].take()
}

fn column(list: &Value, field: &str) -> Vec<String> {
    list.as_array().into_iter().flatten().map(|entry| entry[field].as_str().unwrap().to_owned()).collect()
}

pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    status["conditions"].as_array().unwrap().iter().find(|condition| condition["type"] == kind).unwrap()
}

pub async fn passes(shim: &Daemon, rule: &str, more: f64) {
    let count = async || {
        shim.metric("node_readiness_rule_last_reconciliation_timestamp_seconds", &[("rule", rule)]).await
    };
    let start = eventually("a first pass", &count, Option::is_some).await.unwrap();
    eventually("more passes", &count, |seen| *seen >= Some(start + more)).await;
}

#[tokio::test]
async fn status_counts_every_node_and_lists_the_failed_and_held_first() {
    let (cluster, _turn) = empty_cluster().await;
    cluster.create_rule(rule("gpu", CONDITION, json!({}))).await;
    for node in ["a-released", "b-held", "c-no-agent"] {
        cluster.create_node(node, &[("test", "gpu")], &[]).await;
    }
    cluster.create_node("d-unmatched", &[], &[]).await;
    cluster.set_condition("a-released", CONDITION, "True").await;
    let _agents = [cluster.agent("a-released").start().await, cluster.agent("b-held").start().await];
    let shim = cluster.shim().start().await;

    let status = summary_becomes(&cluster, "gpu", [3, 1, 2, 0, 1]).await;
    assert_eq!(status["observedGeneration"], 1);
    assert_eq!(column(&status["nodeEvaluations"], "nodeName"), ["c-no-agent", "b-held", "a-released"]);
    assert_eq!(column(&status["nodeEvaluations"], "taintStatus"), ["Absent", "Present", "Absent"]);
    assert_eq!(
        status["nodeEvaluations"][1]["conditionResults"],
        json!([{"type": CONDITION, "currentStatus": "Unknown", "requiredStatus": "True"}])
    );
    assert_eq!(status["appliedNodes"], json!(["b-held", "a-released"]));
    assert_eq!(column(&status["failedNodes"], "reason"), ["AgentAbsent"]);
    assert_eq!(column(&status["conditions"], "status"), ["True", "True", "False", "True"]);

    cluster.delete_node("c-no-agent").await;
    cluster.set_condition("b-held", CONDITION, "True").await;
    let status = summary_becomes(&cluster, "gpu", [2, 0, 2, 0, 0]).await;
    assert_eq!(
        (&status["failedNodes"], &condition(&status, "Degraded")["status"]),
        (&Value::Null, &json!("False"))
    );
    assert!(shim_writes(&cluster, &shim).iter().all(|resource| !resource.starts_with("nodes")));
}

fn shim_writes(cluster: &Cluster, shim: &Daemon) -> Vec<String> {
    cluster
        .requests_by(&shim.identity)
        .into_iter()
        .filter(|request| request.is_write())
        .map(|request| request.resource)
        .collect()
}

#[tokio::test]
async fn a_dry_run_is_summed_up_until_it_ends_and_long_lists_are_cut() {
    let (cluster, _turn) = empty_cluster().await;
    cluster.create_rule(rule("dry", CONDITION, json!({"dryRun": true}))).await;
    cluster.create_node("lacking", &[("test", "dry")], &[]).await;
    cluster.create_node("failing", &[("test", "dry")], &[]).await;
    cluster.create_node("passing", &[("test", "dry")], &["readiness.k8s.io/dry"]).await;
    cluster.set_condition("failing", CONDITION, "False").await;
    cluster.set_condition("passing", CONDITION, "True").await;
    let _shim = cluster.shim().args(["--max-entries", "2"]).start().await;

    let status = summary_becomes(&cluster, "dry", [3, 0, 3, 0, 3]).await;
    let counts = ["affectedNodes", "taintsToAdd", "taintsToRemove", "riskyOperations"]
        .map(|field| &status["dryRunResults"][field]);
    assert_eq!(counts, [3, 2, 1, 1]);
    assert_eq!(condition(&status, "Enforcing")["reason"], "DryRun");
    assert_eq!(
        (
            column(&status["nodeEvaluations"], "nodeName").len(),
            column(&status["failedNodes"], "nodeName").len()
        ),
        (2, 2)
    );
    assert!(condition(&status, "Truncated")["message"].as_str().unwrap().contains("2 of 3"));

    cluster.patch_rule("dry", json!({"spec": {"dryRun": false}})).await;
    let rule = cluster
        .wait_rule("dry", "the new generation", |rule| rule["status"]["observedGeneration"] == 2)
        .await;
    assert_eq!(rule["status"]["dryRunResults"], Value::Null);
}

#[tokio::test]
async fn a_node_fails_when_its_taint_disagrees_for_long_or_its_agent_falls_silent() {
    let (cluster, _turn) = empty_cluster().await;
    cluster.create_node("n", &[("test", "stuck")], &[]).await;
    cluster.agent("n").start().await.kill();
    cluster.create_rule(rule("stuck", CONDITION, json!({}))).await;
    let patient = cluster.shim().args(["--grace", "1h"]).start().await;
    passes(&patient, "stuck", 2.0).await;
    summary_becomes(&cluster, "stuck", [1, 0, 1, 0, 0]).await;

    let _impatient = cluster.shim().args(["--grace", "1s"]).start().await;
    let status = summary_becomes(&cluster, "stuck", [1, 0, 1, 0, 1]).await;
    assert_eq!(column(&status["failedNodes"], "reason"), ["TaintMismatch"]);
    // Two shims do not undo each other, even when only one has waited long enough.
    let version = cluster.rule("stuck").await["metadata"]["resourceVersion"].take();
    passes(&patient, "stuck", 3.0).await;
    assert_eq!(cluster.rule("stuck").await["metadata"]["resourceVersion"], version);

    let old = json!({"type": "readiness.k8s.io/AgentReady", "lastHeartbeatTime": "2020-01-01T00:00:00Z"});
    cluster.patch_node_status("n", json!({"conditions": [old]})).await;
    cluster
        .wait_rule("stuck", "a silent agent", |rule| {
            rule["status"]["failedNodes"][0]["reason"] == "AgentSilent"
        })
        .await;
}

#[tokio::test]
async fn heartbeats_and_a_restart_cause_no_write() {
    let (cluster, _turn) = empty_cluster().await;
    cluster.create_node("n", &[("test", "quiet")], &[]).await;
    cluster.create_rule(rule("quiet", CONDITION, json!({}))).await;
    let _agent = cluster.agent("n").args(["--heartbeat", "1s"]).start().await;
    let mut shim = cluster.shim().start().await;
    summary_becomes(&cluster, "quiet", [1, 1, 0, 0, 0]).await;
    passes(&shim, "quiet", 2.0).await;

    let before = shim_writes(&cluster, &shim);
    cluster.set_label("n", "unrelated", Some("x")).await;
    passes(&shim, "quiet", 4.0).await;
    shim.restart().await;
    passes(&shim, "quiet", 3.0).await;
    assert_eq!(shim_writes(&cluster, &shim), before);
}

#[tokio::test]
async fn the_config_map_lists_all_but_dry_runs_and_is_restored() {
    let (cluster, _turn) = empty_cluster().await;
    let _shim = cluster.shim().start().await;
    let data = async || {
        cluster.rest().get(CONFIG_MAP).await.map(|mut found| found["data"].take()).unwrap_or_default()
    };
    eventually_eq("the ConfigMap", &data, json!({"taint-keys": "", "taints": ""})).await;

    let evicting = json!({"key": "readiness.k8s.io/b", "effect": "NoExecute"});
    for (name, spec) in [
        ("b", json!({})),
        ("a", json!({"suspend": true})),
        ("c", json!({"dryRun": true})),
        ("d", json!({"taint": evicting})),
    ] {
        cluster.create_rule(rule(name, CONDITION, spec)).await;
    }
    let wanted = json!({
        "taint-keys": "readiness.k8s.io/a,readiness.k8s.io/b",
        "taints": "readiness.k8s.io/a:NoSchedule,readiness.k8s.io/b:NoExecute,readiness.k8s.io/b:NoSchedule",
    });
    eventually_eq("the ConfigMap", &data, wanted.clone()).await;
    cluster
        .rest()
        .merge_patch(CONFIG_MAP, &json!({"data": {"taint-keys": "x", "extra": "y"}}))
        .await
        .unwrap();
    eventually_eq("the edited ConfigMap", &data, wanted.clone()).await;
    cluster.rest().delete(CONFIG_MAP).await.unwrap();
    eventually_eq("the deleted ConfigMap", &data, wanted).await;
}

#[tokio::test]
async fn it_adds_no_finalizer_and_removes_only_nrcs_from_a_terminating_rule() {
    let (cluster, _turn) = empty_cluster().await;
    let name = unique("old");
    let finalizers = json!([rules::api::NRC_FINALIZER, "example.com/other"]);
    let mut manifest = rule(&name, CONDITION, json!({}));
    manifest["metadata"]["finalizers"] = finalizers.clone();
    cluster.create_rule(manifest).await;
    let _shim = cluster.shim().start().await;
    summary_becomes(&cluster, &name, [0; 5]).await;
    assert_eq!(cluster.rule(&name).await["metadata"]["finalizers"], finalizers);

    cluster.delete_rule(&name).await;
    cluster
        .wait_rule(&name, "one finalizer", |rule| {
            rule["metadata"]["finalizers"] == json!(["example.com/other"])
        })
        .await;
    cluster.patch_rule(&name, json!({"metadata": {"finalizers": null}})).await;
}

#[tokio::test]
async fn no_dry_run_claims_that_a_taint_would_go_which_another_rule_keeps() {
    let (cluster, _turn) = empty_cluster().await;
    cluster.create_node("n", &[("test", "dry")], &[]).await;
    cluster.set_condition("n", CONDITION, "True").await;
    let mut keeper = rule("dry", "example.com/Never", json!({}));
    keeper["metadata"]["name"] = "keeper".into();
    cluster.create_rule(keeper).await;
    let (agent, _shim) = (cluster.agent("n").start().await, cluster.shim().start().await);
    cluster.wait_held("n", "readiness.k8s.io/dry").await;
    let dry = rule("dry", CONDITION, json!({"dryRun": true}));
    cluster.create_rule(dry.clone()).await;

    let status = summary_becomes(&cluster, "dry", [1, 0, 1, 0, 0]).await;
    assert_eq!(status["dryRunResults"]["taintsToRemove"], 0);
    let entry = agent.wait_entry("the dry run", |entry| entry["decision"] == "would-release").await;
    assert!(entry.to_string().contains("the taint stays for keeper"), "{entry}");
    let preview = cluster.plugin(["preview", "-f", "-", "-o", "json"]).stdin(dry).await.json();
    assert_eq!(preview["rules"][0]["released"], json!([]));
}

#[tokio::test]
async fn a_rule_is_evaluated_again_only_for_a_change_that_matters_to_it() {
    let (cluster, _turn) = empty_cluster().await;
    for name in ["still", "busy"] {
        cluster
            .create_rule(rule(
                name,
                &format!("example.com/{name}"),
                json!({"nodeSelector": {"matchLabels": {"a": "b"}}}),
            ))
            .await;
    }
    cluster.create_node("node", &[("a", "b")], &["readiness.k8s.io/still", "readiness.k8s.io/busy"]).await;
    let shim = cluster.shim().start().await;
    let is_counted = |rule: &Value| rule["status"]["summary"]["held"] == 1;
    for name in ["still", "busy"] {
        cluster.wait_rule(name, "its status", is_counted).await;
    }
    passes(&shim, "still", 3.0).await;
    let evaluations =
        async || shim.metric("node_readiness_evaluation_duration_seconds_count", &[("rule", "still")]).await;
    let before = evaluations().await;

    cluster.set_condition("node", "example.com/busy", "True").await;
    let shows_it =
        |rule: &Value| rule["status"]["nodeEvaluations"][0]["conditionResults"][0]["currentStatus"] == "True";
    cluster.wait_rule("busy", "the new condition", shows_it).await;
    passes(&shim, "still", 2.0).await;
    assert_eq!(evaluations().await, before);

    // Time alone is a change.
    cluster.plugin(["release", "node", "--rule=still", "--for=5s", "--reason=a look"]).await.ok();
    let overridden = async || shim.metric("node_readiness_rule_overridden_nodes", &[("rule", "still")]).await;
    for count in [1.0, 0.0] {
        harness::eventually_eq("the overridden nodes", overridden, Some(count)).await;
    }
}
