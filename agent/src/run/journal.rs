//! What the agent says: an entry for each decision, and each warning once.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use rules::{
    Action, AgentState, Decision, Freeze, Judgement, NodeView, Outcome, Rule, Stance, TaintId,
    duration::between, text::printable, unclaimed_taints,
};
use tracing::{Level, event, warn};

const DAY: Duration = Duration::from_secs(24 * 3600);
const RENEW_WITHIN_DAYS: u64 = 30;

pub fn decision(decision: &Decision) {
    macro_rules! entry {
        ($level:expr) => {
            event!(
                $level,
                rule = decision.rule.as_str(),
                taint = decision.taint.key.as_str(),
                effect = decision.taint.effect.as_str(),
                condition = decision.condition.as_deref(),
                decision = decision.action.as_str(),
                reason = decision.reason.as_str(),
                "{decision}"
            )
        };
    }
    // Taking a node out of service is what `journalctl -p warning` should show.
    match decision.action {
        Action::Hold => entry!(Level::WARN),
        _ => entry!(Level::INFO),
    }
}

#[derive(Default)]
pub struct Journal {
    /// By rule UID: what a rule that writes nothing was last said to want.
    rehearsed: BTreeMap<String, Decision>,
    warned: BTreeSet<Warning>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Warning {
    reason: &'static str,
    rule: Option<String>,
    message: String,
}

impl Journal {
    /// Says what dry-run rules would do, or with `observing` all rules, whenever that changes.
    pub fn rehearse(&mut self, node: &NodeView, judgements: &[Judgement], observing: bool) {
        let mut before = std::mem::take(&mut self.rehearsed);
        for judgement in judgements {
            let (rule, last) = (judgement.rule, before.remove(&judgement.rule.uid));
            let is_rehearsal = observing || rule.freeze() == Some(Freeze::DryRun);
            let Some(spec) = rule.spec().filter(|_| is_rehearsal) else { continue };
            let is_held = judgement.tainted || node.annotations.ledger.held.contains_key(&rule.uid);
            let wanted =
                wish(judgement).filter(|action| *action == Action::WouldHold || is_held || last.is_some());
            let next = wanted.map(|action| Decision::new(action, judgement, spec.taint.id()));
            self.say(&rule.uid, last, next);
        }
        if observing {
            let is_known = |uid: &String| judgements.iter().any(|judgement| judgement.rule.uid == *uid);
            let owned =
                node.annotations.ledger.held.iter().map(|(uid, held)| (uid, (&held.rule_name, &held.taint)));
            let imagined = before.iter().filter(|(_, last)| last.action == Action::WouldHold);
            let imagined = imagined.map(|(uid, last)| (uid, (&last.rule, &last.taint)));
            let orphans: BTreeMap<&String, (&String, &TaintId)> =
                owned.chain(imagined).filter(|(uid, _)| !is_known(uid)).collect();
            for (uid, (name, taint)) in orphans {
                let next =
                    Decision { action: Action::WouldRelease, ..Decision::rule_deleted(name, taint.clone()) };
                self.say(uid, before.get(uid).cloned(), Some(next));
            }
        }
    }

    fn say(&mut self, uid: &str, last: Option<Decision>, next: Option<Decision>) {
        if let Some(next) =
            next.as_ref().filter(|next| last.as_ref().is_none_or(|last| last.action != next.action))
        {
            decision(next);
        }
        self.rehearsed.extend(next.or(last).map(|decision| (uid.to_owned(), decision)));
    }

    /// Warns of what needs a person, when it first shows.
    pub fn warn(&mut self, node: &NodeView, rules: &[Rule], state: &AgentState, now: Timestamp) {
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

        let current: BTreeSet<Warning> = defects.chain(unclaimed).chain(unreadable).chain(expiring).collect();
        for Warning { reason, rule, message } in current.difference(&self.warned) {
            warn!(rule = rule.as_deref(), reason, "{}", printable(message, 1024));
        }
        self.warned = current;
    }
}

/// What the rule would do if it were allowed to write.
fn wish(judgement: &Judgement) -> Option<Action> {
    match (judgement.stance, judgement.assessment.outcome) {
        (Stance::Hold | Stance::NeedsSlot, _) => Some(Action::WouldHold),
        (Stance::Frozen(Freeze::DryRun), Outcome::Unmet) if !judgement.completed => Some(Action::WouldHold),
        (Stance::Release | Stance::Unmatched | Stance::Overridden, _)
        | (Stance::Frozen(Freeze::DryRun), Outcome::Met) => Some(Action::WouldRelease),
        _ => None,
    }
}
