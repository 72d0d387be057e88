//! The driver of these histories: one agent with its host, and an API server that stores its Node.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use agent_core::{
    Change, Config, Core, Input, Reply, Report, Request,
    logs::{Found, Progress, Reading, Resume, Scanner, Tail},
    probes::{Answer, BLIND_AFTER, Command, Observation, ProbeId, Problem},
};
use fastrand::Rng;
use rules::{
    Boot, Mode, Moment, NodeView, Status,
    annotations::{AgentRecord, Annotations},
    client::Event,
};

use super::{
    folder::Folder,
    journal::{Follower, Journal},
    settings::{CLEARS, CONDITION, Settings, Source},
    systemd::Service,
    truth::Truth,
};
use crate::world::{Coverage, wall};

const POLL: Duration = Duration::from_secs(10);

pub struct World {
    pub rng: Rng,
    pub now: Duration,
    pub settings: Settings,
    pub folder: Folder,
    pub journal: Journal,
    pub service: Service,
    pub truth: Truth,
    pub node: NodeView,
    pub agent: Option<Agent>,
    pub is_hung: bool,
    pub was_frozen: bool,
    pub company_hangs: bool,
    /// Until when there may be cause for `Unknown`.
    pub may_be_blind_until: Duration,
    pub changes: u32,
    pub coverage: Coverage,
    pub is_traced: bool,
}

pub struct Agent {
    pub core: Core,
    pub reader: Option<Reader>,
    /// When it lists the Node, if it has yet to.
    lists_at: Option<Duration>,
    /// A request on the Node, and when the server gets to it.
    request: Option<(Duration, Request)>,
    run: Option<ProbeId>,
}

pub struct Reader {
    id: ProbeId,
    source: Reads,
    /// What the probe was when it started.
    settings: Settings,
    pub next_look: Duration,
    /// When it last had read all there is, later by the time for which the agent was frozen since.
    pub caught_up_at: Option<Duration>,
    /// It has not been told where the last agent stopped.
    is_provisional: bool,
    /// The Node had no room for its place in the files, and it has yet to look at them.
    is_lost: bool,
}

enum Reads {
    File(Box<Tail>),
    Journal(Box<(Follower, Scanner)>),
}

impl World {
    pub fn moment(&self) -> Moment {
        Moment { wall: wall(self.now, 0), uptime: self.now }
    }

    pub fn trace(&self, line: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{:>8.3} {}", self.now.as_secs_f64(), line());
        }
    }

    pub fn start(&mut self) {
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
            seed: self.rng.u64(..),
        };
        let (core, lists_at) =
            (Core::new(config, self.moment()), self.now + Duration::from_millis(self.rng.u64(..400)));
        self.agent = Some(Agent { core, reader: None, lists_at: Some(lists_at), request: None, run: None });
        self.load();
    }

    /// A request that it has sent lands or does not.
    pub fn kill(&mut self) {
        if let Some((_, request)) =
            self.agent.take().and_then(|agent| agent.request).filter(|_| self.rng.bool())
        {
            self.serve(request);
        }
        self.trace(|| "the agent is killed".into());
        self.folder.held.clear();
        let bookmarks = self.node.annotations.agent.iter().flat_map(|record| &record.bookmarks);
        let own = bookmarks.filter(|(key, _)| key.starts_with(CONDITION));
        let (position, causes) =
            own.map(|(_, it)| (it.position, it.judged_by.clone())).max().unwrap_or_default();
        self.truth.forget_after(position, &self.settings.kinds_judged_by(&causes));
    }

    pub fn load(&mut self) {
        self.tell(Input::Probes(Observation::Files(self.settings.files().probes.iter().cloned().collect())));
    }

    pub fn edit_node(&mut self, edit: impl FnOnce(&mut NodeView)) {
        edit(&mut self.node);
        self.node.resource_version = (self.node.resource_version.parse::<u64>().unwrap() + 1).to_string();
        if self.agent.as_ref().is_some_and(|agent| agent.lists_at.is_none()) {
            self.tell(Input::Node(Event::Apply("n".into(), Arc::new(self.node.clone()))));
        }
    }

    /// As inotify does, unless the file is on a network.
    pub fn wake_reader(&mut self) {
        let at = self.now + Duration::from_millis(self.rng.choice([0, 0, 4, 3000]).unwrap());
        self.reader().into_iter().for_each(|reader| reader.next_look = reader.next_look.min(at));
    }

    pub fn reader(&mut self) -> Option<&mut Reader> {
        self.agent.as_mut()?.reader.as_mut()
    }

    /// One attempt fails, as when journalctl dies.
    pub fn interrupt_reader(&mut self) {
        if self.is_hung || self.reader().is_none() {
            return;
        }
        self.look();
        let now = self.now;
        let Some(reader) = self.reader() else { return };
        reader.next_look = now + Duration::from_millis(250);
        if let Reads::Journal(journal) = &mut reader.source {
            journal.0.restart();
            let progress = Progress::Failed(Problem::unknown("NoJournal", "it died"));
            let read = Observation::Read(
                reader.id,
                Reading { found: Vec::new(), position: 0, files: None, progress },
            );
            self.tell(Input::Probes(read));
        }
    }

    pub fn status(&self) -> Option<Status> {
        self.node.conditions.get(CONDITION).map(|condition| condition.status)
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(agent) = &self.agent {
            let look = agent.reader.as_ref().filter(|_| !self.is_hung).map(|reader| reader.next_look);
            let (request, lists_at) = (agent.request.as_ref().map(|(at, _)| *at), agent.lists_at);
            let next = [look, request, lists_at, agent.core.next_deadline()].into_iter().flatten().min();
            let Some(next) = next.filter(|next| *next <= end) else { break };
            self.now = self.now.max(next);
            match Some(next) {
                next if next == look => self.look(),
                next if next == request => self.answer(),
                next if next == lists_at => self.list(),
                _ => self.drive(),
            }
        }
        self.now = self.now.max(end);
    }

    fn list(&mut self) {
        self.agent.as_mut().unwrap().lists_at = None;
        self.tell(Input::Rules(Event::InitDone));
        self.tell(Input::Node(Event::InitApply("n".into(), Arc::new(self.node.clone()))));
        self.tell(Input::Node(Event::InitDone));
    }

    fn tell(&mut self, input: Input) {
        let now = self.moment();
        self.agent.iter_mut().zip([input]).for_each(|(agent, input)| agent.core.handle(input, now));
        // A real clock moves between two calls.
        self.now += Duration::from_micros(1);
        self.drive();
    }

    pub fn drive(&mut self) {
        let now = self.moment();
        while let Some(command) = self.agent.as_mut().and_then(|agent| agent.core.next_command(now)) {
            self.execute(command);
        }
        let Some(agent) = &mut self.agent else { return };
        if let Some(id) = agent.run.take_if(|_| !self.company_hangs) {
            let answer = match self.settings.source {
                Source::Restarts => Answer::Units(vec![self.service.show(self.now)]),
                _ => Answer::Outcome(Ok("well".into())),
            };
            return self.tell(Input::Probes(Observation::Ran(id, vec![answer])));
        }
        while let Some(request) = agent.core.next_request(now) {
            match request {
                Request::ListSlots => agent.core.handle(Input::Reply(Reply::Slots(Ok(Vec::new()))), now),
                request => {
                    agent.request = Some((self.now + Duration::from_millis(self.rng.u64(1..60)), request));
                    return self.check_request();
                }
            }
        }
        while let Some(report) = agent.core.next_report() {
            assert!(
                !matches!(report, Report::Paused(_)) || self.was_frozen,
                "it saw a freeze where there was none"
            );
        }
        assert!(agent.core.next_deadline().is_none_or(|at| at > self.now), "a busy loop");
        let passes = agent
            .core
            .state()
            .verdicts
            .get(CONDITION)
            .cloned()
            .flatten()
            .is_some_and(|it| it.status == Status::True);
        if let Some(reader) = agent.reader.as_ref().filter(|_| passes) {
            assert!(
                reader.caught_up_at.is_some_and(|at| self.now < at + BLIND_AFTER),
                "a pass has outlasted its evidence"
            );
        }
    }

    fn execute(&mut self, command: Command) {
        let (now, agent) = (self.moment(), self.agent.as_mut().unwrap());
        match command {
            Command::Start { id, probe, .. } if probe.name != CONDITION => {
                let found = vec![Found::Match {
                    pattern: 0,
                    position: 1,
                    time: self.now,
                    text: "x".repeat(512),
                    component: None,
                }];
                let reading = Reading { found, position: 1, files: None, progress: Progress::CaughtUp };
                agent.core.handle(Input::Probes(Observation::Read(id, reading)), now);
            }
            Command::Start { .. } if self.settings.source == Source::Restarts => {}
            Command::Start { id, resume, .. } => {
                let is_provisional = agent.lists_at.is_some() && self.node.annotations.agent.is_some();
                self.trace(|| format!("reads from {resume:?}"));
                let reader = self.reader_from(id, resume, is_provisional);
                self.agent.as_mut().unwrap().reader = Some(reader);
            }
            Command::Run(id) => agent.run = Some(id),
            Command::Stop(id) => {
                agent
                    .reader
                    .take_if(|reader| reader.id == id)
                    .into_iter()
                    .for_each(|_| self.folder.held.clear());
            }
        }
    }

    fn reader_from(&self, id: ProbeId, resume: Resume, is_provisional: bool) -> Reader {
        let log = &self.settings.files().spy;
        let scanner =
            Scanner::new(log, resume.again_after.unwrap_or(resume.position), Box::new(|_| true)).unwrap();
        let is_lost = self.settings.is_crowded && resume.files.is_none() && resume.position > 0;
        let source = match self.settings.source {
            Source::File => Reads::File(Tail::new(log, scanner, resume).into()),
            _ => Reads::Journal((Follower::default(), scanner).into()),
        };
        let (settings, now) = (self.settings.clone(), self.now);
        Reader { id, source, settings, next_look: now, caught_up_at: None, is_provisional, is_lost }
    }

    fn look(&mut self) {
        let (now, reader) = (self.moment(), self.agent.as_mut().unwrap().reader.as_mut().unwrap());
        let mut reading = match &mut reader.source {
            Reads::File(tail) => {
                if std::mem::take(&mut reader.is_lost) {
                    for line in self.truth.lines.iter_mut().filter(|line| line.read.is_none()) {
                        self.truth.owes_a_loss |= self.folder.copies_of(&format!("\n{}\n", line.text)) > 0;
                        line.may_be_lost = true;
                    }
                }
                let listed = self.folder.list();
                let progress = match tail.read(&listed, &self.folder, now).unwrap() {
                    true => Progress::Behind,
                    false if self.folder.get(0).is_some() => Progress::CaughtUp,
                    false => Progress::Absent(Problem::unknown("NotFound", "")),
                };
                self.folder.held =
                    listed.iter().map(|file| file.inode).filter(|inode| tail.follows(*inode)).collect();
                tail.report(progress)
            }
            Reads::Journal(journal) => {
                let (follower, scanner) = &mut **journal;
                follower.read(&self.journal, scanner);
                let (found, position) = (std::mem::take(&mut scanner.found), scanner.position());
                Reading { found, position, files: None, progress: Progress::CaughtUp }
            }
        };
        reader.next_look =
            self.now + if reading.progress == Progress::Behind { Duration::ZERO } else { POLL };
        if reading.progress == Progress::CaughtUp
            || (reader.caught_up_at.is_some() && reading.progress != Progress::Behind)
        {
            reader.caught_up_at = Some(self.now);
        }
        let (id, settings, is_provisional) = (reader.id, reader.settings.clone(), reader.is_provisional);
        self.trace(|| format!("{reading:?}"));
        // The reader has shown every line. The core gets only those that its probe would have found.
        reading.found = Vec::from_iter(reading.found.into_iter().filter_map(|found| {
            let Found::Match { pattern, position, time, text, .. } = &found else {
                self.truth.owes_a_loss &= is_provisional;
                self.coverage.insert("a loss reported");
                return Some(found);
            };
            if !is_provisional
                && self.truth.note_read(text, *position, *time, &settings, self.now)
                && *pattern == 2
            {
                self.coverage.insert("a line found by a new pattern");
            }
            let clears =
                text.starts_with(CLEARS).then_some(Found::Cleared { position: *position, component: None });
            (*pattern < settings.patterns).then_some(found).or(clears)
        }));
        if self.truth.may_fail(&self.settings, self.now) {
            self.truth.failed_at = Some(self.now);
        }
        self.tell(Input::Probes(Observation::Read(id, reading)));
    }

    /// Every change of the condition must be right when it is made, and not only in the end.
    fn check_request(&mut self) {
        let Some((_, Request::WriteNode { write, .. })) = &self.agent.as_ref().unwrap().request else {
            return self.drive();
        };
        let Change::Conditions(write) = &write.change else { unreachable!("there are no rules") };
        let status = write.set.get(CONDITION).map(|condition| condition.status);
        let (settings, truth) = (&self.settings, &self.truth);
        match status.filter(|_| status != self.status() && settings.source != Source::Restarts) {
            // Without the other check's answer, nothing can pass.
            Some(Status::False) if self.company_hangs => {}
            // It may have waited for the request before it.
            Some(Status::False) => {
                let lately = self.now - Duration::from_secs(1);
                assert!(
                    truth.may_fail(settings, lately) || truth.failed_at >= Some(lately),
                    "it fails for nothing"
                )
            }
            Some(Status::True) => {
                assert!(!truth.must_fail(settings, self.now), "it passes in spite of a fault")
            }
            Some(Status::Unknown) => {
                assert!(self.is_hung || self.now < self.may_be_blind_until, "it is blind for nothing")
            }
            None => {}
        }
        self.drive();
    }

    fn answer(&mut self) {
        let (_, request) = self.agent.as_mut().unwrap().request.take().unwrap();
        let reply = self.serve(request);
        self.tell(Input::Reply(reply));
    }

    fn serve(&mut self, request: Request) -> Reply {
        if let Request::WriteNode { before, write, .. } = request {
            if before.resource_version != self.node.resource_version {
                return Reply::Node(Err(rules::client::Failure::new(
                    rules::client::FailureKind::Conflict,
                    "",
                )));
            }
            let Change::Conditions(write) = &write.change else { unreachable!("there are no rules") };
            let stored = write.record.changes().remove(&AgentRecord::key()).flatten().unwrap();
            assert!(stored.len() <= 160 << 10, "the record has {} bytes", stored.len());
            let status = self.status();
            self.node.conditions.retain(|name, _| !write.delete.contains(name));
            self.node.conditions.extend(write.set.clone());
            self.changes += u32::from(status != self.status());
            self.trace(|| format!("the Node shows {:?} and {stored}", self.status()));
            self.node.annotations.agent =
                Annotations::read(&BTreeMap::from([(AgentRecord::key(), stored)])).agent;
            self.node.resource_version = (self.node.resource_version.parse::<u64>().unwrap() + 1).to_string();
        }
        Reply::Node(Ok(Arc::new(self.node.clone())))
    }
}
