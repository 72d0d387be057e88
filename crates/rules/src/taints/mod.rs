//! The write of a Node's taints, which the agent and the plugin's `release` and `recheck` make.

mod bootstrap;
pub(crate) mod decision;
pub(crate) mod draft;
mod endings;
mod quarantine;
pub(crate) mod recheck;
pub(crate) mod release;
mod service;
mod startup;
