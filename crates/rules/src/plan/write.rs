//! One write to the Node, and the parts of the Node that can be written apart from each other.

use serde_json::Value;

use super::{ConditionWrite, TaintWrite};
use crate::{NodeView, Rule, TaintId, annotations::Fingerprints};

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

#[derive(Clone, Debug, PartialEq)]
pub struct NodeWrite {
    pub targets: Vec<Target>,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// To `nodes/status`.
    Conditions(ConditionWrite, Fingerprints),
    Taints(TaintWrite),
}

impl Change {
    /// A strategic merge patch, valid for this revision of the Node only.
    pub fn patch(&self, node: &NodeView) -> Value {
        match self {
            Self::Conditions(write, fingerprints) => write.patch_with(node, fingerprints),
            Self::Taints(write) => write.patch(node),
        }
    }

    pub fn has_landed(&self, node: &NodeView) -> bool {
        match self {
            Self::Conditions(write, _) => write.has_landed(node),
            Self::Taints(write) => write.has_landed(node),
        }
    }
}
