//! One rule's intent on one node.

use std::{fmt, time::Duration};

use jiff::Timestamp;

use super::{
    agent_state::{AgentState, Moment},
    assess::{Assessment, Satisfaction, assess},
    sanction::Sanction,
};
use crate::{
    api::{
        rule::Rule,
        spec::{EnforcementMode, Spec},
    },
    duration::between,
    stored::{
        ledger::{Ledger, Wait},
        node::NodeView,
    },
    text::printable,
};

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// The rule is terminating or does not select the node. It lets go of what it owns.
    Unmatched,
    /// A person has overridden the rule, on this node or on all.
    Overridden,
    /// It adds and removes nothing, and keeps what it owns.
    Frozen(Freeze),
    /// Its bootstrap is complete: it neither adds nor adopts its taint.
    Completed,
    /// The conditions are met: the taint comes off, unless another rule owns it.
    Release,
    /// It keeps or adopts a taint that is there, and adds none.
    Undecided,
    /// It would move its taint, but not yet.
    Waiting(Wait),
    /// It adds its taint once it has a slot of its budget.
    NeedsSlot,
    /// It adds, adopts or keeps its taint.
    Hold,
}

impl Intent {
    /// Whether the conditions are unmet or undecided, and no override, freeze, marker, timer or budget applies.
    pub fn wants_taint(self) -> bool {
        matches!(self, Self::Hold | Self::Undecided)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freeze {
    CannotBeApplied,
    DryRun,
    Suspended,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Judgement<'a> {
    pub rule: &'a Rule,
    pub intent: Intent,
    /// How the conditions stand, whatever the intent. Empty and undecided if the rule does not match.
    pub assessment: Assessment<'a>,
    /// The rule's taint is on the node.
    pub tainted: bool,
    /// The rule has completed bootstrap here, and no reboot has voided that.
    pub completed: bool,
    pub quarantine: Sanction,
    /// When time alone may change the intent.
    pub changes_in: Option<Duration>,
}

/// Judges `node` by `rule`. Without the agent's own state, it goes by what the agent has published.
pub fn judge<'a>(
    rule: &'a Rule,
    node: &'a NodeView,
    agent: Option<&'a AgentState>,
    now: Moment,
) -> Judgement<'a> {
    let spec = rule.matching(&node.labels);
    let rebooted = agent.is_some_and(|agent| node.predates(&agent.boot));
    let assessment = match spec {
        Some(spec) => assess(spec, node, agent, now),
        None => Assessment { satisfaction: Satisfaction::Undecided, findings: Vec::new() },
    };
    let tainted = spec.is_some_and(|spec| node.has_taint(&spec.taint.id()));
    let ledger = &node.annotations.ledger;
    let inherits = || agent.map_or_else(|| ledger.inherits(rule), |agent| agent.inherits(rule, node));
    let completed = (ledger.has_completed(rule) || inherits())
        && spec.is_some_and(|spec| {
            spec.enforcement_mode == EnforcementMode::BootstrapOnly && !(rebooted && spec.recheck_on_reboot)
        });
    let overrides = node.annotations.overrides(now.wall);
    let overridden_here = overrides.covering(&rule.name, now.wall).map(|it| it.order.until);
    let overridden_everywhere = rule.overridden(now.wall).map(|order| order.until);
    let overridden_until = overridden_here.into_iter().chain(overridden_everywhere).min();

    // Its agent may have been dead ever since, while an override opened it to pods.
    let was_opened = agent
        .zip(node.annotations.overrides.as_ref())
        .is_some_and(|(agent, all)| all.covering(&rule.name, agent.boot.time).is_some());

    let enforcer = agent.filter(|_| overridden_until.is_none() && rule.freeze().is_none());
    let quarantine = spec.map_or(Sanction::Off, |_| Sanction::quarantine(rule, node, enforcer, now));

    let (intent, timer) = match (spec, overridden_until, rule.freeze()) {
        (None, ..) if rule.terminating || rule.spec().is_some() => (Intent::Unmatched, None),
        (_, Some(until), _) => (Intent::Overridden, Some(between(now.wall, until))),
        (_, _, Some(freeze)) => (Intent::Frozen(freeze), None),
        (None, ..) => (Intent::Frozen(Freeze::CannotBeApplied), None),
        (Some(spec), ..) => {
            let is_quarantined = quarantine == Sanction::Recorded;
            let hold_after = spec.hold_after.filter(|_| !is_quarantined).unwrap_or_default();
            let case = Case { rule, spec, node, agent, now };
            match (if is_quarantined { Satisfaction::Unmet } else { assessment.satisfaction }, tainted) {
                (Satisfaction::Met, true) if quarantine.is_under_way() => (Intent::Undecided, None),
                (Satisfaction::Met, true) => case.before_release(),
                _ if completed => (Intent::Completed, None),
                (Satisfaction::Met, false) => (Intent::Release, None),
                (Satisfaction::Undecided, _) => (Intent::Undecided, None),
                (Satisfaction::Unmet, true) => (Intent::Hold, None),
                // A node that has just booted serves nothing yet, so no timer or budget protects it.
                (Satisfaction::Unmet, false) if rebooted && !was_opened => (Intent::Hold, None),
                (Satisfaction::Unmet, false) if node.is_out_of_service(&spec.taint) => (Intent::Hold, None),
                // Nor does one that is due a test, and it must not open before that has run.
                (Satisfaction::Unmet, false) if agent.is_some_and(|it| it.awaits_a_test(&assessment)) => {
                    (Intent::Hold, None)
                }
                (Satisfaction::Unmet, false) => case.before_hold(hold_after),
            }
        }
    };
    let changes_in = timer.into_iter().chain(assessment.changes_in()).min();
    Judgement { rule, intent, assessment, tainted, completed, quarantine, changes_in }
}

impl Rule {
    pub fn freeze(&self) -> Option<Freeze> {
        match self.spec().filter(|_| self.defect().is_none()) {
            None => Some(Freeze::CannotBeApplied),
            Some(spec) if spec.dry_run => Some(Freeze::DryRun),
            Some(spec) => spec.suspend.then_some(Freeze::Suspended),
        }
    }

    /// Whether it acts on its taint even where it does not own it. An override on the rule must open new nodes, also
    /// if somebody has suspended the rule first.
    pub(crate) fn claims_taint(&self, now: Timestamp) -> bool {
        self.freeze().is_none() || self.overridden(now).is_some()
    }
}

/// A rule that is about to move its taint.
struct Case<'a> {
    rule: &'a Rule,
    spec: &'a Spec,
    node: &'a NodeView,
    agent: Option<&'a AgentState>,
    now: Moment,
}

impl Case<'_> {
    fn before_release(&self) -> (Intent, Option<Duration>) {
        let Some(agent) = self.agent else {
            let wait = self.published_wait().filter(|wait| *wait == Wait::ReleaseAfter);
            return (wait.map_or(Intent::Release, Intent::Waiting), None);
        };
        let seen = agent.streak(self.rule, Satisfaction::Met, self.now);
        match remaining(self.spec.release_after.unwrap_or_default(), seen) {
            None => (Intent::Release, None),
            timer => (Intent::Waiting(Wait::ReleaseAfter), timer),
        }
    }

    fn before_hold(&self, hold_after: Duration) -> (Intent, Option<Duration>) {
        let Some(agent) = self.agent else {
            let wait = self.published_wait().filter(|wait| *wait != Wait::ReleaseAfter);
            return (wait.map_or(Intent::Hold, Intent::Waiting), None);
        };
        let seen = agent.streak(self.rule, Satisfaction::Unmet, self.now);
        let has_slot = || agent.slots.iter().any(|slot| slot.backs(self.rule, self.node));
        if let timer @ Some(_) = remaining(hold_after, seen) {
            (Intent::Waiting(Wait::HoldAfter), timer)
        } else if let timer @ Some(_) = remaining(agent.settling_until, self.now.uptime) {
            (Intent::Waiting(Wait::Settling), timer)
        } else if self.spec.budget().is_none() || has_slot() {
            (Intent::Hold, None)
        } else if agent.refused.contains(&self.rule.uid) {
            (Intent::Waiting(Wait::Budget), None)
        } else {
            (Intent::NeedsSlot, None)
        }
    }

    fn published_wait(&self) -> Option<Wait> {
        self.node.annotations.ledger.pending.get(&self.rule.uid).map(|pending| pending.wait)
    }
}

fn remaining(total: Duration, elapsed: Duration) -> Option<Duration> {
    total.checked_sub(elapsed).filter(|left| !left.is_zero())
}

impl fmt::Display for Freeze {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CannotBeApplied => "cannot be applied",
            Self::DryRun => "is a dry run",
            Self::Suspended => "is suspended",
        })
    }
}

impl Judgement<'_> {
    pub fn is_quarantined(&self) -> bool {
        self.quarantine == Sanction::Recorded
    }

    /// Whether the rule would keep pods off the node for `condition`, if its bootstrap were not complete.
    pub fn gates_on(&self, condition: &str, node: &NodeView) -> bool {
        let acts = match self.intent {
            Intent::Unmatched | Intent::Overridden => false,
            Intent::Frozen(_) => self.tainted && node.annotations.ledger.held.contains_key(&self.rule.uid),
            _ => true,
        };
        let spec = self.rule.matching(&node.labels);
        acts && spec.is_some_and(|spec| spec.taint.effect.keeps_pods_off() && spec.names(condition))
    }

    /// What the conditions and any quarantine say, as a clause.
    pub(crate) fn cause(&self) -> String {
        match self.is_quarantined() {
            true => format!("the node is quarantined until a person acknowledges that; {}", self.assessment),
            false => self.assessment.to_string(),
        }
    }

    /// Whether the taint of a completed bootstrap is there again, and no rule owns it.
    pub fn has_taint_back(&self, ledger: &Ledger) -> bool {
        let is_unowned = |spec: &Spec| ledger.owners(&spec.taint.id()).next().is_none();
        matches!(self.intent, Intent::Completed | Intent::Waiting(_))
            && self.completed
            && self.tainted
            && self.rule.spec().is_some_and(is_unowned)
    }

    /// Whether the conditions are not met, and only an override keeps the rule from caring.
    pub fn is_open_by_override(&self) -> bool {
        self.intent == Intent::Overridden
            && (self.assessment.satisfaction != Satisfaction::Met || self.is_quarantined())
            && !self.completed
            && self.rule.spec().is_some_and(|spec| !spec.dry_run)
    }

    /// As `Display`, but with what only the Node's annotations tell.
    pub fn explain(&self, ledger: &Ledger) -> String {
        match (self.intent, ledger.cause(&self.rule.uid)) {
            (Intent::Waiting(_), Some(cause)) => {
                format!("{}, but {}", self.assessment, printable(cause, 512))
            }
            (Intent::Completed, _) if self.has_taint_back(ledger) => {
                format!("something has put the taint back after bootstrap, and {}", self.assessment)
            }
            _ => self.to_string(),
        }
    }
}

/// Why the rule takes this intent, as a clause.
impl fmt::Display for Judgement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let assessment = self.cause();
        match (self.intent, self.rule.defect()) {
            (Intent::Unmatched, _) if self.rule.terminating => write!(f, "the rule was deleted"),
            (Intent::Unmatched, _) => write!(f, "the rule does not select this node"),
            (Intent::Overridden, _) => write!(f, "a person has overridden the rule on this node"),
            (Intent::Frozen(freeze), Some(defect)) => write!(f, "the rule {freeze}: {defect}"),
            (Intent::Frozen(freeze), None) => write!(f, "the rule {freeze}; {assessment}"),
            (Intent::Completed, _) => write!(f, "bootstrap is complete"),
            (Intent::Waiting(wait), _) => write!(f, "{assessment}, but {wait}"),
            (Intent::Release | Intent::Undecided | Intent::NeedsSlot | Intent::Hold, _) => {
                write!(f, "{assessment}")
            }
        }
    }
}
