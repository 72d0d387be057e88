//! What a start and a decision cost the API server. A fleet multiplies each of these counts.

use harness::eventually_eq;
use rustls::NamedGroup;
use serde_json::json;

use super::proxy::{Proxy, Seen};
use crate::promises::{CONDITION, Scene};

/// Waits until the agent has made exactly these requests, in any order.
async fn has_asked(scene: &Scene, proxy: &Proxy, expected: &[&str]) {
    // Other tests' rules are fetched too, and each such fetch may cut the list of slots short.
    let is_ours = |seen: &Seen| {
        let is_fetch = seen.path.contains("/nodereadinessrules/");
        !seen.is_on("leases") && (!is_fetch || seen.is_on(&scene.name))
    };
    let describe = |seen: &Seen| {
        let verb = if seen.is_watch { "WATCH" } else { seen.method.as_str() };
        let last = seen.path.rsplit('/').next().unwrap().replace(&scene.name, "by-name");
        format!("{verb} {last}")
    };
    let look = async || {
        let mut asked: Vec<_> = proxy.seen(is_ours).iter().map(describe).collect();
        asked.sort();
        asked
    };
    let mut expected = expected.to_vec();
    expected.sort();
    eventually_eq("the agent's requests", look, expected).await;
}

const START: [&str; 6] = [
    "GET nodes",
    "WATCH nodes",
    "GET nodereadinessrules",
    "WATCH nodereadinessrules",
    "GET by-name",
    "PATCH status",
];
const TAINT_MOVES: [&str; 2] = ["PATCH by-name", "POST events"];

#[tokio::test]
async fn another_writers_condition_costs_one_write_and_an_event_all_over_one_connection() {
    let scene = Scene::tainted().await;
    scene.report("True").await;
    scene.add_rule(json!({})).await;
    let proxy = scene.proxy().await;
    let _agent = scene.behind(&proxy).start().await;
    let mut expected = [&START[..], &TAINT_MOVES].concat();
    has_asked(&scene, &proxy, &expected).await;

    for status in ["False", "True", "False"] {
        scene.report(status).await;
        expected.extend(TAINT_MOVES);
        has_asked(&scene, &proxy, &expected).await;
    }
    assert_eq!(scene.taint_history().await, [true, false, true, false, true]);
    assert_eq!(proxy.handshakes(), [NamedGroup::X25519]);
}

#[tokio::test]
async fn a_probes_verdict_costs_two_writes_and_an_event() {
    let scene = Scene::new().await;
    scene.add_rule(json!({})).await;
    let proxy = scene.proxy().await;
    let _agent = scene.slow_probing().identity(proxy.identity.clone()).args(super::NO_SETTLING).start().await;
    let mut expected = START.to_vec();
    has_asked(&scene, &proxy, &expected).await;

    for (exit_code, status) in [(1, "False"), (0, "True"), (1, "False")] {
        scene.answer(Some(exit_code));
        scene.wait_condition(&scene.name, CONDITION, status).await;
        expected.extend(TAINT_MOVES.into_iter().chain(["PATCH status"]));
        has_asked(&scene, &proxy, &expected).await;
    }
}
