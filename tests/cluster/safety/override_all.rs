//! `release --all`: the override on a rule.

use harness::{Cluster, NodeExt, RULES, Run, eventually_eq, rule};
use jiff::Timestamp;
use serde_json::json;

use super::pool::Pool;
use crate::promises::CONDITION;

const OVERRIDE: &str = "readiness.k8s.io/override";

impl Pool {
    fn release_all(&self, args: &[&str]) -> Run {
        self.plugin(["release", "--all", "--rule", &self.id]).args(args)
    }
}

#[tokio::test]
async fn it_opens_a_growing_pool_even_under_a_suspended_rule_and_its_end_is_no_second_outage() {
    let mut pool =
        Pool::new(Cluster::private().start().await, "NoSchedule", json!({"maxHeld": 1}), &[]).await;
    let shim = pool.shim().start().await;
    for node in ["alive", "dead"] {
        pool.register(node).await;
        pool.start_agent(node).await;
    }
    pool.agents.remove("dead");
    pool.edit_rule(json!({"suspend": true, "holdAfter": "1h"})).await;
    let order = ["--for=2h", "--reason=a mistyped probe"];
    assert!(pool.release_all(&order).arg("--dry-run").await.ok().contains("(dry run)"));
    assert_eq!(pool.held().await, ["alive", "dead"]);

    let said = pool.release_all(&order).await.ok();
    assert!(said.contains("present and future") && said.contains("it is suspended"), "{said}");
    assert_eq!(pool.held().await, [""; 0]);
    pool.register("later").await;
    pool.start_agent("later").await;
    pool.becomes(&[], &[], &[]).await;
    pool.agents["later"].wait_log("on all nodes until").await;
    assert_eq!(pool.node(&pool.name("dead")).await.annotation(OVERRIDE), None);

    let status = pool.plugin(["status", "-o", "json"]).await.json()["rules"][0].take();
    assert_eq!((&status["state"], &status["releasedFailing"]), (&json!("overridden"), &json!(3)));
    for command in [vec!["status"], vec!["explain", &pool.name("later")], vec!["doctor"]] {
        let said = pool.plugin(&command).await.stdout;
        assert!(said.contains("on all nodes") && said.contains("a mistyped probe"), "{said}");
    }
    let until: Timestamp = status["override"]["until"].as_str().unwrap().parse().unwrap();
    let end = async || shim.metric("node_readiness_rule_override_end_timestamp_seconds", &[]).await;
    eventually_eq("the metric", end, Some(until.as_second() as f64)).await;
    pool.wait_rule(&pool.id, "its status", |it| it["status"]["conditions"][0]["reason"] == "Overridden")
        .await;
    let waited = pool.plugin(["wait", &pool.name("later"), "--timeout=0"]).await;
    assert_eq!((waited.code, waited.stderr.contains("only an override")), (Some(1), true), "{waited:?}");

    pool.edit_rule(json!({"suspend": false})).await;
    pool.release_all(&["--for=1s", "--reason=the time runs out"]).await.ok();
    eventually_eq("the deferred", async || pool.deferred("HoldAfter").await, ["alive", "later"]).await;
    eventually_eq("the metric", end, None).await;
    pool.edit_rule(json!({"holdAfter": null})).await;
    pool.counts_become([1, 1, 1]).await;
}

#[tokio::test]
async fn a_node_whose_agent_may_not_read_it_gets_a_copy_that_the_undo_takes_back() {
    let mut pool = Pool::new(Cluster::shared().await, "NoSchedule", json!({}), &[]).await;
    for node in ["absent", "personal"] {
        pool.register(node).await;
    }
    pool.plugin(["release", &pool.name("personal"), "--rule", &pool.id, "--for=9h", "--reason=mine"])
        .await
        .ok();
    let stored =
        async |pool: &Pool, node| pool.node(&pool.name(node)).await.annotation(OVERRIDE).map(str::to_owned);
    let personal = stored(&pool, "personal").await;

    let report = pool.release_all(&["--for=2h", "--reason=r", "-o", "json"]).await.json();
    assert_eq!(report["opened"], json!([pool.name("absent")]));
    assert!(stored(&pool, "absent").await.is_some_and(|it| it.contains(&pool.id)));
    let listed = pool.plugin(["status", &pool.id, "-o", "json"]).await.json()["overrides"].take();
    assert_eq!((&listed[0]["reason"], listed.get(1)), (&json!("mine"), None));
    let undone = pool.plugin(["release", &pool.name("absent"), "--undo", "--dry-run"]).await;
    assert!(undone.stderr.contains("stays overridden on all its nodes"), "{undone:?}");

    pool.start_agent("absent").await;
    assert!(pool.release_all(&["--undo"]).await.ok().contains("holds every node that still fails"));
    pool.becomes(&["absent"], &[], &[]).await;
    assert_eq!([stored(&pool, "absent").await, stored(&pool, "personal").await], [None, personal]);
    assert!(pool.release_all(&["--undo"]).await.ok().contains("has no override"));
}

#[tokio::test]
async fn applying_the_manifest_leaves_it_alone_and_neither_an_agent_nor_the_shim_may_touch_it() {
    let pool = Pool::new(Cluster::shared().await, "NoSchedule", json!({}), &["a"]).await;
    pool.release_all(&["--for=2h", "--reason=r"]).await.ok();
    let stored = async || pool.rule(&pool.id).await["metadata"]["annotations"][OVERRIDE].take();
    let given = stored().await;
    assert!(given.is_string());
    for how in ["--server-side=false", "--server-side=true"] {
        let apply = pool.kubectl(["apply", how, "-f", "-"]);
        apply.stdin(rule(&pool.id, CONDITION, json!({"holdAfter": "1s"}))).await.ok();
    }

    let (path, node) = (format!("{RULES}/{}", pool.id), pool.name("a"));
    for identity in [pool.host_identity(&node), pool.pod_identity(&node).await, pool.shim_identity().await] {
        for value in [json!(r#"{"until": "2999-01-01T00:00:00Z"}"#), json!(null)] {
            let (rest, patch) =
                (identity.rest().await, json!({"metadata": {"annotations": {OVERRIDE: value}}}));
            let refusal = rest.merge_patch(&path, &patch).await.unwrap_err().to_string();
            assert!(refusal.contains("forbidden"), "{refusal}");
            // The shim may write the status, and the API server then ignores the metadata.
            drop(rest.merge_patch(&format!("{path}/status"), &patch).await);
        }
    }
    assert_eq!(stored().await, given);
}

#[tokio::test]
async fn one_that_cannot_be_read_opens_nothing_and_says_so() {
    let pool = Pool::new(Cluster::shared().await, "NoSchedule", json!({}), &["a"]).await;
    pool.patch_rule(&pool.id, json!({"metadata": {"annotations": {OVERRIDE: r#"{"until": "2h"}"#}}})).await;
    pool.agents["a"].wait_entry("the warning", |entry| entry["reason"] == "BadAnnotation").await;
    pool.report(&["a"], "False").await;
    pool.becomes(&["a"], &[], &[]).await;
    for command in [["status", &pool.id], ["explain", &pool.name("a")]] {
        assert!(pool.plugin(command).await.ok().contains(&format!("of rule {} is ignored", pool.id)));
    }
}
