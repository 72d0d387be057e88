//! What lies between an agent and the API server: requests that are lost, late or refused, and watches that
//! lag and break.

use std::{sync::Arc, time::Duration};

use agent_core::{Change, Guard, Input, Lease, Listing, Reply, Request, json_patch};
use rules::{
    NodeView,
    client::{Event, Failure, FailureKind},
};
use serde_json::Value;

use crate::{
    safety::Knowledge,
    scenario::{Adversary, millis, one_in},
    service,
    world::{Happening, Process, World},
};

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Watch {
    Node,
    Rules,
    Slots,
}

/// A request on its way.
pub struct Sent {
    pub from: Process,
    pub request: Request,
    /// For a write.
    pub knowledge: Option<Knowledge>,
    /// For a write on a narrow guard.
    pub json_patch: Option<Value>,
}

#[derive(Default)]
pub struct Line {
    state: State,
    /// Events keep their order, so none is delivered before this.
    pub busy_until: Duration,
}

#[derive(Default, PartialEq)]
enum State {
    #[default]
    Closed,
    Opening,
    Open,
}

fn unavailable() -> Failure {
    Failure::new(FailureKind::Unavailable, "unavailable")
}

fn failed(request: &Request, failure: Failure) -> Input {
    Input::Reply(match request {
        Request::ReadNode | Request::WriteNode { .. } => Reply::Node(Err(failure)),
        Request::ReadRule(query) => Reply::Rule(query.clone(), Err(failure)),
        _ => Reply::Slots(Err(failure)),
    })
}

impl World {
    /// One way.
    fn latency(&mut self, agent: usize) -> Duration {
        match self.adversary {
            _ if self.agents[agent].host != 0 => millis(&mut self.rng, 2..40),
            Adversary::SlowServer | Adversary::FlappingProbe => millis(&mut self.rng, 950..1050),
            Adversary::BusyWriter => Duration::from_millis(150),
            _ => millis(&mut self.rng, 2..40),
        }
    }

    pub fn send(&mut self, from: Process, request: Request, knowledge: Option<Knowledge>) {
        let sent = Box::new(Sent { from, request, knowledge, json_patch: None });
        if matches!(sent.request, Request::WriteNode { guard: Guard::Only(_), .. }) {
            let latency = self.latency(from.0);
            return self.schedule(latency, Happening::ReadForPatch(sent));
        }
        self.transmit(sent);
    }

    /// Like the real driver, it makes the JSON patch from a fresh read. The Node can change again before that arrives.
    pub fn read_for_patch(&mut self, mut sent: Box<Sent>) {
        let Request::WriteNode { before, write, guard: Guard::Only(needs) } = &sent.request else { return };
        if self.running(sent.from).is_none() {
            return;
        }
        let stored = &self.store.nodes[self.agents[sent.from.0].host];
        let failure = match &stored.node {
            _ if self.now < self.down_until => unavailable(),
            None => Failure::new(FailureKind::NotFound, "no such Node"),
            Some(node) if !needs.hold(before, node) => Failure::new(FailureKind::Conflict, "it has changed"),
            Some(_) => {
                sent.json_patch = Some(json_patch::of(&write.change, before, needs, &stored.json));
                return self.transmit(sent);
            }
        };
        let latency = self.latency(sent.from.0);
        self.schedule(latency, Happening::Deliver(sent.from, failed(&sent.request, failure)));
    }

    fn transmit(&mut self, sent: Box<Sent>) {
        let (from, request) = (sent.from, &sent.request);
        let (mut delay, sent_at) = (self.latency(from.0), self.now);
        // Deletions are few, and one that lands late matters.
        let rate =
            if matches!(request, Request::DeleteSlot(_)) { self.fault_rate.min(3) } else { self.fault_rate };
        let fault = (rate > 0 && one_in(&mut self.rng, rate)).then(|| self.rng.u8(..8));
        let busy = Failure { retry_after: Some(Duration::from_secs(2)), is_throttled: true, ..unavailable() };
        let (failure, arrives) = match fault {
            None => (None, true),
            Some(0) => (Some((delay, unavailable())), false),
            Some(1) => (Some((delay, busy)), false),
            Some(2) => (Some((delay, Failure::new(FailureKind::Forbidden, "starting"))), false),
            Some(3) => (Some((TIMEOUT, Failure::timed_out())), false),
            // The reply is lost.
            Some(4) => (Some((delay * 2, unavailable())), true),
            Some(5) => {
                delay = millis(&mut self.rng, 0..5000);
                (None, true)
            }
            Some(_) => {
                let gives_up =
                    if self.rng.bool() { (TIMEOUT, Failure::timed_out()) } else { (delay, unavailable()) };
                delay = gives_up.0 + millis(&mut self.rng, 0..25_000);
                self.coverage.insert("a request that landed late");
                (Some(gives_up), true)
            }
        };
        self.trace(|_| {
            format!("agent {} -> {} (fault {fault:?}, {delay:?})", from.0, brief_request(request))
        });
        let is_answered = failure.is_none();
        if let Some((after, failure)) = failure {
            self.schedule(after, Happening::Deliver(from, failed(request, failure)));
        }
        if arrives {
            self.schedule(delay, Happening::Arrive { sent, is_answered, sent_at });
        }
    }

    pub fn arrive(&mut self, mut sent: Box<Sent>, is_answered: bool, sent_at: Duration) {
        let (from, request) = (sent.from, &sent.request);
        self.trace(|_| format!("the server gets {} from agent {}", brief_request(request), from.0));
        let reply = match self.now < self.down_until || sent_at < self.restored_at {
            true => failed(request, unavailable()),
            false => {
                service::check_request(self, request, sent_at);
                Input::Reply(self.serve(self.agents[from.0].host, &mut sent))
            }
        };
        if is_answered {
            let latency = self.latency(from.0);
            self.schedule(latency, Happening::Deliver(from, reply));
        }
    }

    fn line(&mut self, process: Process, watch: Watch) -> Option<&mut Line> {
        Some(&mut self.running(process)?.lines[watch as usize])
    }

    fn push(&mut self, process: Process, watch: Watch, input: Input) {
        let (now, latency) = (self.now, self.latency(process.0));
        let Some(line) = self.line(process, watch) else { return };
        line.busy_until = line.busy_until.max(now + latency);
        let wait = line.busy_until - now;
        self.schedule(wait, Happening::Deliver(process, input));
    }

    fn announce(&mut self, watch: Watch, host: Option<usize>, input: impl Fn() -> Input) {
        for agent in 0..self.agents.len() {
            let process = self.process(agent);
            let is_open = self.line(process, watch).is_some_and(|line| line.state == State::Open);
            if is_open && host.is_none_or(|host| host == self.agents[agent].host) {
                self.push(process, watch, input());
            }
        }
    }

    pub fn announce_node(&mut self, host: usize, event: Event<Arc<NodeView>>) {
        self.announce(Watch::Node, Some(host), || Input::Node(event.clone()));
    }

    pub fn announce_rule(&mut self, event: Event<Listing>) {
        self.announce(Watch::Rules, None, || Input::Rules(event.clone()));
    }

    pub fn announce_lease(&mut self, event: Event<Option<Lease>>) {
        self.announce(Watch::Slots, None, || Input::Slots(event.clone()));
    }

    pub fn lag(&mut self, agent: usize, watch: Watch, time: Duration) {
        let until = self.now + time;
        if let Some(line) = self.line(self.process(agent), watch) {
            line.busy_until = line.busy_until.max(until);
        }
    }

    /// It stays down for `time`.
    pub fn break_watch(&mut self, agent: usize, watch: Watch, kind: FailureKind, time: Duration) {
        let process = self.process(agent);
        let Some(line) = self.line(process, watch).filter(|line| line.state == State::Open) else { return };
        line.state = State::Opening;
        self.fail_watch(process, watch, kind, time);
    }

    fn fail_watch(&mut self, process: Process, watch: Watch, kind: FailureKind, time: Duration) {
        let failure = Failure::new(kind, "the watch broke");
        let input = match watch {
            Watch::Node => Input::Node(Event::Failed(failure)),
            Watch::Rules => Input::Rules(Event::Failed(failure)),
            Watch::Slots => Input::Slots(Event::Failed(failure)),
        };
        self.push(process, watch, input);
        self.schedule(time, Happening::List(process, watch));
    }

    pub fn list(&mut self, process: Process, watch: Watch) {
        let (host, away) = (self.agents[process.0].host, self.down_until.saturating_sub(self.now));
        let Some(line) = self.line(process, watch) else { return };
        if watch == Watch::Slots && line.state != State::Opening {
            return;
        }
        if !away.is_zero() {
            let retry = away + millis(&mut self.rng, 0..3000);
            return self.fail_watch(process, watch, FailureKind::Unavailable, retry);
        }
        line.state = State::Open;
        fn events<K>(objects: impl Iterator<Item = (String, K)>) -> impl Iterator<Item = Event<K>> {
            let listed = objects.map(|(name, object)| Event::InitApply(name, object));
            [Event::Init].into_iter().chain(listed).chain([Event::InitDone])
        }
        let nodes = self.node(host).into_iter().map(|node| (node.name.clone(), node.clone()));
        let rules = self.store.rules.iter().map(|(name, (_, listing))| (name.clone(), listing.clone()));
        let leases =
            self.store.leases.iter().map(|(lease, _)| (lease.slot.lease_uid.clone(), Some(lease.clone())));
        let inputs: Vec<Input> = match watch {
            Watch::Node => events(nodes).map(Input::Node).collect(),
            Watch::Rules => events(rules).map(Input::Rules).collect(),
            Watch::Slots => events(leases).map(Input::Slots).collect(),
        };
        inputs.into_iter().for_each(|input| self.push(process, watch, input));
    }

    /// Opens or closes the watch on the slots, as the core wants.
    pub fn follow_slot_watch(&mut self, process: Process) {
        let running = self.running(process).unwrap();
        let line = &mut running.lines[Watch::Slots as usize];
        if !running.core.watches_slots() {
            line.state = State::Closed;
        } else if line.state == State::Closed {
            line.state = State::Opening;
            self.schedule(Duration::ZERO, Happening::List(process, Watch::Slots));
        }
    }
}

fn brief_node(node: &NodeView) -> String {
    let conditions =
        node.conditions.iter().map(|(name, shown)| format!("{name}={}/{}", shown.status, shown.reason));
    let (ledger, record) = (&node.annotations.ledger, node.annotations.agent.as_ref());
    format!(
        "{}@{} {:?} cordoned {} {:?} held {:?} pending {:?} completed {:?} {:?} record {:?} override {:?} tests {:?} recent {:?}",
        node.uid,
        node.resource_version,
        node.labels.values(),
        node.unschedulable,
        Vec::from_iter(node.taints.iter().map(|taint| format!("{}:{}", taint.key, taint.effect))),
        Vec::from_iter(ledger.held.iter().map(|(uid, held)| (
            uid,
            held.service,
            held.cordoned,
            held.stuck.is_some()
        ))),
        Vec::from_iter(ledger.pending.iter().map(|(uid, pending)| (uid, pending.wait))),
        Vec::from_iter(ledger.completed.iter().map(|(uid, marker)| (uid, &marker.not_inherited_by))),
        Vec::from_iter(conditions),
        record.map(|record| (record.mode, &record.boot_id)),
        Vec::from_iter(
            node.annotations.overrides.iter().flat_map(|all| all.iter()).map(|it| &it.order.rules)
        ),
        record.map(|record| (
            record.empty_since,
            Vec::from_iter(record.tests.values().map(|it| (it.runs, it.running_since, &it.verdict)))
        )),
        ledger.recent,
    )
}

fn brief_request(request: &Request) -> String {
    let Request::WriteNode { before, write, guard } = request else { return format!("{request:?}") };
    let what = match &write.change {
        Change::Conditions(change) => format!("set {:?} delete {:?}", change.set.keys(), change.delete),
        Change::Taints(change) => {
            format!(
                "taints {:?}",
                Vec::from_iter(change.decisions.iter().map(|said| format!("{}: {said}", said.rule)))
            )
        }
    };
    format!("{what} on {} ({guard:?})", before.resource_version)
}

/// For the trace.
pub fn brief(input: &Input) -> String {
    match input {
        Input::Node(event) => format!("watch {:?}", event.clone().map(|node| brief_node(&node))),
        Input::Reply(Reply::Node(Ok(node))) => format!("reply {}", brief_node(node)),
        Input::Reply(Reply::Rule(_, Ok(rule))) => format!("rule {} {}", rule.name, rule.uid),
        other => format!("{other:?}"),
    }
}
