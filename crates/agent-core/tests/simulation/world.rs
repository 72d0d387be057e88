//! The cluster, its hosts, and the order in which things happen to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use agent_core::{Input, probes::ProbeId};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use rules::{Mode, Status};

use crate::{
    agent::Agent,
    escalations,
    network::{Sent, Watch},
    nodes::Stored,
    outcome, proving,
    rule_watch::Versions,
    safety,
    scenario::{self, Adversary, NOISE, PROBED, Theme, millis, one_in},
    store::Store,
};

const DISTURBANCES: usize = 24;
/// Once the disturbances have stopped, every node must be right within this.
const DEADLINE: Duration = Duration::from_secs(120);
/// How long the agents' requests are then counted.
pub const QUIET: Duration = Duration::from_secs(30);

pub type Coverage = BTreeSet<&'static str>;

pub struct World {
    pub rng: Rng,
    pub now: Duration,
    pub adversary: Adversary,
    pub theme: Theme,
    pub store: Store,
    pub versions: Versions,
    pub backup: Option<Store>,
    pub restores: u64,
    /// When the last restore ended. It takes so long that no request outlives it.
    pub restored_at: Duration,
    /// By rule UID: the highest `maxHeld` that it has had. Lowering it releases nothing.
    pub ceilings: BTreeMap<String, u32>,
    pub down_until: Duration,
    pub calm_since: Duration,
    /// One request in this many goes wrong; none if it is 0.
    pub fault_rate: u8,
    pub hosts: Vec<Host>,
    pub agents: Vec<Agent>,
    pub coverage: Coverage,
    pub is_traced: bool,
    queue: BTreeMap<(Duration, u64), Happening>,
    scheduled: u64,
}

pub struct Host {
    pub name: String,
    pub boot: u32,
    pub booted_at: Duration,
    /// How far its clock is off, in seconds, and that of the other writers of its conditions.
    pub skew: i64,
    pub writers_skew: i64,
    pub clock_was_set: bool,
    /// What each of its probes would find.
    pub probes: BTreeMap<&'static str, Status>,
    /// What each other writer that is alive reports.
    pub writers: BTreeMap<&'static str, Status>,
    pub bench: proving::Bench,
}

/// A process of an agent: its index, and how many times it has been started.
pub type Process = (usize, u32);

pub enum Happening {
    Start(Process),
    Wake(Process),
    Deliver(Process, Input),
    Probe(Process, &'static str),
    EndTest(Process, ProbeId),
    List(Process, Watch),
    /// The read with which a write on a narrow guard begins.
    ReadForPatch(Box<Sent>),
    /// A request reaches the API server, unless that has been restored meanwhile.
    Arrive {
        sent: Box<Sent>,
        is_answered: bool,
        sent_at: Duration,
    },
    Register(usize),
    Label(usize, String),
    ToggleCordon(usize),
    Restore,
    Heartbeats,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self::against(Adversary::random(&mut rng), rng, is_traced)
    }

    pub fn proving(seed: u64, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let adversary = rng
            .choice([Adversary::None, Adversary::None, Adversary::BusyWriter, Adversary::SecondAgent])
            .unwrap();
        let mut world = Self { theme: Theme::Proving, ..Self::against(adversary, rng, is_traced) };
        world
            .hosts
            .iter_mut()
            .for_each(|host| (host.skew, host.bench.is_broken) = (0, one_in(&mut world.rng, 3)));
        world
    }

    fn against(adversary: Adversary, mut rng: Rng, is_traced: bool) -> Self {
        let count = if one_in(&mut rng, 4) { 3 } else { 2 };
        let host = |index| Host {
            name: format!("n{index}"),
            boot: 0,
            booted_at: Duration::ZERO,
            skew: scenario::skew(&mut rng),
            writers_skew: scenario::skew(&mut rng),
            clock_was_set: false,
            probes: PROBED.map(|name| (name, scenario::status(&mut rng))).into(),
            writers: BTreeMap::new(),
            bench: proving::Bench::default(),
        };
        let mut hosts: Vec<Host> = (0..count).map(host).collect();
        hosts[0].probes.extend((adversary == Adversary::FlappingProbe).then_some((NOISE, Status::True)));
        let mut agents: Vec<Agent> = (0..count).map(|host| Agent::new(host, Mode::Host)).collect();
        agents.extend((adversary == Adversary::SecondAgent).then(|| Agent::new(0, Mode::DaemonSet)));
        Self {
            fault_rate: rng.choice([0, 4, 8, 20]).unwrap(),
            now: Duration::from_secs(5),
            store: Store { nodes: vec![Stored::default(); count], ..Store::default() },
            theme: Theme::random(&mut rng),
            versions: Versions::new(),
            backup: None,
            restores: 0,
            restored_at: Duration::ZERO,
            ceilings: BTreeMap::new(),
            down_until: Duration::ZERO,
            calm_since: Duration::MAX,
            coverage: Coverage::new(),
            queue: BTreeMap::new(),
            scheduled: 0,
            rng,
            adversary,
            hosts,
            agents,
            is_traced,
        }
    }

    pub fn run(mut self) -> Coverage {
        self.trace(|world| {
            format!("{:?}, {:?}, with a fault rate of {}", world.adversary, world.theme, world.fault_rate)
        });
        let is_proving = self.theme == Theme::Proving;
        match is_proving {
            true => self.create_proving_rules(),
            false => ["r0", "r1"].into_iter().for_each(|name| self.create_named_rule(name)),
        }
        (0..self.hosts.len()).for_each(|host| self.register(host));
        (0..self.agents.len()).for_each(|agent| self.restart(agent, Duration::ZERO));
        self.schedule(Duration::ZERO, Happening::Heartbeats);
        for _ in 0..DISTURBANCES {
            let longest = self.rng.choice([50, 1000, 5000, 15_000]).unwrap();
            let pause = millis(&mut self.rng, 0..longest);
            self.pass(pause);
            if is_proving { self.disturb_proving() } else { self.disturb() }
        }

        self.trace(|_| "the disturbances stop".into());
        (self.fault_rate, self.calm_since) = (0, self.now);
        self.pass(DEADLINE / 2);
        // Whatever the clocks say, a report that the agent sees being made is one from this boot.
        (0..self.hosts.len()).for_each(|host| self.heartbeat(host));
        self.pass(DEADLINE / 2);
        if is_proving {
            proving::check_outcome(&mut self)
        } else {
            outcome::check_state(&mut self)
        }
        self.agents.iter_mut().for_each(|agent| agent.requests = 0);
        self.pass(QUIET);
        outcome::check_quiet(&self);
        self.coverage
    }

    pub fn schedule(&mut self, after: Duration, happening: Happening) {
        self.scheduled += 1;
        self.queue.insert((self.now + after, self.scheduled), happening);
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), happening) = next.remove_entry();
            self.now = at;
            assert!(self.scheduled < 20_000, "the history never comes to rest");
            match happening {
                Happening::Start(process) => self.start(process),
                Happening::Wake(process) => self.wake(process),
                Happening::Deliver(process, input) => self.deliver(process, input),
                Happening::Probe(process, name) => self.probe(process, name),
                Happening::EndTest(process, id) => self.end_test(process, id),
                Happening::List(process, watch) => self.list(process, watch),
                Happening::ReadForPatch(sent) => self.read_for_patch(sent),
                Happening::Arrive { sent, is_answered, sent_at } => {
                    self.arrive(sent, is_answered, sent_at);
                    safety::check_budgets(self);
                    escalations::check_bound(self);
                    proving::check_bound(self);
                }
                Happening::Register(host) => self.register(host),
                Happening::Label(host, pool) => self.label(host, &pool),
                Happening::ToggleCordon(host) => self.toggle_cordon(host),
                Happening::Restore if self.now < self.calm_since => self.restore(Duration::from_secs(5)),
                Happening::Restore => {}
                Happening::Heartbeats => self.heartbeats(),
            }
        }
        self.now = end;
    }

    pub fn adversary_of(&self, host: usize) -> Adversary {
        // In the larger cluster two nodes are refused, and compete for the slots that they cannot use.
        let afflicted = if self.adversary == Adversary::RefusesHold { self.hosts.len() - 1 } else { 1 };
        if host < afflicted { self.adversary } else { Adversary::None }
    }

    pub fn afflicts(&self, host: usize, adversary: Adversary) -> bool {
        self.adversary_of(host) == adversary
    }

    pub fn trace(&self, line: impl FnOnce(&Self) -> String) {
        if self.is_traced {
            println!("{:>8.3} {}", self.now.as_secs_f64(), line(self));
        }
    }
}

/// What a clock that is `skew` seconds off shows at the time `at`.
pub fn wall(at: Duration, skew: i64) -> Timestamp {
    Timestamp::constant(1_800_000_000, 0) + at + SignedDuration::from_secs(skew)
}
