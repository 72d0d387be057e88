//! What the agent could write now.
//!
//! Each write is a single request, and the agent plans again from its reply. So there is no sequence to
//! roll back: after a crash at any point, planning afresh finishes the job.

mod conditions;
mod last_taint;
mod planner;
mod write;

pub use conditions::ConditionWrite;
pub use planner::{Plan, plan};
pub(crate) use write::records_differ;
pub use write::{Change, NodeWrite};
