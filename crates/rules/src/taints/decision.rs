//! What a write of taints means, for the journal, Events and metrics.

use std::{fmt, time::Duration};

use crate::{
    api::spec::TaintId,
    duration::Human,
    judging::{
        assess::Satisfaction,
        judge::{Intent, Judgement},
    },
    stored::ledger::Wait,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Hold,
    Adopt,
    Release,
    Defer,
    WouldHold,
    WouldRelease,
}

impl Action {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hold => "hold",
            Self::Adopt => "adopt",
            Self::Release => "release",
            Self::Defer => "defer",
            Self::WouldHold => "would-hold",
            Self::WouldRelease => "would-release",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    ConditionsMet,
    ConditionsUnmet,
    Undecided,
    Rebooted,
    RuleDeleted,
    Unmatched,
    Overridden,
    Quarantined,
    Waiting(Wait),
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ConditionsMet => "ConditionsMet",
            Self::ConditionsUnmet => "ConditionsUnmet",
            Self::Undecided => "Undecided",
            Self::Rebooted => "Rebooted",
            Self::RuleDeleted => "RuleDeleted",
            Self::Unmatched => "Unmatched",
            Self::Overridden => "Overridden",
            Self::Quarantined => "Quarantined",
            Self::Waiting(Wait::HoldAfter) => "HoldAfter",
            Self::Waiting(Wait::ReleaseAfter) => "ReleaseAfter",
            Self::Waiting(Wait::Settling) => "Settling",
            Self::Waiting(Wait::Budget) => "Budget",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub action: Action,
    pub reason: Reason,
    pub rule: String,
    pub taint: TaintId,
    /// The first of the conditions that decided it.
    pub condition: Option<String>,
    /// The reason as a clause.
    pub because: String,
    /// On a release: how long the rule had owned the taint.
    pub held_for: Option<Duration>,
    /// On a release: the rules that still own the taint, so that it stays.
    pub other_owners: Vec<String>,
}

impl Decision {
    pub fn new(action: Action, judgement: &Judgement, taint: TaintId) -> Self {
        let reason = match (judgement.intent, judgement.assessment.satisfaction) {
            (Intent::Unmatched, _) if judgement.rule.terminating => Reason::RuleDeleted,
            (Intent::Unmatched, _) => Reason::Unmatched,
            (Intent::Overridden, _) => Reason::Overridden,
            (Intent::Waiting(wait), _) => Reason::Waiting(wait),
            _ if judgement.is_quarantined() => Reason::Quarantined,
            (_, Satisfaction::Met) => Reason::ConditionsMet,
            (_, Satisfaction::Unmet) => Reason::ConditionsUnmet,
            (_, Satisfaction::Undecided) => Reason::Undecided,
        };
        let deciding = judgement
            .assessment
            .deciding()
            .next()
            .filter(|_| !matches!(reason, Reason::Overridden | Reason::Quarantined));
        Self {
            action,
            reason,
            condition: deciding.map(|finding| crate::text::printable(&finding.requirement.condition, 316)),
            because: judgement.to_string(),
            ..Self::rule_deleted(&judgement.rule.name, taint)
        }
    }

    pub fn rule_deleted(rule: &str, taint: TaintId) -> Self {
        Self {
            action: Action::Release,
            reason: Reason::RuleDeleted,
            rule: rule.to_owned(),
            taint,
            condition: None,
            because: "the rule was deleted".to_owned(),
            held_for: None,
            other_owners: Vec::new(),
        }
    }
}

/// The journal's message, which needs no field beside it: what happened to which taint, and why.
impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match (self.action, self.reason) {
            (Action::Hold, _) => "holding with",
            (Action::Adopt, _) => "adopted",
            (Action::Release, _) if self.other_owners.is_empty() => "released",
            (Action::Release, _) => "let go of",
            (Action::Defer, Reason::Waiting(Wait::ReleaseAfter)) => "not yet releasing",
            (Action::Defer, _) => "not yet holding with",
            (Action::WouldHold, _) => "would hold with",
            (Action::WouldRelease, _) if self.other_owners.is_empty() => "would release",
            (Action::WouldRelease, _) => "would let go of",
        };
        write!(f, "{verb} {}", self.taint.key)?;
        if let Some(held_for) = self.held_for {
            write!(f, " after {}", Human(Duration::from_secs(held_for.as_secs())))?;
        }
        write!(f, ": {}", self.because)?;
        if !self.other_owners.is_empty() {
            write!(f, "; the taint stays for {}", self.other_owners.join(", "))?;
        }
        Ok(())
    }
}
