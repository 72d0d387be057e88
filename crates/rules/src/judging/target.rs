//! The parts of a Node that can be written apart from each other.

use crate::{
    api::{rule::Rule, spec::TaintId},
    stored::node::NodeView,
};

/// A part of the Node that fails and backs off alone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// A taint, with the annotations of all the rules that share it.
    Taint(TaintId),
    /// Rules' annotations that go with no taint.
    Records,
    /// [`crate::AGENT_READY`] also stands for the `agent` annotation.
    Condition(String),
}

impl Target {
    pub fn of(rule: &Rule, node: &NodeView) -> Self {
        rule.spec().map_or_else(|| Self::of_owner(&rule.uid, node), |spec| Self::Taint(spec.taint.id()))
    }

    /// For a rule that is known only by the id under which the Node files it.
    pub fn of_owner(uid: &str, node: &NodeView) -> Self {
        node.annotations.ledger.held.get(uid).map_or(Self::Records, |held| Self::Taint(held.taint.clone()))
    }
}
