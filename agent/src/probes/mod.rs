//! Probes: what the node itself can tell about a condition.
//!
//! ```text
//! files ─► load ─► Probe ─► Runner ─► Outcome ─► Tracker ─► Verdict ─► Prober ─► the agent's loop
//!            ▲               │ one task each       thresholds, invert
//!          reload          kinds/*
//! ```
//!
//! Imports go one way: `engine` → `kinds` → `host` → `outcome`.
//!
//! Nothing here may block the runtime's one thread. Whatever touches a path of the host or a resolver runs
//! on the probe's own [`host::worker::Worker`], and commands run as [`host::children::Children`].

mod engine;
mod host;
mod kinds;
mod outcome;

pub use engine::folder::{load, load_all};
pub use engine::prober::{Prober, Problems};
pub use host::launcher;
pub use host::root::Host;
pub use host::tally::Notice;
pub use probe_config::{LoadError, Probe};

pub(crate) use engine::runner::Runner;
pub(crate) use engine::tracker::{Tracker, verdict};
pub(crate) use host::context::Shared;
pub(crate) use host::worker::lock;
pub(crate) use kinds::log::replay;
pub(crate) use kinds::needs_cluster;
pub(crate) use outcome::{Outcome, cause, result_name};

/// Where probe files are looked for unless `--probes` says otherwise.
pub const DEFAULT_FOLDER: &str = "/etc/node-readiness/probes.d";
