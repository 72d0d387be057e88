//! Whole fleets, and the shim.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use harness::{Agent, PATIENCE, Process, Signal, eventually_within};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::sleep;

use crate::bystander::Bystander;
use crate::floor::Floor;
use crate::objects::{self, node_names, rule_name, set_conditions};
use crate::report::{Report, median};
use crate::stage::Stage;
use crate::tape::Tape;
use crate::usage::{Meter, Usage, cpu_per_minute};
use crate::{swarm, wire};

const QUIET: Duration = Duration::from_millis(400);
const STARTS_AT_ONCE: usize = 20;
const SWARM_PROCESSES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Certificates,
    Tokens,
    Swarm,
}

pub async fn run(stage: &Stage, kind: Kind, report: &mut Report) -> Result<()> {
    let mut fleet = Fleet::create(stage, kind).await?;
    let (name, size) = (fleet.name(), fleet.nodes.len() as f64);
    let mut floor = Floor::lay(stage, &fleet.nodes).await?;
    if kind == Kind::Swarm {
        // Stopped for as long as this floor takes, agents would lose their connections. So it comes first.
        for _ in 0..3 {
            floor.sample().await?;
        }
    }
    let alone = resting_cpu(stage).await?;
    fleet.start().await?;
    // Before their heartbeats, which come together because they started together.
    let each = (resting_cpu(stage).await? - alone) / size;
    report.note(format!("{name}: API server CPU for each resting agent"), each, "ms/min");
    fleet.rounds(floor, report).await?;

    // Taken this way round, both readings have the same changes in the server's cache.
    let connected = live_memory(stage).await?;
    drop(fleet);
    let each = (connected - live_memory(stage).await?) / size;
    report.note(format!("{name}: API server heap and stacks for each agent"), each, "kB");
    Ok(())
}

pub async fn restart(stage: &Stage, report: &mut Report) -> Result<()> {
    let mut fleet = Fleet::create(stage, Kind::Certificates).await?;
    restart_api_server(stage, "with no agent", report).await?;
    fleet.start().await?;
    fleet.restart(report).await
}

/// A release of a fleet that runs every preset, against one with no probes, each on a control plane of its own.
pub async fn presets(stage: &Stage, report: &mut Report) -> Result<()> {
    let mut costs = Vec::new();
    for (with_presets, what) in [(false, "no probes"), (true, "every preset")] {
        let stage = stage.twin().await?;
        let mut fleet =
            Fleet { with_presets, ..Fleet::of_size(&stage, Kind::Swarm, stage.scale.fleet).await? };
        fleet.start().await?;
        if let Some(last) = fleet.nodes.last().filter(|_| with_presets) {
            stage.cluster.wait_condition(last, "readiness.k8s.io/KernelHealthy", "True").await;
        }
        let (seconds, requests) = fleet.releases().await?;
        report.note(format!("{} nodes with {what}: a release", fleet.nodes.len()), seconds, "s");
        report.note(format!("{} nodes with {what}: requests for each", fleet.nodes.len()), requests, "");
        costs.push((seconds, requests));
    }
    report.judge("A release with every preset, over one without: time", costs[1].0 / costs[0].0, "×", 1.25);
    report.judge(
        "A release with every preset, over one without: requests",
        costs[1].1 / costs[0].1,
        "×",
        1.0,
    );
    Ok(())
}

struct Fleet<'a> {
    stage: &'a Stage,
    kind: Kind,
    /// For a swarm.
    with_presets: bool,
    nodes: Vec<String>,
    agents: Vec<Agent>,
    swarms: Vec<Process>,
}

impl<'a> Fleet<'a> {
    async fn create(stage: &'a Stage, kind: Kind) -> Result<Self> {
        Self::of_size(stage, kind, if kind == Kind::Swarm { stage.scale.swarm } else { stage.scale.fleet })
            .await
    }

    async fn of_size(stage: &'a Stage, kind: Kind, size: usize) -> Result<Self> {
        eprintln!("Creating {size} Nodes ...");
        let nodes = node_names("worker", size);
        stage.populate(&nodes).await?;
        Ok(Self { stage, kind, with_presets: false, nodes, agents: Vec::new(), swarms: Vec::new() })
    }

    fn name(&self) -> String {
        format!("{} nodes, {:?}", self.nodes.len(), self.kind).to_lowercase()
    }

    async fn start(&mut self) -> Result<()> {
        eprintln!("Starting {} agents ...", self.nodes.len());
        let Self { stage, nodes, .. } = self;
        if self.kind == Kind::Swarm {
            for share in nodes.chunks(nodes.len().div_ceil(SWARM_PROCESSES)) {
                self.swarms.push(swarm::spawn(&stage.cluster, share, self.with_presets).await?);
            }
            let watches = async || {
                sleep(QUIET * 5).await;
                stage
                    .metric("apiserver_longrunning_requests", r#"resource="nodereadinessrules""#)
                    .await
                    .unwrap()
            };
            eventually_within(PATIENCE * 5, "every agent's watch", watches, |open| {
                *open >= nodes.len() as f64
            })
            .await;
            return Ok(());
        }
        for batch in nodes.chunks(STARTS_AT_ONCE) {
            for node in batch {
                let launch = if self.kind == Kind::Tokens { stage.pod(node) } else { stage.agent(node) };
                self.agents.push(launch.spawn().await);
            }
            for agent in self.agents.iter().rev().take(batch.len()) {
                agent.ready().await;
            }
        }
        Ok(())
    }

    /// Holds and releases the fleet.
    async fn rounds(&mut self, mut floor: Floor, report: &mut Report) -> Result<()> {
        let (stage, nodes, name) = (self.stage, &self.nodes.clone(), self.name());
        let count =
            if self.kind == Kind::Swarm { stage.scale.rounds.div_ceil(2) } else { stage.scale.rounds };
        let (size, server) = (nodes.len(), stage.api_server().await);
        let shim = stage.shim().await;
        shim.ready().await;
        let mut tape = Tape::start(&stage.cluster, QUIET).await?;
        let mut bystander = Bystander::of(&stage.cluster, &nodes[0]).await?;
        let [mut holds, mut releases, mut costs, mut waits, mut refusals] = [const { Vec::new() }; 5];
        let agents = self.agents.iter().map(|agent| agent.pid()).chain(self.swarms.iter().map(Process::pid));
        let mut spenders = [
            ("API server", vec![server]),
            ("agents", agents.map(Usage).collect()),
            ("shim", vec![Usage(shim.pid())]),
        ]
        .map(|(name, processes)| (name, processes, Vec::new()));
        for round in 1..=count {
            self.sample(&mut floor).await?;
            let (mut wire, rule) = (stage.wire().await?, objects::continuous_rule(0));
            let (events, refused) = (self.events().await, self.refused().await?);
            let (meter, start) = (Meter::start(vec![server])?, Instant::now());
            wire.send(wire::post(harness::RULES, &rule)).await?;
            let hold = bystander.beside(tape.until(start, nodes, 1)).await?;
            bystander.beside(self.await_events(events + size)).await;
            costs.push(meter.each(size)?);

            self.sample(&mut floor).await?;
            let events = self.events().await;
            let meters = spenders.each_ref().map(|(_, processes, _)| Meter::start(processes.clone()));
            let release =
                async { tape.until(stage.burst(set_conditions(nodes, true)).await?.start, nodes, 0).await };
            let release = bystander.beside(release).await?;
            for ((.., bills), meter) in spenders.iter_mut().zip(meters) {
                bills.push(meter?.each(size)?);
            }
            bystander.beside(self.await_events(events + size)).await;
            let (wait, refused) =
                (std::mem::take(&mut bystander.longest_wait), self.refused().await? - refused);
            eprintln!(
                "  round {round}: held in {hold:.2?}, released in {release:.2?}; {refused} answers of 429; a read took {wait:.2?}"
            );
            holds.push(hold.as_secs_f64());
            releases.push(release.as_secs_f64());
            waits.push(wait.as_secs_f64());
            refusals.push(refused * 100.0 / size as f64);

            stage.cluster.delete_rule(&rule_name(0)).await;
            stage.burst(set_conditions(nodes, false)).await?;
        }

        let (floor, hold, release) = (floor.report(&name, report), median(holds), median(releases));
        let worst = |rounds: Vec<f64>| rounds.into_iter().fold(0.0, f64::max);
        report.note(format!("{name}: new rule to all held"), hold, "s");
        report.note(format!("{name}: conditions to all released"), release, "s");
        for (what, value, unit, target) in [
            ("hold, over the floor", hold / floor, "×", 2.5),
            ("release, over the floor", release / floor, "×", 3.75),
            ("answers of 429 for 100 nodes, in the worst round", worst(refusals), "", 0.99),
            ("the bystander's longest wait", worst(waits), "s", 1.0),
        ] {
            match self.kind {
                Kind::Swarm => report.note(format!("{name}: {what}"), value, unit),
                _ => report.judge(format!("{name}: {what}"), value, unit, target),
            }
        }
        report.note(format!("{name}: API server CPU for each hold, with its Event"), median(costs), "ms");
        for (spender, _, bills) in spenders {
            report.note(
                format!("{name}: {spender} CPU for each release, until the last"),
                median(bills),
                "ms",
            );
        }
        Ok(())
    }

    /// The median time of a release, and the fewest requests that an agent made for one. Heartbeats add to some.
    async fn releases(&self) -> Result<(f64, f64)> {
        let Self { stage, nodes, .. } = self;
        let (mut tape, mut times, mut fewest) =
            (Tape::start(&stage.cluster, QUIET).await?, Vec::new(), f64::MAX);
        let level = r#"priority_level="node-readiness-agents""#;
        let requests = async || stage.metric("apiserver_flowcontrol_dispatched_requests_total", level).await;
        for _ in 0..stage.scale.rounds.div_ceil(2) {
            let (events, start) = (self.events().await, Instant::now());
            stage.cluster.create_rule(objects::continuous_rule(0)).await;
            tape.until(start, nodes, 1).await?;
            self.await_events(events + nodes.len()).await;
            stage.calm().await?;

            let (events, before) = (self.events().await, requests().await?);
            let took = tape.until(stage.burst(set_conditions(nodes, true)).await?.start, nodes, 0).await?;
            self.await_events(events + nodes.len()).await;
            let each = (requests().await? - before) / nodes.len() as f64;
            eprintln!("  released in {took:.2?}, with {each:.2} requests for each node");
            times.push(took.as_secs_f64());
            fewest = fewest.min(each);
            stage.cluster.delete_rule(&rule_name(0)).await;
            stage.burst(set_conditions(nodes, false)).await?;
        }
        Ok((median(times), fewest))
    }

    /// Even at rest, a thousand agents would slow the floor down, so they are stopped for it.
    async fn sample(&mut self, floor: &mut Floor) -> Result<()> {
        self.stage.calm().await?;
        if self.kind != Kind::Swarm {
            self.agents.iter_mut().for_each(|agent| agent.signal(Signal::STOP));
            floor.sample().await?;
            self.agents.iter_mut().for_each(|agent| agent.signal(Signal::CONT));
            self.stage.calm().await?;
        }
        Ok(())
    }

    /// How many requests have been answered 429, by Priority and Fairness or later.
    async fn refused(&self) -> Result<f64> {
        let queued = self.stage.metric("apiserver_flowcontrol_rejected_requests_total", "").await?;
        Ok(queued + self.stage.metric("apiserver_request_total", r#"code="429""#).await?)
    }

    async fn events(&self) -> usize {
        let page = self.stage.cluster.rest().get("/api/v1/namespaces/default/events?limit=1").await.unwrap();
        let remaining = page["metadata"]["remainingItemCount"].as_u64().unwrap_or_default() as usize;
        remaining + page["items"].as_array().map_or(0, Vec::len)
    }

    /// Events follow their decisions at a distance, and must not fall into the next measurement. One that is
    /// answered 429 never comes.
    async fn await_events(&self, wanted: usize) {
        let (mut count, mut grew_at) = (0, Instant::now());
        while count < wanted && grew_at.elapsed() < self.stage.scale.event_lag.max(QUIET * 10) {
            sleep(QUIET).await;
            let last = std::mem::replace(&mut count, self.events().await);
            grew_at = if count > last { Instant::now() } else { grew_at };
        }
        if count < wanted {
            eprintln!("  {} Events were lost", wanted - count);
        }
    }

    /// The agents' own logs say when they were back: polling a thousand of them would delay them.
    async fn restart(&self, report: &mut Report) -> Result<()> {
        let Self { stage, agents, .. } = self;
        let events = self.events().await;
        stage.cluster.create_rule(objects::continuous_rule(0)).await;
        self.await_events(events + agents.len()).await;
        stage.calm().await?;
        let ready = restart_api_server(stage, "under the fleet", report).await?;

        let (mut last, waiting) = (ready, Instant::now());
        for agent in agents {
            let back = loop {
                match back_in_sync(&agent.entries()) {
                    Some(back) => break back,
                    None => sleep(QUIET).await,
                }
                ensure!(waiting.elapsed() < PATIENCE, "{} is not back", agent.name());
            };
            last = last.max(back);
        }
        let name = format!("API server restart: its /readyz to {} agents in sync", agents.len());
        report.judge(name, last.duration_since(ready).as_secs_f64(), "s", 5.0);
        Ok(())
    }
}

/// Returns when it passed `/readyz`.
async fn restart_api_server(stage: &Stage, how: &str, report: &mut Report) -> Result<Timestamp> {
    eprintln!("Killing the API server, and starting it again {how} ...");
    stage.cluster.stop_api_server().await;
    let stopped = Instant::now();
    stage.cluster.start_api_server().await;
    let (ready, took, cpu) = (Timestamp::now(), stopped.elapsed(), stage.api_server().await.cpu()?);
    report.note(format!("API server restart {how}: until its /readyz"), took.as_secs_f64(), "s");
    report.note(format!("API server restart {how}: its CPU until then"), cpu.as_secs_f64(), "s");
    stage.calm().await?;
    Ok(ready)
}

/// When both of an agent's watches had listed again.
fn back_in_sync(entries: &[Value]) -> Option<Timestamp> {
    let regained = |message: &str| -> Option<Timestamp> {
        entries.iter().rfind(|entry| entry["message"] == message)?["timestamp"].as_str()?.parse().ok()
    };
    Some(regained("can watch the Node again")?.max(regained("can watch the rules again")?))
}

/// The API server's, in milliseconds a minute.
async fn resting_cpu(stage: &Stage) -> Result<f64> {
    collect_garbage(stage).await?;
    cpu_per_minute(stage.api_server().await, stage.scale.rest).await
}

/// The API server's heap and stacks, in kilobytes.
async fn live_memory(stage: &Stage) -> Result<f64> {
    collect_garbage(stage).await?;
    Ok((stage.metric("go_gc_heap_live_bytes", "").await?
        + stage.metric("go_memstats_stack_inuse_bytes", "").await?)
        / 1000.0)
}

async fn collect_garbage(stage: &Stage) -> Result<()> {
    let mut wire = stage.wire().await?;
    // Twice, because Go's buffer pools survive one collection.
    for _ in 0..2 {
        stage.calm().await?;
        wire.send(wire::get("/debug/pprof/heap?gc=1")).await?;
    }
    stage.calm().await
}
