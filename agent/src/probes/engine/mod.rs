//! The host's side of the probes: it loads their files, does what the core asks, and passes on what that reports.

mod cluster_outcome;
pub mod folder;
pub mod prober;
mod reload;
pub mod reporter;
mod runner;
pub mod standalone;
