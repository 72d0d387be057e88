//! Probes against real servers, files, processes and mounts, with no cluster and without root.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod commands;
mod disks;
mod examples;
mod exec;
mod file;
mod grpc;
mod hardware;
mod host;
mod http;
mod hung;
mod layers;
mod loading;
mod log;
mod machine;
mod metric;
mod numbers;
mod nvidia;
mod order;
mod prober;
mod process;
mod rig;
mod support;
mod tcp;
mod tls;
