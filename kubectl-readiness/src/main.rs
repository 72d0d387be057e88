//! `kubectl readiness`, the operator's tool.
//!
//! Each command gathers a [`output::Report`], which is then shown as text, JSON or YAML. Whatever it says
//! about a node comes from the `rules` crate, the code that the agent decides with.

mod agents;
mod args;
mod autoscaler;
mod certificate;
mod cluster;
mod commands;
mod describe;
mod kubeconfig;
mod manifest;
mod mirror;
mod node_writes;
mod npd;
mod output;
mod workloads;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::{Answer, Cli};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match Cli::parse().run().await {
        Ok(Answer::Yes) => ExitCode::SUCCESS,
        Ok(Answer::No) => ExitCode::from(1),
        Err(error) => {
            output::note(format!("error: {}", api_client::describe(error.as_ref())));
            ExitCode::from(2)
        }
    }
}
