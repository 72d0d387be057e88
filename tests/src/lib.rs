//! A real Kubernetes control plane on loopback, with the chart installed, for the tests and the demo.
//!
//! ```ignore
//! let cluster = Cluster::shared().await;
//! let id = unique("gpu");                       // tests share the cluster, so names must not collide
//! let taint = format!("readiness.k8s.io/{id}");
//! cluster.create_node(&id, &[("test", &id)], &[]).await;
//! cluster.create_rule(rule(&id, "example.com/GPUReady", json!({}))).await;
//! let _agent = cluster.agent(&id).start().await;
//! cluster.wait_held(&id, &taint).await;
//! cluster.set_condition(&id, "example.com/GPUReady", "True").await;
//! cluster.wait_released(&id, &taint).await;
//! ```
//!
//! Helpers panic when they fail, and a process that is dropped during a panic prints its log.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod audit;
mod cluster;
mod command;
pub mod fleet;
mod journald;
mod node;
mod port;
mod process;
mod programs;
mod recorder;
mod rest;
mod rule;
mod sandbox;
pub mod sysfs;
pub mod tools;
mod wait;

use std::path::{Path, PathBuf};

pub use audit::AuditEntry;
pub use cluster::{Cluster, Identity, Options, Shared};
pub use command::{Output, Run};
pub use journald::Journald;
pub use node::{NodeExt, taint};
pub use port::Port;
pub use process::{Process, scratch};
pub use programs::{Agent, Daemon, Launch, binary, http_get};
pub use recorder::Recorder;
pub use rest::Rest;
pub use rule::{RULES, rule};
pub use rustix::process::Signal;
pub use sandbox::Sandbox;
pub use wait::{PATIENCE, eventually, eventually_eq, eventually_within};

/// A path in the repository.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// `prefix` and a random suffix: valid as a node name, label value, rule name or the name in a taint key.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:08x}", fastrand::u32(..))
}

/// One YAML document as JSON.
pub fn yaml(text: &str) -> serde_json::Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("bad YAML: {error}"))
}
