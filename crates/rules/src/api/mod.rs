//! `readiness.node.x-k8s.io/v1alpha1`: the types, the CRD, and the checks that it makes.

pub(crate) mod condition;
mod crd;
pub(crate) mod escalate;
pub(crate) mod max_held;
pub(crate) mod node_selector;
pub(crate) mod quarantine;
pub(crate) mod rule;
pub(crate) mod rule_override;
pub(crate) mod selector;
pub(crate) mod spec;
pub mod status;
mod validate;

pub use crd::crd;
pub use escalate::{Escalate, STUCK};
pub use quarantine::Quarantine;
pub use selector::{Expression, Operator};
pub use validate::Problem;

/// The finalizer of kubernetes-sigs/node-readiness-controller, which nothing else would remove.
pub const NRC_FINALIZER: &str = "readiness.node.x-k8s.io/cleanup-taints";

/// The ConfigMap that lists the rules' taints for the auto-tolerate policy.
pub const TAINTS_CONFIG_MAP: &str = "readiness-taints";
