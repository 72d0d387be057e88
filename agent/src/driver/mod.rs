//! `run`: drives an [`agent_core::Core`] with real clocks, probes and requests. Nothing here decides anything
//! about a node or a rule.

mod api;
mod args;
mod boot;
mod event_loop;
mod link;
mod pod_token;

use std::{env, error::Error, process::ExitCode, time::Duration};

use agent_core::{Config, Core, Input};
pub use args::Args;
use daemon::{Shutdown, client::Connector, server};
use prometheus_client::registry::Registry;
use rules::duration::Human;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};
use tracing::{error, info, warn};

use self::{event_loop::Agent, link::Link};
use crate::{
    PROGRAM,
    check::BAD_INPUT,
    probes::{Host, Prober, Secrets, Shared, clock},
    report::{Reporter, Systemd},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// systemd starts a failed agent again after a second, and each attempt costs the API server a connection.
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(4);

type StartError = Box<dyn Error>;

pub async fn run(args: Args) -> ExitCode {
    let _flush = daemon::logging::start(&args.logging, PROGRAM, Some(&args.node_name()));
    let Ok(mut shutdown) = Shutdown::listen().inspect_err(|cause| error!("cannot start: {cause}")) else {
        return BAD_INPUT.into();
    };
    match start(&args).await {
        Ok(agent) => {
            agent.run(shutdown).await;
            ExitCode::SUCCESS
        }
        Err(cause) => {
            error!("cannot start: {cause}");
            tokio::select! {
                () = shutdown.requested() => {}
                _ = close_the_gate(&args, cause.to_string()) => {}
            }
            BAD_INPUT.into()
        }
    }
}

async fn start(args: &Args) -> Result<Agent, StartError> {
    let hangup = signal(SignalKind::hangup())?;
    let (host, secrets) = (Host::new(args.host_root.clone()), Secrets(args.secrets.clone()));
    let mut prober = Prober::new(Shared::new(host, secrets, args.node_name()));
    let files = prober.follow_files(&args.probes);
    let systemd = Systemd::new(args.gate_timeout);
    let (config, link) = configure(args, &systemd)?;
    let observing = if args.observe { ", observing only" } else { "" };
    info!("{} starting for node {} in {} mode{observing}", config.program, config.node_name, args.mode);
    let queries = server::listen(args.listen()).await?;
    let mut core = Core::new(config, clock::now());
    core.handle(Input::Probes(files), clock::now());
    Ok(Agent {
        reporter: Reporter::new(daemon::metrics::registry(), args.all_metrics),
        queries,
        core,
        link,
        prober,
        systemd,
        hangup,
    })
}

fn configure(args: &Args, systemd: &Systemd) -> Result<(Config, Link), StartError> {
    let node_name = args.node_name();
    if !rules::names::is_dns_subdomain(&node_name) {
        return Err(format!("{node_name:?} cannot be the name of a Node; pass --node-name").into());
    }
    let kubelets =
        args.kubelet_kubeconfig.iter().flat_map(env::split_paths).filter(|path| !path.as_os_str().is_empty());
    let connector = Connector::new(args.kubeconfig.clone(), kubelets.collect(), PROGRAM)?;
    let link = Link::new(connector, node_name.clone(), args.namespace.clone(), systemd.backoff());
    let config = Config {
        program: format!("{PROGRAM} {VERSION}"),
        node_name,
        mode: args.mode,
        boot: boot::read(&args.host_root, args.boot_id_file.as_deref())?,
        heartbeat: args.heartbeat,
        outage: args.outage,
        settle: args.settle,
        rule_spread: args.rule_spread,
        observe: args.observe,
        start_error: None,
        seed: fastrand::u64(..),
    };
    Ok((config, link))
}

/// An agent that cannot run must not leave the last boot's passes on the Node. It fails if it cannot even try.
async fn close_the_gate(args: &Args, start_error: String) -> Result<(), StartError> {
    let systemd = Systemd::new(args.gate_timeout);
    let (config, link) = configure(args, &systemd)?;
    let started = clock::now();
    let core = Core::new(Config { start_error: Some(start_error), ..config }, started);
    if timeout(args.gate_timeout, drive(core, link, |core| core.has_closed_the_gate())).await.is_err() {
        warn!(
            reason = "GateMissed",
            "the gate was missed: after {}, the Node may still show the last boot's passes",
            Human(args.gate_timeout)
        );
    }
    if systemd.is_present() {
        sleep(clock::until(started.uptime + SHORTEST_ATTEMPT)).await;
    }
    Ok(())
}

/// For measuring a fleet that has more agents than the machine can have processes. On each turn, `host` stands in
/// for the host's side of the probes.
pub async fn run_in_swarm(args: &Args, mut host: impl FnMut(&mut Core)) -> Result<(), StartError> {
    let (config, link) = configure(args, &Systemd::new(args.gate_timeout))?;
    drive(Core::new(config, clock::now()), link, |core| {
        host(core);
        false
    })
    .await;
    Ok(())
}

/// [`Agent::run`] with no probes, health server or signals.
async fn drive(mut core: Core, mut link: Link, mut is_done: impl FnMut(&mut Core) -> bool) {
    let mut reporter = Reporter::new(Registry::default(), false);
    loop {
        let is_done = is_done(&mut core);
        link.send_requests(&mut core, clock::now());
        reporter.take_reports(&mut core, link.client(), clock::now());
        if is_done {
            return;
        }
        let nap = core.next_deadline().map_or(Duration::MAX, clock::until);
        if let Ok(Some(input)) = timeout(nap, link.next()).await {
            core.handle(input, clock::now());
        }
    }
}
