//! One node and its agent, second by second.

use agent_core::Change;
use rules::{AgentState, Boot, NodeView, Rule, Status, Wait};
use serde_json::Value;

use crate::fixtures::*;

pub struct Bench {
    pub node: NodeView,
    pub rules: Vec<Rule>,
    pub agent: AgentState,
    pub steps: Vec<Step>,
}

impl Bench {
    /// A released node, on which another writer reports `C` as True at second 0.
    pub fn new(changes: Value) -> Self {
        let agent = agent(Boot { id: "first".into(), time: at(0).wall }, at(0));
        let mut bench = Self { node: node(), rules: vec![rule("r", changes)], agent, steps: Vec::new() };
        assert!(!bench.report(Status::True, 0));
        bench
    }

    pub fn is_held_at(&mut self, second: u64) -> bool {
        self.steps = follow(&mut self.node, &self.rules, &mut self.agent, at(second));
        self.node.taints.iter().any(|taint| taint.key == KEY)
    }

    pub fn report(&mut self, status: Status, second: u64) -> bool {
        self.node.conditions.insert("C".into(), condition(status, at(second)));
        self.is_held_at(second)
    }

    pub fn restart(&mut self, second: u64) -> bool {
        self.agent = agent(self.agent.boot.clone(), at(second));
        self.is_held_at(second)
    }

    pub fn reboot(&mut self, second: u64) -> bool {
        self.agent.boot = Boot { id: format!("boot-at-{second}"), time: at(second).wall };
        self.restart(second)
    }

    pub fn wakes_in(&self) -> u64 {
        let Some(Step::Idle(Some(wait))) = self.steps.last() else { panic!("{:?}", self.steps) };
        wait.as_secs()
    }

    pub fn waits_for(&self) -> Option<Wait> {
        self.node.annotations.ledger.pending.get("uid-r").map(|pending| pending.wait)
    }

    pub fn said(&self) -> Vec<String> {
        let decisions = self.steps.iter().flat_map(|step| match step {
            Step::Write(Change::Taints(write)) => write.decisions.as_slice(),
            _ => &[],
        });
        decisions.map(ToString::to_string).collect()
    }
}
