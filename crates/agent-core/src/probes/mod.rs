//! Every choice about probes: which run and when, what their results add up to, and what the Node must remember.
//!
//! ```text
//! files, answers, lines ─► Probes::handle
//!                          Probes::next_command  ─► the host runs a check, or reads a log
//!                          Probes::next_report   ─► journal, Events, metrics
//!                          Probes::next_deadline ─► the driver sleeps until then
//! ```
//!
//! A [`crate::Core`] has one. `check` and `wait`, which have no cluster, drive one by itself.

mod counter;
mod events;
mod faults;
mod log;
mod messages;
mod once;
mod order;
mod outcome;
mod reader_health;
mod record;
mod restarts;
mod review;
pub(crate) mod room;
mod running;
mod samples;
mod schedule;
mod selection;
mod thresholds;
mod totals;
mod update;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use probe_config::Probe;
use rules::{
    AgentState, Boot, NodeView, Verdict, Verdicts,
    bookmark::{Bookmark, Bookmarks},
    test_record::TestRecords,
};

pub use self::{
    faults::Fault,
    messages::{Answer, Command, Notice, Observation, ProbeId, ProbeReport, Unit},
    once::CUT_SHORT,
    order::waiting_for,
    outcome::{MAX_MESSAGE_BYTES, Outcome, Problem, result_name, verdict},
    reader_health::BLIND_AFTER,
    samples::{Count, Device, DeviceState, Devices, Sample, Tracking},
    totals::Problems,
    update::Update,
};
use self::{once::Test, order::Waiting, running::Running};
pub(crate) use self::{review::Sight, selection::bookmarks_to_pass_on};

#[derive(Default)]
pub struct Probes {
    boot: Boot,
    /// `None` until the files have been read.
    files: Option<Vec<Arc<Probe>>>,
    config_error: Option<String>,
    /// A file is broken, and nothing is known of its probes.
    lacks_probes: bool,
    /// What an earlier agent wrote in this boot, and may be one of those probes' conditions.
    left_alone: BTreeSet<String>,
    /// As last seen. It is kept while the Node is deleted.
    node: Option<Arc<NodeView>>,
    running: BTreeMap<ProbeId, Running>,
    /// By name.
    waiting: BTreeMap<String, Waiting>,
    /// Something that an `after` may name has changed.
    is_order_outdated: bool,
    met_by_others: Option<BTreeMap<String, bool>>,
    /// By condition.
    tests: BTreeMap<String, Test>,
    /// As of the last review.
    test_records: Option<TestRecords>,
    last_id: u64,
    /// The bookmarks of probes that are in the files, but do not select the node just now.
    set_aside: Bookmarks,
    deadlines: BTreeSet<(Duration, ProbeId)>,
    deadline_of: BTreeMap<ProbeId, Duration>,
    /// What [`Self::publish`] has yet to pass on: these probes, or the whole set.
    touched: BTreeSet<ProbeId>,
    is_set_changed: bool,
    /// The bytes that each bookmark may take on the Node.
    share: usize,
    out: Outbox,
}

#[derive(Default)]
struct Outbox {
    commands: VecDeque<Command>,
    reports: VecDeque<ProbeReport>,
}

impl Probes {
    pub fn new(boot: Boot) -> Self {
        Self { boot, ..Self::default() }
    }

    pub fn handle(&mut self, observation: Observation, now: Duration) {
        match observation {
            Observation::Files(loaded) => self.take_files(loaded, now),
            Observation::Ran(id, mut answers) => {
                self.is_set_changed |=
                    self.tests.values_mut().any(|test| test.take_answers(id, &mut answers));
                self.with(id, now, |it, out| it.finish_run(answers, out, now));
            }
            Observation::Changed(id) => self.with(id, now, |it, _| it.run_early(now)),
            Observation::Read(id, reading) => self.with(id, now, |it, _| it.take_reading(reading, now)),
        }
    }

    /// Call it until it returns `None`, after any observation and at the deadline.
    pub fn next_command(&mut self, now: Duration) -> Option<Command> {
        self.start_waiting(now);
        while let Some(&(_, id)) = self.deadlines.first().filter(|(at, _)| *at <= now) {
            self.with(id, now, |running, out| running.act(out, now));
            self.start_waiting(now);
        }
        self.out.commands.pop_front()
    }

    pub fn next_report(&mut self) -> Option<ProbeReport> {
        self.out.reports.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|(at, _)| *at)
    }

    /// What is wrong with the first broken file, and how many more there are.
    pub fn config_error(&self) -> Option<&str> {
        self.config_error.as_deref()
    }

    /// An entry for each probe that applies to this node and has a condition. `None` until its first verdict.
    pub fn verdicts(&self) -> Verdicts {
        let idle = self.not_running().map(|(probe, verdict)| (probe.name.clone(), verdict.clone()));
        self.conditions().map(|running| (running.name.clone(), running.verdict())).chain(idle).collect()
    }

    pub(crate) fn files(&self) -> &[Arc<Probe>] {
        self.files.as_deref().unwrap_or_default()
    }

    pub(crate) fn publish_all_again(&mut self) {
        self.is_set_changed = true;
    }

    /// The agent did not run for the time that was `frozen`.
    pub(crate) fn thaw(&mut self, frozen: Duration, now: Duration) {
        self.with_each(now, |running, _| running.thaw(frozen, now));
    }

    /// Brings `state` up to date. Returns whether that may change what the agent does, which most new messages do not.
    pub(crate) fn publish(&mut self, state: &mut AgentState, now: Duration) -> bool {
        let mut is_news = std::mem::take(&mut self.is_set_changed);
        if is_news {
            state.set_verdicts(self.verdicts());
            let with_record = self.conditions().filter(|running| !running.sources.is_empty()).count();
            self.share = room::share(state.verdicts.keys(), with_record + self.set_aside.len());
            let shrunk = |(key, it): (&String, &Bookmark)| {
                Some((key.clone(), room::shrink(key, it.clone(), self.share)?))
            };
            state.bookmarks = self.set_aside.iter().filter_map(shrunk).collect();
            state.tests.clone_from(&self.test_records);
            state.due_tests =
                self.tests.iter().filter(|(_, it)| it.is_due).map(|(name, _)| name.clone()).collect();
            state.left_alone.clone_from(&self.left_alone);
            state.stale_verdicts.clone_from(&self.left_alone);
            self.touched.extend(self.running.keys());
        }
        let touched = std::mem::take(&mut self.touched);
        for running in
            touched.iter().filter_map(|id| self.running.get(id)).filter(|it| !it.probe.makes_events)
        {
            let (name, verdict) = (&running.name, running.verdict());
            let status = verdict.as_ref().map(|verdict| verdict.status);
            // Once the Node is behind, a write is planned, and will take whichever message is the latest then.
            let shown = self.node.as_ref().and_then(|node| node.conditions.get(name));
            let is_shown = |it: &Verdict| {
                shown.is_some_and(|shown| (&shown.reason, &shown.message) == (&it.reason, &it.message))
            };
            let is_behind = !running.thresholds.is_passing() && !verdict.as_ref().is_some_and(is_shown);
            let last = state.verdicts.insert(name.clone(), verdict).flatten();
            is_news |= last.as_ref().map(|last| last.status) != status
                || (is_behind && last.as_ref().is_some_and(is_shown));
            is_news |= match running.is_stale() {
                true => state.stale_verdicts.insert(name.clone()),
                false => state.stale_verdicts.remove(name),
            };
            let bookmark = running.record.bookmark(now).and_then(|it| room::shrink(name, it, self.share));
            is_news |= Bookmark::differ(state.bookmarks.remove(name).as_ref(), bookmark.as_ref());
            state.bookmarks.extend(bookmark.map(|bookmark| (name.clone(), bookmark)));
        }
        is_news
    }

    fn conditions(&self) -> impl Iterator<Item = &Running> {
        self.running.values().filter(|running| !running.probe.makes_events)
    }

    /// The tests and the waiting probes that have a condition on this node.
    fn not_running(&self) -> impl Iterator<Item = (&Arc<Probe>, &Option<Verdict>)> {
        let tests = self.tests.values().filter_map(|test| Some((test.probe.as_ref()?, &test.verdict)));
        let waiting = self.waiting.values().map(|waiting| (&waiting.probe, &waiting.verdict));
        waiting.filter(|(probe, _)| !probe.makes_events).chain(tests)
    }

    /// Every change of a probe goes through here, which keeps its deadline. One that has stopped is left alone.
    fn with(&mut self, id: ProbeId, now: Duration, change: impl FnOnce(&mut Running, &mut Outbox)) {
        self.deadline_of.remove(&id).into_iter().for_each(|at| _ = self.deadlines.remove(&(at, id)));
        let Some(running) = self.running.get_mut(&id) else { return };
        self.node.iter().for_each(|node| running.record.observe(node));
        let passed = running.thresholds.settled.as_ref().map(Result::is_ok);
        change(running, &mut self.out);
        running.review(&mut self.out, now);
        if running.thresholds.settled.as_ref().map(Result::is_ok) != passed {
            self.is_order_outdated = true;
        }
        if let Some(bookmark) = running.record.log().and_then(|log| log.renumbered(now)) {
            return self.restart(id, bookmark, now);
        }
        self.touched.insert(id);
        // The driver takes a deadline that it has missed by seconds for a freeze.
        if let Some(at) = running.deadline(now).map(|at| at.max(now)) {
            self.deadlines.insert((at, id));
            self.deadline_of.insert(id, at);
        }
    }

    fn with_each(&mut self, now: Duration, mut change: impl FnMut(&mut Running, &mut Outbox)) {
        for id in Vec::from_iter(self.running.keys().copied()) {
            self.with(id, now, &mut change);
        }
    }
}
