//! Rules, nodes and agents to start from.

use std::time::Duration;

use agent_core::{Change, plan};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use rules::{AGENT_READY, AgentState, Boot, Condition, Moment, NodeView, Rule, Status, Verdict, slots::Slot};

pub use crate::specs::{KEY, rule};

pub const HEARTBEAT: Duration = Duration::from_secs(300);

pub fn at(seconds: u64) -> Moment {
    let wall = Timestamp::from_second(1_800_000_000 + seconds.cast_signed()).unwrap();
    Moment { wall, uptime: Duration::from_secs(seconds) }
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

/// What [`follow`] has done.
#[derive(Debug, PartialEq)]
#[expect(clippy::large_enum_variant)]
pub enum Step {
    TakeSlot,
    Write(Change),
    LookUp,
    FreeSlot,
    /// Nothing is left to do until this much time has passed.
    Idle(Option<Duration>),
}

/// Carries out each plan, with a server that grants everything, until nothing is left to do.
pub fn follow(node: &mut NodeView, rules: &[Rule], agent: &mut AgentState, now: Moment) -> Vec<Step> {
    let mut steps = Vec::new();
    while !matches!(steps.last(), Some(Step::Idle(_))) {
        assert!(steps.len() < 64, "the plan never ends: {:#?}", &steps[60..]);
        agent.observe(node, rules, now);
        let (planned_on, state) = (node.clone(), agent.clone());
        let plan = plan(&planned_on, rules, &state, 1, now);
        steps.push(if let Some(&(rule_uid, _)) = plan.slots_wanted.first() {
            let (rule_uid, node_uid) = (rule_uid.to_owned(), node.uid.clone());
            agent.slots.push(Slot { rule_uid, index: 0, node_uid, lease_uid: String::new() });
            Step::TakeSlot
        } else if let Some(write) = plan.writes.first() {
            write.change.apply(node);
            Step::Write(write.change.clone())
        } else if let Some(&(id, _)) = plan.unknown_rules.first() {
            agent.gone.insert(id.clone());
            Step::LookUp
        } else if let Some(idle) = agent.slots.iter().position(|slot| !plan.needs(slot)) {
            agent.slots.remove(idle);
            Step::FreeSlot
        } else {
            Step::Idle(plan.wake_in)
        });
    }
    steps
}
