//! Tests against a real API server.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admission;
mod autoscaler;
mod chart;
mod connecting;
mod crd;
mod demo;
mod fixtures;
mod hardware;
mod local_cluster;
mod logs;
mod monitoring;
mod plugin;
mod probes;
mod promises;
mod proving;
mod safety;
mod shim;
mod tools;
mod wire;
