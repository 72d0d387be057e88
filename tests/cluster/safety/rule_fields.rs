//! Timers, `suspend`, `maxAge`, `recheckOnReboot`, the override and `--observe`, on one node each.

use std::time::{Duration, Instant};

use harness::{NodeExt, eventually};
use jiff::Timestamp;
use serde_json::json;

use super::{NO_SETTLING, report_aged, says, slot_holders, with_heartbeats, with_max_age};
use crate::promises::{CONDITION, Scene};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn hold_after_rides_out_a_short_failure_and_holds_for_a_long_one() {
    let scene = Scene::new().await;
    scene.report("True").await;
    let uid = scene.add_rule(json!({"holdAfter": "1h"})).await;
    let agent = scene.launch().start().await;
    scene.report("False").await;
    scene.pending(&uid, "HoldAfter").await;
    scene.deferred_metric(&agent, "hold_after", 1.0).await;
    says(&agent, "/status", "holdAfter has not passed").await;
    scene.report("True").await;
    scene.annotated(&format!("pending-{uid}"), false).await;
    scene.deferred_metric(&agent, "hold_after", 0.0).await;
    assert_eq!(scene.taint_history().await, [false]);

    scene.edit_rule(json!({"holdAfter": "3s"})).await;
    scene.settle().await;
    let start = Instant::now();
    scene.report("False").await;
    let node = scene.held().await;
    assert!(start.elapsed() >= Duration::from_secs(3), "the first failure counted towards the second");
    assert_eq!(node.annotation(&format!("readiness.k8s.io/pending-{uid}")), None);
    scene.journal_is(&agent, ["defer HoldAfter", "defer HoldAfter", "hold ConditionsUnmet"]).await;
}

#[tokio::test]
async fn release_after_rides_out_a_short_pass_and_completes_no_bootstrap_early() {
    let scene = Scene::tainted().await;
    let spec = json!({"enforcementMode": "bootstrap-only", "holdAfter": "1h", "releaseAfter": "1h"});
    let uid = scene.add_rule(spec).await;
    let agent = scene.launch().start().await;
    scene.report("True").await;
    scene.pending(&uid, "ReleaseAfter").await;
    scene.annotated(&format!("bootstrap-completed-{uid}"), false).await;
    scene.report("False").await;
    scene.annotated(&format!("pending-{uid}"), false).await;

    scene.edit_rule(json!({"releaseAfter": "3s"})).await;
    scene.settle().await;
    let start = Instant::now();
    scene.report("True").await;
    scene.released().await;
    assert!(start.elapsed() >= Duration::from_secs(3));
    scene.annotated(&format!("bootstrap-completed-{uid}"), true).await;
    assert_eq!(scene.taint_history().await, [true, false]);
    let expected =
        ["adopt ConditionsUnmet", "defer ReleaseAfter", "defer ReleaseAfter", "release ConditionsMet"];
    scene.journal_is(&agent, expected).await;
}

#[tokio::test]
async fn a_suspended_rule_neither_releases_nor_holds_and_catches_up_when_resumed() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let agent = scene.launch().start().await;
    scene.held().await;
    for (status, history) in [("True", &[false, true][..]), ("False", &[false, true, false])] {
        scene.edit_rule(json!({"suspend": true})).await;
        says(&agent, "/status", "is suspended").await;
        scene.report(status).await;
        scene.settle().await;
        assert_eq!(scene.taint_history().await, history);
        scene.edit_rule(json!({"suspend": false})).await;
        scene
            .wait_node(&scene.name, "resumed", |node| node.has_taint(&scene.taint) == (status == "False"))
            .await;
    }
    scene.edit_rule(json!({"suspend": true})).await;
    scene.delete_rule(&scene.name).await;
    let hold = "hold ConditionsUnmet";
    scene.journal_is(&agent, [hold, "release ConditionsMet", hold, "release RuleDeleted"]).await;
}

#[tokio::test]
async fn a_stale_pass_holds_the_node_and_a_restart_does_not_release_it() {
    let scene = Scene::new().await;
    scene.report("True").await;
    scene.add_rule(with_max_age("5s")).await;
    let start = Instant::now();
    let mut agent = scene.launch().start().await;
    scene.held().await;
    assert!(start.elapsed() >= Duration::from_secs(5), "the writer was not given a full maxAge");
    agent.wait_log("has had no heartbeat for over 5s").await;

    agent.restart().await;
    scene.settle().await;
    agent.reboot().await;
    scene.settle().await;
    assert_eq!(scene.story().await, ["free absent", "free True", "held True"]);
    with_heartbeats(&scene, async { drop(scene.released().await) }).await;
}

#[tokio::test]
async fn the_agent_keeps_its_own_condition_younger_than_max_age() {
    let scene = Scene::new().await;
    scene.signal(true);
    scene.add_rule(with_max_age("5s")).await;
    let _agent = scene.probing().start().await;
    // The heartbeat period is five minutes.
    let beats =
        async || scene.recorder.history(|node| node.condition(CONDITION)?.last_heartbeat_time.clone()).await;
    eventually("more heartbeats than fit in maxAge", beats, |seen| seen.len() > 6).await;
    assert_eq!(scene.taint_history().await, [false]);
}

#[tokio::test]
async fn recheck_on_reboot_voids_bootstrap_and_the_old_pass_and_waits_for_no_timer_or_slot() {
    let scene = Scene::new().await;
    report_aged(&scene, HOUR).await;
    let spec = json!({"enforcementMode": "bootstrap-only", "recheckOnReboot": true, "holdAfter": "1h", "maxHeld": 1});
    let uid = scene.add_rule(spec).await;
    let plain = format!("{}-plain", scene.taint);
    let spec = json!({"enforcementMode": "bootstrap-only", "taint": {"key": plain, "effect": "NoSchedule"}});
    scene.add_sibling("plain", CONDITION, spec).await;
    let marker = format!("bootstrap-completed-{uid}");
    let mut agent = scene.launch().start().await;
    scene.annotated(&marker, true).await;
    agent.restart().await;
    assert_eq!(scene.taint_history().await, [false], "neither an install nor a restart is a reboot");

    agent.reboot().await;
    scene.held().await;
    scene.annotated(&marker, false).await;
    agent.wait_log("has not been reported since the reboot").await;
    assert_eq!(slot_holders(&scene, &uid).await, [""; 0]);
    agent.restart().await;
    assert_eq!(scene.taint_history().await, [false, true]);

    scene.report("True").await;
    scene.annotated(&marker, true).await;
    scene.journal_is(&agent, ["hold Rebooted", "release ConditionsMet"]).await;
    assert_eq!(scene.recorder.taint_history(&plain).await, [false]);
}

#[tokio::test]
async fn an_override_lifts_the_rules_it_names_until_it_expires_and_completes_no_bootstrap() {
    let scene = Scene::new().await;
    let uid = scene
        .add_rule(json!({"enforcementMode": "bootstrap-only", "releaseAfter": "1h", "maxHeld": 1}))
        .await;
    let other = format!("{}-other", scene.taint);
    scene.add_sibling("other", CONDITION, json!({"taint": {"key": other, "effect": "NoSchedule"}})).await;
    let agent = scene.launch().start().await;
    scene.held().await;
    let overrule = async |rule: &str, lasting| {
        let value = json!({"rules": [rule], "until": Timestamp::now() + lasting, "reason": "a test"});
        scene.set_annotation(&scene.name, "readiness.k8s.io/override", Some(&value.to_string())).await;
    };

    overrule(&scene.name, HOUR).await;
    scene.released().await;
    says(&agent, "/status", "a person has overridden the rule").await;
    eventually("the slot to be freed", async || slot_holders(&scene, &uid).await, Vec::is_empty).await;
    assert_eq!(scene.recorder.taint_history(&other).await, [false, true]);

    scene.report("True").await;
    scene.wait_released(&scene.name, &other).await;
    scene.report("False").await;
    scene.wait_held(&scene.name, &other).await;
    overrule("*", HOUR).await;
    scene.wait_released(&scene.name, &other).await;
    overrule("*", Duration::from_secs(2)).await;
    scene.held().await;
    scene.journal_is(&agent, ["hold ConditionsUnmet", "release Overridden", "hold ConditionsUnmet"]).await;
}

#[tokio::test]
async fn an_override_that_cannot_be_read_releases_nothing_and_is_reported() {
    let scene = Scene::tainted().await;
    scene.add_rule(json!({})).await;
    scene.set_annotation(&scene.name, "readiness.k8s.io/override", Some(r#"{"rules":["*"]}"#)).await;
    let agent = scene.launch().start().await;
    agent.wait_log("ignoring the annotation readiness.k8s.io/override: missing field `until`").await;
    scene.settle().await;
    assert_eq!(scene.taint_history().await, [true]);
}

#[tokio::test]
async fn an_observer_says_what_it_would_do_and_writes_nothing() {
    let scene = Scene::new().await;
    scene.add_rule(json!({"holdAfter": "1s", "maxHeld": 1})).await;
    let agent = scene.probing().args(["--observe"]).args(NO_SETTLING).start().await;
    scene.journal_is(&agent, ["would-hold ConditionsUnmet"]).await;
    scene.signal(true);
    scene.journal_is(&agent, ["would-hold ConditionsUnmet", "would-release ConditionsMet"]).await;

    assert_eq!(agent.metric("node_readiness_agent_enforcing", &[]).await, Some(0.0));
    assert_eq!(scene.recorder.revisions().await.len(), 1);
    let requests = scene.requests_by(&agent.identity);
    assert!(!requests.is_empty() && !requests.iter().any(|request| request.is_write()), "{requests:#?}");
}
