//! What happens in a history, and what must hold whenever it has been calm for a while.

use std::time::Duration;

use agent_core::probes::BLIND_AFTER;
use fastrand::Rng;
use rules::{NodeView, Status, bookmark::Acknowledgement};

use super::{
    agent::World,
    folder::Folder,
    settings::{CLEARS, CONDITION, FAULTS, HARMLESS, IGNORE_FIRST, Settings, Source},
};
use crate::{
    scenario::{millis, one_in},
    world::{Coverage, wall},
};

const DISTURBANCES: usize = 24;
/// Long enough for a bookmark's longest pause, and for a probe that has been damped.
const CALM: Duration = Duration::from_secs(45);
const FIRST_READING: Duration = Duration::from_secs(120);

pub fn run(seed: u64, is_traced: bool) -> Coverage {
    let mut rng = Rng::with_seed(seed);
    let (settings, mut folder) = (Settings::random(&mut rng), Folder::default());
    folder.has_birth_times = rng.bool();
    for number in (0..rng.u8(..3)).rev() {
        folder.append(number, &format!("a 9{number}9.\n"), wall(Duration::ZERO, -100 - i64::from(number)));
    }
    if one_in(&mut rng, 8) {
        folder.copy_to(1, wall(Duration::from_secs(10), 0));
    }
    let labels = [("pool".into(), "x".into())].into();
    let mut world = World {
        now: Duration::from_secs(20),
        node: NodeView {
            name: "n".into(),
            uid: "n".into(),
            resource_version: "1".into(),
            labels,
            ..NodeView::default()
        },
        journal: Default::default(),
        service: Default::default(),
        truth: Default::default(),
        agent: None,
        is_hung: false,
        was_frozen: false,
        company_hangs: false,
        may_be_blind_until: Duration::ZERO,
        changes: 0,
        coverage: Coverage::new(),
        rng,
        settings,
        folder,
        is_traced,
    };
    world.trace(|| format!("{:?}, birth times: {}", world.settings, world.folder.has_birth_times));
    world.trace(|| format!("folder {}", world.folder));
    world.note_absence();
    world.start();
    world.pass(Duration::from_secs(15));
    for _ in 0..DISTURBANCES {
        let longest = world.rng.choice([1, 50, 1000, 15_000]).unwrap();
        let pause = millis(&mut world.rng, 1..longest + 1);
        world.pass(pause);
        world.disturb();
        world.note_absence();
    }
    world.calm_down();
    world.coverage
}

impl World {
    fn disturb(&mut self) {
        let choice = self.rng.u8(..40);
        self.trace(|| format!("disturbance {choice}"));
        match (choice, self.settings.source) {
            (0..2, _) => self.calm_down(),
            (2..6, _) if self.agent.is_some() => self.kill(),
            (2..9, _) if self.agent.is_none() => self.start(),
            (6, _) => self.freeze(),
            (7..9, _) => self.relabel(),
            (9..11, _) => self.edit(),
            (11..14, _) => self.acknowledge(),
            (14..24, Source::Restarts) => self.service.break_down(self.now),
            (_, Source::Restarts) => self.mend(),
            (14, _) => self.hang(),
            (15, _) if one_in(&mut self.rng, 8) => self.flap(),
            (15, _) => self.company_hangs = self.settings.has_company && !self.company_hangs,
            (16..23, Source::File) => self.rotate(choice - 16),
            (16..19, _) => self.flush(),
            (19..22, _) => self.interrupt_reader(),
            (22, _) => self.journal.entries.clear(),
            _ => {
                for _ in 0..self.rng.choice([1, 1, 1, 3]).unwrap() {
                    let kind = self
                        .rng
                        .choice([FAULTS[0], FAULTS[0], FAULTS[1], FAULTS[2], HARMLESS, CLEARS])
                        .unwrap();
                    self.write(0, kind);
                }
            }
        }
        self.trace(|| format!("folder {}", self.folder));
        self.wake_reader();
    }

    fn write(&mut self, file: u8, kind: char) {
        let line = self.truth.write(kind, self.now);
        self.trace(|| format!("writes {line} to file {file}"));
        match self.settings.source {
            Source::File => self.folder.append(file, &(line + "\n"), wall(self.now, 0)),
            _ => self.journal.entries.push((self.now.as_micros() as u64, line)),
        }
        if self.settings.ignores_first && self.now < IGNORE_FIRST && self.settings.matches(kind) {
            self.coverage.insert("a line ignored in the boot's start");
        }
    }

    fn rotate(&mut self, way: u8) {
        let now = wall(self.now, 0);
        if self.folder.get(0).is_none() {
            return self.folder.create(0, String::new(), now);
        }
        match way {
            0..3 => {
                self.folder.rename();
                if way > 0 {
                    self.folder.append(0, "", now);
                }
                if self.rng.bool() {
                    self.write_late();
                }
            }
            3 | 4 => {
                if way == 3 || self.rng.bool() {
                    self.folder.shift();
                }
                self.folder.copy_to(1, now);
                if way == 3 {
                    self.folder.truncate(now);
                }
            }
            5 => self.folder.copy_to(0, now),
            _ => self.destroy(),
        }
    }

    /// The writer has yet to hear of the rotation.
    fn write_late(&mut self) {
        self.note_absence();
        self.wake_reader();
        let delay = millis(&mut self.rng, 1..2000);
        self.pass(delay);
        self.write(1, FAULTS[0]);
        self.coverage.insert("a late line in a rotated file");
    }

    fn destroy(&mut self) {
        let text = self.folder.get(0).unwrap().text.clone();
        let lines = || self.truth.lines.iter().filter(|line| text.contains(&format!("\n{}\n", line.text)));
        // A file that nobody had read, or of which a copy is left, can lose lines without a trace.
        let stored = self.node.bookmark(CONDITION).map_or(0, |bookmark| bookmark.position);
        let was_known = lines().any(|line| line.read.is_some_and(|(position, _)| position <= stored));
        let has_no_copy = lines()
            .all(|line| self.folder.files.iter().filter(|file| file.text.contains(&line.text)).count() == 1);
        let has_unread = lines().any(|line| line.read.is_none());
        self.truth.owes_a_loss |= was_known && has_no_copy && has_unread;
        self.folder.truncate(wall(self.now, 0));
    }

    fn flush(&mut self) {
        self.journal.flushes += 1;
        self.coverage.insert("a flush");
    }

    fn note_absence(&mut self) {
        let is_absent = self.settings.source == Source::File && self.folder.get(0).is_none();
        let until = self.may_be_blind_until;
        self.may_be_blind_until = match (is_absent || self.is_hung, until == Duration::MAX) {
            (true, _) => Duration::MAX,
            (false, true) => self.now + CALM,
            (false, false) => until,
        };
    }

    fn hang(&mut self) {
        self.is_hung ^= true;
        self.note_absence();
        if self.is_hung && self.rng.bool() && self.reader().is_some() {
            self.pass(Duration::from_secs(1));
            let has_read = self.reader().is_some_and(|reader| reader.caught_up_at.is_some());
            self.pass(if has_read { BLIND_AFTER } else { FIRST_READING } + Duration::from_secs(3));
            assert_ne!(self.status(), Some(Status::True), "it passes while it cannot see");
            self.coverage.insert("a hung log");
        }
    }

    fn flap(&mut self) {
        let before = self.changes;
        for kind in [FAULTS[0], CLEARS].repeat(20) {
            self.write(0, kind);
            let now = self.now;
            self.reader().into_iter().for_each(|reader| reader.next_look = now);
            self.pass(Duration::from_millis(100));
        }
        assert!(self.changes - before <= 14, "the condition has changed {} times", self.changes - before);
        self.coverage.insert("a flapping log");
    }

    fn mend(&mut self) {
        // systemd tells only of the last start, so somebody must have been looking.
        self.calm_down();
        if self.service.mend(self.now) {
            self.coverage.insert("a unit mended by hand");
            self.calm_down();
        }
    }

    fn freeze(&mut self) {
        let time = millis(&mut self.rng, 15_000..90_000);
        (self.now, self.was_frozen) = (self.now + time, true);
        self.reader()
            .into_iter()
            .flat_map(|reader| &mut reader.caught_up_at)
            .for_each(|at| *at += time + CALM / 4);
        self.may_be_blind_until = self.may_be_blind_until.saturating_add(time);
        self.drive();
    }

    fn relabel(&mut self) {
        let pool = if self.node.labels["pool"] == "x" { "y" } else { "x" };
        self.edit_node(|node| _ = node.labels.insert("pool".into(), pool.into()));
        if pool == "x" && self.truth.must_fail(&self.settings, self.now) {
            self.coverage.insert("a failure that outlasted a change of labels");
        }
    }

    fn edit(&mut self) {
        let old = self.settings.clone();
        match self.rng.u8(..4) {
            0 => self.settings.failure_threshold = 4 - old.failure_threshold,
            1 => self.settings.is_reworded ^= true,
            _ => self.settings.patterns = self.rng.usize(1..=3),
        }
        self.trace(|| format!("{:?}", self.settings));
        // The line that the Node shows is judged again by its text. The others are, if the log still has them.
        let shown = self.node.standing_failure(CONDITION).map(|(_, failure)| failure.message.clone());
        let is_the_last = self.truth.counting(&old, self.now).last().map(|line| &line.text) == shown.as_ref();
        let to_show =
            self.agent.iter().filter_map(|it| it.core.state().bookmarks.get(CONDITION)?.failure.as_ref());
        let is_up_to_date = to_show.map(|failure| &failure.message).eq(&shown);
        let is_settled = is_the_last
            && is_up_to_date
            && old.count == 1
            && self.reader().is_some_and(|it| it.caught_up_at.is_some());
        for line in &mut self.truth.lines {
            let is_kept = line.kind != FAULTS[0] || old.is_reworded == self.settings.is_reworded;
            line.is_sure &= self.settings.matches(line.kind)
                && (is_kept || (is_settled && shown == Some(line.text.clone())));
        }
        self.load();
    }

    fn acknowledge(&mut self) {
        let Some((source, failure)) = self.node.standing_failure(CONDITION) else { return };
        if self.settings.source == Source::Restarts {
            return;
        }
        let (position, time) = (failure.position, wall(self.now, 0));
        let word = Acknowledgement { boot_id: "boot".into(), source, position, time, reason: String::new() };
        self.truth.acknowledged = self.truth.acknowledged.max(position);
        self.truth.acknowledged_at = self.now;
        self.edit_node(|node| node.annotations.acknowledged = Some([(CONDITION.into(), word)].into()));
        self.coverage.insert("a failure acknowledged");
    }

    /// Ends all trouble, waits, and checks everything.
    fn calm_down(&mut self) {
        (self.is_hung, self.company_hangs) = (false, false);
        if self.folder.get(0).is_none() {
            self.folder.create(0, String::new(), wall(self.now, 0));
        }
        self.note_absence();
        if self.node.labels["pool"] != "x" {
            self.relabel();
        }
        let was_down = self.agent.is_none();
        if was_down {
            self.start()
        } else {
            self.drive()
        }
        self.pass(CALM);
        match self.settings.source {
            Source::Restarts => self.check_restarts(),
            _ => self.check_lines(was_down),
        }
    }

    fn check_restarts(&mut self) {
        self.service.show(self.now);
        // The latest may have come since the last look.
        match self.service.counted {
            counted if counted > self.settings.count => assert_eq!(self.status(), Some(Status::False)),
            counted if counted < self.settings.count => assert_eq!(self.status(), Some(Status::True)),
            _ => {}
        }
    }

    fn check_lines(&mut self, was_down: bool) {
        let (settings, truth, now) = (&self.settings, &self.truth, self.now);
        let is_in_the_log = |text: &str| {
            self.folder.copies_of(&format!("\n{text}\n")) > 0
                || self.journal.entries.iter().any(|(_, it)| it == text)
        };
        let stored = self.node.bookmark(CONDITION).unwrap().position;
        for line in &truth.lines {
            let is_missed = line.read.is_none() && !line.may_be_lost && is_in_the_log(&line.text);
            assert!(!is_missed, "{} was missed", line.text);
            let is_ignored = settings.source == Source::File && settings.ignores_first && line.is_sure;
            if let Some((position, _)) = line.read.filter(|(_, time)| is_ignored && *time < IGNORE_FIRST) {
                assert!(position <= stored, "the next agent would read {} again, as a later line", line.text);
            }
        }
        assert!(!truth.owes_a_loss, "lines were lost in silence");
        match self.status().unwrap() {
            // The end of a window is noticed by the next run.
            Status::False => assert!(truth.may_fail(settings, now - CALM / 3), "it fails for nothing"),
            Status::True => assert!(!truth.must_fail(settings, now), "a fault was missed"),
            Status::Unknown => panic!("it cannot tell, though it can see"),
        }
        let is_gone = truth.counting(settings, now).last().is_some_and(|line| !is_in_the_log(&line.text));
        let seen = [
            (true, "a failure"),
            (settings.count > 1, "a failure of several lines"),
            (was_down, "a failure that outlasted an agent"),
            (is_gone, "a failure that outlasted its log"),
        ];
        let fails = self.status() == Some(Status::False);
        self.coverage.extend(seen.into_iter().filter(|(was, _)| fails && *was).map(|(_, event)| event));
    }
}
