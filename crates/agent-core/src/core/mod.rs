//! The state of one agent, and the calls by which it is driven.

mod inputs;
mod planning;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, time::Duration};

use rules::{AgentState, Moment, NodeView, Rule};

use crate::{
    Config, Input, Report, Request, Role,
    budget::{Budget, Counts, HeadStart},
    competing_writers::CompetingWriters,
    contact::Contact,
    own_node::OwnNode,
    pod_probes::{PodProbes, Shortfall, is_claimed_by_host},
    probes::{Command, Probes, Update},
    retries::Retries,
    rule_cache::RuleCache,
    rule_fetch_jitter::RuleFetchJitter,
    timers::{self, Timers},
    writer::Writer,
};

pub struct Core {
    config: Config,
    probes: Probes,
    update: Update,
    pod_probes: PodProbes,
    shortfall: Option<Shortfall>,
    started_at: Moment,
    /// What `rules` plans from. The parts below keep it up to date.
    state: AgentState,
    node: OwnNode,
    rules: RuleCache,
    rule_fetch_jitter: RuleFetchJitter,
    contact: Contact,
    timers: Timers,
    writer: Writer,
    budget: Budget,
    counts: Counts,
    head_start: HeadStart,
    competitors: CompetingWriters,
    retries: Retries,
    requests: VecDeque<Request>,
    schedule: Schedule,
}

/// What the last plan left for the next.
#[derive(Default)]
struct Schedule {
    is_outdated: bool,
    wake_at: Option<Duration>,
    awaits_heartbeat: bool,
    /// When it was made, to tell if the wall clock has been set since.
    made_at: Moment,
    node_uid: String,
    stands_by: bool,
    has_published: bool,
    has_decided: bool,
}

impl Core {
    pub fn new(config: Config, now: Moment) -> Self {
        let mut retries = Retries::new(config.seed);
        let state = AgentState {
            mode: config.mode,
            boot: config.boot.clone(),
            heartbeat: config.heartbeat,

            jitter: config.heartbeat.mul_f64(retries.rng.f64() / 10.0),
            ..AgentState::default()
        };
        Self {
            probes: Probes::new(config.boot.clone()),
            update: Update::default(),
            pod_probes: PodProbes::default(),
            shortfall: None,
            started_at: now,
            node: OwnNode::default(),
            rules: RuleCache::default(),
            rule_fetch_jitter: RuleFetchJitter::new(config.rule_spread.mul_f64(retries.rng.f64())),
            contact: Contact::new(config.outage, now.uptime),
            timers: Timers::new(now.uptime),
            writer: Writer::default(),
            budget: Budget::new(config.node_name.clone(), now.uptime),
            counts: Counts::default(),
            head_start: HeadStart::new(config.rule_spread),
            competitors: CompetingWriters::default(),
            requests: VecDeque::new(),
            schedule: Schedule::default(),
            config,
            state,
            retries,
        }
    }

    pub fn handle(&mut self, input: Input, now: Moment) {
        self.advance(now.uptime);
        let is_news = !matches!(input, Input::Probes(_));
        self.take(input, now);
        self.schedule.is_outdated |= is_news;
        self.node.get().into_iter().for_each(|node| self.probes.observe(node, now.uptime));
    }

    /// Call it until it returns `None`, before and after [`Self::next_request`], with or without an API server.
    pub fn next_command(&mut self, now: Moment) -> Option<Command> {
        self.advance(now.uptime);
        let command = self.probes.next_command(now.uptime);
        if command.is_none() {
            self.hear_probes(now.uptime);
        }
        command
    }

    /// Call it until it returns `None`, after any input and at the deadline.
    pub fn next_request(&mut self, now: Moment) -> Option<Request> {
        self.advance(now.uptime);
        self.hear_probes(now.uptime);
        self.schedule.is_outdated |= self.schedule.wake_at.is_some_and(|at| at <= now.uptime);
        self.schedule.is_outdated |= timers::clock_was_set(self.schedule.made_at, now);
        while std::mem::take(&mut self.schedule.is_outdated) {
            self.schedule.made_at = now;
            self.plan(now);
        }
        self.requests.pop_front()
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.probes.next_report().map(Report::Probe).or_else(|| self.retries.reports.pop_front())
    }

    /// The uptime at which to ask for commands and requests if nothing else has happened. Missing it by seconds is
    /// taken for a freeze.
    pub fn next_deadline(&self) -> Option<Duration> {
        let may_escalate =
            |rule: &Rule| rule.escalate().is_some() && self.state.hold_ages.contains_key(&rule.uid);
        let watches_the_clock = self.schedule.awaits_heartbeat
            || self.budget.is_busy()
            || self.rules.rules().iter().any(may_escalate);
        let ticks_until = match watches_the_clock {
            true => Some(Duration::MAX),
            false => timers::last_end(self.rules.rules(), &self.state),
        };
        let tick = ticks_until.and_then(|end| self.timers.next_tick(end));
        [self.schedule.wake_at, tick, self.probes.next_deadline()].into_iter().flatten().min()
    }

    /// Whether the driver should have a watch on the slots open.
    pub fn watches_slots(&self) -> bool {
        self.budget.is_watching()
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn probes(&self) -> &Probes {
        &self.probes
    }

    /// `None` unless this agent's probes are the ones that count.
    pub fn update(&self) -> Option<&Update> {
        (self.role() == Role::Enforcing).then_some(&self.update)
    }

    pub fn node(&self) -> Option<&NodeView> {
        self.node.get().map(AsRef::as_ref)
    }

    /// The watch works, and shows that there is no such Node.
    pub fn has_no_node(&self) -> bool {
        self.node.is_watched() && self.node.get().is_none()
    }

    /// `None` until all of them have been read once.
    pub fn rules(&self) -> Option<&[Rule]> {
        self.rules.has_been_current().then(|| self.rules.rules())
    }

    pub fn state(&self) -> &AgentState {
        &self.state
    }

    pub fn role(&self) -> Role {
        match self.node() {
            _ if self.config.observe => Role::Observing,
            Some(node) if self.state.stands_by(node) => Role::StandingBy,
            Some(node) if self.leaves_it_to_the_pod() => {
                let must_write =
                    node.predates(&self.config.boot) || is_claimed_by_host(node, &self.config.boot);
                if must_write { Role::Enforcing } else { Role::StandingBy }
            }
            _ => Role::Enforcing,
        }
    }

    pub fn shortfall(&self) -> Option<&Shortfall> {
        self.shortfall.as_ref()
    }

    fn leaves_it_to_the_pod(&self) -> bool {
        self.shortfall.as_ref().is_some_and(|it| it.leaves_it_to_the_pod)
    }

    /// Whether it discards the last boot's passes, holds the node for them, and leaves the rest to another agent.
    fn only_closes_the_gate(&self) -> bool {
        self.config.start_error.is_some() || self.leaves_it_to_the_pod()
    }

    /// Whether the Node's taints have been as they should be, at some time since the start.
    pub fn has_decided(&self) -> bool {
        self.schedule.has_decided
    }

    /// With a [`Config::start_error`]: whether no pass from an earlier boot is left to discard.
    pub fn has_closed_the_gate(&self) -> bool {
        let has_old_passes = self.node().is_some_and(|node| node.predates(&self.config.boot));
        self.config.observe || (self.node.is_certain() && !has_old_passes)
    }

    fn report(&mut self, report: Report) {
        self.retries.reports.push_back(report);
    }

    fn hear_probes(&mut self, now: Duration) {
        if self.probes.publish(&mut self.state, now) {
            self.schedule.is_outdated = true;
            self.rule_fetch_jitter.end();
        }
    }

    fn advance(&mut self, now: Duration) {
        let (could_see, deadline) = (self.node.is_watched() && self.rules.is_watched(), self.next_deadline());
        if let Some(frozen_for) = self.timers.advance(&mut self.state, could_see, deadline, now) {
            // What the watches now deliver may be old, and so may a reply.
            (self.node.is_doubtful, self.state.connected_since) = (true, None);
            self.writer.in_flight.iter_mut().for_each(|sent| sent.is_stale = true);
            self.budget.doubt(now);
            // No longer than the freeze, or a node that is sick enough to stall often would never be escalated.
            self.state.thawing_until = self.state.thawing_until.max(now + frozen_for.min(self.config.settle));
            self.probes.thaw(frozen_for, now);
            self.schedule.is_outdated = true;
            self.report(Report::Paused(frozen_for));
        }
    }
}
