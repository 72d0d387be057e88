//! Many agents in one process: the real driver and core, each with its own identity and connection, but with no
//! health server, and a stand-in for the host whose checks all pass.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fs, path::Path, process::Command, time::Duration};

use agent::probes::clock;
use agent_core::logs::{Progress, Reading};
use agent_core::probes::{self, Answer, Observation};
use agent_core::{Core, Input};
use anyhow::Result;
use clap::Parser;
use harness::{Cluster, Process};
use probe_config::presets::Preset;
use probe_config::{Check, Probe, ProbeSet};
use tokio::task::{LocalSet, spawn_local};

/// Between two agents' starts. Their credentials load on threads, which must not pile up.
const PACE: Duration = Duration::from_millis(40);

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    agent: agent::driver::Args,
}

/// Starts a process with an agent for each of `nodes`, on pod-bound tokens.
pub async fn spawn(cluster: &Cluster, nodes: &[String], with_presets: bool) -> Result<Process> {
    let mut lines = Vec::new();
    for node in nodes {
        let kubeconfig = cluster.pod_identity(node).await.kubeconfig.display().to_string();
        let flags = [
            "--mode",
            "daemonset",
            "--node-name",
            node,
            "--namespace",
            cluster.namespace(),
            "--kubeconfig",
            &kubeconfig,
        ];
        lines.push(flags.map(str::to_owned));
    }
    let file = cluster.folder().join(harness::unique("swarm"));
    fs::write(&file, serde_json::to_vec(&(with_presets, lines))?)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--swarm").arg(file).env_clear();
    Process::spawn("a swarm of agents", command)
}

/// That process.
pub async fn run(file: &Path) -> Result<()> {
    let (with_presets, lines): (bool, Vec<Vec<String>>) = serde_json::from_slice(&fs::read(file)?)?;
    let presets = Vec::from_iter(Preset::ALL.iter().filter(|_| with_presets).map(|preset| preset.name()));
    let text = serde_json::json!({"presets": presets}).to_string();
    let probes = ProbeSet::default().with_file("presets".as_ref(), text.as_bytes())?.into_probes();
    let probes = Vec::from_iter(probes.into_iter().map(Arc::new));
    let agents = async {
        for line in lines {
            let Flags { agent } = Flags::try_parse_from(["agent".to_owned()].into_iter().chain(line))?;
            let host = healthy_host(probes.clone());
            spawn_local(async move { agent::driver::run_in_swarm(&agent, host).await.unwrap() });
            tokio::time::sleep(PACE).await;
        }
        std::future::pending().await
    };
    LocalSet::new().run_until(agents).await
}

/// Passes each check at once, and says of each log that it has no new line.
fn healthy_host(files: Vec<Arc<Probe>>) -> impl FnMut(&mut Core) {
    let (mut files, mut started, mut reads_at) = (Some(files), BTreeMap::new(), Duration::ZERO);
    move |core| {
        let now = clock::now();
        let tell = |core: &mut Core, observation| core.handle(Input::Probes(observation), now);
        let quiet = |id| {
            Observation::Read(
                id,
                Reading { found: Vec::new(), position: 1, files: None, progress: Progress::CaughtUp },
            )
        };
        files
            .take()
            .into_iter()
            .for_each(|files| tell(core, Observation::Files(files.into_iter().collect())));
        if reads_at <= now.uptime {
            reads_at = now.uptime + Duration::from_secs(10);
            let logs = started.iter().filter(|(_, probe): &(_, &Arc<Probe>)| probe.log().is_some());
            logs.for_each(|(id, _)| tell(core, quiet(*id)));
        }
        while let Some(command) = core.next_command(now) {
            match command {
                probes::Command::Start { id, probe, .. } => {
                    probe.log().into_iter().for_each(|_| tell(core, quiet(id)));
                    started.insert(id, probe);
                }
                probes::Command::Run(id) => {
                    let answer = |check: &Check| match check {
                        Check::Log(_) => None,
                        Check::Restarts(_) => Some(Answer::Units(Vec::new())),
                        _ => Some(Answer::Outcome(Ok(
                            "all that this check looks at is as it should be".into()
                        ))),
                    };
                    let answers =
                        started.get(&id).into_iter().flat_map(|probe| probe.check.parts()).filter_map(answer);
                    tell(core, Observation::Ran(id, answers.collect()));
                }
                probes::Command::Stop(id) => drop(started.remove(&id)),
            }
        }
    }
}
