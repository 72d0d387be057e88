//! Every choice that the agent makes, with no I/O, clock or randomness of its own.
//!
//! ```text
//! watches, replies, probes ───► Core::handle
//!                               Core::next_command  ─► the host runs a check, or reads a log
//!                               Core::next_request  ─► the driver sends it, and hands the reply back
//!                               Core::next_report   ─► journal, Events, metrics
//!                               Core::next_deadline ─► the driver sleeps until then
//! ```
//!
//! The agent drives a [`Core`] with tokio and kube, and the simulation in `tests/` with virtual clocks and a
//! model of the API server. `rules` says what each rule wants. This crate knows what may be in doubt, what
//! has failed and who else writes. A `Duration` that marks a point in time is an uptime.

mod budget;
mod competing_writers;
mod contact;
mod core;
mod guard;
pub mod json_patch;
pub mod logs;
mod messages;
mod own_condition;
mod own_node;
mod pace;
mod plan;
mod pod_probes;
pub mod probes;
mod retries;
mod rule_cache;
mod rule_fetch_jitter;
mod timers;
mod writer;

pub use self::{
    core::Core,
    guard::{Dependencies, Guard, Pin},
    messages::{Config, Input, Lease, Listing, Reply, Report, Request, Role, RuleQuery, Work},
    plan::{Change, ConditionWrite, NodeWrite, Plan, plan},
};
pub use pod_probes::{PodProbes, Shortfall};
