//! Requests on the Node, one at a time: which write goes next, how it is guarded, and what came of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rules::{
    NodeView, Target,
    client::{Failure, FailureKind},
};

use crate::{Change, NodeWrite, pace::Pace};

/// How often a write may be passed over for more urgent ones, not counting holds.
const PATIENCE: u32 = 3;
/// After this many conflicts in a row, writes are guarded only on what they depend on, for a while.
const CONFLICTS_TO_NARROW: u32 = 3;
const NARROW_FOR: Duration = Duration::from_secs(60);
/// After this many, even that changes too fast, and a conflict is a failure like any other.
const CONFLICTS_TO_FAIL: u32 = 6;

pub struct Sent {
    pub before: Arc<NodeView>,
    /// `None` for a read.
    pub write: Option<Arc<NodeWrite>>,
    pub at: Duration,
    pub newest_revision: u64,
    /// The process was frozen meanwhile, so the reply may be old.
    pub is_stale: bool,
}

impl Sent {
    pub fn writes_conditions(&self) -> bool {
        self.write.as_ref().is_some_and(|write| matches!(write.change, Change::Conditions(_)))
    }
}

#[derive(Default)]
pub struct Writer {
    pub in_flight: Option<Sent>,
    /// A write whose reply was lost. The next read tells whether it landed.
    pub unconfirmed: Option<Sent>,
    /// The server has asked for no request until then. Only a hold is sent all the same.
    pub paused_until: Duration,
    /// What `paused_until` was when the last write was sent.
    pause_passed: Duration,
    pub pace: Pace,
    /// How many of the targets that keep failing to try in one write.
    pub retry_size: usize,
    /// What that becomes if the write in flight lands.
    next_retry_size: Option<usize>,
    passed_over: BTreeMap<Target, u32>,
    conflicts: u32,
    last_conflict: Option<String>,
    narrow_until: Duration,
}

pub enum Conflict {
    /// Plan again at once.
    Race,
    /// The same, and from now on with a narrow guard.
    Narrows,
    Fails,
}

impl Writer {
    /// A write that `goes_first`; or else the most urgent that `may_go`, unless another has waited too long.
    pub fn choose<'a>(
        &self,
        writes: &'a [NodeWrite],
        goes_first: impl Fn(&NodeWrite) -> bool,
        may_go: impl Fn(&NodeWrite) -> bool,
    ) -> Option<&'a NodeWrite> {
        let waited = |write: &NodeWrite| write.targets.iter().filter_map(|t| self.passed_over.get(t)).max();
        let mut allowed = writes.iter().filter(|write| may_go(write));
        let overdue = allowed.clone().filter(|write| waited(write) >= Some(&PATIENCE));
        let overdue = overdue.max_by_key(|write| waited(write));
        writes.iter().find(|write| goes_first(write)).or(overdue).or(allowed.next())
    }

    /// Notes that a write is sent, and for a retry how many targets it has. Most of those may have failed only
    /// because they shared a write with one that is refused, so each retry that lands doubles the size of the next.
    pub fn note_sent(&mut self, retried: Option<usize>) {
        self.pause_passed = self.paused_until;
        self.next_retry_size = retried.map(|targets| targets * 2);
        if retried.is_some() {
            self.retry_size = 1;
        }
    }

    /// Notes that `chosen` goes before the other `writes`.
    pub fn pass_over(&mut self, writes: &[NodeWrite], chosen: &NodeWrite) {
        let chosen = BTreeSet::from_iter(&chosen.targets);
        let others = writes.iter().flat_map(|write| &write.targets).filter(|t| !chosen.contains(t));
        let count =
            |target: &Target| (target.clone(), self.passed_over.get(target).map_or(1, |count| count + 1));
        self.passed_over = others.map(count).collect();
    }

    /// A hold that was sent during a pause may meet a conflict, and then needs a read to go on.
    pub fn may_read(&self, now: Duration) -> bool {
        now >= self.paused_until || self.pause_passed == self.paused_until
    }

    pub fn is_narrow(&self, now: Duration) -> bool {
        now < self.narrow_until
    }

    pub fn landed(&mut self) {
        self.conflicts = 0;
        self.retry_size = self.next_retry_size.take().unwrap_or(self.retry_size);
    }

    /// What to make of `failure`, if it says that the Node is no longer `before`.
    pub fn conflict(&mut self, failure: &Failure, before: &NodeView, now: Duration) -> Option<Conflict> {
        if !matches!(failure.kind, FailureKind::Conflict | FailureKind::NotFound) {
            return None;
        }
        // Two conflicts at one resourceVersion are not a race, and planning again at once would be a busy loop.
        let last = self.last_conflict.replace(before.resource_version.clone());
        if last == self.last_conflict {
            return Some(Conflict::Fails);
        }
        self.conflicts = self.conflicts.saturating_add(1);
        Some(if self.conflicts >= CONFLICTS_TO_NARROW && !self.is_narrow(now) {
            self.narrow_until = now + NARROW_FOR;
            Conflict::Narrows
        } else if self.conflicts >= CONFLICTS_TO_FAIL {
            Conflict::Fails
        } else {
            Conflict::Race
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conflict(writer: &mut Writer, revision: u32, second: u64) -> &'static str {
        let node = NodeView { resource_version: revision.to_string(), ..NodeView::default() };
        match writer.conflict(&Failure::new(FailureKind::Conflict, ""), &node, Duration::from_secs(second)) {
            Some(Conflict::Race) => "race",
            Some(Conflict::Narrows) => "narrows",
            Some(Conflict::Fails) => "fails",
            None => "none",
        }
    }

    #[test]
    fn three_conflicts_narrow_the_guard_for_a_minute_and_six_are_a_failure() {
        let mut writer = Writer::default();
        let answers = [1, 2, 3, 4, 5, 6].map(|revision| conflict(&mut writer, revision, 10));
        assert_eq!(answers, ["race", "race", "narrows", "race", "race", "fails"]);
        assert_eq!([69, 70].map(|second| writer.is_narrow(Duration::from_secs(second))), [true, false]);
        writer.landed();
        assert_eq!([7, 7].map(|revision| conflict(&mut writer, revision, 70)), ["race", "fails"]);
    }

    #[test]
    fn a_write_is_passed_over_three_times_at_most() {
        let write = |name: &str| {
            let empty = rules::TaintWrite {
                taints: vec![],
                ledger: Default::default(),
                decisions: vec![],
                completes: vec![],
            };
            NodeWrite { targets: vec![Target::Condition(name.into())], change: Change::Taints(empty) }
        };
        let (mut writer, writes) = (Writer::default(), [write("urgent"), write("patient")]);
        let is_urgent = [(); 8].map(|()| {
            let chosen = writer.choose(&writes, |_| false, |_| true).unwrap();
            writer.pass_over(&writes, chosen);
            *chosen == writes[0]
        });
        assert_eq!(is_urgent, [true, true, true, false, true, true, true, false]);
    }
}
