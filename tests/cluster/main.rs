//! Tests against a real API server.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admission;
mod chart;
mod local_cluster;
mod plugin;
mod tools;
