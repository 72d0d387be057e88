//! `log` probes in a real agent, on real files and a real journald.

mod bounds;
mod components;
mod edits;
mod failures;
mod hangs;
mod journal;
mod rotation;

use std::{fs, io::Write, path::Path};

use harness::{Agent, NodeExt, Output, PATIENCE, eventually, eventually_within};
use serde_json::{Value, json};

use crate::promises::{CONDITION, Scene};

fn append_to(path: &Path, line: &str) {
    let mut log = fs::File::options().append(true).create(true).open(path).unwrap();
    log.write_all(format!("{line}\n").as_bytes()).unwrap();
}

fn append(scene: &Scene, line: &str) {
    append_to(&scene.file("log"), line);
}

/// A probe of [`CONDITION`] on the scene's log, in which `bad` fails and `good` clears, with `changes` laid over that.
fn probe(scene: &Scene, changes: Value) -> Value {
    let mut log = json!({"from": scene.file("log"), "patterns": [{"matches": "^bad"}], "clearedBy": "^good"});
    log.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json!({"condition": CONDITION, "log": log, "failureThreshold": 1})
}

fn file_of(probe: Value) -> Value {
    json!({"probes": [probe]})
}

/// An agent with [`probe`] on a log that has one harmless line, and a rule on its condition.
async fn start(scene: &Scene, changes: Value) -> Agent {
    append(scene, "started");
    let agent = scene.launch().probes(file_of(probe(scene, changes))).start().await;
    shows(scene, "True", "").await;
    scene.add_rule(json!({})).await;
    agent
}

/// Waits for [`CONDITION`] to have this status, and these words in its message.
async fn shows(scene: &Scene, status: &str, words: &str) {
    let look = async || json!(scene.node(&scene.name).await.condition(CONDITION));
    let accept = |it: &Value| it["status"] == status && it["message"].as_str().unwrap().contains(words);
    eventually_within(PATIENCE * 2, &format!("{status} with {words:?}"), look, accept).await;
}

async fn acknowledge(scene: &Scene) -> Output {
    scene.plugin(["acknowledge", &scene.name, "--condition", CONDITION, "--reason", "reseated"]).await
}

/// Returns once the agent's probes all have a verdict, and it has acted on them.
async fn settle(scene: &Scene, agent: &Agent) {
    let look =
        async || serde_json::from_str::<Value>(&agent.get("/status").await.1).unwrap()["probes"].take();
    let has_verdict = |probe: &Value| !probe["verdict"].is_null();
    eventually("verdicts", look, |probes| probes.as_array().unwrap().iter().all(has_verdict)).await;
    scene.settle().await;
}

async fn restart(scene: &Scene, agent: &mut Agent) {
    agent.restart().await;
    agent.ready().await;
    settle(scene, agent).await;
}

async fn reload(scene: &Scene, agent: &Agent, probes: Value) {
    let reloads = async || agent.log().matches("reloaded the probe files").count();
    let before = reloads().await;
    agent.write_probes(probes);
    eventually("the reload", reloads, |count| *count > before).await;
    settle(scene, agent).await;
}

/// The agent's annotation as it is stored.
async fn record(scene: &Scene) -> String {
    scene.node(&scene.name).await.annotation("readiness.k8s.io/agent").unwrap_or_default().to_owned()
}

async fn lines_lost(agent: &Agent) -> f64 {
    agent.metric("node_readiness_probe_lines_lost_total", &[("condition", CONDITION)]).await.unwrap()
}
