//! One probe in the agent: its task, and what outlasts the task.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use probe_config::Probe;
use rules::bookmark::{Bookmark, FileMark};
use rules::{Boot, NodeView, Status, Verdict};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::runner::Runner;
use super::tracker::Tracker;
use crate::probes::host::cluster::Cluster;
use crate::probes::host::context::Shared;
use crate::probes::host::history::{History, Inheritance};
use crate::probes::host::worker::{Task, lock};
use crate::probes::outcome::{MAX_MESSAGE_BYTES, Outcome, Problem};

pub struct Running {
    pub probe: Arc<Probe>,
    pub tracker: Arc<Mutex<Tracker>>,
    pub history: Arc<Mutex<History>>,
    /// How often its condition has begun to fail, by reason.
    pub failures: Arc<Mutex<BTreeMap<String, u64>>>,
    /// Whether no agent can have made Events of what happened before this probe started.
    pub is_first_in_boot: bool,
    /// `None` while it waits for the cluster.
    pub task: Option<Task>,
    wake: Arc<Notify>,
    /// Whether it has been told what the Node showed.
    resumed: bool,
}

impl Running {
    /// An edited probe carries on from the verdict of its `predecessor`, which the Node may not show yet.
    pub fn new(probe: Arc<Probe>, predecessor: Option<Self>) -> Self {
        let failures = probe.fail_reasons().into_iter().map(|reason| (reason.to_owned(), 0)).collect();
        let mut running = Self {
            tracker: Arc::new(Mutex::new(Tracker::new(probe.clone()))),
            probe,
            history: Arc::default(),
            failures: Arc::new(Mutex::new(failures)),
            is_first_in_boot: false,
            task: None,
            wake: Arc::default(),
            resumed: false,
        };
        if let Some(old) = predecessor.filter(|old| old.resumed)
            && let Some((status, _)) = lock(&old.tracker).status_and_reason()
        {
            running.resume(Some(status), lock(&old.history).inheritance.clone());
        }
        running
    }

    /// Takes in what the Node has on record. Its task may have to be started again afterwards.
    pub fn observe(&mut self, node: &NodeView, boot: &Boot) {
        let is_this_boots = node.annotations.agent.as_ref().is_some_and(|record| record.boot_id == boot.id);
        let Some(condition) = self.probe.condition().map(str::to_owned) else {
            self.is_first_in_boot |= !std::mem::replace(&mut self.resumed, true) && !is_this_boots;
            return;
        };
        let acknowledged = node.annotations.acknowledged.as_ref().and_then(|all| all.get(&condition));
        let acknowledged = acknowledged.filter(|it| it.boot_id == boot.id);
        if !self.resumed {
            let inheritance = match node.bookmark(&condition).cloned() {
                bookmark if is_this_boots => Inheritance { bookmark, last_boots_file: None },
                bookmark => Inheritance { bookmark: None, last_boots_file: bookmark.and_then(|it| it.file) },
            };
            let read = lock(&self.history).file;
            let is_misread = |old: FileMark| read.is_none_or(|it| it.inode == old.inode && it.start == 0);
            let is_news = inheritance.bookmark.is_some()
                || inheritance.last_boots_file.is_some_and(is_misread)
                || acknowledged.is_some();
            if is_news && self.probe.check.counts_occurrences() {
                // What it has concluded so far was for want of this.
                *self = Self::new(self.probe.clone(), None);
            }
            self.resume(node.published(&condition, boot), inheritance);
        }
        let mut history = lock(&self.history);
        if acknowledged.is_some() && history.acknowledged.as_ref() != acknowledged {
            history.acknowledged = acknowledged.cloned();
            self.wake.notify_one();
        }
    }

    fn resume(&mut self, earlier: Option<Status>, inheritance: Inheritance) {
        self.resumed = true;
        if self.task.is_none() && self.probe.check.counts_occurrences() {
            lock(&self.history).inheritance = inheritance;
        }
        let Some(status) = earlier else { return };
        let mut tracker = lock(&self.tracker);
        let pause = tracker.pause();
        tracker.resume(status, Instant::now());
        if tracker.pause() < pause && self.task.is_some() {
            self.wake.notify_one();
        }
    }

    pub fn bookmark(&self) -> Option<Bookmark> {
        lock(&self.history).inheritance.bookmark.clone()
    }

    /// Calls `record` after each run, and on `changed` when the agent's loop has something new to see.
    pub fn start(
        &mut self,
        shared: &Arc<Shared>,
        cluster: Option<&Cluster>,
        changed: Arc<Notify>,
        record: impl Fn(&Outcome, std::time::Duration) + Send + Sync + 'static,
    ) {
        let runner = Runner::in_agent(self.probe.clone(), shared, self.wake.clone(), &self.history, cluster);
        let (probe, tracker) = (self.probe.clone(), self.tracker.clone());
        let (history, failures) = (self.history.clone(), self.failures.clone());
        let mut logged = lock(&tracker).status_and_reason().map(|(status, _)| status);
        let (mut shown, mut was_blind) = (None, false);
        self.task = Some(Task::spawn(async move {
            let repeat = runner.repeat(&tracker, |outcome, took| {
                record(outcome, took);
                let (mut tracker, mut history) = (lock(&tracker), lock(&history));
                if probe.makes_events {
                    count_event(&probe, outcome, &mut history, &mut was_blind);
                } else if let Some(verdict) = tracker.take_change() {
                    changed.notify_one();
                    if tracker.is_failing() {
                        *lock(&failures).entry(verdict.reason.clone()).or_default() += 1;
                    }
                    if logged.replace(verdict.status) != Some(verdict.status) {
                        log_transition(&probe.name, &verdict, tracker.is_passing());
                    }
                }
                let seen = (history.inheritance.bookmark.clone(), history.tally.total);
                if shown.replace(seen) != shown {
                    changed.notify_one();
                }
            });
            match repeat.await {}
        }));
    }
}

/// What is on record was counted when it happened. Having no condition, the probe must say here if it is blind.
fn count_event(probe: &Probe, outcome: &Outcome, history: &mut History, was_blind: &mut bool) {
    if let Err(Problem { certain: true, recorded: false, message, .. }) = outcome {
        history.tally.count(message.clone(), false);
    }
    let unread = history.reading.as_ref().and_then(|reading| reading.as_ref().err());
    let trouble = unread.or(outcome.as_ref().err().filter(|problem| !problem.certain));
    let name = &probe.name;
    match (std::mem::replace(was_blind, trouble.is_some()), trouble) {
        (false, Some(Problem { reason, message, .. })) => {
            let message = rules::text::printable(message, MAX_MESSAGE_BYTES);
            tracing::warn!(reason = &**reason, "cannot look for {name}: {message}");
        }
        (true, None) => tracing::info!("can look for {name} again"),
        _ => {}
    }
}

fn log_transition(condition: &str, Verdict { status, reason, message }: &Verdict, passing: bool) {
    let reason = reason.as_str();
    if passing {
        tracing::info!(condition, reason, "{condition} is {status}: {message}");
    } else {
        tracing::warn!(condition, reason, "{condition} is {status}: {message}");
    }
}
