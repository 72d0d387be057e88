//! Measures the agent and the shim on a local control plane. docs/internals/performance.md explains each figure.
//!
//! The driver shares its processors with what it measures, so it does as little as it can while a clock
//! runs: [`wire`] reads no reply, and [`tape`] reads the watch only afterwards.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod bystander;
mod floor;
mod measures;
mod objects;
mod report;
mod scale;
mod stage;
mod swarm;
mod tape;
mod usage;
mod wire;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use crate::measures::Measure;
use crate::report::Report;
use crate::scale::Scale;
use crate::stage::Stage;

/// Measures node-readiness on a real control plane, on loopback and without root.
#[derive(Parser)]
struct Cli {
    /// What to measure [default: everything]
    measures: Vec<Measure>,
    /// The folder that holds node-readiness-agent and node-readiness-shim
    #[arg(long, value_name = "DIR", default_value = "target/release")]
    binaries: PathBuf,
    /// Where to write bench.json
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    output: PathBuf,
    /// A few nodes for a few seconds: shows that the bench works, and judges nothing
    #[arg(long)]
    tiny: bool,
    /// Hold and release each fleet this many times
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Be a process of the `swarm` measure
    #[arg(long, hide = true)]
    swarm: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let cli = Cli::parse();
    if let Some(file) = &cli.swarm {
        return swarm::run(file).await;
    }
    for program in [stage::AGENT, stage::SHIM].map(|name| cli.binaries.join(name)) {
        ensure!(program.is_file(), "{} is not built; `make bench` builds it", program.display());
    }
    fs::create_dir_all(&cli.output).with_context(|| format!("cannot create {}", cli.output.display()))?;
    let scale = if cli.tiny { Scale::TINY } else { Scale::FULL };
    let scale = Scale { rounds: cli.rounds.map_or(scale.rounds, usize::from), ..scale };
    let measures = if cli.measures.is_empty() { Measure::value_variants() } else { &cli.measures };

    let mut report = Report::new(!cli.tiny)?;
    let mut shared = None;
    for measure in measures {
        // What one measure leaves in the API server's heap would slow the next, so only a tiny run shares.
        let stage = match shared.take() {
            Some(stage) => stage,
            None => Stage::set(&cli.binaries, scale, cli.tiny || measure.needs_audit_log()).await?,
        };
        measure.run(&stage, &mut report).await.with_context(|| format!("cannot measure {measure:?}"))?;
        fs::write(cli.output.join("bench.json"), report.to_json())?;
        if cli.tiny {
            stage.clear().await?;
            shared = Some(stage);
        }
    }
    println!("\n{report}\nWritten to {}.", cli.output.display());
    Ok(())
}
