//! The rules, kept current from a watch on their metadata.
//!
//! Every status write reaches every agent. Watching metadata, and fetching a rule only when its spec has
//! moved, keeps that cheap.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use rules::client::{Event, Failure, FailureKind, Mirror};
use rules::{NodeView, Rule};

use crate::{Listing, RuleQuery, Work, retries::Retries};

const QUERIES_AT_ONCE: usize = 8;

struct Entry {
    listing: Listing,
    spec: Fetch,
}

#[derive(PartialEq)]
enum Fetch {
    /// The revision at which the spec last moved.
    Wanted(String),
    Done,
    /// The fetch found no such rule. It stays until the watch deletes it, so that a successor is never missed in
    /// between.
    FoundGone,
}

#[derive(Default)]
pub struct RuleCache {
    mirror: Mirror<Entry>,
    /// By name.
    rules: Vec<Rule>,
    in_flight: BTreeSet<RuleQuery>,
    /// The live reads that have yet to be started.
    queued: VecDeque<RuleQuery>,
    /// UIDs and names of the rules that the watch has seen deleted.
    deleted: BTreeSet<String>,
    /// The ids that a live read has shown to be gone.
    pub gone: BTreeSet<String>,
    /// The CRD was deleted, and with it each rule in sight of the watch. Nothing is in doubt.
    all_deleted: bool,
    has_been_current: bool,
}

impl RuleCache {
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The rule's latest resourceVersion, which also changes with its status.
    pub fn revision(&self, name: &str) -> Option<&str> {
        Some(&self.mirror.items.get(name)?.listing.resource_version)
    }

    pub fn set_served(&mut self, name: &str, served: Option<u32>) {
        self.rules.iter_mut().filter(|rule| rule.name == name).for_each(|rule| rule.set_served(served));
    }

    pub fn is_watched(&self) -> bool {
        self.mirror.is_current() || self.all_deleted
    }

    pub fn is_current(&self) -> bool {
        self.is_watched() && self.mirror.items.values().all(|entry| entry.spec == Fetch::Done)
    }

    /// Whether a changed rule is being fetched, and no fetch of it has failed yet.
    pub fn is_fetching(&self, retries: &Retries) -> bool {
        let is_first_try = |query: &RuleQuery| {
            matches!(query, RuleQuery::Fetch { .. }) && !retries.has_failed(&query.work())
        };
        !self.is_current() && self.in_flight.iter().any(is_first_try)
    }

    /// Until then the agent knows too little to write anything at all.
    pub fn has_been_current(&self) -> bool {
        self.has_been_current
    }

    pub fn take_event(&mut self, event: Event<Listing>) {
        self.all_deleted = matches!(&event, Event::Failed(failure) if failure.kind == FailureKind::NotServed)
            && self.has_been_current
            && self.mirror.items.is_empty();
        let is_list = matches!(event, Event::InitApply(..));
        match &event {
            Event::Delete(name, listing) => self.deleted.extend([name.clone(), listing.uid.clone()]),
            // A restore of etcd brings rules back.
            Event::InitDone => self.gone.clear(),
            _ => {}
        }
        self.mirror.apply(event, |listing, last| {
            // After a restore of etcd, the same generation can have another spec, and a cached spec can be newer
            // than the listed one. So after a list, a rule is fetched again unless its resourceVersion is unchanged
            // too.
            let is_cached = |rule: &Rule| (&rule.uid, rule.generation) == (&listing.uid, listing.generation);
            let unmoved = last.filter(|last| match is_list {
                true => {
                    last.listing == listing && self.rules.iter().any(is_cached) && last.spec == Fetch::Done
                }
                false => (&last.listing.uid, last.listing.generation) == (&listing.uid, listing.generation),
            });
            let spec =
                unmoved.map_or_else(|| Fetch::Wanted(listing.resource_version.clone()), |last| last.spec);
            Some(Entry { listing, spec })
        });
        self.align();
    }

    /// The fetches to start now.
    pub fn fetches(&mut self, retries: &mut Retries, now: Duration) -> Vec<RuleQuery> {
        let wanted = self.mirror.items.iter().filter_map(|(name, entry)| match &entry.spec {
            Fetch::Wanted(revision) if self.mirror.is_current() => {
                Some(RuleQuery::Fetch { name: name.clone(), resource_version: revision.clone() })
            }
            _ => None,
        });
        start(wanted, &mut self.in_flight, retries, now)
    }

    /// The live reads to start now. Forgets the rules that `node` no longer mentions.
    pub fn look_ups(
        &mut self,
        wanted: Vec<RuleQuery>,
        node: &NodeView,
        retries: &mut Retries,
        now: Duration,
    ) -> Vec<RuleQuery> {
        let mentioned = BTreeSet::from_iter(node.annotations.ledger.mentions().map(|(id, _)| id));
        self.gone.retain(|id| mentioned.contains(id));
        self.deleted.retain(|id| mentioned.contains(id));
        let names = BTreeSet::from_iter(wanted.iter().map(RuleQuery::name));
        retries.forget(|work| matches!(work, Work::ReadRule(name) if !names.contains(name.as_str())));
        self.queued = wanted.into();
        self.next_look_ups(retries, now)
    }

    /// More of the live reads that were last wanted, as earlier ones are answered.
    pub fn next_look_ups(&mut self, retries: &Retries, now: Duration) -> Vec<RuleQuery> {
        start(std::iter::from_fn(|| self.queued.pop_front()), &mut self.in_flight, retries, now)
    }

    pub fn take_reply(
        &mut self,
        query: RuleQuery,
        reply: Result<Rule, Failure>,
        retries: &mut Retries,
        now: Duration,
    ) {
        self.in_flight.remove(&query);
        let work = query.work();
        let found = match reply {
            Err(failure) if failure.kind == FailureKind::NotFound => Ok(None),
            other => other.map(Some),
        };
        let done = match query {
            RuleQuery::Fetch { name, resource_version } | RuleQuery::Count { name, resource_version } => {
                found.map(|found| self.take_fetched(&name, resource_version, found))
            }
            RuleQuery::LookUp { id, .. } => self.take_looked_up(id, found),
        };
        match done {
            Ok(()) => retries.succeed(&work),
            Err(failure) => drop(retries.fail([work], &failure, now)),
        }
    }

    fn take_fetched(&mut self, name: &str, revision: String, found: Option<Rule>) {
        let asked = Fetch::Wanted(revision);
        let Some(entry) = self.mirror.items.get_mut(name).filter(|entry| entry.spec == asked) else { return };
        entry.spec = Fetch::FoundGone;
        if let Some(mut rule) = found.filter(|rule| rule.uid == entry.listing.uid) {
            entry.spec = Fetch::Done;
            entry.listing.update(&mut rule);
            match self.position(name) {
                Ok(known) => self.rules[known] = rule,
                Err(place) => self.rules.insert(place, rule),
            }
        }
        self.has_been_current |= self.is_current();
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.rules.binary_search_by(|rule| rule.name.as_str().cmp(name))
    }

    fn take_looked_up(&mut self, id: String, found: Result<Option<Rule>, Failure>) -> Result<(), Failure> {
        match found {
            Ok(Some(rule)) if rule.uid == id || rule.name == id => {
                let lag = format!("rule {} exists, but the watch has not shown it yet", rule.name);
                return Err(Failure::new(FailureKind::Unavailable, lag));
            }
            // A missing API proves nothing, unless the rule was seen to be deleted with its CRD.
            Err(failure) if failure.kind != FailureKind::NotServed || !self.deleted.contains(&id) => {
                return Err(failure);
            }
            _ => self.gone.insert(id),
        };
        Ok(())
    }

    fn align(&mut self) {
        self.rules.retain_mut(|rule| {
            let entry = self.mirror.items.get(&rule.name).filter(|entry| entry.listing.uid == rule.uid);
            entry.inspect(|entry| entry.listing.update(rule)).is_some()
        });
        self.has_been_current |= self.is_current();
    }
}

impl Listing {
    /// These change without the spec, so they are taken from the watch and cost no fetch.
    fn update(&self, rule: &mut Rule) {
        rule.terminating = self.terminating;
        rule.stored_override.clone_from(&self.stored_override);
    }
}

/// Takes from `wanted` as many as there is room for.
fn start(
    wanted: impl Iterator<Item = RuleQuery>,
    in_flight: &mut BTreeSet<RuleQuery>,
    retries: &Retries,
    now: Duration,
) -> Vec<RuleQuery> {
    let room = QUERIES_AT_ONCE.saturating_sub(in_flight.len());
    wanted
        .filter(|query| retries.is_due(&query.work(), now) && in_flight.insert(query.clone()))
        .take(room)
        .collect()
}

impl RuleQuery {
    pub fn name(&self) -> &str {
        let (Self::Fetch { name, .. } | Self::Count { name, .. } | Self::LookUp { name, .. }) = self;
        name
    }

    fn work(&self) -> Work {
        Work::ReadRule(self.name().to_owned())
    }
}
