//! Short scripts, for what the simulation cannot call wrong: how soon the core acts, what it spares the API
//! server, and what it reports.

mod outages;
mod roles;
mod rule_changes;
mod slots;
mod writes;

use std::sync::Arc;

use jiff::Timestamp;
use probe_config::{LoadError, Loaded, ProbeSet};
use rules::{
    AGENT_READY, Boot, Condition, Mode, Status,
    client::{Event, Failure, FailureKind},
    slots::Slot,
};

use serde_json::{Value, json};

use super::*;
use crate::{
    Change, Lease, Listing, Reply, RuleQuery,
    logs::{Found, Progress, Reading},
    probes::{Answer, Observation, ProbeId, Problem},
};

fn broken_file() -> Loaded {
    Loaded { faults: vec![LoadError::new("a".as_ref(), Some(3), "a typo")], ..Loaded::default() }
}

struct Script {
    core: Core,
    now: Duration,
    node: NodeView,
    rule: Rule,
    open: VecDeque<Request>,
    probe: Option<ProbeId>,
    passes: bool,
}

fn moment(uptime: Duration) -> Moment {
    Moment { wall: Timestamp::constant(1_800_000_000, 0) + uptime, uptime }
}

fn config() -> Config {
    Config {
        program: "agent".into(),
        node_name: "n".into(),
        mode: Mode::Host,
        boot: Boot { id: "boot".into(), time: moment(Duration::ZERO).wall },
        heartbeat: Duration::from_secs(300),
        outage: Duration::from_secs(10),
        settle: Duration::from_secs(30),
        rule_spread: Duration::ZERO,
        observe: false,
        start_error: None,
        seed: 1,
    }
}

fn failure(kind: FailureKind) -> Failure {
    Failure::new(kind, "no")
}

fn lease(holder: &str) -> Lease {
    let slot = Slot { rule_uid: "uid".into(), index: 0, node_uid: "node".into(), lease_uid: holder.into() };
    Lease { slot, holder: holder.into() }
}

impl Script {
    /// An agent at rest, whose probe of `C` passes. One rule wants that, with `changes` laid over it.
    fn new(changes: Value) -> Self {
        let mut script = Self::starting(config(), changes);
        script.grant();
        script.reports();
        script
    }

    fn starting(config: Config, changes: Value) -> Self {
        let mut spec = json!({
            "nodeSelector": {}, "enforcementMode": "continuous",
            "conditions": [{"type": "C", "requiredStatus": "True"}],
            "taint": {"key": "readiness.k8s.io/a", "effect": "NoSchedule"},
        });
        spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let mut script = Self {
            core: Core::new(config, moment(Duration::ZERO)),
            now: Duration::ZERO,
            node: NodeView {
                name: "n".into(),
                uid: "node".into(),
                resource_version: "1".into(),
                ..NodeView::default()
            },
            rule: Rule::new("r", "uid", serde_json::from_value(spec).unwrap()),
            open: VecDeque::new(),
            probe: None,
            passes: true,
        };
        script.load("file: {path: /a}");
        script.list_node();
        for event in [Event::InitApply("r".into(), script.listing()), Event::InitDone] {
            script.tell(Input::Rules(event));
        }
        script
    }

    fn listing(&self) -> Listing {
        Listing {
            uid: "uid".into(),
            resource_version: "1".into(),
            generation: 1,
            terminating: false,
            stored_override: None,
        }
    }

    fn list_node(&mut self) {
        for event in [Event::Init, Event::InitApply("n".into(), Arc::new(self.node.clone())), Event::InitDone]
        {
            self.tell(Input::Node(event));
        }
    }

    /// Gives `C` a probe of this kind, which runs only when something changes.
    fn load(&mut self, kind: &str) {
        let text = format!(
            "probes: [{{condition: C, interval: 24h, retryInterval: 24h, failureThreshold: 1, {kind}}}]"
        );
        let probes = ProbeSet::default().with_file("a".as_ref(), text.as_bytes()).unwrap().into_probes();
        self.tell(Input::Probes(Observation::Files(probes.into_iter().map(Arc::new).collect())));
    }

    fn probe(&mut self, status: Status) {
        self.passes = status == Status::True;
        self.tell(Input::Probes(Observation::Changed(self.probe.unwrap())));
        // A run that a change brings on is followed by a short rest.
        if let Some(rested) =
            self.core.probes.next_deadline().filter(|at| *at < self.now + Duration::from_secs(1))
        {
            self.now = rested;
            self.ask();
        }
    }

    fn edit(&mut self, edit: impl FnOnce(&mut NodeView)) -> Arc<NodeView> {
        edit(&mut self.node);
        self.node.resource_version = (self.node.resource_version.parse::<u64>().unwrap() + 1).to_string();
        Arc::new(self.node.clone())
    }

    fn see(&mut self, edit: impl FnOnce(&mut NodeView)) {
        let node = self.edit(edit);
        self.tell(Input::Node(Event::Apply("n".into(), node)));
    }

    fn tell(&mut self, input: Input) {
        self.core.handle(input, moment(self.now));
        self.ask();
    }

    fn ask(&mut self) {
        while let Some(command) = self.core.next_command(moment(self.now)) {
            match command {
                Command::Start { id, .. } => self.probe = Some(id),
                Command::Run(id) => {
                    let outcome =
                        if self.passes { Ok(String::new()) } else { Err(Problem::fail("Probed", "")) };
                    let ran = Observation::Ran(id, vec![Answer::Outcome(outcome)]);
                    self.core.handle(Input::Probes(ran), moment(self.now));
                }
                Command::Stop(_) => {}
            }
        }
        self.open.extend(std::iter::from_fn(|| self.core.next_request(moment(self.now))));
    }

    /// Keeps every deadline until a request is made, or `seconds` have passed. Returns how many did.
    fn wait(&mut self, seconds: f64) -> f64 {
        let (start, open) = (self.now, self.open.len());
        let end = start + Duration::from_secs_f64(seconds);
        while self.now < end && self.open.len() == open {
            self.now = self.core.next_deadline().map_or(end, |deadline| deadline.min(end));
            self.ask();
        }
        (self.now - start).as_secs_f64()
    }

    fn reply(&mut self, reply: Reply) {
        self.open.pop_front().unwrap();
        self.tell(Input::Reply(reply));
    }

    /// Says yes to every request until there is none, and names them.
    fn grant(&mut self) -> Vec<&'static str> {
        std::iter::from_fn(|| self.grant_one()).collect()
    }

    fn grant_one(&mut self) -> Option<&'static str> {
        let (name, reply) = match self.open.front()?.clone() {
            Request::ReadNode => ("read", Reply::Node(Ok(Arc::new(self.node.clone())))),
            Request::WriteNode { write, .. } => match &write.change {
                Change::Taints(write) => ("taints", Reply::Node(Ok(self.edit(|node| write.apply(node))))),
                Change::Conditions(write) => {
                    ("conditions", Reply::Node(Ok(self.edit(|node| write.apply(node)))))
                }
            },
            Request::ReadRule(query) => ("rule", Reply::Rule(query, Ok(Box::new(self.rule.clone())))),
            Request::ListSlots => ("list", Reply::Slots(Ok(Vec::new()))),
            Request::CreateSlot { .. } => ("create", Reply::Slots(Ok(vec![lease("n")]))),
            Request::DeleteSlot(_) => ("delete", Reply::Slots(Ok(Vec::new()))),
        };
        self.reply(reply);
        Some(name)
    }

    /// Without the routine ones.
    fn reports(&mut self) -> Vec<String> {
        let name = |report| match report {
            Report::Evaluated | Report::Probe(_) | Report::NotWritten(_) | Report::Overtaken(_) => None,
            Report::Written { write, .. } => {
                matches!(write.change, Change::Taints(_)).then(|| "taints written".into())
            }
            Report::Failed(work, _) => Some(format!("cannot {work}")),
            Report::Recovered(work) => Some(format!("can {work}")),
            other => Some(format!("{other:?}")),
        };
        std::iter::from_fn(|| self.core.next_report()).filter_map(name).collect()
    }
}

const NOTHING: [&str; 0] = [];
