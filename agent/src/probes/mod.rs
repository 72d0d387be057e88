//! Probes: what the node itself can tell about a condition.
//!
//! ```text
//! files ─► reload ─► Observation ─► the core ─► Command ─► Prober ─► kinds/*, logs/* ─► Observation
//! ```
//!
//! This is the host's side. When a probe runs, and what its results add up to, is decided in `agent_core::probes`.
//!
//! Imports go one way: `engine` → `kinds` → `logs` → `host` → `outcome`.
//!
//! Nothing here may block the runtime's one thread. Whatever touches a path of the host or a resolver runs
//! on the probe's own [`host::worker::Worker`], and commands run as [`host::children::Children`].

mod engine;
mod host;
mod kinds;
mod logs;
mod outcome;

pub use engine::folder::{load, load_all};
pub use engine::prober::Prober;
pub use engine::reporter::ProbeReporter;
pub use engine::standalone::Standalone;
pub use host::context::Shared;
pub use host::root::Host;
pub use host::secrets::{DEFAULT_FOLDER as DEFAULT_SECRETS, Secrets};
pub use host::{clock, handle, launcher};
pub use probe_config::{LoadError, Probe};

pub(crate) use logs::replay;
pub(crate) use outcome::cause;

/// Where probe files are looked for unless `--probes` says otherwise.
pub const DEFAULT_FOLDER: &str = "/etc/node-readiness/probes.d";
