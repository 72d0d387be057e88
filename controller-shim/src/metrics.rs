//! The fleet's metrics: gauges as of the last evaluation, and counts of the changes that the Nodes show.

use std::collections::BTreeMap;

use daemon::metrics::{Activity, Operation, RuleReading, Scrape, count, labels, unmet_conditions};
use jiff::Timestamp;
use rules::{
    AGENT_READY, AgentHealth, CONFIG_INVALID, HoldState, NodeView, Rule, Satisfaction, duration::between,
    judge, node_status, unclaimed_taints,
};

use crate::status::{Evaluation, Fault};

/// Counts what `rule` did between two revisions of a Node. Agents count the same, but a new node is often
/// released before its agent is first scraped, and a counter that is born at 1 shows no increase.
pub fn count_change(activity: &mut Activity, rule: &Rule, before: &NodeView, after: &NodeView) {
    let Some(taint) = rule.spec().map(|spec| spec.taint.id()) else { return };
    let now = Timestamp::now();
    let [was, is] = [before, after].map(|node| judge(rule, node, None, now.into()));
    for condition in unmet_conditions(&is).filter(|name| unmet_conditions(&was).all(|old| old != *name)) {
        activity.became_unmet(&rule.name, condition);
    }
    let (ledger, marked) = (&before.annotations.ledger, after.annotations.ledger.has_completed(rule));
    if marked && !ledger.has_completed(rule) && !ledger.inherits(rule) {
        activity.completed(rule, before, now);
    }

    let owns = after.annotations.ledger.held.contains_key(&rule.uid);
    let held =
        || node_status(rule, before, now).is_some_and(|standing| standing.hold_state == HoldState::Held);
    let (operation, cause) = match (before.has_taint(&taint), after.has_taint(&taint)) {
        (false, true) if owns => (Operation::ADD, Satisfaction::Unmet),
        (true, false) if !owns && held() => (Operation::REMOVE, Satisfaction::Met),
        _ => return,
    };
    // A hold by the agent's own probe precedes its condition, so the Node shows no cause to time it from.
    let causes = is.assessment.deciding().filter(|finding| finding.satisfaction == cause);
    let changed =
        causes.filter_map(|finding| after.conditions.get(&finding.requirement.condition)?.transition);
    let since = changed.max().and_then(|changed| rule.created.max(Some(changed)));
    activity.moved(&rule.name, operation, since.map(|since| between(since, now)));
}

pub fn scrape(
    readings: &[(Rule, Evaluation)],
    nodes: impl Iterator<Item = NodeView>,
    is_ready: bool,
) -> Scrape {
    let rules =
        readings.iter().map(|(rule, e)| RuleReading { rule, tally: e.tally.clone(), evaluated: Some(e.now) });
    let mut scrape = Scrape::of(readings.iter().map(|(rule, _)| rule), &rules.collect::<Vec<_>>());

    let faults = readings.iter().flat_map(|(rule, Evaluation { faults, .. })| {
        let nodes = |fault| count(faults.get(&fault).copied().unwrap_or(0));
        Fault::ALL.map(|fault| (labels([("rule", &rule.name), ("reason", &fault.reason())]), nodes(fault)))
    });
    scrape.gauge("rule_failed_nodes", "Matched nodes on which the rule is not being enforced", faults);

    let now = Timestamp::now();
    let mut agents = BTreeMap::from([("absent", 0), ("silent", 0), ("alive", 0)]);
    let (mut is_valid, mut expiries) = (true, Vec::new());
    let (rules, mut unclaimed) = (Vec::from_iter(readings.iter().map(|(rule, _)| rule.clone())), 0);
    for node in nodes {
        unclaimed += usize::from(unclaimed_taints(&node, &rules).next().is_some());
        *agents.entry(AgentHealth::of(&node, now).as_str()).or_default() += 1;
        is_valid &= node.conditions.get(AGENT_READY).is_none_or(|report| report.reason != CONFIG_INVALID);
        expiries.extend(node.annotations.agent.and_then(|record| record.certificate_expiry));
    }
    scrape.unclaimed(unclaimed);
    let agents = agents.into_iter().map(|(state, nodes)| (labels([("state", state)]), nodes));
    scrape.gauge("agents", "Nodes by the health of their agent", agents);

    let help = "1 unless some agent reports a fault in its probe files";
    scrape.single("config_valid", help, Some(is_valid.into()));
    let expiry = expiries.into_iter().min();
    let help = "When the first of the agents' client certificates expires";
    scrape.single("certificate_expiry_timestamp_seconds", help, expiry.map(Timestamp::as_second));
    let help = "Whether /readyz passes; if not, the other figures are old";
    scrape.single("shim_ready", help, Some(is_ready.into()));
    scrape
}
