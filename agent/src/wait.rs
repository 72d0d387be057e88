//! `wait`: blocks until local probes pass, for a unit's `ExecStartPre=`.

use std::collections::VecDeque;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use agent_core::probes::{ProbeReport, verdict};
use futures_util::future::join_all;
use probe_config::{stages, values::Span};
use rules::duration::Human;
use tokio::time::{Instant, timeout_at};

use crate::check::{BAD_INPUT, Source, unless_interrupted};
use crate::probes::{Probe, Shared, Standalone};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The condition whose probe must pass; repeat it for several
    #[arg(
        long = "for",
        env = "NODE_READINESS_FOR",
        value_name = "CONDITION",
        required = true,
        value_delimiter = ','
    )]
    conditions: Vec<String>,
    /// When to give up, such as 90s or 5m
    #[arg(long, env = "NODE_READINESS_TIMEOUT", value_name = "DURATION", default_value = "1m")]
    timeout: Span,
    #[command(flatten)]
    source: Source,
}

pub async fn run(args: Args) -> ExitCode {
    let probes = match choose(&args) {
        Ok(probes) => probes,
        Err(error) => {
            eprintln!("error: {error}");
            return BAD_INPUT.into();
        }
    };
    let (shared, start) = (args.source.shared(), Instant::now());
    let in_order = async {
        for stage in stages(&probes) {
            let waits = stage
                .into_iter()
                .map(|place| wait_for(&probes[place], shared.clone(), start, args.timeout.0));
            if join_all(waits).await.contains(&false) {
                return ExitCode::FAILURE;
            }
        }
        ExitCode::SUCCESS
    };
    unless_interrupted(in_order).await.unwrap_or(ExitCode::FAILURE)
}

/// The probes that are asked for, and those that they wait for.
fn choose(args: &Args) -> Result<Vec<Probe>, String> {
    let probes = args.source.load().map_err(|error| error.to_string())?;
    let writers =
        |condition: &str| Vec::from_iter(probes.iter().filter(|it| it.condition() == Some(condition)));
    let find = |condition: &String| match writers(condition).first().copied() {
        Some(_) if writers(condition).len() > 1 => Err(format!(
            "{condition} has a probe for each of several kinds of node; choose with --node-labels"
        )),
        Some(probe) if probe.needs_cluster() => Err(format!(
            "{condition} is a `{}` probe, which needs the cluster and a running kubelet; wait for a local probe",
            probe.kind()
        )),
        Some(probe) if probe.once => Err(format!("{condition} has `once`, so only the agent runs it")),
        Some(probe) => Ok(probe.clone()),
        None => {
            let closest = probes
                .iter()
                .filter_map(Probe::condition)
                .min_by_key(|it| strsim::levenshtein(it, condition));
            let hint = closest.map(|closest| format!("; the closest is {closest}")).unwrap_or_default();
            let condition = rules::text::printable(condition, 316);
            Err(format!("no probe in {} writes {condition}{hint}", args.source.paths()))
        }
    };
    let (mut chosen, mut wanted) = (Vec::<Probe>::new(), VecDeque::from(args.conditions.clone()));
    while let Some(condition) = wanted.pop_front() {
        if chosen.iter().all(|probe| probe.name != condition) {
            let probe = find(&condition)?;
            if let Some(other) = probe.after.iter().find(|name| writers(name).is_empty()) {
                return Err(format!(
                    "{condition} comes after {other}, which no probe writes, so only the agent can tell when it may start"
                ));
            }
            wanted.extend(probe.after.clone());
            chosen.push(probe);
        }
    }
    Ok(chosen)
}

/// Whether the probe passed in time. Says what it is waiting for whenever the reason changes.
async fn wait_for(probe: &Probe, shared: Arc<Shared>, start: Instant, timeout: Duration) -> bool {
    let (condition, mut running) = (&probe.name, Standalone::of(probe.clone(), shared));
    let (mut reason, mut message) = (String::new(), String::from("its first run has not ended"));
    let probing = async {
        loop {
            match running.next_report().await {
                ProbeReport::Ran { outcome, .. } => {
                    let verdict = verdict(probe, &outcome);
                    if outcome.is_err() && verdict.reason != reason {
                        eprintln!("waiting for {condition}: {}", verdict.message);
                    }
                    (reason, message) = (verdict.reason, verdict.message);
                }
                ProbeReport::StatusChanged { is_passing: true, .. } => return,
                _ => {}
            }
        }
    };
    let passed = timeout_at(start + timeout, probing).await.is_ok();
    match passed {
        true => eprintln!("{condition} passes: {message}"),
        false => eprintln!("error: {condition} did not pass within {}: {message}", Human(timeout)),
    }
    passed
}
