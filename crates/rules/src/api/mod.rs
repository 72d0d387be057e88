//! `readiness.node.x-k8s.io/v1alpha1`: the types, the CRD, and the checks that it makes.

mod additions;
mod crd;
mod selector;
mod spec;
pub mod status;
mod validate;

pub use additions::{Additions, Escalate, STUCK};
pub use crd::crd;
pub use selector::{Expression, Operator, Selector};
pub use spec::{
    ConditionPolicy, Effect, EnforcementMode, NodeReadinessRule, Requirement, RuleTaint, Spec, TaintId,
};
pub use validate::Problem;

/// The finalizer of kubernetes-sigs/node-readiness-controller, which nothing else would remove.
pub const NRC_FINALIZER: &str = "readiness.node.x-k8s.io/cleanup-taints";

/// The ConfigMap that lists the rules' taints for the auto-tolerate policy.
pub const TAINTS_CONFIG_MAP: &str = "readiness-taints";
