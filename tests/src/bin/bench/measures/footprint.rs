//! What an agent costs its node and the API server while nothing changes.

use std::fs;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use harness::{Agent, AuditEntry, NodeExt, eventually_eq};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use crate::objects::{self, http_probes, node_names};
use crate::report::{Report, median, ms};
use crate::stage::{Stage, healthy_endpoint};
use crate::tape::Tape;
use crate::usage::{Usage, cpu_per_minute};

const QUIET: Duration = Duration::from_millis(100);

pub async fn steady(stage: &Stage, report: &mut Report) -> Result<()> {
    let (window, heartbeat) = (stage.scale.steady, stage.scale.heartbeat);
    eprintln!("Watching an agent with four rules and four HTTP probes for {window:?} ...");
    create_rules(stage, 4).await;
    let (agent, _) = release(stage, "steady", 4, healthy_endpoint().await?).await?;
    let usage = Usage(agent.pid());
    agent.get("/metrics").await;
    sleep(stage.scale.event_lag).await;

    let since = Timestamp::now();
    let cpu = cpu_per_minute(usage, window).await?;
    let mut requests = stage.cluster.requests_by(&agent.identity);
    requests.retain(|request| request.received >= since);
    let count = |is_one: fn(&AuditEntry) -> bool| requests.iter().filter(|r| is_one(r)).count() as f64;
    let heartbeats = window.div_duration_f64(heartbeat).floor();
    let connections = usage.connections_to(stage.cluster.address().port())?;
    // The peak, because the kernel may drop idle pages of code in the meantime.
    report.judge("Agent: resident at its peak", usage.peak()?, "MiB", 10.0);
    report.note("Agent: resident and backed by no file", usage.anonymous()?, "MiB");
    report.judge("Agent: CPU", cpu, "ms/min", 15.0);
    report.judge("Agent: connections to the API server", connections as f64, "", 1.0);
    report.judge("Agent: gets and lists", count(|r| !r.is_write() && r.verb != "watch"), "", 0.0);
    report.note("Agent: watch renewals", count(|r| r.verb == "watch"), "");
    report.judge("Agent: writes for each heartbeat", count(AuditEntry::is_write) / heartbeats, "", 1.0);
    Ok(())
}

/// Each probe has failed and passed, and each rule has released the node. One has then held and released it again.
pub async fn series(stage: &Stage, report: &mut Report) -> Result<()> {
    stage.cluster.create_rule(objects::rule(0, "bootstrap-only", 0..4)).await;
    stage.cluster.create_rule(objects::rule(1, "continuous", 4..7)).await;
    let (node, folder) = (objects::node_name("series", 0), harness::scratch());
    stage.wire().await?.send(objects::create(&objects::node(&node, true, 2))).await?;
    let file = json!({"path": folder.path().join("up")});
    let probe =
        |signal| json!({"condition": objects::condition_type(signal), "file": file, "failureThreshold": 1});
    let agent = stage.agent(&node).probes(json!({"probes": Vec::from_iter((0..7).map(probe))})).start().await;
    stage.cluster.wait_condition(&node, &objects::condition_type(6), "False").await;
    for passes in [true, false, true] {
        let path = folder.path().join("up");
        if passes { fs::write(path, "") } else { fs::remove_file(path) }?;
        stage.cluster.wait_node(&node, "its taints", |node| node.taints().is_empty() == passes).await;
    }
    let series = agent.get("/metrics").await.1.lines().filter(|line| !line.starts_with('#')).count();
    report.judge("Series of an agent with 2 rules and 7 probes", series as f64, "", 100.0);
    Ok(())
}

pub async fn scaling(stage: &Stage, report: &mut Report) -> Result<()> {
    let endpoint = healthy_endpoint().await?;
    let mut costs = Vec::new();
    for load in stage.scale.loads {
        eprintln!("Running agents with {load} rules and {load} HTTP probes ...");
        stage.clear().await?;
        create_rules(stage, load).await;
        let (mut times, mut last) = (Vec::new(), None);
        for round in 0..stage.scale.starts {
            drop(last.take());
            stage.calm().await?;
            let (agent, took) = release(stage, &format!("loaded-{round}"), load, endpoint).await?;
            times.push(ms(took));
            last = Some(agent);
        }
        let usage = Usage(last.as_ref().unwrap().pid());
        sleep(stage.scale.event_lag).await;
        let cpu = cpu_per_minute(usage, stage.scale.rest).await?;
        let cost = [
            ("start to release", median(times), "ms"),
            ("CPU", cpu, "ms/min"),
            ("peak", usage.peak()?, "MiB"),
        ];
        for (what, value, unit) in cost {
            report.note(format!("{load} rules and probes: {what}"), value, unit);
        }
        costs.push(cost);
    }
    for ((what, light, _), (_, heavy, _)) in costs[0].into_iter().zip(costs[1]) {
        report.judge(format!("Ten times the rules and probes: {what}"), heavy / light, "×", 10.0);
    }
    Ok(())
}

pub async fn budgets(stage: &Stage, report: &mut Report) -> Result<()> {
    let mut costs = Vec::new();
    for load in stage.scale.loads.map(|load| load * 2) {
        eprintln!("Holding a node by {load} rules with maxHeld ...");
        stage.clear().await?;
        for signal in 0..load {
            let mut rule = objects::rule(signal, "continuous", [0]);
            rule["spec"]["maxHeld"] = 1.into();
            stage.cluster.create_rule(rule).await;
        }
        let node = objects::node_name("budgets", load);
        stage.wire().await?.send(objects::create(&objects::node(&node, true, 0))).await?;
        stage.cluster.set_condition(&node, &objects::condition_type(0), "True").await;
        let agent = stage.agent(&node).start().await;
        let usage = Usage(agent.pid());
        let before = usage.cpu()?;
        stage.cluster.set_condition(&node, &objects::condition_type(0), "False").await;
        let holds = async || agent.decisions().iter().filter(|decision| *decision == "hold").count();
        eventually_eq("the holds", holds, load).await;
        let cpu = ms(usage.cpu()? - before);
        report.note(format!("{load} rules with maxHeld: CPU to hold"), cpu, "ms");
        costs.push(cpu);
    }
    report.judge("Ten times the rules with maxHeld: CPU to hold", costs[1] / costs[0], "×", 15.0);
    Ok(())
}

async fn create_rules(stage: &Stage, count: usize) {
    for signal in 0..count {
        stage.cluster.create_rule(objects::continuous_rule(signal)).await;
    }
}

/// Starts an agent on a Node that has registered with every signal's taint, and times its release.
async fn release(
    stage: &Stage,
    group: &str,
    signals: usize,
    endpoint: SocketAddr,
) -> Result<(Agent, Duration)> {
    let node = node_names(group, 1);
    stage.wire().await?.send(objects::create(&objects::node(&node[0], true, signals))).await?;
    let mut tape = Tape::start(&stage.cluster, QUIET).await?;
    let heartbeat = format!("--heartbeat={}s", stage.scale.heartbeat.as_secs());
    let launch = stage.agent(&node[0]).probes(http_probes(signals, endpoint)).args([heartbeat]);
    let start = Instant::now();
    let agent = launch.spawn().await;
    Ok((agent, tape.until(start, &node, 0).await?))
}
