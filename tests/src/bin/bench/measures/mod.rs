//! What can be measured. Each measure starts on an empty cluster.

mod fleet;
mod footprint;
mod hardware;
mod logs;
mod reaction;
mod shim;
mod soak;

use anyhow::Result;

use self::fleet::Kind;
use crate::report::Report;
use crate::stage::Stage;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Measure {
    /// One node: from a condition, a probed file, a line in a log or the agent's start until the taint moves
    Reaction,
    /// The same after a long time with no write
    Idle,
    /// Holding and releasing a fleet whose agents have a certificate each
    Fleet,
    /// The same with pod-bound tokens of one ServiceAccount, as in the DaemonSet
    Pods,
    /// The same with five times the nodes, whose agents share a few processes
    Swarm,
    /// Releasing a fleet that runs every preset, against one with no probes
    FleetPresets,
    /// The series that an agent with two rules and seven probes serves
    Series,
    /// Memory, processor time and requests of an agent with four probes
    Steady,
    /// An agent with many rules and probes, against one with a tenth of them
    Scaling,
    /// An agent for which many rules with maxHeld hold the node at once, against one with a tenth of them
    Budgets,
    /// Memory and processor time of an agent with the presets kernel, runtime and nvidia, and of its journalctl
    Presets,
    /// The same with every preset on a large server, and on one with ten times its devices; and a port that goes down
    Hardware,
    /// Reading a flood of lines, and a long boot log
    Logs,
    /// The shim on a large cluster
    Shim,
    /// Flapping probes, rule churn and reloads
    Soak,
    /// Restarting the API server under the largest fleet
    Restart,
}

impl Measure {
    /// The log leaves out the admin, so it would slow the agents' writes and not the floor's.
    pub fn needs_audit_log(self) -> bool {
        self == Self::Steady
    }

    pub async fn run(self, stage: &Stage, report: &mut Report) -> Result<()> {
        match self {
            Self::Reaction => reaction::busy(stage, report).await,
            Self::Idle => reaction::idle(stage, report).await,
            Self::Fleet => fleet::run(stage, Kind::Certificates, report).await,
            Self::Pods => fleet::run(stage, Kind::Tokens, report).await,
            Self::Swarm => fleet::run(stage, Kind::Swarm, report).await,
            Self::FleetPresets => fleet::presets(stage, report).await,
            Self::Series => footprint::series(stage, report).await,
            Self::Steady => footprint::steady(stage, report).await,
            Self::Scaling => footprint::scaling(stage, report).await,
            Self::Budgets => footprint::budgets(stage, report).await,
            Self::Presets => logs::presets(stage, report).await,
            Self::Hardware => hardware::run(stage, report).await,
            Self::Logs => logs::floods(stage, report).await,
            Self::Shim => shim::run(stage, report).await,
            Self::Restart => fleet::restart(stage, report).await,
            Self::Soak => soak::run(stage, report).await,
        }
    }
}
