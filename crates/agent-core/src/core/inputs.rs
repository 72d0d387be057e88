//! What the core makes of each input. Nothing is reported as done before the API server shows that it is.

use std::{sync::Arc, time::Duration};

use rules::{
    AGENT_READY, Action, Moment, NodeView, Target,
    annotations::Annotations,
    client::{Event, Failure, FailureKind},
};

use crate::{
    Change, Input, NodeWrite, Reply, Report, RuleQuery, Work,
    contact::UNNOTICED,
    rule_fetch_jitter,
    writer::{Conflict, Sent},
};

use super::Core;

const OMIT_NEWER_ANNOTATIONS_FOR: Duration = Duration::from_secs(60);

impl Core {
    pub(super) fn take(&mut self, input: Input, now: Moment) {
        let now = now.uptime;
        self.rule_fetch_jitter.note(&input);
        match input {
            Input::Connected { certificate_expiry } => {
                self.state.certificate_expiry = certificate_expiry;
                self.node.take_event(Event::Init);
                self.rules.take_event(Event::Init);
                self.budget.take_event(Event::Init, now);
                self.budget.doubt(now);
            }
            Input::Node(event) => {
                self.note_watch(Work::WatchNode, &event, now);
                if let Event::Failed(failure) = &event {
                    self.contact.lose(failure, &mut self.state, now);
                    self.retries.blame_the_server();
                }
                // After a restore of etcd, the reports that are left from the last boot are others.
                self.state.last_boot.take_if(|_| matches!(event, Event::InitApply(..)));
                self.node.take_event(event);
            }
            Input::Rules(event) => {
                self.note_watch(Work::WatchRules, &event, now);
                let was_at_rest = self.rules.is_current() && !self.schedule.is_outdated;
                let is_edit = rule_fetch_jitter::is_edit(&event);
                self.rules.take_event(event);
                if is_edit && was_at_rest && !self.rules.is_current() {
                    self.rule_fetch_jitter.queue_up(self.schedule.wake_at, now);
                }
            }
            Input::Slots(event) => {
                self.note_watch(Work::WatchSlots, &event, now);
                self.budget.take_event(event, now);
            }
            Input::Probes(observation) => self.probes.handle(observation, now),
            Input::PodProbes(probes) => self.pod_probes = probes,
            Input::Reply(Reply::Node(reply)) => self.take_node_reply(reply, now),
            Input::Reply(Reply::Rule(RuleQuery::Count { name, .. }, reply)) => {
                self.counts.take_reply(
                    &name,
                    reply.map(|rule| *rule),
                    &mut self.rules,
                    &mut self.retries,
                    now,
                );
            }
            Input::Reply(Reply::Rule(query, reply)) => {
                self.rules.take_reply(query, reply.map(|rule| *rule), &mut self.retries, now);
            }
            Input::Reply(Reply::Slots(reply)) => self.budget.take_reply(reply, &mut self.retries, now),
        }
    }

    fn note_watch<K>(&mut self, work: Work, event: &Event<K>, now: Duration) {
        match event {
            Event::InitDone => self.report(Report::Recovered(work)),
            Event::Failed(failure) => {
                if work == Work::WatchNode {
                    self.budget.doubt(now);
                }
                if failure.kind == FailureKind::TimedOut && work != Work::WatchSlots {
                    self.timers.discount(&mut self.state, UNNOTICED);
                }
                self.report(Report::Failed(work, failure.clone()));
            }
            _ => {}
        }
    }

    fn take_node_reply(&mut self, reply: Result<Arc<NodeView>, Failure>, now: Duration) {
        let Some(sent) = self.writer.in_flight.take() else { return };
        match (sent.write.clone(), reply) {
            (Some(write), Ok(after)) => {
                if !self.confirm(&sent, &after, now) {
                    // Asking again at once would get the same answer, for ever.
                    let undone = "the write was accepted but undone, by an admission webhook perhaps";
                    self.fail_write(&write, &sent, &Failure::new(FailureKind::Refused, undone), now);
                }
                self.node.take_reply(after, sent.newest_revision);
            }
            (Some(write), Err(failure)) => self.not_written(&write, sent, &failure, now),
            (None, Ok(node)) => self.take_read(&sent, Some(node), now),
            (None, Err(failure)) if failure.kind == FailureKind::NotFound => self.take_read(&sent, None, now),
            (None, Err(failure)) => {
                self.retries.fail([Work::ReadNode], &failure, now);
                self.retries.blame_the_server();
                self.budget.doubt(now);
                self.node.is_doubtful = true;
                // A 429 may be older than the end of the watch, and must not hide that.
                if self.node.is_watched() || !failure.is_throttled {
                    self.contact.lose(&failure, &mut self.state, now);
                }
            }
        }
    }

    fn take_read(&mut self, sent: &Sent, node: Option<Arc<NodeView>>, now: Duration) {
        self.node.is_doubtful = sent.is_stale;
        self.retries.succeed(&Work::ReadNode);
        self.contact.hear(&mut self.state, now);
        let unconfirmed = self.writer.unconfirmed.take();
        let Some(node) = node else { return self.node.lose(&sent.before.uid) };
        if let Some(unconfirmed) = unconfirmed.filter(|unconfirmed| unconfirmed.before.uid == node.uid) {
            self.confirm(&unconfirmed, &node, now);
        }
        self.node.take_reply(node, sent.newest_revision);
    }

    /// Takes note of the write if `after` shows it.
    fn confirm(&mut self, sent: &Sent, after: &Arc<NodeView>, now: Duration) -> bool {
        let Some(write) = sent.write.as_ref().filter(|write| write.change.has_landed(after)) else {
            return false;
        };
        self.writer.landed();
        for target in &write.targets {
            let is_absent = matches!(target, Target::Taint(taint) if !after.has_taint(taint));
            self.retries.written(target, is_absent);
        }
        if matches!(write.change, Change::Conditions(..)) {
            self.schedule.has_published = true;
            if sent.before.annotations.agent.as_ref().is_some_and(|record| record.mode != self.config.mode) {
                self.budget.change_hands(now);
            }
            // A second heartbeat within the same second changes nothing, and so voids no guard.
            let [was, is] =
                [&sent.before, after].map(|n| (&n.annotations.agent, n.conditions.get(AGENT_READY)));
            if was != is {
                self.budget.heartbeat_landed();
            }
        }
        self.report(Report::Written {
            write: write.clone(),
            before: sent.before.clone(),
            after: after.clone(),
            took: now.saturating_sub(sent.at),
        });
        let contested = self.competitors.written(&write.targets, after, self.rules.rules(), &self.state, now);
        self.retries.reports.extend(contested);
        true
    }

    fn not_written(&mut self, write: &Arc<NodeWrite>, sent: Sent, failure: &Failure, now: Duration) {
        if let Some(conflict) = self.writer.conflict(failure, &sent.before, now) {
            self.report(Report::Overtaken(write.clone()));
            // Usually the watch has already brought the revision that got in first.
            self.node.is_doubtful |= self.node.newest() == sent.newest_revision;
            match conflict {
                Conflict::Race => return,
                Conflict::Narrows => return self.report(Report::Conflicting),
                Conflict::Fails => {}
            }
        }
        if self.omit_newer_annotations(write, &sent, failure, now) {
            return;
        }
        self.fail_write(write, &sent, failure, now);
        if failure.is_inconclusive() {
            self.node.is_doubtful = true;
            self.contact.lose(failure, &mut self.state, now);
            self.budget.doubt(now);
            self.writer.unconfirmed = Some(sent);
        }
    }

    /// The fence of an older chart refuses a whole write for one annotation that it does not know. If that may be
    /// why this write failed, the next goes without such annotations, and at once.
    fn omit_newer_annotations(
        &mut self,
        write: &Arc<NodeWrite>,
        sent: &Sent,
        failure: &Failure,
        now: Duration,
    ) -> bool {
        let is_refused = matches!(failure.kind, FailureKind::Forbidden | FailureKind::Refused);
        if !is_refused || now < self.state.omits_newer_annotations_until {
            return false;
        }
        let mut keys = write.change.annotations(&sent.before).into_keys();
        let Some(key) = keys.find(|key| !Annotations::is_within_every_fence(key)) else { return false };
        self.state.omits_newer_annotations_until = now + OMIT_NEWER_ANNOTATIONS_FOR;
        self.report(Report::AnnotationRefused(key, failure.clone()));
        self.report(Report::NotWritten(write.clone()));
        true
    }

    fn fail_write(&mut self, write: &Arc<NodeWrite>, sent: &Sent, failure: &Failure, now: Duration) {
        let retry_at = self.retries.fail(write.targets.iter().cloned().map(Work::Write), failure, now);
        if let Change::Taints(write) = &write.change {
            let holds = write.decisions.iter().filter(|decision| decision.action == Action::Hold);
            holds.for_each(|hold| self.retries.note_hold(&hold.taint));
        }
        if failure.retry_after.is_some() || failure.is_throttled {
            self.writer.paused_until = retry_at;
        }
        // If the new boot cannot be recorded either, the fault was not the holds'. They go first again.
        if matches!(write.change, Change::Conditions(..)) && sent.before.predates(&self.state.boot) {
            self.retries.hasten_taints(now);
        }
        self.report(Report::NotWritten(write.clone()));
    }
}
