//! How fast one node's taint moves.
//!
//! The floor is the same two writes, condition and taint, made back to back by the admin on a twin Node.
//! Its samples alternate with the agent's, and one watch stops both clocks.

use std::fs;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use harness::{Agent, eventually, scratch};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::objects::{self, condition_type, node_names, set_condition, set_taint};
use crate::report::{Report, median, ms};
use crate::stage::Stage;
use crate::tape::Tape;
use crate::wire::Wire;

/// Also the pause between two samples.
const QUIET: Duration = Duration::from_millis(25);
/// A probe that changes more often than this is damped, until it is edited.
const UNDAMPED_FLIPS: usize = 10;

async fn edit(agent: &Agent, probe: &Value, flip: usize) {
    let mut probe = probe.clone();
    probe["passReason"] = json!(format!("Flip{flip}"));
    agent.write_probes(json!({"probes": [probe]}));
    let reloads = async || agent.log().matches("reloaded the probe files").count();
    eventually("the reload", reloads, |count| *count == flip / UNDAMPED_FLIPS).await;
    sleep(QUIET).await;
}

pub async fn busy(stage: &Stage, report: &mut Report) -> Result<()> {
    let flips = stage.scale.flips;
    eprintln!("Moving one node's taint, {flips} times in each way ...");
    let mut bench = Bench::set(stage).await?;
    let [floor, fenced, reported, probed, logged] =
        ["floor", "fenced", "reported", "probed", "logged"].map(|name| node_names(name, 1));
    let folder = scratch();
    let file = folder.path().join("ready");
    let probe = json!({"condition": condition_type(0), "file": {"path": file}, "failureThreshold": 1});
    let path = folder.path().join("log");
    let mut log = fs::File::create(&path)?;
    log.write_all(b"bad\n")?;
    let reader = json!({"condition": condition_type(0), "log": {"from": path, "patterns": [{"matches": "bad"}], "clearedBy": "good"}});
    bench.create(&[&floor[..], &fenced].concat(), false).await?;
    bench.create(&[&reported[..], &probed, &logged].concat(), true).await?;
    let [_reported, on_file, on_log] = [
        stage.agent(&reported[0]).start().await,
        stage.agent(&probed[0]).probes(json!({"probes": [probe]})).start().await,
        stage.agent(&logged[0]).probes(json!({"probes": [reader]})).start().await,
    ];
    let mut admin = stage.wire().await?;
    let mut as_agent = Wire::open(&stage.cluster, &stage.cluster.host_identity(&fenced[0])).await?;
    stage.calm().await?;

    let [mut floors, mut fenced_floors, mut reactions, mut file_reactions, mut line_reactions] =
        [const { Vec::new() }; 5];
    for (flip, passes) in [true, false].into_iter().cycle().take(flips).enumerate() {
        if flip > 0 && flip.is_multiple_of(UNDAMPED_FLIPS) {
            tokio::join!(edit(&on_file, &probe, flip), edit(&on_log, &reader, flip));
        }
        floors.push(bench.write_both(&mut admin, &floor, passes).await?);
        reactions.push(bench.report(&mut admin, &reported, passes).await?);
        fenced_floors.push(bench.write_both(&mut as_agent, &fenced, passes).await?);
        let start = Instant::now();
        if passes { fs::write(&file, "") } else { fs::remove_file(&file) }?;
        file_reactions.push(bench.moved(start, &probed, passes).await?);
        let start = Instant::now();
        log.write_all(if passes { b"good\n" } else { b"bad\n" })?;
        line_reactions.push(bench.moved(start, &logged, passes).await?);
    }
    let releases = |samples: &[f64]| Vec::from_iter(samples.iter().copied().step_by(2));
    let file_releases = releases(&file_reactions);
    report.note("One node: the floor", median(floors.clone()), "ms");
    report.note("One node: the floor's writes through RBAC and the fence", median(fenced_floors), "ms");
    report.note("Condition to taint", median(reactions.clone()), "ms");
    report.judge("Condition to taint, over the floor", ratio(&reactions, &floors), "×", 1.3);
    report.note("File to release", median(file_releases.clone()), "ms");
    report.judge("File to release, over the floor", ratio(&file_releases, &releases(&floors)), "×", 1.5);
    report.judge("Line in a log to taint, over the floor", ratio(&line_reactions, &floors), "×", 1.5);

    eprintln!("Starting {} agents, one at a time ...", stage.scale.agents);
    fs::write(&file, "")?;
    let mut starts = Vec::new();
    for node in node_names("new", stage.scale.agents).chunks(1) {
        bench.create(node, true).await?;
        let launch = stage.agent(&node[0]).probes(json!({"probes": [probe]}));
        let start = Instant::now();
        let _agent = launch.spawn().await;
        starts.push(bench.moved(start, node, true).await?);
    }
    report.judge("Process start to release", median(starts), "ms", 100.0);
    Ok(())
}

/// An agent is idle only once, so each sample has its own.
pub async fn idle(stage: &Stage, report: &mut Report) -> Result<()> {
    let (count, idle) = (stage.scale.agents, stage.scale.idle);
    eprintln!("Leaving {count} agents idle for {idle:?} ...");
    let mut bench = Bench::set(stage).await?;
    let (twins, nodes) = (node_names("floor", count), node_names("reported", count));
    bench.create(&twins, false).await?;
    bench.create(&nodes, true).await?;
    let mut agents: Vec<Agent> = Vec::new();
    for node in &nodes {
        agents.push(stage.agent(node).start().await);
    }
    sleep(idle).await;

    let mut admin = stage.wire().await?;
    let (mut floors, mut reactions) = (Vec::new(), Vec::new());
    for (twin, node) in twins.chunks(1).zip(nodes.chunks(1)) {
        floors.push(bench.write_both(&mut admin, twin, true).await?);
        reactions.push(bench.report(&mut admin, node, true).await?);
    }
    report.note("After idling: the floor", median(floors.clone()), "ms");
    report.note("After idling: condition to taint", median(reactions.clone()), "ms");
    report.judge("After idling: condition to taint, over the floor", ratio(&reactions, &floors), "×", 1.3);
    Ok(())
}

/// Each sample over the floor that was taken beside it. A shared machine changes its speed between two pairs, which
/// makes the ratio of the two medians twice as noisy.
fn ratio(samples: &[f64], floors: &[f64]) -> f64 {
    median(samples.iter().zip(floors).map(|(sample, floor)| sample / floor))
}

/// One rule, and a watch. Every time is in milliseconds.
struct Bench<'a> {
    stage: &'a Stage,
    tape: Tape,
}

impl<'a> Bench<'a> {
    async fn set(stage: &'a Stage) -> Result<Self> {
        stage.cluster.create_rule(objects::continuous_rule(0)).await;
        Ok(Self { stage, tape: Tape::start(&stage.cluster, QUIET).await? })
    }

    /// Nodes that register tainted.
    async fn create(&mut self, nodes: &[String], is_gated: bool) -> Result<()> {
        let (start, mut wire) = (Instant::now(), self.stage.wire().await?);
        for name in nodes {
            wire.send(objects::create(&objects::node(name, is_gated, 1))).await?;
        }
        self.moved(start, nodes, false).await.map(drop)
    }

    async fn write_both(&mut self, wire: &mut Wire, node: &[String], passes: bool) -> Result<f64> {
        let (condition, taint) = (set_condition(&node[0], passes), set_taint(&node[0], !passes));
        let start = Instant::now();
        wire.send(condition).await?;
        wire.send(taint).await?;
        self.moved(start, node, passes).await
    }

    /// Writes the condition, and leaves the taint to the agent.
    async fn report(&mut self, wire: &mut Wire, node: &[String], passes: bool) -> Result<f64> {
        let condition = set_condition(&node[0], passes);
        let start = Instant::now();
        wire.send(condition).await?;
        self.moved(start, node, passes).await
    }

    async fn moved(&mut self, start: Instant, nodes: &[String], passes: bool) -> Result<f64> {
        self.tape.until(start, nodes, usize::from(!passes)).await.map(ms)
    }
}
