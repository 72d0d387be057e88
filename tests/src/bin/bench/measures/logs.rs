//! What reading logs costs.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use harness::{Agent, Journald, scratch};
use probe_config::presets::Preset;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::objects::{self, condition_type, node_names};
use crate::report::{Report, median, ms};
use crate::stage::Stage;
use crate::tape::Tape;
use crate::usage::Usage;

const QUIET: Duration = Duration::from_millis(100);
const RATE: usize = 50_000;

pub async fn presets(stage: &Stage, report: &mut Report) -> Result<()> {
    stage.cluster.create_rule(objects::continuous_rule(0)).await;
    let (journald, presets) = (Journald::start().await, [Preset::Kernel, Preset::Runtime, Preset::Nvidia]);
    let (_agent, cost) = at_rest(stage, &journald, &node_names("preset", 1)[0], &presets).await?;
    report.note("Presets: the agent's peak", cost.own_peak, "MiB");
    report.note("Presets: journalctl, with the libraries that it shares with journald", cost.helpers, "MiB");
    report.judge("Presets: the agent's peak, and what only journalctl has", cost.peak, "MiB", 12.0);
    report.judge("Presets: CPU of both", cost.cpu, "ms/min", 25.0);
    Ok(())
}

/// Of an agent and its `journalctl`, in MiB and in milliseconds a minute.
pub struct Cost {
    own_peak: f64,
    helpers: f64,
    /// The agent's, and what only its helpers map.
    pub peak: f64,
    pub cpu: f64,
}

/// Starts an agent with `presets` beside `journald`, on a new Node, and watches it.
pub async fn at_rest(
    stage: &Stage,
    journald: &Journald,
    node: &str,
    presets: &[Preset],
) -> Result<(Agent, Cost)> {
    let (window, presets) = (stage.scale.steady, Vec::from_iter(presets.iter().map(|it| it.name())));
    eprintln!(
        "Watching an agent with {presets:?} for {window:?}, while the journal gets a line a second ..."
    );
    stage.wire().await?.send(objects::create(&objects::node(node, true, 0))).await?;
    let launch = stage.agent(node).program(journald.beside(&stage.agent_program()));
    let agent = launch.probes(json!({"presets": presets})).start().await;
    stage.cluster.wait_condition(node, "readiness.k8s.io/GPUHealthy", "True").await;
    agent.get("/metrics").await;
    sleep(stage.scale.event_lag).await;

    let (usage, start) = (Usage(agent.pid()), Instant::now());
    let helpers = usage.children()?;
    let cpu = || helpers.iter().chain([&usage]).map(|it| it.cpu_in_ticks()).sum::<Result<Duration>>();
    let before = cpu()?;
    while start.elapsed() < window {
        journald.write([format!("it is {:?}", start.elapsed())]).await;
        sleep(Duration::from_secs(1).min(window)).await;
    }
    let cpu = ms(cpu()? - before) / start.elapsed().as_secs_f64() * 60.0;
    let sum = |of: fn(Usage) -> Result<f64>| helpers.iter().copied().map(of).sum::<Result<f64>>();
    let own_peak = usage.peak()?;
    Ok((agent, Cost { own_peak, helpers: sum(Usage::resident)?, peak: own_peak + sum(Usage::private)?, cpu }))
}

pub async fn floods(stage: &Stage, report: &mut Report) -> Result<()> {
    let (lines, folder) = (stage.scale.log_lines, scratch());
    eprintln!("Flooding a file and the journal with {lines} lines and more ...");
    stage.cluster.create_rule(objects::continuous_rule(0)).await;
    let mut tape = Tape::start(&stage.cluster, QUIET).await?;
    let (path, journald) = (folder.path().join("log"), Journald::start().await);
    let mut file = File::create(&path)?;
    let (_agent, node, _) = start_agent(stage, &journald, &mut tape, "file", json!(path)).await?;
    let (text, start) =
        (chatter(0..lines * 10).map(|line| line + "\n").collect::<String>() + "broken\n", Instant::now());
    file.write_all(text.as_bytes())?;
    let took = tape.until(start, &node, 1).await?;
    report.judge(
        format!("A file: time to read {RATE} lines"),
        took.as_secs_f64() / (lines * 10) as f64 * RATE as f64,
        "s",
        1.0,
    );

    let mut costs = Vec::new();
    for (from, to) in [(0, lines), (lines, lines * 10)] {
        journald.write(chatter(from..to)).await;
        let (mut times, mut peaks) = (Vec::new(), Vec::new());
        for round in 0..stage.scale.starts {
            let (agent, _, took) =
                start_agent(stage, &journald, &mut tape, &format!("boot-{to}-{round}"), json!("journal"))
                    .await?;
            times.push(took.as_secs_f64());
            peaks.push(Usage(agent.pid()).peak()?);
        }
        let (time, peak) = (median(times), median(peaks));
        report.note(format!("A boot log of {to} lines: start to release"), time, "s");
        report.note(format!("A boot log of {to} lines: the agent's peak"), peak, "MiB");
        costs.push((time, peak));
    }
    report.judge("Ten times the boot log: time", costs[1].0 / costs[0].0, "×", 10.0);
    // Two starts of one program differ by this much.
    report.judge("Ten times the boot log: memory", costs[1].1 / costs[0].1, "×", 1.03);
    report.judge(
        format!("The journal: time to read {RATE} lines"),
        costs[1].0 / (lines * 10) as f64 * RATE as f64,
        "s",
        1.0,
    );
    Ok(())
}

fn chatter(numbers: std::ops::Range<usize>) -> impl Iterator<Item = String> {
    numbers.map(|number| {
        format!("cni0: port {number}(veth{number:08x}) entered forwarding state, as it does for each new pod")
    })
}

/// Times the release by an agent that applies every pattern of the presets to `from`.
async fn start_agent(
    stage: &Stage,
    journald: &Journald,
    tape: &mut Tape,
    group: &str,
    from: Value,
) -> Result<(Agent, Vec<String>, Duration)> {
    let mut patterns = vec![json!({"matches": "^broken"})];
    for probe in
        Preset::ALL.iter().flat_map(|it| harness::yaml(it.text())["probes"].as_array().cloned()).flatten()
    {
        let logs = [&probe["log"], &probe["all"][0]["log"]];
        patterns.extend(logs.into_iter().filter_map(|log| log["patterns"].as_array()).flatten().cloned());
    }
    let probe = json!({"condition": condition_type(0), "log": {"from": from, "patterns": patterns}});
    let node = node_names(group, 1);
    stage.wire().await?.send(objects::create(&objects::node(&node[0], true, 1))).await?;
    let launch = stage.agent(&node[0]).program(journald.beside(&stage.agent_program()));
    let start = Instant::now();
    let agent = launch.probes(json!({"probes": [probe]})).spawn().await;
    let took = tape.until(start, &node, 0).await?;
    Ok((agent, node, took))
}
