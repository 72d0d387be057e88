//! The slots of `maxHeld`, `escalate` and `quarantine`: taking one before it is used, and freeing it when it backs none.
//! A hold that began without a slot, and has to count, gets an extra one afterwards.
//!
//! One request on the Leases is open at a time, beside whatever is done to the Node. Nothing that fails here
//! delays any other work: the rule defers, and that is all.

mod counts;
mod head_start;
mod owned;
mod waiting;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use rules::{
    AgentState, NodeView, Rule,
    client::{Event, Failure, FailureKind},
    slots::{self, Slot},
};

use crate::{Lease, Plan, Request, Work, retries::Retries};

pub use self::{counts::Counts, head_start::HeadStart};
use self::{
    owned::{Owned, Trust},
    waiting::Waiting,
};

/// The API server abandons a request after a minute, so by then it has landed or never will.
const LATEST_LANDING: Duration = Duration::from_secs(70);

/// A slot is asked for only this soon after the list that showed room for it.
const LIST_LASTS: Duration = Duration::from_secs(3);

pub struct Budget {
    node_name: String,
    started_at: Duration,
    owned: Owned,
    waiting: Waiting,
    in_flight: Option<Request>,
    /// [`Self::doubt`] was called since that request was sent, so its reply may be out of date.
    reply_is_stale: bool,
    /// The answer to the last list, until it is acted on.
    listed: Option<Vec<Lease>>,
    /// The requests that the last plan called for and that have yet to be sent.
    creates: VecDeque<Create>,
    deletes: VecDeque<Slot>,
    /// Why the Leases cannot be listed or a slot freed, and when that is tried again.
    last_failure: Option<(Failure, Duration)>,
    /// When to list the Leases, to find slots of this node that we do not know of.
    audits: BTreeSet<Duration>,
    /// A rule uses slots, or one of this node's has been seen. Otherwise the Leases are listed only once.
    may_have_slots: bool,
    has_asked: bool,
    barrier: Option<Barrier>,
}

/// A delayed taint write, by this process or the last, may still land and need its slot. So write a heartbeat
/// first: it changes the resourceVersion, which makes that write fail. Then free the slot.
struct Barrier {
    until: Duration,
    is_holding_up: bool,
    heartbeat_is_sent: bool,
}

struct Create {
    /// A rule's UID, or the id of its escalations' slots.
    id: String,
    /// How many slots the rule had when `index` was picked. `None` for an extra slot.
    limit: Option<u32>,
    index: u32,
    picked_at: Duration,
}

fn is_free_due(slot: &Slot, retries: &Retries, now: Duration) -> bool {
    retries.is_due(&Work::FreeSlot(slot.rule_uid.clone()), now)
}

impl Budget {
    pub fn new(node_name: String, now: Duration) -> Self {
        Self {
            node_name,
            started_at: now,
            owned: Owned::default(),
            waiting: Waiting::default(),
            in_flight: None,
            reply_is_stale: false,
            listed: None,
            creates: VecDeque::new(),
            deletes: VecDeque::new(),
            last_failure: None,
            // The last process may have left a slot, or a create that has yet to land.
            audits: [now, now + LATEST_LANDING].into(),
            may_have_slots: false,
            has_asked: false,
            barrier: None,
        }
    }

    pub fn is_watching(&self) -> bool {
        self.waiting.is_watching()
    }

    /// Whether a slot is held or being taken. If so, the agent must notice when its process has been frozen.
    pub fn is_busy(&self) -> bool {
        self.in_flight.is_some()
            || self.listed.is_some()
            || !self.creates.is_empty()
            || self.owned.iter().next().is_some()
    }

    /// The agent was disconnected or frozen, so the Leases and the Node may have changed unseen.
    pub fn doubt(&mut self, now: Duration) {
        self.owned.unconfirm(|_| true);
        (self.listed, self.reply_is_stale) = (None, true);
        self.clear_queues();
        self.audit_from(now);
        self.raise_barrier(now);
    }

    /// The host agent takes and frees this node's slots, so forget what we knew of them.
    pub fn stand_by(&mut self, now: Duration) {
        self.owned = Owned::default();
        self.waiting.retain(|_| false);
        self.doubt(now);
    }

    /// The other agent on this node may have sent a create just before the takeover, so list the Leases again.
    pub fn change_hands(&mut self, now: Duration) {
        self.audits.extend([now, now + LATEST_LANDING]);
    }

    fn clear_queues(&mut self) {
        self.creates.clear();
        self.deletes.clear();
    }

    fn audit_from(&mut self, now: Duration) {
        self.audits.retain(|at| *at > now);
        self.audits.insert(now);
    }

    pub fn raise_barrier(&mut self, now: Duration) {
        self.barrier =
            Some(Barrier { until: now + LATEST_LANDING, is_holding_up: false, heartbeat_is_sent: false });
    }

    pub fn heartbeat_sent(&mut self) {
        self.barrier.iter_mut().for_each(|barrier| barrier.heartbeat_is_sent = true);
    }

    pub fn heartbeat_landed(&mut self) {
        self.barrier.take_if(|barrier| barrier.heartbeat_is_sent);
    }

    pub fn take_event(&mut self, event: Event<Option<Lease>>, now: Duration) {
        // A create that had timed out may land late, and then it is our own slot that we wait for.
        if let Event::InitApply(_, Some(lease)) | Event::Apply(_, Some(lease)) = &event
            && lease.holder == self.node_name
            && self.owned.trust(&lease.slot).is_none()
        {
            self.audit_from(now);
        }
        self.waiting.take_event(event);
    }

    pub fn take_reply(&mut self, reply: Result<Vec<Lease>, Failure>, retries: &mut Retries, now: Duration) {
        let Some(request) = self.in_flight.take() else { return };
        let work = match &request {
            Request::CreateSlot { rule_uid, .. } => Work::TakeSlot(rule_uid.clone()),
            Request::DeleteSlot(slot) => Work::FreeSlot(slot.rule_uid.clone()),
            _ => Work::ListSlots,
        };
        let kind = reply.as_ref().err().map(|failure| failure.kind);
        match (request, reply, kind) {
            (Request::DeleteSlot(slot), _, None | Some(FailureKind::NotFound | FailureKind::Conflict)) => {
                self.owned.retain(|known| *known != slot);
            }
            (Request::CreateSlot { rule_uid, .. }, _, Some(FailureKind::Conflict)) => {
                self.waiting.refuse_as_full(&rule_uid);
            }
            (Request::CreateSlot { .. }, Ok(created), _) => self.see(&created, now),
            (_, Ok(leases), _) => self.take_list(leases, now),
            (request, Err(failure), _) => {
                let retry_at = retries.fail([work], &failure, now);
                return self.fail(request, failure, retry_at, now);
            }
        }
        retries.succeed(&work);
    }

    fn take_list(&mut self, leases: Vec<Lease>, now: Duration) {
        self.owned.retain(|slot| leases.iter().any(|lease| lease.slot == *slot));
        self.see(&leases, now);
        if !self.reply_is_stale {
            (self.listed, self.has_asked) = (Some(leases), true);
        }
    }

    fn see(&mut self, leases: &[Lease], now: Duration) {
        for lease in leases {
            if lease.holder == self.node_name && self.owned.see(lease.slot.clone()) {
                self.may_have_slots = true;
                self.raise_barrier(now);
            }
        }
        self.owned.unconfirm(|_| self.reply_is_stale);
    }

    fn fail(&mut self, request: Request, failure: Failure, retry_at: Duration, now: Duration) {
        if let Request::CreateSlot { rule_uid, .. } = request {
            if failure.is_inconclusive() {
                self.audits.extend([retry_at, now + LATEST_LANDING]);
            }
            return self.waiting.refuse_until(&rule_uid, &failure, retry_at);
        }
        if matches!(request, Request::ListSlots) {
            self.audit_from(now);
            // Without the right to list Leases, stop trying until some rule uses slots.
            if failure.kind == FailureKind::Forbidden {
                (self.may_have_slots, self.has_asked) = (false, true);
            }
        }
        self.last_failure = Some((failure, retry_at));
    }

    /// Tells `state` which slots are safe to hold the node with, and which rules wait for one.
    pub fn refresh(&mut self, rules: &[Rule], state: &mut AgentState, retries: &mut Retries, now: Duration) {
        self.may_have_slots |=
            rules.iter().any(|rule| rule.escalate().is_some() || rule.max_held().is_some());
        if !state.rules_are_current {
            self.clear_queues();
        }
        self.creates.retain(|create| now < create.picked_at + LIST_LASTS);
        self.barrier.take_if(|barrier| barrier.until <= now);
        state.heartbeat_now = self.barrier.as_ref().is_some_and(|barrier| barrier.is_holding_up);
        let confirmed = self.owned.iter().filter(|(_, trust)| *trust == Trust::Confirmed);
        state.slots = confirmed.map(|(slot, _)| slot.clone()).collect();
        self.waiting.refresh(rules, state, &mut retries.rng, now);
    }

    /// The next request on the Leases, and whether `plan` must be made again because of what was learnt.
    pub fn act(
        &mut self,
        plan: &Plan,
        node: &NodeView,
        retries: &mut Retries,
        now: Duration,
    ) -> (Option<Request>, bool) {
        // An earlier Node of this name was escalated and replaced. That counts until the shim says otherwise.
        self.owned.retain(|slot| !slot.is_for_escalation() || slot.node_uid == node.uid);
        self.owned.unconfirm(|slot| !plan.is_about_to_use(&slot.rule_uid) || !plan.needs(slot));
        let wanted = BTreeMap::from_iter(plan.slots_wanted.iter().copied());
        let uncounted = self.uncounted(plan, node);
        self.creates.retain(|Create { id, limit, .. }| match limit {
            Some(limit) => wanted.get(id.as_str()) == Some(limit),
            None => uncounted.contains(id.as_str()),
        });
        self.deletes = self.useless(plan, &wanted, node, retries, now);
        let (mut request, mut replan) = (None, false);
        if self.in_flight.is_none() {
            if let Some(barrier) = &mut self.barrier {
                let is_holding_up = !self.deletes.is_empty();
                replan = std::mem::replace(&mut barrier.is_holding_up, is_holding_up) != is_holding_up;
            }
            // Holds go first, unless a rule must free a slot before it can take one.
            let is_in_the_way = |slot: &Slot| plan.awaits_slot(&slot.rule_uid);
            let mut must_list = false;
            if self.barrier.is_none() && self.deletes.front().is_some_and(is_in_the_way) {
                self.creates.clear();
            } else if self.creates.is_empty() {
                let is_refused;
                (must_list, is_refused) = self.queue_creates(plan, node, retries, now);
                replan |= is_refused;
                must_list |= self.queue_extras(&uncounted, retries, now);
            }
            self.listed = None;
            if !must_list {
                request = self.next_queued(node, retries, now);
            }
            if must_list || (request.is_none() && self.is_audit_due(retries, now)) {
                self.audits.retain(|at| *at > now);
                request = self.send(Request::ListSlots);
            }
        }
        let waits = |id: &str| plan.awaits_slot(id);
        self.waiting.retain(waits);
        retries.forget(|work| match work {
            Work::TakeSlot(uid) => !waits(uid) && !uncounted.contains(uid.as_str()),
            Work::FreeSlot(uid) => self.owned.iter().all(|(slot, _)| slot.rule_uid != *uid),
            _ => false,
        });
        (request, replan)
    }

    /// The next of the creates and deletes that the last plan called for, unless a request is open.
    pub fn next_queued(&mut self, node: &NodeView, retries: &Retries, now: Duration) -> Option<Request> {
        if self.in_flight.is_some() {
            return None;
        }
        if let Some(Create { id, index, .. }) = self.creates.pop_front() {
            self.owned.ask_for(&id, index);
            return self.send(Request::CreateSlot { rule_uid: id, index, node_uid: node.uid.clone() });
        }
        // The first may be the one whose deletion has just been answered.
        let is_open = |slot: &Slot| self.owned.trust(slot).is_some() && is_free_due(slot, retries, now);
        let slot = std::iter::from_fn(|| self.deletes.pop_front())
            .find(is_open)
            .filter(|_| self.barrier.is_none())?;
        self.owned.set(slot.clone(), Trust::Doomed);
        self.send(Request::DeleteSlot(slot))
    }

    fn send(&mut self, request: Request) -> Option<Request> {
        (self.in_flight, self.reply_is_stale) = (Some(request), false);
        self.in_flight.clone()
    }

    /// The slots to delete, beginning with those of rules that wait for another.
    fn useless(
        &self,
        plan: &Plan,
        wanted: &BTreeMap<&str, u32>,
        node: &NodeView,
        retries: &Retries,
        now: Duration,
    ) -> VecDeque<Slot> {
        // Until a list that is due has come, the better of two slots may be gone.
        let is_up_to_date =
            !matches!(self.in_flight, Some(Request::ListSlots)) && self.audits.iter().all(|at| *at > now);
        let is_useless = |&(slot, trust): &(&Slot, Trust)| {
            // Of two slots for one rule, keep both for now: the last process may have sent a delete for either.
            let is_spare = now >= self.started_at + LATEST_LANDING
                && is_up_to_date
                && self.owned.best(&slot.rule_uid, &node.uid).is_some_and(|(best, _)| best != slot);
            !plan.needs(slot)
                || is_spare
                || (wanted.contains_key(slot.rule_uid.as_str()) && trust < Trust::Created)
        };
        let useless = self.owned.iter().filter(is_useless).map(|(slot, _)| slot);
        let mut slots = Vec::from_iter(useless.filter(|slot| is_free_due(slot, retries, now)).cloned());
        slots.sort_by_key(|slot| !plan.awaits_slot(&slot.rule_uid));
        slots.into()
    }

    /// Picks a free slot for each rule that wants one, all from one list of the Leases. Returns whether that list
    /// has yet to be read, and whether a rule has just been refused.
    fn queue_creates(
        &mut self,
        plan: &Plan,
        node: &NodeView,
        retries: &mut Retries,
        now: Duration,
    ) -> (bool, bool) {
        let mut is_refused = false;
        for &(uid, max_held) in &plan.slots_wanted {
            let must_free = self.owned.best(uid, &node.uid).is_some_and(|(_, trust)| trust < Trust::Created);
            let next = if must_free { Work::FreeSlot(uid.to_owned()) } else { Work::ListSlots };
            match (&self.last_failure, &self.listed) {
                (Some((failure, retry_at)), _) if !retries.is_due(&next, now) => {
                    self.waiting.refuse_until(
                        uid,
                        failure,
                        (*retry_at).max(now + Duration::from_millis(200)),
                    );
                }
                _ if must_free => continue,
                (_, None) => return (true, is_refused),
                (_, Some(leases)) => {
                    let open: Vec<u32> = waiting::open(leases.iter(), uid, max_held).collect();
                    if let Some(index) = retries.rng.choice(open) {
                        self.creates.push_back(Create {
                            id: uid.to_owned(),
                            limit: Some(max_held),
                            index,
                            picked_at: now,
                        });
                        continue;
                    }
                    self.waiting.refuse_as_full(uid);
                }
            }
            is_refused = true;
        }
        (false, is_refused)
    }

    /// The UIDs of the rules whose hold counts against their budget, and has no slot that is going to stay.
    fn uncounted<'a>(&self, plan: &Plan<'a>, node: &NodeView) -> BTreeSet<&'a str> {
        let kept =
            self.owned.iter().filter(|(slot, trust)| slot.node_uid == node.uid && *trust != Trust::Doomed);
        let kept = BTreeSet::from_iter(kept.map(|(slot, _)| slot.rule_uid.as_str()));
        plan.counted_holds.iter().copied().filter(|uid| !kept.contains(uid)).collect()
    }

    /// Picks an extra slot for each of these rules. Returns whether the Leases must be listed first, in case the node
    /// has a slot that we do not know of.
    fn queue_extras(&mut self, uncounted: &BTreeSet<&str>, retries: &mut Retries, now: Duration) -> bool {
        for &uid in uncounted {
            if !retries.is_due(&Work::TakeSlot(uid.to_owned()), now) {
                continue;
            }
            if self.listed.is_none() {
                return retries.is_due(&Work::ListSlots, now);
            }
            let index = retries.rng.u32(slots::EXTRA);
            self.creates.push_back(Create { id: uid.to_owned(), limit: None, index, picked_at: now });
        }
        false
    }

    fn is_audit_due(&self, retries: &Retries, now: Duration) -> bool {
        let is_due =
            self.audits.first().is_some_and(|at| *at <= now) && retries.is_due(&Work::ListSlots, now);
        is_due && (self.may_have_slots || !self.has_asked)
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Duration> {
        let audits = self.audits.iter().copied().filter(|_| self.may_have_slots);
        let barrier =
            self.barrier.iter().filter(|barrier| barrier.is_holding_up).map(|barrier| barrier.until);
        audits.chain(barrier).chain(self.waiting.deadlines())
    }
}
