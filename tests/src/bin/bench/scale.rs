//! How much of everything a run does. Every load is bounded by these figures.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Scale {
    /// Samples of one node's reaction, and as many of its floor.
    pub flips: usize,
    /// Samples that need an agent each: after an idle spell, and from process start.
    pub agents: usize,
    pub idle: Duration,
    /// Nodes with a process each, and nodes whose agents share a few.
    pub fleet: usize,
    pub swarm: usize,
    /// How often a fleet is held and released. The swarm has half as many rounds.
    pub rounds: usize,
    /// An API server is slower for its first writes, so this many go before any clock starts.
    pub warming_writes: usize,
    /// How often an agent with many rules is started.
    pub starts: usize,
    /// How long the API server must have had next to nothing to do before a clock starts.
    pub calm: Duration,
    /// An agent is not at rest before the Events of its last decisions are out.
    pub event_lag: Duration,
    /// How long a process at rest is watched for its use of the processor.
    pub rest: Duration,
    pub heartbeat: Duration,
    /// A little over one heartbeat with its jitter.
    pub steady: Duration,
    /// Rules and probes of a lightly and a heavily loaded agent.
    pub loads: [usize; 2],
    /// Of the shorter boot log.
    pub log_lines: usize,
    /// Of the smaller server. Half of them are cards, and half the root ports above those.
    pub pci_functions: usize,
    pub rdma_ports: usize,
    pub shim_nodes: usize,
    pub shim_rules: usize,
    pub soak: Duration,
}

impl Scale {
    pub const FULL: Self = Self {
        flips: 200,
        agents: 25,
        idle: Duration::from_secs(100),
        fleet: 1000,
        swarm: 5000,
        rounds: 5,
        warming_writes: 4000,
        starts: 5,
        calm: Duration::from_secs(2),
        event_lag: Duration::from_secs(21),
        rest: Duration::from_secs(30),
        heartbeat: Duration::from_secs(300),
        steady: Duration::from_secs(340),
        loads: [10, 100],
        log_lines: 50_000,
        pci_functions: 300,
        rdma_ports: 16,
        shim_nodes: 5000,
        shim_rules: 20,
        soak: Duration::from_secs(600),
    };

    pub const TINY: Self = Self {
        flips: 4,
        agents: 2,
        idle: Duration::from_millis(500),
        fleet: 2,
        swarm: 4,
        rounds: 1,
        warming_writes: 1,
        starts: 1,
        calm: Duration::ZERO,
        event_lag: Duration::ZERO,
        rest: Duration::from_millis(200),
        heartbeat: Duration::from_secs(2),
        steady: Duration::from_millis(2500),
        loads: [1, 10],
        log_lines: 20,
        pci_functions: 12,
        rdma_ports: 2,
        shim_nodes: 20,
        shim_rules: 2,
        soak: Duration::from_secs(4),
    };
}
