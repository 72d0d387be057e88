//! The checks that need only the Nodes and the rules.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use rules::{
    Mode, NodeView, Rule,
    duration::{Human, between},
    unclaimed_taints,
};

use super::{Finding, agent_pods};
use crate::{
    agents::{Agents, Health},
    describe::{self, OverrideView},
    output::{count, some_of},
    workloads,
};

fn names(nodes: &[NodeView], test: impl Fn(&NodeView) -> bool) -> Option<String> {
    let names: Vec<String> = nodes.iter().filter(|node| test(node)).map(|node| node.name.clone()).collect();
    (!names.is_empty()).then(|| some_of(&names))
}

pub fn rules(rules: &[Rule]) -> Vec<Finding> {
    let defective = rules.iter().filter_map(|rule| {
        let message = format!("{} cannot be applied: {}", rule.name, rule.defect()?);
        Some(Finding::failed(
            message,
            "create a corrected successor with the same taint, then delete this rule",
        ))
    });
    let live = || rules.iter().filter(|rule| !rule.terminating);
    let has_default =
        |rule: &&Rule| rule.spec().is_some_and(|it| it.max_held.is_none() && it.budget().is_some());
    let limited = Vec::from_iter(live().filter(has_default).map(|rule| rule.name.clone()));
    let limited = (!limited.is_empty()).then(|| {
        Finding::warning(
            format!(
                "NoExecute with no maxHeld, so at most 10% of the nodes are held: {}",
                limited.join(", ")
            ),
            "set maxHeld to what you can lose, or to \"100%\" for no limit",
        )
    });
    let overridden = live().filter_map(|rule| {
        let undo = format!("kubectl readiness release --all --rule {} --undo", rule.name);
        let order = OverrideView::of_rule(rule, Timestamp::now());
        let in_force = order.map(|order| format!("overridden on all nodes: {}", order.sentence()));
        Some(Finding::warning(in_force.or(rule.unreadable_override())?, format!("to end it: {undo}")))
    });
    Finding::or_ok(
        defective.chain(limited).chain(overridden),
        format!("{}, none of them invalid", count(rules.len(), "rule")),
    )
}

pub fn agents(
    nodes: &[NodeView],
    rules: &[Rule],
    agents: &Agents,
    daemon_set: Option<&DaemonSet>,
) -> Vec<Finding> {
    let now = Timestamp::now();
    let is_dead = |node: &NodeView| agents.health(node, now) != Health::Alive;
    let is_ruled = |node: &NodeView| {
        rules.iter().any(|rule| rule.freeze().is_none() && rule.matching(&node.labels).is_some())
    };
    let has_unit =
        |node: &NodeView| node.annotations.agent.as_ref().is_some_and(|agent| agent.mode == Mode::Host);
    let is_left_out = |node: &NodeView| {
        !has_unit(node) && daemon_set.is_some_and(|daemon_set| !workloads::selects(daemon_set, node))
    };
    let obstacle = |node: &NodeView| {
        agent_pods::unfit(node)
            .or(is_left_out(node).then_some("outside agent.nodeSelector or agent.affinity"))
    };
    let is_matched = |node: &NodeView| rules.iter().any(|rule| rule.matching(&node.labels).is_some());
    let stranded = |ruled: bool| {
        let those = nodes.iter().filter(|node| is_dead(node) && is_matched(node) && is_ruled(node) == ruled);
        let names =
            Vec::from_iter(those.filter_map(|node| Some(format!("{} ({})", node.name, obstacle(node)?))));
        (!names.is_empty()).then(|| format!("rules select nodes that can run no agent: {}", some_of(&names)))
    };
    let leave_out =
        "leave them out of the rules' selectors and give them no startup taint, or widen the DaemonSet";
    let start_it = "start the agent there (see its pod's log, or `journalctl -t node-readiness-agent`)";
    let findings = [
        stranded(true).map(|message| Finding::failed(message, leave_out)),
        stranded(false).map(|message| Finding::warning(message, leave_out)),
        names(nodes, |node| is_dead(node) && is_ruled(node) && obstacle(node).is_none()).map(|nodes| {
            let cure =
                format!("{start_it}; if none can run there, leave the node out of the rules' selectors");
            Finding::failed(format!("no live agent on {nodes}, so rules are not enforced there"), cure)
        }),
        names(nodes, |node| {
            is_dead(node)
                && !is_ruled(node)
                && agent_pods::unfit(node).is_none()
                && !(is_matched(node) && is_left_out(node))
        })
        .map(|nodes| {
            Finding::warning(format!("no live agent on {nodes}, where no rule is enforcing yet"), start_it)
        }),
        names(nodes, |node| !is_dead(node) && describe::config_error(node).is_some()).map(|nodes| {
            Finding::failed(
                format!("broken probe files on {nodes}"),
                "`kubectl readiness explain NODE` names the line to mend",
            )
        }),
        names(nodes, |node| !is_dead(node) && describe::failing_update(node).is_some()).map(|nodes| {
            Finding::failed(
                format!("an update of the probes has made them fail on {nodes}"),
                "`kubectl readiness conditions` compares the revisions; roll back, or mend those nodes",
            )
        }),
        names(nodes, |node| !is_dead(node) && describe::refusal(node).is_some()).map(|nodes| {
            Finding::failed(
                format!("the API server keeps refusing a write of the agent on {nodes}"),
                "`kubectl readiness explain NODE` names the write and who refuses it",
            )
        }),
    ];
    let alive = nodes.iter().filter(|node| !is_dead(node)).count();
    Finding::or_ok(
        findings.into_iter().flatten(),
        format!("alive on {alive} of {}", count(nodes.len(), "node")),
    )
}

pub fn certificates(nodes: &[NodeView], within: Duration) -> Finding {
    let expiry = |node: &NodeView| node.annotations.agent.as_ref()?.certificate_expiry;
    let Some(first) = nodes.iter().filter_map(expiry).min() else { return Finding::ok("no agent uses one") };
    let is_due =
        |node: &NodeView| expiry(node).is_some_and(|expiry| between(Timestamp::now(), expiry) <= within);
    match names(nodes, is_due) {
        None => Finding::ok(format!("the first expires at {first}")),
        Some(nodes) => Finding::failed(
            format!("under {} left on {nodes}; the first expiry is {first}", Human(within)),
            "run `kubectl readiness enroll NODE --output FILE --force` and copy the file to /etc/node-readiness/kubeconfig",
        ),
    }
}

pub fn unclaimed(nodes: &[NodeView], rules: &[Rule]) -> Finding {
    match names(nodes, |node| unclaimed_taints(node, rules).next().is_some()) {
        None => Finding::ok("every readiness taint belongs to a rule"),
        Some(nodes) => Finding::warning(
            format!("readiness taints that no rule claims, and nothing will remove, on {nodes}"),
            "enforce a rule for each, or remove it; `kubectl readiness explain NODE` shows how",
        ),
    }
}
