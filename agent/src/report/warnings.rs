//! What needs a person, said when it first shows.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use rules::{
    AgentState, NodeView, Rule, RuleOverride, duration::between, overrides::Signed, text::printable,
    unclaimed_taints,
};
use tracing::warn;

const DAY: Duration = Duration::from_secs(24 * 3600);
const RENEW_WITHIN_DAYS: u64 = 30;

#[derive(Default)]
pub struct Warnings {
    said: BTreeSet<Warning>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Warning {
    reason: &'static str,
    rule: Option<String>,
    message: String,
}

impl Warnings {
    pub fn log(&mut self, node: &NodeView, rules: &[Rule], state: &AgentState, now: Timestamp) {
        let general = |reason, message| Warning { reason, rule: None, message };
        let defects = rules.iter().filter_map(|rule| {
            let message = format!(
                "rule {} cannot be applied, so it adds and removes nothing: {}",
                rule.name,
                rule.defect()?
            );
            Some(Warning { reason: "RuleInvalid", rule: Some(rule.name.clone()), message })
        });
        let unclaimed = unclaimed_taints(node, rules).map(|taint| {
            let message = format!(
                "no rule claims the taint {}:{}, so it stays; add a rule for it or remove it",
                taint.key, taint.effect
            );
            general("UnclaimedTaint", message)
        });
        let unreadable = node.annotations.unreadable.iter();
        let unreadable = unreadable
            .map(|(key, cause)| general("BadAnnotation", format!("ignoring the annotation {key}: {cause}")));
        // The count of days is part of the message, which makes this a daily reminder.
        let expiring = state.certificate_expiry.and_then(|expiry| {
            let days = between(now, expiry).as_secs() / DAY.as_secs();
            let message = format!("the client certificate expires at {expiry}, in less than {} days; renew it with `kubectl readiness enroll`", days + 1);
            (days < RENEW_WITHIN_DAYS).then(|| general("CertificateExpiring", message))
        });

        let overrides = node.annotations.overrides(now);
        let overrides =
            overrides.iter().filter(|it| !it.is_from_rule).map(|Signed { order, author, .. }| {
                let (rules, author) =
                    (Vec::from_iter(order.rules.iter().cloned()), author.as_deref().unwrap_or("someone"));
                let message = format!(
                    "{author} has overridden {} until {}: {}",
                    rules.join(", "),
                    order.until,
                    order.reason
                );
                general("Override", message)
            });
        let selecting = rules.iter().filter(|rule| rule.matching(&node.labels).is_some());
        let on_rules = selecting.filter_map(|rule| {
            let in_force = rule.overridden(now).map(|RuleOverride { until, reason, author }| {
                let (author, name) = (author.as_deref().unwrap_or("someone"), &rule.name);
                ("Override", format!("{author} has overridden {name} on all nodes until {until}: {reason}"))
            });
            let (reason, message) =
                in_force.or_else(|| Some(("BadAnnotation", rule.unreadable_override()?)))?;
            Some(Warning { reason, rule: Some(rule.name.clone()), message })
        });
        let unescalated = rules.iter().filter_map(|rule| {
            let condition = rule.matching(&node.labels).and(rule.escalate())?.condition();
            let why = match (state.probes(condition), state.slot_faults.contains_key(rule.escalation_slots()))
            {
                (true, _) => format!("a probe writes {condition}"),
                (_, true) => "its slots cannot be used".to_owned(),
                _ if state.refused.contains(rule.escalation_slots()) => {
                    "escalate.maxNodes is used up".to_owned()
                }
                _ => return None,
            };
            let message = format!("rule {} cannot escalate a hold of this node: {why}", rule.name);
            Some(Warning { reason: "NotEscalated", rule: Some(rule.name.clone()), message })
        });

        let unquarantined =
            rules.iter().filter(|rule| state.refused.contains(rule.quarantine_slots())).map(|rule| {
                let message = format!(
                    "rule {} cannot quarantine this node: no slot for a quarantine is free",
                    rule.name
                );
                Warning { reason: "NotQuarantined", rule: Some(rule.name.clone()), message }
            });
        let rechecks = state.due_tests.iter().filter_map(|condition| {
            let words = state.recheck(node, condition)?.signature.words();
            Some(general("Recheck", format!("{condition} is rechecked for {words}")))
        });

        let current =
            defects.chain(unclaimed).chain(unreadable).chain(expiring).chain(overrides).chain(on_rules);
        let current: BTreeSet<Warning> =
            current.chain(unescalated).chain(unquarantined).chain(rechecks).collect();
        for Warning { reason, rule, message } in current.difference(&self.said) {
            warn!(rule = rule.as_deref(), reason, "{}", printable(message, 1024));
        }
        self.said = current;
    }
}
