//! The command line. Each command has a file of its own.

mod enroll;
mod explain;
mod status;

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
    Enroll(enroll::Enroll),
}

impl Cli {
    pub async fn run(self) -> Result<Answer> {
        let connection = &self.connection;
        match self.command {
            Command::Status(command) => command.run(&connection.open().await?).await,
            Command::Explain(command) => command.run(&connection.open().await?).await,
            Command::Enroll(command) => command.run(&connection.open().await?).await,
        }
    }
}
