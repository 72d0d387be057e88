//! One write to the Node, and the parts of it that the write is for.

use serde_json::Value;

use rules::{
    Action, NodeView, TaintWrite, Target,
    annotations::{Changes, Ledger},
};

use super::conditions::ConditionWrite;

#[derive(Clone, Debug, PartialEq)]
pub struct NodeWrite {
    pub targets: Vec<Target>,
    pub change: Change,
}

impl NodeWrite {
    pub fn adds_taint(&self) -> bool {
        matches!(&self.change, Change::Taints(write) if write.decisions.iter().any(|it| it.action == Action::Hold))
    }
}

/// Whether the two ledgers say different things of the rule that they file under `id`.
pub fn records_differ(one: &Ledger, other: &Ledger, id: &str) -> bool {
    let [one, other] = [one, other].map(|Ledger { held, pending, completed, recent, history: _ }| {
        (held.get(id), pending.get(id), completed.get(id), recent.get(id))
    });
    one != other
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// To `nodes/status`.
    Conditions(ConditionWrite),
    Taints(TaintWrite),
}

impl Change {
    /// A strategic merge patch, valid for this revision of the Node only.
    pub fn patch(&self, node: &NodeView) -> Value {
        match self {
            Self::Conditions(write) => write.patch(node),
            Self::Taints(write) => write.patch(node),
        }
    }

    /// The annotations that it sets or removes.
    pub fn annotations(&self, node: &NodeView) -> Changes {
        match self {
            Self::Conditions(write) => write.record.changes(),
            Self::Taints(write) => node.annotations.ledger.changes(&write.ledger),
        }
    }

    /// What the patch does to the Node.
    pub fn apply(&self, node: &mut NodeView) {
        match self {
            Self::Conditions(write) => write.apply(node),
            Self::Taints(write) => write.apply(node),
        }
    }

    pub fn has_landed(&self, node: &NodeView) -> bool {
        match self {
            Self::Conditions(write) => write.has_landed(node),
            Self::Taints(write) => write.has_landed(node),
        }
    }
}
