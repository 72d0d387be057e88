//! The simulation's driver: one process of the agent, with a real core in it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use agent_core::{Change, Config, Core, Input, Reply, Report, Request, Role, probes::ProbeId};
use rules::{
    Boot, Mode, Moment, Status, Target,
    client::{Event, FailureKind},
    duration::whole_seconds,
};

use crate::{
    checks::Checks,
    escalations,
    network::{Line, Watch},
    nodes::FENCED,
    rule_watch::RuleWatch,
    safety::Knowledge,
    scenario::{Adversary, HEARTBEAT, Kind, NOISE, OUTAGE, PROBED, SETTLE, has_taint, is_cordoned, millis},
    world::{Happening, Process, World, wall},
};

/// A minute between two repairs, and time for the write.
const LONGEST_PAUSE: Duration = Duration::from_secs(62);

pub struct Agent {
    pub host: usize,
    pub mode: Mode,
    pub starts: u32,
    pub is_uninstalled: bool,
    /// Its next start finds a port that is taken.
    pub is_broken: bool,
    pub requests: u32,
    pub running: Option<Running>,
}

pub struct Running {
    pub core: Core,
    pub checks: Checks,
    /// The run of its test.
    pub test: Option<ProbeId>,
    pub lines: [Line; 3],
    pub frozen_until: Duration,
    backlog: VecDeque<Input>,
    wake_at: Option<Duration>,
    pub told: Told,
    rule_watch: RuleWatch,
    /// The UIDs of the Leases that it has asked to delete.
    pub freed: BTreeSet<String>,
}

/// What a core has been told, and has said. It answers for this, and not for what it could not know.
#[derive(Clone, Default)]
pub struct Told {
    /// With the value of `watched_for` at which each of the three statuses last came or went.
    pub verdicts: BTreeMap<&'static str, Option<(Status, [Duration; 3])>>,
    pub node_is_watched: bool,
    pub rules_are_watched: bool,
    /// How long it has run with both watches working, as of `counted_at`.
    pub watched_for: Duration,
    counted_at: Duration,
    pub frozen_for: Duration,
    has_evaluated: bool,
    lost_node_at: Option<Duration>,
    pub settles_until: Duration,
    /// For each taint: how many writes of it have failed since one last added it.
    pub failed_holds: BTreeMap<Target, u32>,
    /// What it has reported that another writer keeps undoing, and when it last wrote that.
    fights: BTreeMap<Target, Duration>,
    /// The status that it last wrote for each of [`PROBED`].
    pub published: [Option<Status>; 2],
    /// When the fence last refused it an annotation.
    pub fenced_at: Option<Duration>,
    /// When its last freeze ended, and the UIDs of the rules that it knew to hold the node when that began.
    pub thawed: (Duration, Vec<String>),
    /// What probes have come to find while it was frozen.
    pub missed: BTreeMap<&'static str, Status>,
}

impl Agent {
    pub fn new(host: usize, mode: Mode) -> Self {
        Self { host, mode, starts: 0, is_uninstalled: false, is_broken: false, requests: 0, running: None }
    }
}

impl Running {
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }
}

impl Told {
    /// Whether it may still be waiting to put `target` right again.
    pub fn is_fighting(&self, target: &Target, now: Duration) -> bool {
        self.fights.get(target).is_some_and(|at| now < *at + LONGEST_PAUSE)
    }

    pub fn count(&mut self, now: Duration) {
        let elapsed = now.saturating_sub(self.counted_at);
        self.watched_for +=
            if self.node_is_watched && self.rules_are_watched { elapsed } else { Duration::ZERO };
        self.counted_at = self.counted_at.max(now);
    }

    fn note(&mut self, input: &Input, now: Duration) {
        self.count(now);
        match input {
            Input::Node(Event::Failed(failure)) => {
                let had_contact = std::mem::take(&mut self.node_is_watched) && self.has_evaluated;
                if had_contact && failure.kind != FailureKind::Expired {
                    self.lost_node_at = Some(now);
                }
            }
            Input::Node(Event::InitDone) => {
                self.node_is_watched = true;
                if self.lost_node_at.take().is_some_and(|lost_at| now - lost_at > OUTAGE) {
                    self.settles_until = now + SETTLE;
                }
            }
            Input::Reply(Reply::Node(Err(failure))) if failure.message == FENCED => {
                self.fenced_at = Some(now)
            }
            Input::Rules(Event::Failed(_)) => self.rules_are_watched = false,
            Input::Rules(Event::InitDone) => self.rules_are_watched = true,
            _ => {}
        }
    }
}

impl World {
    pub fn process(&self, agent: usize) -> Process {
        (agent, self.agents[agent].starts)
    }

    pub fn running(&mut self, (agent, starts): Process) -> Option<&mut Running> {
        let agent = &mut self.agents[agent];
        agent.running.as_mut().filter(|_| agent.starts == starts)
    }

    fn moment(&self, agent: usize) -> Moment {
        let host = &self.hosts[self.agents[agent].host];
        Moment { wall: wall(self.now, host.skew), uptime: self.now - host.booted_at }
    }

    /// Kills it. The requests that it has sent are still on their way.
    pub fn restart(&mut self, agent: usize, after: Duration) {
        self.agents[agent].running = None;
        self.agents[agent].starts += 1;
        if !self.agents[agent].is_uninstalled {
            let booting = self.hosts[self.agents[agent].host].booted_at.saturating_sub(self.now);
            self.schedule(booting + after, Happening::Start(self.process(agent)));
        }
    }

    pub fn start(&mut self, process @ (index, _): Process) {
        if self.process(index) != process {
            return;
        }
        self.trace(|_| format!("agent {index} starts"));
        let (now, agent) = (self.moment(index), &mut self.agents[index]);
        let (host, is_broken) = (&self.hosts[agent.host], std::mem::take(&mut agent.is_broken));
        let config = Config {
            program: "agent".into(),
            node_name: host.name.clone(),
            mode: agent.mode,
            boot: Boot { id: host.boot.to_string(), time: whole_seconds(wall(host.booted_at, host.skew)) },
            heartbeat: HEARTBEAT,
            outage: OUTAGE,
            settle: SETTLE,
            rule_spread: Duration::from_secs(2),
            observe: false,
            start_error: is_broken.then(|| "a port that is taken".into()),
            seed: self.rng.u64(..),
        };
        agent.running = Some(Running {
            core: Core::new(config, now),
            checks: Checks::new(),
            test: None,
            lines: Default::default(),
            frozen_until: Duration::ZERO,
            backlog: VecDeque::new(),
            wake_at: None,
            told: Told::default(),
            rule_watch: RuleWatch::default(),
            freed: BTreeSet::new(),
        });
        self.deliver(process, Input::Connected { certificate_expiry: None });
        self.load_probes(index);
        for watch in [Watch::Node, Watch::Rules] {
            self.schedule(Duration::ZERO, Happening::List(process, watch));
        }
    }

    pub fn freeze(&mut self, index: usize, time: Duration) {
        let (now, process) = (self.now, self.process(index));
        let Some(running) = self.running(process).filter(|running| running.frozen_until <= now) else {
            return;
        };
        running.told.count(now);
        running.told.frozen_for += time;
        let knows =
            |uid: &&String| running.core.rules().is_some_and(|all| all.iter().any(|it| it.uid == **uid));
        let held = running.core.node().into_iter().flat_map(|node| node.annotations.ledger.held.keys());
        running.told.thawed = (now + time, held.filter(knows).cloned().collect());
        (running.frozen_until, running.told.counted_at) = (now + time, now + time);
        self.schedule(time, Happening::Wake(process));
    }

    pub fn is_frozen(&mut self, index: usize) -> bool {
        let now = self.now;
        self.running(self.process(index)).is_some_and(|running| now < running.frozen_until)
    }

    pub fn deliver(&mut self, process: Process, input: Input) {
        if let Some(running) = self.running(process) {
            running.backlog.push_back(input);
            self.wake(process);
        }
    }

    /// Like the real driver, it asks for requests after each input.
    pub fn wake(&mut self, process @ (index, _): Process) {
        let (now, is_traced) = (self.now, self.is_traced);
        if self.running(process).is_none_or(|running| now < running.frozen_until) {
            return;
        }
        let moment = self.moment(index);
        while let Some(running) = self.running(process) {
            if let Some(input) = running.backlog.pop_front() {
                if is_traced {
                    println!("{:>8.3} agent {index} <- {}", now.as_secs_f64(), crate::network::brief(&input));
                }
                running.told.note(&input, now);
                if let Input::Rules(event) = &input {
                    running.rule_watch.note(event);
                }
                running.core.handle(input, moment);
            }
            let is_last = running.backlog.is_empty();
            self.drive(process, moment);
            if is_last {
                break;
            }
        }
    }

    fn drive(&mut self, process @ (index, _): Process, moment: Moment) {
        let now = self.now;
        self.run_checks(process, moment);
        loop {
            let request = self.running(process).unwrap().core.next_request(moment);
            while let Some(report) = self.running(process).unwrap().core.next_report() {
                self.take_report(process, report);
            }
            let Some(request) = request else { break };
            let (mode, host) = (self.agents[index].mode, self.agents[index].host);
            if let Request::DeleteSlot(slot) = &request {
                escalations::check_free(self, process, slot);
            }
            let Running { core, told, rule_watch, .. } = self.agents[index].running.as_mut().unwrap();
            told.count(now);
            // The rules decide a write of taints, and whether a new boot may be recorded.
            let goes_by_rules = match &request {
                Request::WriteNode { before, write, .. } => {
                    Some(matches!(write.change, Change::Taints(_)) || before.predates(&core.config().boot))
                }
                _ => None,
            };
            let knowledge = goes_by_rules.map(|goes_by_rules| Knowledge {
                rules: rule_watch.rules(&self.versions, goes_by_rules.then(|| core.rules().unwrap())),
                told: told.clone(),
                boot: core.config().boot.id.parse().unwrap(),
                cannot_start: core.config().start_error.is_some(),
                at: now,
                wall: moment.wall,
                reports_count_from: now,
                saw_cordon: core.node().is_some_and(is_cordoned),
                mode,
            });
            if let Request::WriteNode { write, .. } = &request
                && matches!(write.change, Change::Conditions(..))
                && self.afflicts(host, Adversary::FlappingProbe)
            {
                self.hosts[host].probes.entry(NOISE).and_modify(|status| {
                    *status = if *status == Status::True { Status::False } else { Status::True };
                });
                self.schedule(Duration::from_millis(1), Happening::Probe(process, NOISE));
            }
            self.agents[index].requests += 1;
            self.send(process, request, knowledge);
        }
        self.run_checks(process, moment);
        self.follow_slot_watch(process);

        let Running { core, wake_at, .. } = self.running(process).unwrap();
        if core.config().start_error.is_some() && core.has_closed_the_gate() {
            assert!(
                core.node().map_or(core.has_no_node(), |node| !node.predates(&core.config().boot)),
                "it left the gate open"
            );
            let after = millis(&mut self.rng, 1000..8000);
            return self.restart(index, after);
        }
        let Some(deadline) = core.next_deadline() else { return };
        assert!(deadline > moment.uptime, "a deadline that has passed is a busy loop");
        let wait = deadline - moment.uptime;
        if wake_at.is_none_or(|at| at <= now || now + wait < at) {
            *wake_at = Some(now + wait);
            self.schedule(wait, Happening::Wake(process));
        }
    }

    fn take_report(&mut self, process @ (index, _): Process, report: Report) {
        if !matches!(
            report,
            Report::Evaluated | Report::Probe(_) | Report::Written { .. } | Report::NotWritten(_)
        ) {
            self.trace(|_| format!("agent {index}: {report:?}"));
        }
        let (now, told) = (self.now, &mut self.running(process).unwrap().told);
        let event = match report {
            Report::NotWritten(write) => {
                for target in write.targets.iter().filter(|target| matches!(target, Target::Taint(_))) {
                    *told.failed_holds.entry(target.clone()).or_default() += 1;
                }
                return;
            }
            Report::Written { write, after, .. } => {
                if let Change::Conditions(change) = &write.change {
                    for (published, name) in told.published.iter_mut().zip(PROBED) {
                        *published = change.set.get(name).map(|set| set.status).or(*published);
                    }
                }
                for target in &write.targets {
                    told.fights.get_mut(target).into_iter().for_each(|at| *at = now);
                    if matches!(target, Target::Taint(id) if has_taint(&after, Kind::of(id))) {
                        told.failed_holds.remove(target);
                    }
                }
                return;
            }
            Report::Evaluated => return told.has_evaluated = true,
            Report::Contested(target) => {
                told.fights.insert(target, now);
                "a contested write"
            }
            Report::Paused(_) => {
                assert!(!told.frozen_for.is_zero(), "it saw a freeze where there was none");
                "a freeze noticed"
            }
            Report::Settling { .. } => "settling",
            Report::RoleChanged(Role::StandingBy) => "standing by",
            _ => return,
        };
        self.coverage.insert(event);
    }
}
