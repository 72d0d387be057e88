use std::process::ExitCode;

use clap::Parser;
use node_readiness_agent::probes::launcher;
use node_readiness_agent::{check, wait};

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Run each probe once, with no cluster
    Check(check::Args),
    /// Block until a local probe passes
    Wait(wait::Args),
    #[command(name = launcher::NAME, hide = true)]
    LaunchProbe(launcher::Args),
}

fn main() -> std::io::Result<ExitCode> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    Ok(match Command::parse() {
        Command::Check(args) => runtime()?.block_on(check::run(args)),
        Command::Wait(args) => runtime()?.block_on(wait::run(args)),
        Command::LaunchProbe(args) => launcher::run(args),
    })
}
