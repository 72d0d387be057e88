//! Probe files: from their text to probes, or to an error that says what to change.
//!
//! Nothing here does I/O or depends on the system that it is built for, so the plugin judges a file on a laptop
//! as the agent does on a node.

pub mod address;
pub mod credentials;
pub mod expected;
mod files;
pub mod kinds;
pub mod matcher;
mod order;
mod parse;
pub mod presets;
mod probe;
pub mod secret;
mod set;
pub mod threshold;
pub mod tls;
mod unit;
pub mod unquoted;
pub mod values;

pub use files::{Loaded, ProbeFiles, Text};
pub use kinds::Check;
pub use order::stages;
pub use parse::{LoadError, schema};
pub use probe::Probe;
pub use set::{MAX_FILE_BYTES, MAX_TESTS, ProbeSet, for_node};
