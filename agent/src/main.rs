use std::{io, process::ExitCode};

use agent::{
    check, driver,
    probes::{handle, launcher},
    status, wait,
};
use clap::Parser;
use tokio::runtime::{Builder, LocalOptions};

#[derive(Parser)]
#[command(name = "node-readiness-agent", version, about)]
enum Command {
    /// Probe this node, write its conditions and move its taints
    Run(driver::Args),
    /// Run each probe once, with no cluster
    Check(check::Args),
    /// Ask the running agent why this node is held
    Status(status::Args),
    /// Block until a local probe passes
    Wait(wait::Args),
    #[command(name = launcher::NAME, hide = true)]
    LaunchProbe(launcher::Args),
    #[command(name = handle::NAME, hide = true)]
    ReadInput(handle::Args),
}

fn main() -> io::Result<ExitCode> {
    match Command::parse() {
        Command::Run(args) => block_on(driver::run(args)),
        Command::Check(args) => block_on(check::run(args)),
        Command::Status(args) => block_on(status::run(args)),
        Command::Wait(args) => block_on(wait::run(args)),
        Command::LaunchProbe(args) => Ok(launcher::run(args)),
        Command::ReadInput(args) => Ok(handle::run(args)),
    }
}

fn block_on(command: impl Future<Output = ExitCode>) -> io::Result<ExitCode> {
    // `build` would link the multi-threaded scheduler as well, and with it libm.
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    let code = runtime.block_on(command);
    // Dropping it would wait for a name lookup that may never return.
    runtime.shutdown_background();
    Ok(code)
}
