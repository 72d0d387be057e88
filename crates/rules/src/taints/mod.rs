//! The write of a Node's taints, which the agent and the plugin's `release` both make.

mod bootstrap;
pub(crate) mod decision;
pub(crate) mod draft;
pub(crate) mod release;
mod service;
mod startup;
