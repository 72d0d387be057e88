//! Says what rules that write nothing would do, whenever that changes.

use std::collections::BTreeMap;

use rules::{
    Action, AgentState, Decision, Forecast, Freeze, Intent, Moment, NodeView, Rule, TaintId, forecast,
};

use super::journal;

#[derive(Default)]
pub struct DryRuns {
    /// By rule UID.
    last_said: BTreeMap<String, Decision>,
}

impl DryRuns {
    /// For dry-run rules, or with `observing` for all.
    pub fn log(&mut self, node: &NodeView, rules: &[Rule], state: &AgentState, observing: bool, now: Moment) {
        let mut before = std::mem::take(&mut self.last_said);
        for rule in rules {
            let last = before.remove(&rule.uid);
            let Some(spec) = rule.spec().filter(|_| observing || rule.freeze() == Some(Freeze::DryRun))
            else {
                continue;
            };
            let Forecast { judgement, action, kept_by, .. } = forecast(rule, rules, node, Some(state), now);
            let is_due = !matches!(judgement.intent, Intent::Waiting(_) | Intent::Frozen(Freeze::Suspended));
            let is_held = judgement.tainted || node.annotations.ledger.held.contains_key(&rule.uid);
            let action =
                action.filter(|action| is_due && (*action == Action::WouldHold || is_held || last.is_some()));
            let next = action.map(|action| Decision::new(action, &judgement, spec.taint.id()));
            self.say(&rule.uid, last, next.map(|next| Decision { other_owners: kept_by, ..next }));
        }
        if observing {
            let owned =
                node.annotations.ledger.held.iter().map(|(uid, held)| (uid, (&held.rule_name, &held.taint)));
            let imagined = before.iter().filter(|(_, last)| last.action == Action::WouldHold);
            let imagined = imagined.map(|(uid, last)| (uid, (&last.rule, &last.taint)));
            let deleted: BTreeMap<&String, (&String, &TaintId)> =
                owned.chain(imagined).filter(|(uid, _)| rules.iter().all(|rule| rule.uid != **uid)).collect();
            for (uid, (name, taint)) in deleted {
                let next = Decision {
                    action: Action::WouldRelease,
                    other_owners: rules::keepers(taint, rules, node, Some(state), now),
                    ..Decision::rule_deleted(name, taint.clone())
                };
                self.say(uid, before.get(uid).cloned(), Some(next));
            }
        }
    }

    fn say(&mut self, uid: &str, last: Option<Decision>, next: Option<Decision>) {
        let gist = |decision: &Decision| (decision.action, decision.other_owners.is_empty());
        if let Some(next) = next.as_ref().filter(|next| last.as_ref().map(gist) != Some(gist(next))) {
            journal::decision(next);
        }
        self.last_said.extend(next.or(last).map(|decision| (uid.to_owned(), decision)));
    }
}
