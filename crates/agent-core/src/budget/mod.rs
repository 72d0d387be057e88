//! The slots of `maxHeld` and `escalate`: taking one before a hold or an escalation, and freeing it when it backs none.
//!
//! One request on the Leases is open at a time, beside whatever is done to the Node. Nothing that fails here
//! delays any other work: the rule defers, and that is all.

mod counts;
mod owned;
mod waiting;

use std::{collections::BTreeSet, time::Duration};

use rules::{
    AgentState, NodeView, Rule,
    client::{Event, Failure, FailureKind},
    slots::Slot,
};

use crate::{Lease, Plan, Request, Work, retries::Retries};

pub use self::counts::Counts;
use self::{
    owned::{Owned, Trust},
    waiting::Waiting,
};

/// The API server abandons a request after a minute, so by then it has landed or never will.
const LATEST_LANDING: Duration = Duration::from_secs(70);

pub struct Budget {
    node_name: String,
    started_at: Duration,
    owned: Owned,
    waiting: Waiting,
    in_flight: Option<Request>,
    /// Something has cast doubt on the Leases since that request was sent.
    reply_is_stale: bool,
    /// The answer to the last list, until it is acted on.
    listed: Option<Vec<Lease>>,
    /// Why the Leases cannot be listed or a slot freed, and when that is tried again.
    last_failure: Option<(Failure, Duration)>,
    /// When to ask which slots this node has.
    audits: BTreeSet<Duration>,
    /// Whether it has any reason to think that it might have some.
    may_have_slots: bool,
    has_asked: bool,
    barrier: Option<Barrier>,
    /// Until when a deletion by an earlier process could still take an escalation's slot away.
    inherited_until: Option<Duration>,
}

/// A hold that we know nothing of may be on its way, or on the Node. No slot is freed until a heartbeat has
/// landed, which shows that there is none and voids the guard of any that is late.
struct Barrier {
    until: Duration,
    is_holding_up: bool,
    heartbeat_is_sent: bool,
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
            last_failure: None,
            // The last process may have left a slot, or a create that has yet to land.
            audits: [now, now + LATEST_LANDING].into(),
            may_have_slots: false,
            has_asked: false,
            barrier: None,
            inherited_until: None,
        }
    }

    pub fn is_watching(&self) -> bool {
        self.waiting.is_watching()
    }

    /// Whether a slot could be taken or freed on what is known now, so that a freeze must not go unnoticed.
    pub fn is_busy(&self) -> bool {
        self.in_flight.is_some() || self.listed.is_some() || self.owned.iter().next().is_some()
    }

    /// The agent has lost sight of the cluster, in which anything may have happened to the Leases and the Node.
    pub fn doubt(&mut self, now: Duration) {
        self.owned.unconfirm(|_| true);
        (self.listed, self.reply_is_stale) = (None, true);
        self.audit_from(now);
        self.raise_barrier(now);
    }

    /// The host agent takes and frees this node's slots, so nothing that we knew of them stands.
    pub fn stand_by(&mut self, now: Duration) {
        self.owned = Owned::default();
        self.waiting.retain(|_| false);
        self.doubt(now);
    }

    /// The other agent on this node may have asked for a slot just before the node changed hands.
    pub fn change_hands(&mut self, now: Duration) {
        self.audits.extend([now, now + LATEST_LANDING]);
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
                if lease.slot.is_for_escalation() {
                    self.inherited_until = Some(now + LATEST_LANDING);
                }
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
            // An agent with no right to the slots has no use for it either, until a rule has a budget.
            if failure.kind == FailureKind::Forbidden {
                (self.may_have_slots, self.has_asked) = (false, true);
            }
        }
        self.last_failure = Some((failure, retry_at));
    }

    /// Tells `state` which slots a hold may rest on, and which rules wait.
    pub fn refresh(&mut self, rules: &[Rule], state: &mut AgentState, retries: &mut Retries, now: Duration) {
        self.may_have_slots |= rules
            .iter()
            .any(|rule| rule.escalate().is_some() || rule.spec().is_some_and(|spec| spec.max_held.is_some()));
        self.barrier.take_if(|barrier| barrier.until <= now);
        state.heartbeat_now = self.barrier.as_ref().is_some_and(|barrier| barrier.is_holding_up);
        if self.inherited_until.take_if(|until| *until <= now).is_some() {
            self.owned.trust_inherited_escalations();
            (self.listed, self.reply_is_stale) = (None, true);
        }
        let inherited = self.owned.iter().filter(|(_, trust)| *trust == Trust::Inherited);
        state.inherited_slots =
            inherited.filter_map(|(slot, _)| Some((slot.clone(), self.inherited_until?))).collect();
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
        let (mut request, mut replan) = (None, false);
        if self.in_flight.is_none() {
            let (free, is_held_up) = self.free(plan, node, retries, now);
            let (take, is_refused) = self.take(plan, node, retries, free.is_none(), now);
            (request, replan) =
                (free.or(take).or_else(|| self.audit(retries, now)), is_held_up || is_refused);
            (self.in_flight, self.reply_is_stale, self.listed) = (request.clone(), false, None);
            if matches!(request, Some(Request::ListSlots)) {
                self.audits.retain(|at| *at > now);
            }
        }
        let waits = |id: &str| plan.awaits_slot(id);
        self.waiting.retain(waits);
        retries.forget(|work| match work {
            Work::TakeSlot(uid) => !waits(uid),
            Work::FreeSlot(uid) => self.owned.iter().all(|(slot, _)| slot.rule_uid != *uid),
            _ => false,
        });
        (request, replan)
    }

    /// A slot to delete, and whether one has just been found to wait for a heartbeat.
    fn free(
        &mut self,
        plan: &Plan,
        node: &NodeView,
        retries: &Retries,
        now: Duration,
    ) -> (Option<Request>, bool) {
        let is_useless = |&(slot, trust): &(&Slot, Trust)| {
            let is_wanted = plan.slots_wanted.iter().any(|(uid, _)| *uid == slot.rule_uid);
            // Until then, the last process's deletion of the other one could still land.
            let is_spare = self.owned.best(&slot.rule_uid, &node.uid).is_some_and(|(best, _)| best != slot)
                && now >= self.started_at + LATEST_LANDING;
            !plan.needs(slot) || is_spare || (is_wanted && trust < Trust::Created)
        };
        let is_due = |slot: &&Slot| retries.is_due(&Work::FreeSlot(slot.rule_uid.clone()), now);
        let slot = self.owned.iter().filter(is_useless).map(|(slot, _)| slot).find(is_due).cloned();
        if let Some(barrier) = &mut self.barrier {
            return (None, std::mem::replace(&mut barrier.is_holding_up, slot.is_some()) != slot.is_some());
        }
        (slot.inspect(|slot| self.owned.set(slot.clone(), Trust::Doomed)).map(Request::DeleteSlot), false)
    }

    /// The next step towards a slot, if `may_ask`, and whether a rule has just been refused one.
    fn take(
        &mut self,
        plan: &Plan,
        node: &NodeView,
        retries: &mut Retries,
        may_ask: bool,
        now: Duration,
    ) -> (Option<Request>, bool) {
        let mut is_refused = false;
        for &(uid, max_held) in plan.slots_wanted.iter().filter(|_| may_ask) {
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
                (_, None) => return (Some(Request::ListSlots), is_refused),
                (_, Some(leases)) => {
                    let open: Vec<u32> = waiting::open(leases.iter(), uid, max_held).collect();
                    if let Some(index) = retries.rng.choice(open) {
                        self.owned.ask_for(uid, index);
                        let (rule_uid, node_uid) = (uid.to_owned(), node.uid.clone());
                        return (Some(Request::CreateSlot { rule_uid, index, node_uid }), is_refused);
                    }
                    self.waiting.refuse_as_full(uid);
                }
            }
            is_refused = true;
        }
        (None, is_refused)
    }

    fn audit(&self, retries: &Retries, now: Duration) -> Option<Request> {
        let is_due =
            self.audits.first().is_some_and(|at| *at <= now) && retries.is_due(&Work::ListSlots, now);
        (is_due && (self.may_have_slots || !self.has_asked)).then_some(Request::ListSlots)
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Duration> {
        let audits = self.audits.iter().copied().filter(|_| self.may_have_slots);
        let barrier =
            self.barrier.iter().filter(|barrier| barrier.is_holding_up).map(|barrier| barrier.until);
        audits.chain(barrier).chain(self.waiting.deadlines())
    }
}
