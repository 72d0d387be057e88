//! Whole fleets: one agent process for each Node, and the shim.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use harness::{Agent, PATIENCE, Signal, eventually};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::sleep;

use crate::floor::Floor;
use crate::objects::{self, node_names, rule_name, set_conditions};
use crate::report::{Release, Report, median};
use crate::scale::FleetSize;
use crate::stage::Stage;
use crate::tape::Tape;
use crate::usage::{Meter, Usage, cpu_per_minute};
use crate::wire;

const QUIET: Duration = Duration::from_millis(400);
const STARTS_AT_ONCE: usize = 20;

pub async fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let (&FleetSize { nodes: largest, rounds }, smaller) =
        stage.scale.fleets.split_last().context("no fleets")?;
    let mut ratios = Vec::new();
    for &FleetSize { nodes: size, rounds } in smaller {
        let mut fleet = Fleet::create(stage, size).await?;
        fleet.start().await;
        let [hold, release] = fleet.rounds(rounds, report).await?;
        report.note(format!("{size} nodes: new rule to all held, over the floor"), hold, "×");
        report.note(format!("{size} nodes: conditions to all released, over the floor"), release, "×");
        ratios.push(release);
        drop(fleet);
        stage.clear().await?;
    }

    let mut fleet = Fleet::create(stage, largest).await?;
    let alone = resting_cpu(stage).await?;
    fleet.start().await;
    // Before their heartbeats, which come together because they started together.
    let each = (resting_cpu(stage).await? - alone) / largest as f64;
    report.note("API server, for each resting agent: CPU", each, "ms/min");

    let [hold, release] = fleet.rounds(rounds, report).await?;
    report.judge(format!("{largest} nodes: new rule to all held, over the floor"), hold, "×", 3.0);
    report.judge(format!("{largest} nodes: conditions to all released, over the floor"), release, "×", 3.5);
    report.judge(
        format!("That ratio, over the one at {} nodes", smaller[0].nodes),
        release / ratios[0],
        "×",
        1.0,
    );

    // Taken this way round, both readings have the same changes in the server's cache.
    let connected = live_memory(stage).await?;
    drop(fleet);
    let each = (connected - live_memory(stage).await?) / largest as f64;
    report.note("API server, for each resting agent: heap and stacks", each, "kB");
    Ok(())
}

pub async fn restart(stage: &Stage, report: &mut Report) -> Result<()> {
    let largest = stage.scale.fleets.last().context("no fleets")?;
    let mut fleet = Fleet::create(stage, largest.nodes).await?;
    restart_api_server(stage, "with no agent", report).await?;
    fleet.start().await;
    fleet.restart(report).await
}

struct Fleet<'a> {
    stage: &'a Stage,
    nodes: Vec<String>,
    agents: Vec<Agent>,
}

impl<'a> Fleet<'a> {
    async fn create(stage: &'a Stage, size: usize) -> Result<Self> {
        eprintln!("Creating {size} Nodes ...");
        let nodes = node_names("worker", size);
        stage.populate(&nodes).await?;
        Ok(Self { stage, nodes, agents: Vec::new() })
    }

    async fn start(&mut self) {
        eprintln!("Starting {} agents ...", self.nodes.len());
        for batch in self.nodes.chunks(STARTS_AT_ONCE) {
            for node in batch {
                self.agents.push(self.stage.agent(node).spawn().await);
            }
            for agent in self.agents.iter().rev().take(batch.len()) {
                agent.ready().await;
            }
        }
    }

    /// Holds and releases the fleet. Returns both times as ratios to the floor.
    async fn rounds(&mut self, count: usize, report: &mut Report) -> Result<[f64; 2]> {
        let (stage, nodes) = (self.stage, &self.nodes.clone());
        let mut floor = Floor::lay(stage, nodes).await?;
        let (size, server) = (nodes.len(), stage.api_server().await);
        let shim = stage.shim().await;
        shim.ready().await;
        let mut tape = Tape::start(&stage.cluster, QUIET).await?;
        let [mut holds, mut releases, mut costs] = [const { Vec::new() }; 3];
        let agents: Vec<Usage> = self.agents.iter().map(|agent| Usage(agent.pid())).collect();
        let mut spenders =
            [("API server", vec![server]), ("agents", agents), ("shim", vec![Usage(shim.pid())])]
                .map(|(name, processes)| (name, processes, Vec::new()));
        for round in 1..=count {
            self.sample(&mut floor).await?;
            let (mut wire, rule) = (stage.wire().await?, objects::continuous_rule(0));
            let events = self.events().await;
            let (meter, start) = (Meter::start(vec![server])?, Instant::now());
            wire.send(wire::post(harness::RULES, &rule)).await?;
            let hold = tape.until(start, nodes, 1).await?;
            self.await_events(events + size).await;
            costs.push(meter.each(size)?);

            self.sample(&mut floor).await?;
            let meters = spenders.each_ref().map(|(_, processes, _)| Meter::start(processes.clone()));
            let start = stage.burst(set_conditions(nodes, true)).await?.start;
            let release = tape.until(start, nodes, 0).await?;
            for ((.., bills), meter) in spenders.iter_mut().zip(meters) {
                bills.push(meter?.each(size)?);
            }
            self.await_events(events + 2 * size).await;
            eprintln!("  round {round}: held in {hold:.2?}, released in {release:.2?}");
            holds.push(hold.as_secs_f64());
            releases.push(release.as_secs_f64());

            stage.cluster.delete_rule(&rule_name(0)).await;
            stage.burst(set_conditions(nodes, false)).await?;
        }
        let (floor, hold, release) = (floor.report(report), median(holds), median(releases));
        report.note(format!("{size} nodes: new rule to all held"), hold, "s");
        report.note(format!("{size} nodes: conditions to all released"), release, "s");
        report.note(
            format!("{size} nodes: API server CPU for each hold, with its Event"),
            median(costs),
            "ms",
        );
        for (name, _, bills) in spenders {
            report.note(
                format!("{size} nodes: {name} CPU for each release, until the last"),
                median(bills),
                "ms",
            );
        }
        report.releases.push(Release { nodes: size, floor, took: release });
        Ok([hold / floor, release / floor])
    }

    /// Even at rest, a thousand agents would slow the floor down, so they are stopped for it.
    async fn sample(&mut self, floor: &mut Floor) -> Result<()> {
        self.stage.calm().await?;
        self.agents.iter_mut().for_each(|agent| agent.signal(Signal::STOP));
        floor.sample().await?;
        self.agents.iter_mut().for_each(|agent| agent.signal(Signal::CONT));
        self.stage.calm().await
    }

    async fn events(&self) -> usize {
        let page = self.stage.cluster.rest().get("/api/v1/namespaces/default/events?limit=1").await.unwrap();
        let remaining = page["metadata"]["remainingItemCount"].as_u64().unwrap_or_default() as usize;
        remaining + page["items"].as_array().map_or(0, Vec::len)
    }

    /// Events follow their decisions at a distance. None may be lost, or fall into the next measurement.
    async fn await_events(&self, wanted: usize) {
        eventually(&format!("{wanted} Events"), async || self.events().await, |count| *count >= wanted).await;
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
    let page = stage.cluster.client().request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
    let gauge = |name: &str| -> Result<f64> {
        let value = page.lines().find_map(|line| line.strip_prefix(name));
        Ok(value.with_context(|| format!("the API server has no metric {name}"))?.trim().parse()?)
    };
    Ok((gauge("go_gc_heap_live_bytes")? + gauge("go_memstats_stack_inuse_bytes")?) / 1000.0)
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
