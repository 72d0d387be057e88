//! The command line. Each command has a file of its own.

mod acknowledge;
mod cleanup;
mod completion;
mod conditions;
mod doctor;
mod enroll;
mod explain;
mod history;
mod import;
mod inventory;
mod lint;
mod preset;
mod preview;
mod recheck;
mod release;
mod startup_taints;
mod status;
mod wait;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::kubeconfig::Connection;

/// What a command that ran to its end found. It becomes the exit code.
pub enum Answer {
    Yes,
    No,
}

impl From<bool> for Answer {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

/// See why nodes are held, and manage the rules that hold them.
#[derive(Parser)]
#[command(
    name = "kubectl-readiness",
    bin_name = "kubectl readiness",
    version,
    after_help = "Exit codes: 0 done or all is well; 1 the answer is no; 2 bad input, or the cluster could not be asked."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    Status(status::Status),
    Explain(explain::Explain),
    Conditions(conditions::Conditions),
    History(history::History),
    Preview(preview::Preview),
    Lint(lint::Lint),
    Release(release::Release),
    Acknowledge(acknowledge::Acknowledge),
    Recheck(recheck::Recheck),
    Inventory(inventory::Inventory),
    Wait(wait::Wait),
    StartupTaints(startup_taints::StartupTaints),
    Preset(preset::Preset),
    #[command(subcommand)]
    Import(import::Import),
    Enroll(enroll::Enroll),
    Doctor(doctor::Doctor),
    Cleanup(cleanup::Cleanup),
    Completion(completion::Completion),
}

impl Cli {
    pub async fn run(self) -> Result<Answer> {
        let connection = &self.connection;
        match self.command {
            Command::Status(command) => command.run(&connection.open()?).await,
            Command::Explain(command) => command.run(&connection.open()?).await,
            Command::Conditions(command) => command.run(&connection.open()?).await,
            Command::History(command) => command.run(&connection.open()?).await,
            Command::Recheck(command) => command.run(&connection.open()?).await,
            Command::Preview(command) => command.run(&connection.open()?).await,
            Command::Lint(command) => command.run(),
            Command::Release(command) => command.run(&connection.open()?).await,
            Command::Acknowledge(command) => command.run(&connection.open()?).await,
            Command::Inventory(command) => command.run(&connection.open()?).await,
            Command::Preset(command) => command.run(),
            Command::Import(command) => command.run(),
            Command::Wait(command) => command.run(&connection.open()?).await,
            Command::StartupTaints(command) => command.run(connection).await,
            Command::Enroll(command) => command.run(&connection.open()?).await,
            Command::Doctor(command) => command.run(&connection.open()?).await,
            Command::Cleanup(command) => command.run(&connection.open()?).await,
            Command::Completion(command) => command.run(),
        }
    }
}
