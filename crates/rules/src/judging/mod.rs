//! What a rule wants of a node.

pub(crate) mod agent_state;
pub(crate) mod assess;
mod empty;
pub(crate) mod escalation;
pub(crate) mod forecast;
pub(crate) mod judge;
pub(crate) mod node_status;
pub(crate) mod sanction;
pub(crate) mod target;
