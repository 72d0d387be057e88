//! What a private cluster can be asked for.

use std::net::SocketAddr;

use anyhow::Result;
use serde_json::{Value, json};

use super::Cluster;

#[must_use = "nothing runs until `start`"]
pub struct Options {
    pub(super) controllers: bool,
    pub(super) audit: bool,
    pub(super) chart: bool,
    pub(super) mutating_policies: bool,
    pub(super) restricted_pods: bool,
    pub(super) values: Value,
    pub(super) release: String,
    pub(super) namespace: String,
    pub(super) kubelet_network: Option<KubeletNetwork>,
    pub(super) api_server_args: Vec<String>,
}

pub(super) struct KubeletNetwork {
    pub address: SocketAddr,
    pub service_range: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            controllers: false,
            audit: false,
            chart: true,
            mutating_policies: false,
            restricted_pods: false,
            values: json!({}),
            release: "node-readiness".into(),
            namespace: "node-readiness".into(),
            kubelet_network: None,
            api_server_args: Vec::new(),
        }
    }
}

impl Options {
    /// Adds the scheduler and the controller manager (workloads, garbage collection, certificate signing).
    pub fn controllers(self) -> Self {
        Self { controllers: true, ..self }
    }

    /// Keeps the log that [`Cluster::requests_by`] reads.
    pub fn audit(self) -> Self {
        Self { audit: true, ..self }
    }

    /// Leaves the chart, and so the CRD, for a later [`Cluster::install_chart`].
    pub fn without_chart(self) -> Self {
        Self { chart: false, ..self }
    }

    /// Serves MutatingAdmissionPolicy, if this version of Kubernetes has it.
    pub fn mutating_policies(self) -> Self {
        Self { mutating_policies: true, ..self }
    }

    /// Makes `restricted` the default Pod Security level. The chart's namespace gets the documented label.
    pub fn restricted_pods(self) -> Self {
        Self { restricted_pods: true, ..self }
    }

    pub fn values(self, values: Value) -> Self {
        Self { values, ..self }
    }

    pub fn release(self, name: &str, namespace: &str) -> Self {
        Self { release: name.into(), namespace: namespace.into(), ..self }
    }

    /// A control plane for real kubelets: it serves on `address` instead of loopback, publishes that as the
    /// `kubernetes` Service's endpoint, and runs the scheduler and every controller. The calling process must
    /// already be in the network namespace that has the address.
    pub fn for_kubelets(self, address: SocketAddr, service_range: &str) -> Self {
        let network = KubeletNetwork { address, service_range: service_range.into() };
        Self { kubelet_network: Some(network), controllers: true, ..self }
    }

    pub fn api_server_arg(mut self, arg: &str) -> Self {
        self.api_server_args.push(arg.into());
        self
    }

    pub async fn start(self) -> Cluster {
        self.try_start().await.unwrap_or_else(|error| panic!("cannot start a cluster: {error:#}"))
    }

    pub async fn try_start(self) -> Result<Cluster> {
        Cluster::launch(self).await
    }
}
