//! What is stored in the cluster: a Node with our annotations, and the Leases that are slots.

pub(crate) mod agent_record;
pub mod annotations;
pub mod bookmark;
pub mod history;
pub(crate) mod ledger;
pub(crate) mod node;
pub(crate) mod older;
pub mod orders;
pub mod overrides;
pub(crate) mod probe_record;
pub(crate) mod service;
pub mod slots;
pub mod test_record;
