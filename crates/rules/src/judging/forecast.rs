//! What a rule would do to a node if it were enforced. Dry runs, `preview` and `--observe` all ask here.

use super::{
    agent_state::{AgentState, Moment},
    assess::Satisfaction,
    judge::{Intent, Judgement, judge},
};
use crate::{
    api::{rule::Rule, spec::TaintId},
    stored::node::NodeView,
    taints::decision::Action,
};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Forecast<'a> {
    pub judgement: Judgement<'a>,
    /// [`Action::WouldHold`] or [`Action::WouldRelease`], once any timer has run out and given room in the budget.
    pub action: Option<Action>,
    /// On a release: the names of the other rules that would keep the taint on.
    pub kept_by: Vec<String>,
    has_taint: bool,
}

impl Forecast<'_> {
    pub fn adds_taint(&self) -> bool {
        self.action == Some(Action::WouldHold) && !self.has_taint
    }

    pub fn removes_taint(&self) -> bool {
        self.action == Some(Action::WouldRelease) && self.has_taint && self.kept_by.is_empty()
    }
}

/// What `rule` would do if it were neither a dry run nor suspended, while the rest of `rules` stay as they are.
pub fn forecast<'a, 'r>(
    rule: &'a Rule,
    rules: impl IntoIterator<Item = &'r Rule>,
    node: &'a NodeView,
    agent: Option<&'a AgentState>,
    now: Moment,
) -> Forecast<'a> {
    let judgement = judge(rule, node, agent, now);
    let action = action(&judgement);
    let kept_by = match (action, rule.spec()) {
        (Some(Action::WouldRelease), Some(spec)) => {
            let others = rules.into_iter().filter(|other| other.name != rule.name);
            keepers(&spec.taint.id(), others, node, agent, now)
        }
        _ => Vec::new(),
    };
    let has_taint = judgement.tainted || owns_taint(rule, node);
    Forecast { judgement, action, kept_by, has_taint }
}

/// The names of those among `rules` that would keep `taint` on the node.
pub fn keepers<'r>(
    taint: &TaintId,
    rules: impl IntoIterator<Item = &'r Rule>,
    node: &NodeView,
    agent: Option<&AgentState>,
    now: Moment,
) -> Vec<String> {
    let sharers = rules.into_iter().filter(|rule| rule.spec().is_some_and(|spec| spec.taint.id() == *taint));
    let keepers = sharers.filter(|rule| keeps_taint(&judge(rule, node, agent, now), node));
    keepers.map(|rule| rule.name.clone()).collect()
}

fn action(judgement: &Judgement) -> Option<Action> {
    match (judgement.intent, judgement.assessment.satisfaction) {
        (Intent::Unmatched | Intent::Overridden, _) => Some(Action::WouldRelease),
        _ if judgement.rule.defect().is_some() => None,
        _ if judgement.is_quarantined() => Some(Action::WouldHold),
        (_, Satisfaction::Met) => Some(Action::WouldRelease),
        (_, Satisfaction::Unmet) if !judgement.completed => Some(Action::WouldHold),
        _ => None,
    }
}

fn keeps_taint(judgement: &Judgement, node: &NodeView) -> bool {
    match (judgement.intent, action(judgement)) {
        (Intent::Frozen(_), _) => owns_taint(judgement.rule, node),
        (Intent::Undecided, _) => judgement.tainted,
        (_, action) => action == Some(Action::WouldHold),
    }
}

fn owns_taint(rule: &Rule, node: &NodeView) -> bool {
    node.annotations.ledger.held.get(&rule.uid).is_some_and(|held| node.has_taint(&held.taint))
}
