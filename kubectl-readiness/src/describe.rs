//! Words for what the `rules` crate finds, shared by the commands that show it.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use rules::{
    AGENT_READY, Action, EnforcementMode, Freeze, HoldState, Intent, Judgement, NodeStatus, NodeView, Rule,
    RuleOverride, annotations::Held, duration::between, forecast, node_status, overrides::Signed,
    test_record,
};
use serde::Serialize;

use crate::output::{clean, time_left};

pub fn state(rule: &Rule, now: Timestamp) -> &'static str {
    match rule.freeze() {
        _ if rule.terminating => "terminating",
        _ if rule.overridden(now).is_some() => "overridden",
        Some(Freeze::CannotBeApplied) => "invalid",
        Some(Freeze::DryRun) => "dry-run",
        Some(Freeze::Suspended) => "suspended",
        None => "enforcing",
    }
}

pub fn mode(rule: &Rule) -> Option<&'static str> {
    rule.spec().map(|spec| match spec.enforcement_mode {
        EnforcementMode::BootstrapOnly => "bootstrap-only",
        EnforcementMode::Continuous => "continuous",
    })
}

pub fn taint_of(rule: &Rule) -> Option<String> {
    rule.spec().map(|spec| clean(spec.taint.id()))
}

/// As `kubectl taint` writes it.
pub fn spell(taint: &Taint) -> String {
    let value = taint.value.as_ref().filter(|value| !value.is_empty()).map(|value| format!("={value}"));
    clean(format!("{}{}:{}", taint.key, value.unwrap_or_default(), taint.effect))
}

/// What the agent says when it cannot load its probes, or cannot start.
pub fn config_error(node: &NodeView) -> Option<String> {
    complaint(node, rules::CONFIG_INVALID)
}

/// What the agent says when the API server keeps refusing one of its writes.
pub fn refusal(node: &NodeView) -> Option<String> {
    complaint(node, rules::WRITE_REFUSED)
}

/// What the agent says while an update of its probes has made them fail.
pub fn failing_update(node: &NodeView) -> Option<String> {
    complaint(node, rules::UPDATE_FAILING)
}

/// Whether the Node shows a pass of this probed condition.
pub fn passes(node: &NodeView, condition: &str) -> bool {
    let record = node.annotations.agent.as_ref().and_then(|record| record.probes.as_ref());
    node.conditions.get(condition).is_some_and(|shown| match record {
        Some(record) => shown.status == record.passing_status(condition),
        None => shown.status == rules::Status::True || shown.reason == rules::PROBE_PASSED,
    })
}

fn complaint(node: &NodeView, reason: &str) -> Option<String> {
    node.conditions.get(AGENT_READY).filter(|own| own.reason == reason).map(|own| clean(&own.message))
}

/// What a working agent would have done already.
pub fn overdue(status: &NodeStatus) -> Option<&'static str> {
    status.disagrees.then_some(match status.hold_state {
        HoldState::Held => "the taint should be gone",
        HoldState::Deferred(_) | HoldState::Released => "the taint should be there",
    })
}

/// Whether only `dryRun` keeps the rule from holding the node.
pub fn would_hold(status: &NodeStatus, node: &NodeView, now: Timestamp) -> bool {
    let Judgement { rule, intent, .. } = status.judgement;
    (intent, status.hold_state) == (Intent::Frozen(Freeze::DryRun), HoldState::Released)
        && forecast(rule, [], node, None, now.into()).action == Some(Action::WouldHold)
}

/// Taints of rules that are gone or no longer select the node. Only an agent at work lets go of them.
pub fn left_behind<'a>(
    node: &'a NodeView,
    rules: &'a [Rule],
    now: Timestamp,
) -> impl Iterator<Item = &'a Held> {
    let stands =
        move |uid: &str| rules.iter().any(|rule| rule.uid == uid && node_status(rule, node, now).is_some());
    let held = node.annotations.ledger.held.iter();
    held.filter(move |(uid, held)| node.has_taint(&held.taint) && !stands(uid)).map(|(_, held)| held)
}

/// The rules that an override names.
pub fn overridden(rules: &BTreeSet<String>) -> String {
    if rules.contains("*") {
        "every rule".into()
    } else {
        clean(Vec::from_iter(rules.iter().cloned()).join(", "))
    }
}

#[derive(PartialEq, Serialize)]
pub struct OverrideView {
    pub rules: BTreeSet<String>,
    pub until: Timestamp,
    pub reason: String,
    pub author: Option<String>,
}

impl OverrideView {
    /// Those on the Node, except for any that only repeats the override on a rule.
    pub fn all(node: &NodeView, rules: &[Rule], now: Timestamp) -> Vec<Self> {
        let view = |Signed { order, author, .. }: &Signed| Self {
            rules: order.rules.iter().map(clean).collect(),
            until: order.until,
            reason: clean(&order.reason),
            author: author.as_ref().map(clean),
        };
        let repeats_a_rule = |it: &Signed| {
            let ends =
                |name: &String| Some(rules.iter().find(|rule| rule.name == *name)?.overridden(now)?.until);
            it.is_from_rule && it.order.rules.iter().all(|name| ends(name) == Some(it.order.until))
        };
        node.annotations.overrides(now).iter().filter(|it| !repeats_a_rule(it)).map(view).collect()
    }

    /// The override on all of the rule's nodes.
    pub fn of_rule(rule: &Rule, now: Timestamp) -> Option<Self> {
        let RuleOverride { until, reason, author } = rule.overridden(now)?;
        let (rules, author) = ([clean(&rule.name)].into(), author.as_ref().map(clean));
        Some(Self { rules, until: *until, reason: clean(reason), author })
    }

    pub fn sentence(&self) -> String {
        let Self { rules, until, reason, author } = self;
        let by = author.as_ref().map(|author| format!(", by {author}")).unwrap_or_default();
        format!("{} for another {} (until {until}){by}: {reason}", overridden(rules), time_left(*until))
    }
}

/// What the rule does once its override has ended, as a clause.
pub fn after_override(rule: &Rule) -> String {
    match (rule.freeze(), rule.max_held()) {
        (Some(freeze), _) => format!("it {freeze}, so nodes that register with its taint stay held"),
        (None, None) => "it holds every node that still fails, since it has no limit in maxHeld".into(),
        (None, Some(_)) => "it holds the nodes that still fail, as far as its maxHeld allows".into(),
    }
}

/// How many holds by the rule have lasted into the last hour, and when the first began, if that is enough to call it
/// flapping.
pub fn flaps(node: &NodeView, rule: &Rule, now: Timestamp) -> Option<(u32, Timestamp)> {
    let ledger = &node.annotations.ledger;
    let past = ledger.history.holds.iter().filter(|hold| hold.rule == rule.name);
    let past = past.filter(|hold| between(hold.until, now) <= Duration::from_secs(3600));
    let current = ledger.held.get(&rule.uid).and_then(|held| Some((1, held.since?)));
    let holds = past.map(|hold| (hold.times(), hold.since)).chain(current);
    holds.reduce(|all, one| (all.0.saturating_add(one.0), all.1.min(one.1))).filter(|(holds, _)| *holds >= 3)
}

/// What has come of the rule's `escalate` on a node that it holds.
pub fn escalation(node: &NodeView, status: &NodeStatus, now: Timestamp) -> Option<String> {
    let (rule, ledger) = (status.judgement.rule, &node.annotations.ledger);
    if let Some(stuck) = ledger.stuck(&rule.uid) {
        return Some(clean(format!(
            "escalated with {}={} since {}",
            stuck.condition, stuck.status, stuck.since
        )));
    }
    let escalate = rule.escalate().filter(|_| status.judgement.intent == Intent::Hold)?;
    let tests = node.annotations.agent.as_ref().map(|record| &record.tests);
    let from = ledger.held.get(&rule.uid)?.escalates_from().max(tests.and_then(test_record::last_end));
    let due = from?.checked_add(escalate.after).ok()?;
    Some(match now < due {
        _ if node.is_probed(escalate.condition())
            && node
                .conditions
                .get(escalate.condition())
                .is_none_or(|it| it.reason != rules::HELD_TOO_LONG) =>
        {
            format!("cannot be escalated, because a probe writes {}", escalate.condition())
        }
        _ if node.is_cordoned() => "not escalated while the node is cordoned".into(),
        _ if tests.is_some_and(test_record::is_any_running) => "not escalated while a test runs".into(),
        true => format!("to be escalated at {due}"),
        false => format!(
            "due for escalation since {due}; escalate.maxNodes ({}) may be used up",
            escalate.max_nodes()
        ),
    })
}
