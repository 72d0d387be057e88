//! The rules that got no slot, and when each may ask again. While a budget is full nothing is polled.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use rules::client::{Event, Failure, FailureKind, Mirror};
use rules::{AgentState, Rule, slots};

use crate::Lease;

/// When a slot comes free, the first agent to wake takes it and the rest see that before they ask.
const SPREAD: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Refusal {
    /// Why, if the budget is not simply full.
    fault: Option<Failure>,
    /// The rule is asking again.
    is_lifted: bool,
    retry_at: Option<Duration>,
}

#[derive(Default)]
pub struct Waiting {
    /// By rule UID.
    refusals: BTreeMap<String, Refusal>,
    /// Every node's slots. It runs only while a budget is full.
    watch: Option<Mirror<Lease>>,
}

impl Waiting {
    pub fn is_watching(&self) -> bool {
        self.watch.is_some()
    }

    pub fn take_event(&mut self, event: Event<Option<Lease>>) {
        if let Some(watch) = &mut self.watch {
            watch.apply(event, |lease, _| lease);
        }
    }

    pub fn refuse_as_full(&mut self, rule_uid: &str) {
        self.refusals.insert(rule_uid.to_owned(), Refusal::default());
    }

    /// Keeps the first message for each kind of failure: it goes into an annotation, so each change costs a write.
    pub fn refuse_until(&mut self, rule_uid: &str, failure: &Failure, retry_at: Duration) {
        let refusal = self.refusals.entry(rule_uid.to_owned()).or_default();
        (refusal.is_lifted, refusal.retry_at) = (false, Some(retry_at));
        refusal.fault.take_if(|fault| fault.kind != failure.kind);
        refusal.fault.get_or_insert_with(|| failure.clone());
    }

    pub fn retain(&mut self, still_waits: impl Fn(&str) -> bool) {
        self.refusals.retain(|uid, _| still_waits(uid));
        let is_full = self.refusals.values().any(|refusal| refusal.fault.is_none());
        self.watch = is_full.then(|| self.watch.take().unwrap_or_default());
    }

    /// Lets a rule try again a random delay after a slot has come free, and tells `state` which rules still wait.
    pub fn refresh(&mut self, rules: &[Rule], state: &mut AgentState, rng: &mut Rng, now: Duration) {
        state.refused.clear();
        state.slot_faults.clear();
        let with_room = self.with_room(rules);
        for (uid, refusal) in self.refusals.iter_mut().filter(|(_, refusal)| !refusal.is_lifted) {
            if refusal.fault.is_none() {
                let has_room = with_room.contains(uid.as_str());
                refusal.retry_at =
                    has_room.then(|| refusal.retry_at.unwrap_or_else(|| now + SPREAD.mul_f64(rng.f64())));
            }
            refusal.is_lifted = refusal.retry_at.is_some_and(|at| at <= now);
            if !refusal.is_lifted {
                state.refused.insert(uid.clone());
                state.slot_faults.extend(refusal.fault.as_ref().map(|fault| (uid.clone(), explain(fault))));
            }
        }
    }

    /// The ids under which the watch shows a free slot.
    fn with_room<'a>(&self, rules: &'a [Rule]) -> BTreeSet<&'a str> {
        let Some(watch) = self.watch.as_ref().filter(|watch| watch.is_current()) else {
            return BTreeSet::new();
        };
        let mut taken: BTreeMap<&str, u32> = BTreeMap::new();
        watch.items.values().for_each(|lease| *taken.entry(&lease.slot.rule_uid).or_default() += 1);
        let with_room = |rule: &'a Rule| {
            let has_room = |id: &&str| {
                slots::limit(std::slice::from_ref(rule), id) > Some(taken.get(id).copied().unwrap_or(0))
            };
            [rule.uid.as_str(), rule.escalation_slots(), rule.quarantine_slots()]
                .map(|id| Some(id).filter(has_room))
        };
        rules.iter().flat_map(with_room).flatten().collect()
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Duration> {
        self.refusals.values().filter_map(|refusal| refusal.retry_at)
    }
}

fn explain(fault: &Failure) -> String {
    let is_misplaced = matches!(fault.kind, FailureKind::Forbidden | FailureKind::NotFound);
    let cure = if is_misplaced { "; is the agent's --namespace the chart's?" } else { "" };
    format!("the slots of its maxHeld cannot be used: {fault}{cure}")
}

/// The indexes that a node may try for, given these Leases.
pub fn open<'a>(
    leases: impl Iterator<Item = &'a Lease>,
    rule_uid: &str,
    max_held: u32,
) -> impl Iterator<Item = u32> {
    /// Spreads a race over enough names without walking a budget of millions.
    const CHOICES: usize = 1024;
    let taken: BTreeSet<u32> =
        leases.filter(|lease| lease.slot.rule_uid == rule_uid).map(|lease| lease.slot.index).collect();
    Vec::from_iter(slots::open(&taken, max_held).take(CHOICES)).into_iter()
}
