//! The product on real nodes: systemd, journald, containerd and kubelet. Run with `make test-nodes`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod boot;
mod both_modes;
mod credentials;
mod daemonset;
mod gate;
mod host;
mod image;
mod lab;
mod logs;
mod only_the_package;
mod package;
mod probes;
mod proving;
mod unit;
