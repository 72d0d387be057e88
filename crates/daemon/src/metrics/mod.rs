//! The metrics that the agent serves for its node and the shim for the fleet.
//!
//! Those that NRC has keep its labels exactly, so no label says which program served a series. Queries tell
//! by a join with `shim_ready` or `agent_enforcing`, which only one of them has (docs/reference/metrics.md).

mod activity;
mod gauges;

use prometheus_client::registry::Registry;

pub use self::{
    activity::{Activity, Operation, unmet_conditions},
    gauges::{RuleReading, Scrape, count},
};

/// The first label of a per-rule series is `rule`.
pub type Labels = Vec<(&'static str, String)>;

pub fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

pub fn registry() -> Registry {
    Registry::with_prefix("node_readiness")
}
