//! Rules, nodes and agents to start from.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use rules::{AGENT_READY, AgentState, Boot, Condition, Moment, NodeView, Rule, Status, Step, Verdict, plan};
use serde_json::{Value, json};

pub const KEY: &str = "readiness.k8s.io/a";
pub const HEARTBEAT: Duration = Duration::from_secs(300);

pub fn at(seconds: u64) -> Moment {
    let wall = Timestamp::from_second(1_800_000_000 + seconds.cast_signed()).unwrap();
    Moment { wall, uptime: Duration::from_secs(seconds) }
}

pub fn rule(name: &str, changes: Value) -> Rule {
    Rule::new(name, format!("uid-{name}"), spec(changes))
}

/// A continuous rule on condition `C` and taint [`KEY`] for nodes in pool `x`, with `changes` laid over it.
pub fn spec(changes: Value) -> rules::Spec {
    let mut spec = json!({
        "nodeSelector": {"matchLabels": {"pool": "x"}},
        "conditions": [{"type": "C", "requiredStatus": "True"}],
        "enforcementMode": "continuous",
        "taint": {"key": KEY, "effect": "NoSchedule"},
    });
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    serde_json::from_value(spec).unwrap()
}

pub fn node() -> NodeView {
    NodeView {
        name: "n".into(),
        uid: "uid-n".into(),
        labels: [("pool".into(), "x".into())].into(),
        ..NodeView::default()
    }
}

pub fn taint(key: &str, effect: &str) -> Taint {
    Taint { key: key.into(), effect: effect.into(), value: None, time_added: None }
}

pub fn condition(status: Status, now: Moment) -> Condition {
    Condition { status, heartbeat: Some(now.wall), transition: Some(now.wall), ..Condition::default() }
}

pub fn verdict(status: Status) -> Verdict {
    Verdict { status, reason: "Probed".into(), message: String::new() }
}

/// A host agent that has just connected.
pub fn agent(boot: Boot, now: Moment) -> AgentState {
    AgentState {
        boot,
        heartbeat: HEARTBEAT,
        verdicts: [(AGENT_READY.into(), Some(verdict(Status::True)))].into(),
        rules_are_current: true,
        connected_since: Some(now.uptime),
        ..AgentState::default()
    }
}

/// Follows the plan, with a server that grants everything, and returns each step with the final idle.
pub fn follow(node: &mut NodeView, rules: &[Rule], agent: &mut AgentState, now: Moment) -> Vec<Step> {
    let mut steps = Vec::new();
    while !matches!(steps.last(), Some(Step::Idle { .. })) {
        assert!(steps.len() < 64, "the plan never ends: {:#?}", &steps[60..]);
        agent.observe(node, rules, now);
        let step = plan(node, rules, agent, now);
        match &step {
            Step::WriteConditions(write) => write.apply(node),
            Step::WriteTaints(write) => write.apply(node),
            Step::ConfirmGone { id, .. } => drop(agent.gone.insert(id.clone())),
            Step::TakeSlot { rule_uid, .. } => agent.slots.push(rules::slots::Slot {
                rule_uid: rule_uid.clone(),
                index: 0,
                node_uid: node.uid.clone(),
                lease_uid: String::new(),
            }),
            Step::FreeSlot(slot) => agent.slots.retain(|kept| kept != slot),
            Step::Idle { .. } => {}
        }
        steps.push(step);
    }
    steps
}
