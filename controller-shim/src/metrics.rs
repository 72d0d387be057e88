//! The fleet's metrics, as of the last evaluation.

use std::collections::BTreeMap;

use jiff::Timestamp;
use plumbing::metrics::{RuleReading, Scrape, count, labels};
use rules::{AgentHealth, NodeView, Rule, Tally};

use crate::status::Fault;

pub struct Reading {
    pub rule: Rule,
    pub tally: Tally,
    pub faults: BTreeMap<Fault, usize>,
    pub at: Timestamp,
}

pub fn scrape<'a>(
    readings: &[Reading],
    nodes: impl Iterator<Item = &'a NodeView> + Clone,
    is_ready: bool,
) -> Scrape {
    let rules =
        readings.iter().map(|r| RuleReading { rule: &r.rule, tally: r.tally.clone(), evaluated: Some(r.at) });
    let mut scrape = Scrape::of(&rules.collect::<Vec<_>>());

    let faults = readings.iter().flat_map(|Reading { rule, faults, .. }| {
        let nodes = |fault| count(faults.get(&fault).copied().unwrap_or(0));
        Fault::ALL.map(|fault| (labels([("rule", &rule.name), ("reason", &fault.reason())]), nodes(fault)))
    });
    scrape.gauge("rule_failed_nodes", "Matched nodes on which the rule is not being enforced", faults);

    let now = Timestamp::now();
    let mut agents = BTreeMap::from([("absent", 0), ("silent", 0), ("alive", 0)]);
    for node in nodes.clone() {
        let state = match AgentHealth::of(node, now) {
            AgentHealth::Absent => "absent",
            AgentHealth::Silent { .. } => "silent",
            AgentHealth::Alive => "alive",
        };
        *agents.entry(state).or_default() += 1;
    }
    let agents = agents.into_iter().map(|(state, nodes)| (labels([("state", state)]), nodes));
    scrape.gauge("agents", "Nodes by the health of their agent", agents);

    let expiry = nodes.filter_map(|node| node.annotations.agent.as_ref()?.certificate_expiry).min();
    let help = "When the first of the agents' client certificates expires";
    scrape.single("certificate_expiry_timestamp_seconds", help, expiry.map(Timestamp::as_second));
    scrape.single(
        "shim_ready",
        "Whether /readyz passes; if not, the other figures are old",
        Some(is_ready.into()),
    );
    scrape
}
