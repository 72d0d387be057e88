//! Keeps rule status and the toleration ConfigMap in step with the cluster.
//!
//! Nodes are only read here, so no taint depends on the shim. Every write is guarded and computed from
//! what the cluster shows, which lets two shims overlap without electing a leader.

mod metrics;
mod pace;
mod packed;
mod rule;
mod shim;
mod slots;
mod status;
mod writes;

use std::{ffi::OsString, io, net::SocketAddr, process::ExitCode, time::Duration};

use clap::{Parser, builder::RangedU64ValueParser};
use rules::api::status::MAX_ENTRIES;

const PROGRAM: &str = "node-readiness-shim";

#[derive(Parser)]
#[command(version, about)]
struct Args {
    /// A kubeconfig, or a list a:b [default: the pod's ServiceAccount]
    #[arg(long, env = "KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<OsString>,
    /// Where the ConfigMap readiness-taints is kept
    #[arg(long, env = "NODE_READINESS_NAMESPACE", default_value = "node-readiness")]
    namespace: String,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "NODE_READINESS_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:9863")]
    listen: SocketAddr,
    /// The most nodes in each list of a rule's status
    #[arg(long, env = "NODE_READINESS_MAX_ENTRIES", value_name = "N", default_value = "100")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(..=MAX_ENTRIES as u64))]
    max_entries: usize,
    /// How long a node's taint may disagree with a rule before the node counts as failed
    #[arg(long, env = "NODE_READINESS_GRACE", value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = rules::duration::parse)]
    grace: Duration,
    #[command(flatten)]
    logging: daemon::logging::Args,
}

fn main() -> io::Result<ExitCode> {
    let args = Args::parse();
    let _flush = daemon::logging::start(&args.logging, PROGRAM, None);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(shim::run(args));
    // Dropping it would wait for a read or a name lookup that may never return.
    runtime.shutdown_background();
    Ok(match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            tracing::error!("cannot start: {cause}");
            ExitCode::from(2)
        }
    })
}
