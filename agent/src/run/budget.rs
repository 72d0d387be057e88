//! Waiting for a slot of `maxHeld` without polling, and keeping track of the slots that this node has.
//!
//! Nothing that fails here delays any other work: the rule defers, and that is all.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api,
    runtime::watcher::{Config, Event},
};
use plumbing::{Backoff, Failure, Trouble, Watch, watch};
use rules::{
    AgentState, NodeView, Rule, Wait,
    slots::{self, RULE_LABEL, Slot},
};

use super::calls::{slots_of, taken};

/// When a slot comes free, the first agent to wake takes it and the rest see that before they ask.
const SPREAD: Duration = Duration::from_secs(1);

pub struct Budget {
    /// Runs only while a rule waits.
    watch: Option<Watch<Lease>>,
    /// The names of all taken slots, once the watch has listed them.
    names: BTreeSet<String>,
    is_listed: bool,
    /// By rule UID: when to try again, now that there is room.
    retries: BTreeMap<String, Duration>,
    /// When to ask which slots this node has: at start, and after any request of unknown outcome.
    audit_at: Option<Duration>,
    paused_until: Duration,
    backoff: Backoff,
    trouble: Trouble,
}

impl Budget {
    pub fn new() -> Self {
        Self {
            watch: None,
            names: BTreeSet::new(),
            is_listed: false,
            retries: BTreeMap::new(),
            audit_at: Some(Duration::ZERO),
            paused_until: Duration::ZERO,
            backoff: Backoff::default(),
            trouble: Trouble::new("use the slots of maxHeld"),
        }
    }

    pub fn audit_is_due(&self, now: Duration) -> bool {
        self.audit_at.is_some_and(|at| at <= now)
    }

    pub fn wake_at(&self) -> impl Iterator<Item = Duration> {
        self.retries.values().copied().chain(self.audit_at)
    }

    /// A list of this node's slots.
    pub fn take_slots(&mut self, slots: Result<Vec<Slot>, Failure>, state: &mut AgentState, now: Duration) {
        match slots {
            Ok(slots) => {
                state.slots = slots;
                self.audit_at = None;
            }
            Err(failure) => self.fail(&failure, now),
        }
    }

    pub fn fail(&mut self, failure: &Failure, now: Duration) {
        self.trouble.report(failure);
        self.paused_until = now + self.backoff.after(failure);
        self.audit_at = Some(self.paused_until);
    }

    /// A slot was taken or freed.
    pub fn succeed(&mut self) {
        self.trouble.clear();
        self.backoff.reset();
    }

    /// Lets each refused rule ask again if its budget has had room for a random moment.
    pub fn review(&mut self, rules: &[Rule], state: &mut AgentState, now: Duration) {
        let has_room = |uid: &String| {
            let max_held = rules.iter().find(|rule| rule.uid == *uid).and_then(|rule| rule.spec()?.max_held);
            self.is_listed
                && max_held
                    .is_some_and(|most| slots::open(&taken(self.names.iter(), uid), most).next().is_some())
        };
        let earliest = now.max(self.paused_until);
        let retry = |uid: &String| {
            self.retries.get(uid).copied().unwrap_or_else(|| earliest + SPREAD.mul_f64(fastrand::f64()))
        };
        self.retries =
            state.refused.iter().filter(|uid| has_room(uid)).map(|uid| (uid.clone(), retry(uid))).collect();
        for (uid, _) in self.retries.extract_if(.., |_, at| *at <= now) {
            state.refused.remove(&uid);
        }
    }

    /// Watches the slots for as long as `node` shows a rule waiting for one.
    pub fn rest(&mut self, node: &NodeView, leases: &Api<Lease>, state: &mut AgentState) {
        let pending = &node.annotations.ledger.pending;
        state.refused.retain(|uid| pending.get(uid).is_some_and(|pending| pending.wait == Wait::Budget));
        if state.refused.is_empty() {
            self.stop_watching();
        } else if self.watch.is_none() {
            self.watch =
                Some(watch(leases.clone(), Config::default().labels(RULE_LABEL), Backoff::default()));
        }
    }

    pub fn stop_watching(&mut self) {
        self.watch = None;
        self.is_listed = false;
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<Event<Lease>, Failure> {
        match &mut self.watch {
            Some(watch) => watch.next().await,
            None => std::future::pending().await,
        }
    }

    pub fn take_event(&mut self, event: Result<Event<Lease>, Failure>, node_name: &str, state: &AgentState) {
        match event {
            Ok(Event::Init) => self.names.clear(),
            Ok(Event::InitDone) => self.is_listed = true,
            Ok(Event::InitApply(lease) | Event::Apply(lease)) => {
                self.names.extend(lease.metadata.name.clone());
                // A create that had timed out may land late, and then it is our own slot that we wait for.
                if slots_of(node_name, &[lease]).iter().any(|slot| !state.slots.contains(slot)) {
                    self.audit_at.get_or_insert(Duration::ZERO);
                }
            }
            Ok(Event::Delete(lease)) => drop(self.names.remove(&lease.metadata.name.unwrap_or_default())),
            Err(failure) => {
                self.is_listed = false;
                self.trouble.report(&failure);
            }
        }
    }
}
