//! Whole fleets: one agent process for each Node, and the shim.
//!
//! The floor is one status write to each Node from 16 connections, before anything watches them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use harness::{Agent, PATIENCE, eventually};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::sleep;

use crate::objects::{self, node_names, rule_name, set_condition};
use crate::report::{Release, Report, median, ms};
use crate::stage::Stage;
use crate::tape::Tape;
use crate::usage::{Usage, cpu_per_minute};
use crate::wire::{self, Call};

const QUIET: Duration = Duration::from_millis(400);
const STARTS_AT_ONCE: usize = 20;

pub async fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let (largest, smaller) = stage.scale.fleets.split_last().context("no fleets")?;
    let mut ratios = Vec::new();
    for size in smaller {
        let mut fleet = Fleet::create(stage, *size, report).await?;
        fleet.start().await;
        let [hold, release] = fleet.rounds(report).await?;
        report.note(format!("{size} nodes: new rule to all held, over the floor"), hold, "×");
        report.note(format!("{size} nodes: conditions to all released, over the floor"), release, "×");
        ratios.push(release);
        drop(fleet);
        stage.clear().await?;
    }

    let mut fleet = Fleet::create(stage, *largest, report).await?;
    let alone = Load::at_rest(stage).await?;
    fleet.start().await;
    let connected = Load::at_rest(stage).await?;
    let per_agent = |load: fn(&Load) -> f64| (load(&connected) - load(&alone)) / *largest as f64;
    report.note("API server, for each resting agent: CPU", per_agent(|load| load.cpu), "ms/min");
    report.note("API server, for each resting agent: heap and stacks", per_agent(|load| load.memory), "kB");

    let [hold, release] = fleet.rounds(report).await?;
    report.judge(format!("{largest} nodes: new rule to all held, over the floor"), hold, "×", 3.0);
    report.judge(format!("{largest} nodes: conditions to all released, over the floor"), release, "×", 3.5);
    report.judge(format!("That ratio, over the one at {} nodes", smaller[0]), release / ratios[0], "×", 1.0);
    Ok(())
}

pub async fn restart(stage: &Stage, report: &mut Report) -> Result<()> {
    let largest = stage.scale.fleets.last().context("no fleets")?;
    let mut fleet = Fleet::create(stage, *largest, report).await?;
    restart_api_server(stage, "with no agent", report).await?;
    fleet.start().await;
    fleet.restart(report).await
}

struct Fleet<'a> {
    stage: &'a Stage,
    nodes: Vec<String>,
    agents: Vec<Agent>,
    /// In seconds.
    floor: f64,
}

impl<'a> Fleet<'a> {
    async fn create(stage: &'a Stage, size: usize, report: &mut Report) -> Result<Self> {
        eprintln!("Creating {size} Nodes, and measuring their floor ...");
        let nodes = node_names("worker", size);
        stage.burst(nodes.iter().map(|name| objects::create(&objects::node(name, true, 0)))).await?;
        // The first write adds the condition, which the later ones only change.
        stage.burst(conditions(&nodes, false)).await?;
        let (mut floors, mut driver) = (Vec::new(), Vec::new());
        let server = stage.api_server().await;
        let before = server.cpu()?;
        for passes in [true, false].into_iter().cycle().take(2 * stage.scale.rounds) {
            let burst = stage.burst(conditions(&nodes, passes)).await?;
            floors.push(burst.took.as_secs_f64());
            driver.push(ms(burst.driver_cpu) / size as f64);
        }
        let each = ms(server.cpu()?.saturating_sub(before)) / (size * floors.len()) as f64;
        report.note(format!("{size} nodes: API server CPU for each write of the floor"), each, "ms");
        let floor = median(floors);
        report.note(format!("{size} nodes: the floor"), floor, "s");
        report.note(
            format!("{size} nodes: the driver's CPU for each write of the floor"),
            median(driver),
            "ms",
        );
        Ok(Self { stage, nodes, agents: Vec::new(), floor })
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
    async fn rounds(&self, report: &mut Report) -> Result<[f64; 2]> {
        let Self { stage, nodes, floor, .. } = self;
        let (size, server) = (nodes.len(), stage.api_server().await);
        let shim = stage.shim().await;
        shim.ready().await;
        let mut tape = Tape::start(&stage.cluster, QUIET).await?;
        let [mut holds, mut releases, mut costs] = [const { Vec::new() }; 3];
        let agents: Vec<Usage> = self.agents.iter().map(|agent| Usage(agent.pid())).collect();
        let spenders = [("API server", &[server][..]), ("agents", &agents), ("shim", &[Usage(shim.pid())])];
        let spent = || -> Result<Vec<Duration>> {
            spenders.iter().map(|(_, processes)| processes.iter().map(|usage| usage.cpu()).sum()).collect()
        };
        let mut bills = Vec::new();
        for round in 1..=stage.scale.rounds {
            stage.calm().await?;
            let (mut wire, rule) = (stage.wire().await?, objects::continuous_rule(0));
            let events = self.events().await;
            let (before, start) = (server.cpu()?, Instant::now());
            wire.send(wire::post(harness::RULES, &rule)).await?;
            let hold = tape.until(start, nodes, 1).await?;
            self.await_events(events + size).await;
            costs.push(ms(server.cpu()?.saturating_sub(before)) / size as f64);

            stage.calm().await?;
            let before = spent()?;
            let start = stage.burst(conditions(nodes, true)).await?.start;
            let release = tape.until(start, nodes, 0).await?;
            self.await_events(events + 2 * size).await;
            bills.push((before, spent()?));
            eprintln!("  round {round}: held in {hold:.2?}, released in {release:.2?}");
            holds.push(hold.as_secs_f64());
            releases.push(release.as_secs_f64());

            stage.cluster.delete_rule(&rule_name(0)).await;
            stage.burst(conditions(nodes, false)).await?;
        }
        let (hold, release) = (median(holds), median(releases));
        report.note(format!("{size} nodes: new rule to all held"), hold, "s");
        report.note(format!("{size} nodes: conditions to all released"), release, "s");
        report.note(
            format!("{size} nodes: API server CPU for each hold, with its Event"),
            median(costs),
            "ms",
        );
        for (at, (name, _)) in spenders.iter().enumerate() {
            let each =
                bills.iter().map(|(before, after)| ms(after[at].saturating_sub(before[at])) / size as f64);
            report.note(
                format!("{size} nodes: {name} CPU for each release, with its Event"),
                median(each),
                "ms",
            );
        }
        report.releases.push(Release { nodes: size, floor: *floor, took: release });
        Ok([hold / floor, release / floor])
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

fn conditions(nodes: &[String], passes: bool) -> Vec<Call> {
    nodes.iter().map(|node| set_condition(node, passes)).collect()
}

/// When both of an agent's watches had listed again.
fn back_in_sync(entries: &[Value]) -> Option<Timestamp> {
    let regained = |message: &str| -> Option<Timestamp> {
        entries.iter().rfind(|entry| entry["message"] == message)?["timestamp"].as_str()?.parse().ok()
    };
    Some(regained("can watch the Node again")?.max(regained("can watch the rules again")?))
}

/// What the API server uses while nothing changes.
struct Load {
    /// Milliseconds a minute.
    cpu: f64,
    /// Kilobytes, after a collection.
    memory: f64,
}

impl Load {
    async fn at_rest(stage: &Stage) -> Result<Self> {
        let mut wire = stage.wire().await?;
        // Twice, because Go's buffer pools survive one collection.
        for _ in 0..2 {
            wire.send(wire::get("/debug/pprof/heap?gc=1")).await?;
        }
        let page =
            stage.cluster.client().request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let gauge = |name: &str| -> Result<f64> {
            let value = page.lines().find_map(|line| line.strip_prefix(name));
            Ok(value.with_context(|| format!("the API server has no metric {name}"))?.trim().parse()?)
        };
        let memory = (gauge("go_gc_heap_live_bytes")? + gauge("go_memstats_stack_inuse_bytes")?) / 1000.0;
        stage.calm().await?;
        let [cpu] = cpu_per_minute([stage.api_server().await], stage.scale.rest).await?;
        Ok(Self { cpu, memory })
    }
}
