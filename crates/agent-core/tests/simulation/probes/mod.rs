//! Histories of one node's probes: a real core and the real readers' logic, against a model of a log.
//!
//! The log is appended to, rotated, copied, truncated, flushed and hung, while the agent is restarted and frozen, its
//! probe edited, its node relabelled and its failures acknowledged. [`truth`] knows every line, and checks that none is
//! missed or counts twice, that the verdict is what they amount to, and that no pass outlasts its evidence.

mod agent;
pub mod components;
mod disturb;
mod folder;
mod journal;
mod settings;
mod systemd;
mod truth;

pub use disturb::run;

/// As for the cluster's histories.
pub const INTERESTING: [&str; 14] = [
    "a failure",
    "a failure of several lines",
    "a failure acknowledged",
    "a failure that outlasted an agent",
    "a failure that outlasted a change of labels",
    "a failure that outlasted its log",
    "a line found by a new pattern",
    "a line ignored in the boot's start",
    "a late line in a rotated file",
    "a loss reported",
    "a flush",
    "a hung log",
    "a flapping log",
    "a unit mended by hand",
];
