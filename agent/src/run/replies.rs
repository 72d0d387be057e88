//! What the loop makes of each reply. Nothing is reported as done before the API server shows that it is.

use plumbing::{Failure, FailureKind};
use rules::{Moment, NodeView, Rule, TaintWrite};
use tracing::info;

use super::{
    calls::{Reply, Write},
    event_loop::Agent,
    journal,
    rule_book::Listing,
};

impl Agent {
    pub(super) fn take_reply(&mut self, reply: Reply) {
        let now = self.now();
        match reply {
            Reply::Written { before, write, after: Ok(after) } => self.written(&before, write, after, now),
            Reply::Written { before, write, after: Err(failure) } => {
                self.not_written(before, write, &failure, now)
            }
            Reply::Read { uid, node: Ok(node) } => self.read(&uid, node, now),
            Reply::Read { node: Err(failure), .. } => self.fail(&failure, now),
            Reply::Fetched(fetched) => self.fetched(fetched, now),
            Reply::LookedUp { id, rule } => self.looked_up(id, rule, now),
            Reply::Tried { rule_uid, slots } => {
                self.budget.take_attempt(rule_uid, slots, self.node.get(), &mut self.state, now.uptime);
            }
            Reply::Audited(slots) => self.budget.take_slots(slots, &mut self.state, now.uptime),
            Reply::Freed(slot, freed) => {
                // If it is still there, the audit that follows a failure finds it again.
                self.state.slots.retain(|kept| *kept != slot);
                match freed {
                    Ok(()) => self.budget.succeed(),
                    Err(failure) => self.budget.fail(&failure, now.uptime),
                }
            }
        }
        self.prober.observe(self.node.get());
    }

    fn written(&mut self, before: &NodeView, write: Write, after: NodeView, now: Moment) {
        if self.confirm(before, write, &after, now) {
            self.steps.succeed();
        } else {
            // Asking again at once would get the same answer, for ever.
            let undone = "the write was accepted but undone, by an admission webhook perhaps";
            self.steps.fail(&Failure::new(FailureKind::Refused, undone), now.uptime);
        }
        self.node.offer(after);
    }

    /// Takes note of `write` if `after` shows it.
    fn confirm(&mut self, before: &NodeView, write: Write, after: &NodeView, now: Moment) -> bool {
        match write {
            Write::Conditions(write) if write.has_landed(after) => {
                self.rivals.note(before, &write, &mut self.state, now.uptime);
            }
            Write::Taints(write) if write.has_landed(after) => self.announce(&write, after, now),
            _ => return false,
        }
        true
    }

    fn not_written(&mut self, before: Box<NodeView>, write: Write, failure: &Failure, now: Moment) {
        if matches!(failure.kind, FailureKind::Conflict | FailureKind::NotFound) {
            // Usually the watch has already brought the revision that got in first.
            self.node.is_doubtful |=
                self.node.get().is_some_and(|node| node.resource_version == before.resource_version);
            // Twice at one revision is no race, and planning again at once would be a busy loop.
            if self.conflicted.replace(before.resource_version.clone()).as_ref()
                != Some(&before.resource_version)
            {
                return;
            }
        }
        self.fail(failure, now);
        if let Write::Taints(write) = &write {
            self.metrics.failed(write);
        }
        self.unconfirmed = failure.is_inconclusive().then_some((before, write));
    }

    fn fail(&mut self, failure: &Failure, now: Moment) {
        self.steps.fail(failure, now.uptime);
        if failure.is_inconclusive() {
            self.node.is_doubtful = true;
            self.contact.lose(failure, &mut self.state, now.uptime);
        }
    }

    fn read(&mut self, uid: &str, node: Option<NodeView>, now: Moment) {
        self.node.is_doubtful = false;
        self.contact.hear(&mut self.state, now.uptime);
        let unconfirmed = self.unconfirmed.take();
        let Some(node) = node else { return self.node.lose(uid) };
        if let Some((before, write)) = unconfirmed.filter(|(before, _)| before.uid == node.uid) {
            self.confirm(&before, write, &node, now);
        }
        self.node.offer(node);
    }

    fn announce(&mut self, write: &TaintWrite, node: &NodeView, now: Moment) {
        for decision in &write.decisions {
            journal::decision(decision);
            if let Some((client, _)) = &self.link.session {
                self.events.record(client, node, decision, now.uptime.saturating_sub(self.called_at));
            }
        }
        for rule in write
            .completes
            .iter()
            .filter(|rule| write.decisions.iter().all(|decision| decision.rule != **rule))
        {
            info!(
                rule,
                reason = "BootstrapCompleted",
                "bootstrap of rule {rule} is complete: its conditions are met"
            );
        }
        self.metrics.written(write, node, self.book.rules(), &self.state, now);
    }

    fn fetched(&mut self, fetched: Vec<(Listing, Result<Option<Rule>, Failure>)>, now: Moment) {
        let mut failed = None;
        for (listing, rule) in fetched {
            match rule {
                Ok(rule) => self.book.take_fetched(&listing, rule),
                Err(failure) => failed = Some(failure),
            }
        }
        match failed {
            Some(failure) => self.fetches.fail(&failure, now.uptime),
            None => self.fetches.succeed(),
        }
    }

    fn looked_up(&mut self, id: String, rule: Result<Option<Rule>, Failure>, now: Moment) {
        match rule {
            Ok(Some(rule)) if rule.uid == id || rule.name == id => {
                let lag = format!("rule {} exists, but the watch has not shown it yet", rule.name);
                self.steps.fail(&Failure::new(FailureKind::Unavailable, lag), now.uptime);
            }
            // A missing API proves nothing, unless the rule was seen to be deleted with its CRD.
            Err(failure) if failure.kind != FailureKind::NotServed || !self.book.saw_deleted(&id) => {
                self.steps.fail(&failure, now.uptime);
            }
            _ => drop(self.state.gone.insert(id)),
        }
    }
}
