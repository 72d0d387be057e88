//! Histories of a journal whose lines say which component has failed, and which is well again.
//!
//! A real core reads it while the agent is killed, its probe edited, the journal vacuumed and failures acknowledged.
//! The condition must fail for exactly the components that still have a line against them, and name each.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use agent_core::{
    Change, Config, Core, Input, Reply, Request,
    logs::{Line, Progress, Reading, Scanner},
    probes::{Command, Observation, ProbeId},
};
use fastrand::Rng;
use probe_config::{Probe, ProbeSet};
use rules::{
    Boot, Mode, Moment, NodeView, Status,
    annotations::{AgentRecord, Annotations},
    bookmark::Acknowledgement,
    client::Event,
};
use serde_json::json;

use super::settings::CONDITION;
use crate::world::{Coverage, wall};

pub const INTERESTING: [&str; 6] = [
    "one component cleared while another fails",
    "the last failing component cleared",
    "a line shown that the log no longer has",
    "a cleared line read again with no clearedBy",
    "a component's line found by a new pattern",
    "a line that an acknowledgement has dealt with",
];
const COMPONENTS: [&str; 3] = ["X", "Y", "Z"];
const DISTURBANCES: usize = 24;
/// Long enough for a bookmark's longest pause.
const CALM: u64 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Settings {
    count: usize,
    is_reworded: bool,
    matches_worse: bool,
    clears: bool,
}

struct Entry {
    kind: &'static str,
    component: Option<&'static str>,
    text: String,
    time: Duration,
    is_vacuumed: bool,
    /// Nothing has cleared or acknowledged it.
    is_open: bool,
}

struct World {
    now: Duration,
    settings: Settings,
    /// An entry's position is its index plus one.
    journal: Vec<Entry>,
    node: NodeView,
    core: Option<Core>,
    reader: Option<(ProbeId, Scanner)>,
    acknowledged_at: Duration,
    /// Whether the lines have amounted to a failure since it was last calm.
    has_failed: bool,
    coverage: Coverage,
    is_traced: bool,
}

pub fn run(seed: u64, is_traced: bool) -> Coverage {
    let mut rng = Rng::with_seed(seed);
    let count = rng.choice([1, 1, 2]).unwrap();
    let mut world = World {
        now: Duration::from_secs(20),
        settings: Settings { count, is_reworded: false, matches_worse: rng.bool(), clears: true },
        journal: Vec::new(),
        node: NodeView {
            name: "n".into(),
            uid: "n".into(),
            resource_version: "1".into(),
            ..NodeView::default()
        },
        core: None,
        reader: None,
        acknowledged_at: Duration::ZERO,
        has_failed: false,
        coverage: Coverage::new(),
        is_traced,
    };
    world.start();
    for _ in 0..DISTURBANCES {
        world.disturb(&mut rng);
        world.pass(1);
        let verdict = world.core.as_ref().and_then(|core| core.state().verdicts[CONDITION].clone());
        assert!(
            !world.must_fail() || verdict.is_none_or(|it| it.status == Status::False),
            "a fault was missed"
        );
    }
    world.calm_down();
    world.coverage
}

impl World {
    fn disturb(&mut self, rng: &mut Rng) {
        let (choice, component) = (rng.u8(..32), rng.choice(COMPONENTS));
        if self.is_traced {
            println!("{:?} disturbance {choice} of {component:?} with {:?}", self.now, self.settings);
        }
        match choice {
            0..6 => self.write("bad", component),
            6..9 => self.write("worse", component),
            9 => self.write("bad", None),
            10..17 => self.write("well", component),
            17 => self.write("well", None),
            18..22 if self.core.is_some() => (self.core, self.reader) = (None, None),
            18..25 if self.core.is_none() => self.start(),
            22..25 => self.edit(|settings| settings.is_reworded ^= true),
            25..28 => self.acknowledge(),
            _ => {
                self.calm_down();
                match choice {
                    28 => self.journal.iter_mut().for_each(|entry| entry.is_vacuumed = true),
                    29 | 30 if !self.settings.matches_worse => self.add_pattern(),
                    31 if rng.bool() => self.take_cleared_by_away(),
                    _ => {}
                }
            }
        }
        self.has_failed |= self.must_fail();
    }

    fn write(&mut self, kind: &'static str, component: Option<&'static str>) {
        if kind == "well" && self.settings.clears {
            let before = self.failing();
            let cleared =
                self.journal.iter_mut().filter(|it| component.is_none() || it.component == component);
            cleared.for_each(|entry| entry.is_open = false);
            if component.is_some() && before != self.failing() {
                self.coverage.insert(INTERESTING[usize::from(!self.must_fail())]);
            }
        }
        let text = format!("{kind} {} {}.", component.unwrap_or("-"), self.journal.len());
        self.journal.push(Entry { kind, component, text, time: self.now, is_vacuumed: false, is_open: true });
    }

    fn edit(&mut self, edit: impl FnOnce(&mut Settings)) {
        edit(&mut self.settings);
        self.tell(Input::Probes(Observation::Files([self.settings.probe()].into_iter().collect())));
    }

    fn add_pattern(&mut self) {
        let is_quiet = self.counting().next().is_none();
        for entry in self.journal.iter_mut().filter(|entry| entry.kind == "worse" && entry.is_open) {
            let is_dealt_with = is_quiet && entry.time + Duration::from_secs(1) < self.acknowledged_at;
            entry.is_open = !entry.is_vacuumed && !is_dealt_with;
            self.coverage.extend((!entry.is_vacuumed).then_some(INTERESTING[4 + usize::from(is_dealt_with)]));
        }
        self.has_failed = true;
        self.edit(|settings| settings.matches_worse = true);
        self.calm_down();
    }

    fn take_cleared_by_away(&mut self) {
        if self.journal.iter().any(|entry| entry.kind == "bad" && !entry.is_open && !entry.is_vacuumed) {
            self.coverage.insert(INTERESTING[3]);
        }
        self.edit(|settings| (settings.clears, settings.is_reworded) = (false, !settings.is_reworded));
    }

    fn acknowledge(&mut self) {
        let Some((source, failure)) = self.node.standing_failure(CONDITION) else { return };
        let (position, time) = (failure.position, wall(self.now, 0));
        let word = Acknowledgement { boot_id: "boot".into(), source, position, time, reason: String::new() };
        self.journal[..position as usize].iter_mut().for_each(|entry| entry.is_open = false);
        self.acknowledged_at = self.now;
        self.node.annotations.acknowledged = Some([(CONDITION.into(), word)].into());
        let node = self.revise();
        self.tell(Input::Node(Event::Apply("n".into(), node)));
    }

    fn counting(&self) -> impl Iterator<Item = &Entry> {
        let is_matched = |kind| kind == "bad" || (kind == "worse" && self.settings.matches_worse);
        self.journal.iter().filter(move |entry| entry.is_open && is_matched(entry.kind))
    }

    fn must_fail(&self) -> bool {
        self.counting().count() >= self.settings.count
    }

    fn failing(&self) -> BTreeSet<&'static str> {
        self.counting().filter(|_| self.must_fail()).filter_map(|entry| entry.component).collect()
    }

    fn calm_down(&mut self) {
        if self.core.is_none() {
            self.start();
        }
        self.pass(CALM);
        self.has_failed = self.must_fail();
        let shown = &self.node.conditions[CONDITION];
        assert_eq!(
            shown.status,
            if self.has_failed { Status::False } else { Status::True },
            "{}",
            shown.message
        );
        let named = BTreeSet::from_iter(COMPONENTS.into_iter().filter(|name| shown.message.contains(name)));
        assert_eq!(named, self.failing(), "{}", shown.message);
        let line = self.counting().find(|entry| shown.message.starts_with(&entry.text));
        assert_eq!(line.is_some(), self.has_failed, "{}", shown.message);
        self.coverage.extend(line.filter(|entry| entry.is_vacuumed).map(|_| INTERESTING[2]));
    }

    fn moment(&self) -> Moment {
        Moment { wall: wall(self.now, 0), uptime: self.now }
    }

    fn start(&mut self) {
        let config = Config {
            program: "agent".into(),
            node_name: "n".into(),
            mode: Mode::Host,
            boot: Boot { id: "boot".into(), time: wall(Duration::ZERO, 0) },
            heartbeat: Duration::from_secs(300),
            outage: Duration::from_secs(10),
            settle: Duration::ZERO,
            rule_spread: Duration::ZERO,
            observe: false,
            start_error: None,
            seed: 0,
        };
        self.core = Some(Core::new(config, self.moment()));
        self.edit(|_| ());
        self.tell(Input::Rules(Event::InitDone));
        self.tell(Input::Node(Event::InitApply("n".into(), Arc::new(self.node.clone()))));
        self.tell(Input::Node(Event::InitDone));
    }

    /// The reader looks whenever the core is due, and at the end.
    fn pass(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end {
            let due = self.core.as_ref().and_then(Core::next_deadline).filter(|at| *at > self.now);
            self.now = due.unwrap_or(end).min(end);
            let Some((id, scanner)) = &mut self.reader else { continue };
            for (position, entry) in (1..).zip(&self.journal).filter(|(_, entry)| !entry.is_vacuumed) {
                scanner.scan(&Line { position, time: entry.time, text: entry.text.as_bytes() });
            }
            let (found, position) = (std::mem::take(&mut scanner.found), scanner.position());
            let read = Observation::Read(
                *id,
                Reading { found, position, files: None, progress: Progress::CaughtUp },
            );
            self.tell(Input::Probes(read));
        }
    }

    fn tell(&mut self, input: Input) {
        let now = self.moment();
        let Some(core) = &mut self.core else { return };
        core.handle(input, now);
        while let Some(command) = core.next_command(now) {
            if let Command::Start { id, probe, resume } = command {
                let judged = resume.again_after.unwrap_or(resume.position);
                self.reader =
                    Some((id, Scanner::new(probe.log().unwrap(), judged, Box::new(|_| true)).unwrap()));
            }
        }
        while core.next_report().is_some() {}
        if let Some(request) = core.next_request(now) {
            let reply = self.serve(request);
            self.tell(Input::Reply(reply));
        }
    }

    fn serve(&mut self, request: Request) -> Reply {
        let write = match request {
            Request::WriteNode { write, .. } => write,
            Request::ListSlots => return Reply::Slots(Ok(Vec::new())),
            _ => return Reply::Node(Ok(Arc::new(self.node.clone()))),
        };
        let Change::Conditions(write) = &write.change else { unreachable!("there are no rules") };
        let status = write.set.get(CONDITION).map(|condition| condition.status);
        let is_news = status != self.node.conditions.get(CONDITION).map(|condition| condition.status);
        assert!(!is_news || status != Some(Status::False) || self.has_failed, "it fails for nothing");
        let stored = write.record.changes().remove(&AgentRecord::key()).flatten().unwrap();
        if self.is_traced {
            println!("{:?} the Node shows {status:?} and {stored}", self.now);
        }
        self.node.conditions.extend(write.set.clone());
        self.node.annotations.agent =
            Annotations::read(&BTreeMap::from([(AgentRecord::key(), stored)])).agent;
        Reply::Node(Ok(self.revise()))
    }

    fn revise(&mut self) -> Arc<NodeView> {
        self.node.resource_version = (self.node.resource_version.parse::<u64>().unwrap() + 1).to_string();
        Arc::new(self.node.clone())
    }
}

impl Settings {
    /// Parsing would take most of a history's time.
    fn probe(self) -> Arc<Probe> {
        thread_local!(static PARSED: RefCell<BTreeMap<Settings, Arc<Probe>>> = RefCell::default());
        PARSED.with_borrow_mut(|parsed| parsed.entry(self).or_insert_with(|| self.parse().into()).clone())
    }

    fn parse(self) -> Probe {
        let of = |kind: &str| format!(r"^{kind} (?P<component>\w)?");
        let kinds =
            [Some(if self.is_reworded { "ba[d]" } else { "bad" }), self.matches_worse.then_some("worse")];
        let patterns = Vec::from_iter(kinds.into_iter().flatten().map(|kind| json!({"matches": of(kind)})));
        let cleared_by = self.clears.then(|| of("well"));
        let log =
            json!({"from": "journal", "patterns": patterns, "clearedBy": cleared_by, "count": self.count});
        let text = json!({"probes": [{"condition": CONDITION, "log": log}]}).to_string();
        ProbeSet::default().with_file("a".as_ref(), text.as_bytes()).unwrap().into_probes().remove(0)
    }
}
