//! The flags of `run`.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

use clap::builder::BoolishValueParser;
use rules::{Mode, duration};

use crate::probes::{DEFAULT_FOLDER, DEFAULT_SECRETS};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// The Node to guard [default: the host name in lower case, as for kubelet]
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
    /// The agent's own kubeconfig, or a list a:b; read again when it changes [default: the pod's ServiceAccount]
    #[arg(long, env = "KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<OsString>,
    /// kubelet's kubeconfig, or a list a:b of where it may be. With no kubeconfig of its own, the agent gets the token
    /// of the DaemonSet's pod on its node through that
    #[arg(long, env = "NODE_READINESS_KUBELET_KUBECONFIG", value_name = "FILE")]
    pub kubelet_kubeconfig: Option<OsString>,
    /// A folder of probe files, or one file; may be repeated
    #[arg(long, env = "NODE_READINESS_PROBES", value_name = "DIR", default_value = DEFAULT_FOLDER)]
    pub probes: Vec<PathBuf>,
    /// The folder of the files that `secretHeaders` and `secretEnv` name
    #[arg(long, env = "NODE_READINESS_SECRETS", value_name = "DIR", default_value = DEFAULT_SECRETS)]
    pub secrets: PathBuf,
    /// host or daemonset. On a node that has both, the host agent enforces
    #[arg(long, env = "NODE_READINESS_MODE", default_value = "host")]
    pub mode: Mode,
    /// Where to serve /healthz, /readyz, /metrics and /status [default: 0.0.0.0:9861, or :9862 in a DaemonSet]
    #[arg(long, env = "NODE_READINESS_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Also serve the series that are 0, and the buckets of histograms: about five times as many
    #[arg(long, env = "NODE_READINESS_ALL_METRICS", value_parser = BoolishValueParser::new())]
    pub all_metrics: bool,
    /// The chart's namespace, where the slots of maxHeld are
    #[arg(long, env = "NODE_READINESS_NAMESPACE", default_value = "node-readiness")]
    pub namespace: String,
    /// Where the host's root folder is mounted
    #[arg(long, env = "NODE_READINESS_HOST_ROOT", value_name = "DIR", default_value = "/")]
    pub host_root: PathBuf,
    /// A file whose content changes with each boot [default: the kernel's boot_id]
    #[arg(long, env = "NODE_READINESS_BOOT_ID_FILE", value_name = "FILE")]
    pub boot_id_file: Option<PathBuf>,
    /// Decide and log, but write nothing
    #[arg(long, env = "NODE_READINESS_OBSERVE", value_parser = BoolishValueParser::new())]
    pub observe: bool,
    /// How often to refresh the conditions when nothing changes
    #[arg(long, env = "NODE_READINESS_HEARTBEAT", value_name = "DURATION", default_value = "5m", value_parser = heartbeat)]
    pub heartbeat: Duration,
    /// The longest that systemd, and so kubelet, is kept waiting for the first decision
    #[arg(long, env = "NODE_READINESS_GATE_TIMEOUT", value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    pub gate_timeout: Duration,
    /// Losing the API server for longer than this is an outage
    #[arg(long, env = "NODE_READINESS_OUTAGE", value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    pub outage: Duration,
    /// How long after an outage no taint is added
    #[arg(long, env = "NODE_READINESS_SETTLE", value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    pub settle: Duration,
    /// The longest wait before reading a rule that has changed, so that a fleet does not ask all at once
    #[arg(long, env = "NODE_READINESS_RULE_SPREAD", value_name = "DURATION", default_value = "2s", value_parser = duration::parse)]
    pub rule_spread: Duration,
    #[command(flatten)]
    pub logging: daemon::logging::Args,
}

impl Args {
    pub(super) fn node_name(&self) -> String {
        crate::node_name(self.node_name.as_deref())
    }

    pub(super) fn listen(&self) -> SocketAddr {
        self.listen.unwrap_or(crate::default_address(self.mode))
    }
}

fn heartbeat(text: &str) -> Result<Duration, String> {
    match duration::parse(text) {
        Ok(period) if period < Duration::from_secs(1) => Err("it must be at least 1s".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
