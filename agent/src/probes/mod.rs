//! Probes: what the node itself can tell about a condition.
//!
//! ```text
//! files ─► load ─► Probe ─► Runner ─► Outcome ─► Tracker ─► Verdict ─► Prober ─► the agent's loop
//!            ▲               │ one task each       thresholds, invert
//!          reload          kinds/*
//! ```
//!
//! Nothing here may block the runtime's one thread. Whatever touches a path of the host or a resolver runs
//! on the probe's own [`worker::Worker`], and commands run as [`children::Children`].

mod children;
mod cluster;
mod expected;
mod folder;
mod host;
mod kinds;
mod metrics;
mod mount_table;
mod net;
mod notifier;
mod outcome;
mod parse;
mod prober;
mod reload;
mod rpc;
mod runner;
mod spec;
mod tls;
mod tracker;
mod values;
mod worker;

pub use folder::{load, load_if_present};
pub use host::Host;
pub use kinds::exec::launcher;
pub use parse::{LoadError, schema};
pub use prober::Prober;
pub use spec::Probe;

pub(crate) use outcome::result_name;
pub(crate) use runner::{Runner, Shared};
pub(crate) use tracker::{Tracker, verdict};
pub(crate) use values::Span;
pub(crate) use worker::lock;

/// Where probe files are looked for unless `--probes` says otherwise.
pub const DEFAULT_FOLDER: &str = "/etc/node-readiness/probes.d";
