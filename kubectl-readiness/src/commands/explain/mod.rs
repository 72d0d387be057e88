//! `explain`: one node, and everything that keeps pods off it.

mod daemon_sets;
mod failures;
mod once;
mod rule;

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use rules::{
    AGENT_READY, Mode, NodeStatus, NodeView, Rule,
    duration::{Human, between},
    history::Episode,
    names::is_readiness_key,
    node_status,
    overrides::Override,
    unclaimed_taints,
};
use serde::Serialize;

use self::{daemon_sets::KeptOff, failures::Failure, once::TestView, rule::RuleView};
use super::Answer;
use crate::{
    agents::{Agents, Health},
    args::node_name,
    cluster::Cluster,
    describe::{self, OverrideView},
    output::{BAD, DOUBTFUL, GOOD, Output, Page, Report, age, clean, or_dash, paint, time_left},
};

/// Say why a node is held, since when, and whether its agent is alive
#[derive(Args)]
pub struct Explain {
    #[arg(value_parser = node_name)]
    node: String,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    node: String,
    /// It has a readiness taint, whether or not a rule owns that.
    held: bool,
    /// Why a probe file cannot be loaded, or the agent cannot start.
    config_error: Option<String>,
    agent: Agent,
    /// All of `overrides` as one.
    r#override: Option<Override>,
    overrides: Vec<OverrideView>,
    /// The rules that select it, those that hold it first.
    rules: Vec<RuleView>,
    other_rules: Vec<String>,
    /// The probed conditions that do not pass, and that none of `rules` names.
    other_failures: Vec<Failure>,
    tests: Vec<TestView>,
    unclaimed_taints: Vec<String>,
    warnings: Vec<String>,
    /// What else keeps pods away.
    also: Vec<String>,
    daemon_sets_kept_off: Vec<KeptOff>,
    /// The latest first.
    history: Vec<EarlierHold>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Agent {
    health: &'static str,
    /// What shows that it is not alive, though its heartbeat is recent.
    evidence: Option<String>,
    mode: Option<Mode>,
    last_heartbeat: Option<Timestamp>,
    #[serde(rename = "bootID")]
    boot_id: Option<String>,
    certificate_expiry: Option<Timestamp>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EarlierHold {
    rule: String,
    since: Timestamp,
    until: Timestamp,
    seconds: u64,
    /// How many holds there were between `since` and `until`.
    times: u32,
    why: String,
    ended_by: String,
}

impl Explain {
    pub async fn run(self, cluster: &Cluster) -> Result<Answer> {
        let node = cluster.node(&self.node).await?;
        let rules = cluster.rules().await?;
        let now = Timestamp::now();
        let health = Agents::read(cluster, Some(&node.name)).await.health(&node, now);
        let mut explanation = Explanation::of(&node, &rules, &health, now);
        match daemon_sets::kept_off(cluster, &node).await {
            Ok(kept_off) => explanation.daemon_sets_kept_off = kept_off,
            Err(error) => {
                let why = api_client::describe(error.as_ref());
                explanation
                    .warnings
                    .push(clean(format!("Which DaemonSets are kept off is not known: {why}")));
            }
        }
        self.output.show(&explanation)?;
        Ok(Answer::Yes)
    }
}

impl Explanation {
    fn of(node: &NodeView, rules: &[Rule], health: &Health, now: Timestamp) -> Self {
        let mut statuses: Vec<NodeStatus> =
            rules.iter().filter_map(|rule| node_status(rule, node, now)).collect();
        statuses.sort_by_key(|status| status.hold_state);
        let others = rules.iter().filter(|rule| node_status(rule, node, now).is_none());
        let in_force = node.annotations.overrides(now).summary();
        Self {
            node: clean(&node.name),
            held: node.readiness_taints().next().is_some(),
            config_error: describe::config_error(node),
            agent: Agent::of(node, health),
            r#override: in_force.map(|order| Override {
                rules: order.rules.iter().map(clean).collect(),
                until: order.until,
                reason: clean(&order.reason),
            }),
            overrides: OverrideView::all(node, rules, now),
            rules: statuses.iter().map(|status| RuleView::of(node, status, now)).collect(),
            other_rules: others.map(|rule| clean(&rule.name)).collect(),
            other_failures: failures::unnamed(node, &statuses),
            tests: once::all(node),
            unclaimed_taints: unclaimed_taints(node, rules).map(describe::spell).collect(),
            warnings: warnings(node, rules, now).into_iter().map(clean).collect(),
            also: other_obstacles(node),
            daemon_sets_kept_off: Vec::new(),
            history: node.annotations.ledger.history.holds.iter().rev().map(EarlierHold::of).collect(),
        }
    }
}

fn warnings(node: &NodeView, rules: &[Rule], now: Timestamp) -> Vec<String> {
    let mut warnings = Vec::new();
    warnings.extend(
        describe::failing_update(node)
            .map(|what| format!("The agent is not ready, which stops a rollout: {what}")),
    );
    warnings.extend(describe::refusal(node).map(|refusal| format!("A write is refused: {refusal}")));
    warnings.extend(
        node.duplicates
            .iter()
            .map(|name| format!("The Node lists the condition {name} twice. The later report counts.")),
    );
    if let (Some(record), Some(kubelet)) = (&node.annotations.agent, &node.kubelet_boot_id)
        && record.boot_id != *kubelet
    {
        let agent = &record.boot_id;
        warnings.push(format!(
            "kubelet last reported from boot {kubelet} and the agent from {agent}: one has not run since a reboot."
        ));
    }
    warnings.extend(describe::left_behind(node, rules, now).map(|held| {
        let (taint, rule) = (&held.taint, &held.rule_name);
        format!("{taint} is left from rule {rule}, which is gone or no longer selects the node. A working agent removes it.")
    }));
    let on_record = node.conditions.keys().filter(|condition| node.standing_failure(condition).is_some());
    warnings.extend(on_record.map(|condition| {
        let command =
            format!("kubectl readiness acknowledge {} --condition {condition} --reason ...", node.name);
        format!("{condition} fails because of something that happened earlier. Once that is dealt with, or accepted: {command}")
    }));
    let selecting = rules.iter().filter(|rule| rule.matching(&node.labels).is_some());
    warnings
        .extend(selecting.filter_map(Rule::unreadable_override).map(|fault| format!("Note that {fault}")));
    let unreadable = node.annotations.unreadable.iter();
    warnings.extend(unreadable.map(|(key, cause)| format!("The annotation {key} is ignored: {cause}")));
    warnings
}

fn other_obstacles(node: &NodeView) -> Vec<String> {
    let foreign = node.taints.iter().filter(|taint| !is_readiness_key(&taint.key));
    let facts = [(node.unschedulable, "it is cordoned"), (!node.is_ready(), "it is not Ready")];
    let facts = facts.into_iter().filter(|(holds, _)| *holds).map(|(_, fact)| fact.to_owned());
    facts.chain(foreign.map(|taint| format!("it has the taint {}", describe::spell(taint)))).collect()
}

impl Agent {
    fn of(node: &NodeView, health: &Health) -> Self {
        let record = node.annotations.agent.as_ref();
        Self {
            health: health.as_str(),
            evidence: match health {
                Health::Stopped(why) => Some(why.clone()),
                Health::Unreachable => health.trouble(),
                _ => None,
            },
            mode: record.map(|record| record.mode),
            last_heartbeat: record.and(node.conditions.get(AGENT_READY)).and_then(|own| own.heartbeat),
            boot_id: record.map(|record| clean(&record.boot_id)),
            certificate_expiry: record.and_then(|record| record.certificate_expiry),
        }
    }

    fn summary(&self) -> String {
        let health = paint(if self.health == "alive" { GOOD } else { BAD }, self.health);
        let (Some(mode), Some(heartbeat)) = (self.mode, self.last_heartbeat) else {
            return format!("{health}; no agent has reported from this node, so no taint moves here");
        };
        let certificate = match self.certificate_expiry {
            Some(expiry) if expiry <= Timestamp::now() => {
                format!("; its certificate expired {} ago", age(expiry))
            }
            Some(expiry) => format!("; its certificate has {} left", time_left(expiry)),
            None => String::new(),
        };
        let evidence = self.evidence.as_ref().map(|why| format!("; {why}")).unwrap_or_default();
        format!("{health} ({mode} mode), last heartbeat {} ago{evidence}{certificate}", age(heartbeat))
    }
}

impl EarlierHold {
    fn of(hold @ Episode { rule, since, until, why, ended_by, .. }: &Episode) -> Self {
        let seconds = between(*since, *until).as_secs();
        Self {
            rule: clean(rule),
            since: *since,
            until: *until,
            seconds,
            times: hold.times(),
            why: clean(why),
            ended_by: clean(ended_by),
        }
    }

    fn row(&self) -> Vec<String> {
        let times = if self.times > 1 { format!("{} times in ", self.times) } else { String::new() };
        let lasted = format!("{times}{}", Human(Duration::from_secs(self.seconds)));
        vec![self.rule.clone(), self.since.to_string(), lasted, self.ended_by.clone(), self.why.clone()]
    }
}

impl Report for Explanation {
    fn write(&self, page: &mut Page) {
        let node = &self.node;
        self.config_error.iter().for_each(|error| page.line(paint(BAD, error)));
        let holders = self.rules.iter().filter(|rule| rule.hold_state == "held");
        let holders: Vec<&str> = holders.map(|rule| rule.name.as_str()).collect();
        page.line(match (self.held, holders.is_empty()) {
            (true, false) => format!("Node {node} is {} by {}.", paint(BAD, "held"), holders.join(", ")),
            (true, true) => format!("Node {node} is {}, though by no rule.", paint(BAD, "held")),
            (false, _) => format!("Node {node} is {}.", paint(GOOD, "not held")),
        });
        page.line(format!("Agent: {}", self.agent.summary()));
        self.overrides.iter().for_each(|order| page.line(format!("Override: {}", order.sentence())));
        if !self.also.is_empty() {
            page.line(format!("Also: {}", self.also.join("; ")));
        }

        for rule in &self.rules {
            rule.write(page);
        }
        if !self.other_rules.is_empty() && (page.wide || self.rules.is_empty()) {
            page.paragraph(format!("Rules that do not select it: {}", page.names(&self.other_rules)));
        }
        page.section(
            "Probes that do not pass, and that no rule names",
            &["CONDITION", "STATUS", "REASON", "FOR", "MESSAGE"],
            self.other_failures.iter().map(Failure::row),
        );
        page.section(
            "Tests",
            &["CONDITION", "STATE", "RUNS", "MESSAGE"],
            self.tests.iter().map(TestView::row),
        );
        self.tests.iter().filter_map(|test| test.cure(node)).for_each(|cure| page.line(format!("  {cure}")));
        for taint in &self.unclaimed_taints {
            page.paragraph(paint(
                DOUBTFUL,
                format!("No rule claims the taint {taint}, so nothing will remove it."),
            ));
            page.line(format!("  Enforce a rule for it, or: kubectl taint node {node} {taint}-"));
        }
        page.section(
            "DaemonSets that are kept off this node, for want of a toleration",
            &["NAME", "TAINTS", "OWNER"],
            self.daemon_sets_kept_off.iter().map(|KeptOff { name, taints, owner }| {
                vec![name.clone(), taints.join(", "), or_dash(owner.as_ref())]
            }),
        );
        page.section(
            "Earlier holds",
            &["RULE", "SINCE", "FOR", "ENDED BY", "WHY"],
            self.history.iter().map(EarlierHold::row),
        );
        for warning in &self.warnings {
            page.paragraph(paint(DOUBTFUL, warning));
        }
    }
}
