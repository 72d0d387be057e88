//! The rules, kept current from a watch on their metadata.
//!
//! Every status write reaches every agent. Watching metadata, and fetching a rule only when its spec has
//! moved, keeps that cheap.

use std::collections::{BTreeMap, BTreeSet};

use kube::{core::PartialObjectMeta, runtime::watcher::Event};
use plumbing::{Failure, FailureKind};
use rules::{NodeView, Rule, StoredRule};

pub type RuleMetadata = PartialObjectMeta<StoredRule>;

/// What the watch says of a rule.
#[derive(Clone, Debug)]
pub struct Listing {
    pub name: String,
    pub resource_version: String,
    uid: String,
    generation: i64,
    terminating: bool,
    /// A fetch found it gone. Only the watch may remove it, since only the watch tells in which order a
    /// rule went and its successor came.
    vanished: bool,
}

#[derive(Default)]
pub struct RuleBook {
    listings: BTreeMap<String, Listing>,
    relisting: BTreeMap<String, Listing>,
    rules: Vec<Rule>,
    is_watched: bool,
    /// UIDs and names of the rules that the watch has seen deleted.
    deleted: BTreeSet<String>,
    has_been_current: bool,
}

impl RuleBook {
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn is_current(&self) -> bool {
        self.is_watched && self.listings.values().all(|listing| self.has_read(listing))
    }

    /// Until then the agent knows too little to write anything at all.
    pub fn has_been_current(&self) -> bool {
        self.has_been_current
    }

    pub fn unread(&self) -> Vec<Listing> {
        let wanted = |listing: &&Listing| self.is_watched && !listing.vanished && !self.has_read(listing);
        self.listings.values().filter(wanted).cloned().collect()
    }

    pub fn saw_deleted(&self, id: &str) -> bool {
        self.deleted.contains(id)
    }

    /// Forgets the deletions that `node` no longer has to answer for.
    pub fn prune(&mut self, node: &NodeView) {
        self.deleted.retain(|id| node.annotations.ledger.mentions().any(|(mentioned, _)| mentioned == id));
    }

    pub fn take_event(&mut self, event: Event<RuleMetadata>) {
        match event {
            Event::Init => {
                self.is_watched = false;
                self.relisting.clear();
            }
            Event::InitApply(rule) => self.relisting.extend([listing(rule)]),
            Event::InitDone => {
                self.listings = std::mem::take(&mut self.relisting);
                self.is_watched = true;
                // After etcd is restored a rule goes back to a generation that we have left behind.
                let is_ahead = |rule: &Rule| {
                    self.listings.get(&rule.name).is_some_and(|listed| rule.generation > listed.generation)
                };
                self.rules.retain(|rule| !is_ahead(rule));
            }
            Event::Apply(rule) => self.listings.extend([listing(rule)]),
            Event::Delete(rule) => {
                let (name, listing) = listing(rule);
                self.listings.remove(&name);
                self.deleted.extend([name, listing.uid]);
            }
        }
        self.align();
    }

    pub fn lose_watch(&mut self, failure: Option<&Failure>) {
        // Deleting the CRD deletes each rule in sight of the watch, and then ends it. Nothing is in doubt.
        let all_deleted = self.has_been_current && self.listings.is_empty();
        self.is_watched =
            all_deleted && failure.is_some_and(|failure| failure.kind == FailureKind::NotServed);
    }

    /// The answer to a fetch of `asked`.
    pub fn take_fetched(&mut self, asked: &Listing, found: Option<Rule>) {
        match found.filter(|rule| rule.uid == asked.uid) {
            Some(rule) => {
                self.rules.retain(|known| known.name != rule.name);
                self.rules.insert(self.rules.partition_point(|known| known.name < rule.name), rule);
            }
            None => {
                if let Some(listing) = self.listings.get_mut(&asked.name).filter(|now| now.uid == asked.uid) {
                    listing.vanished = true;
                }
            }
        }
        self.align();
    }

    fn has_read(&self, listing: &Listing) -> bool {
        let found = self.rules.binary_search_by(|rule| rule.name.cmp(&listing.name));
        found.is_ok_and(|at| {
            self.rules[at].uid == listing.uid && self.rules[at].generation >= listing.generation
        })
    }

    fn align(&mut self) {
        self.rules.retain_mut(|rule| {
            let listing = self.listings.get(&rule.name).filter(|listing| listing.uid == rule.uid);
            listing.inspect(|listing| rule.terminating = listing.terminating).is_some()
        });
        self.has_been_current |= self.is_current();
    }
}

fn listing(PartialObjectMeta { metadata, .. }: RuleMetadata) -> (String, Listing) {
    let name = metadata.name.unwrap_or_default();
    let listing = Listing {
        name: name.clone(),
        resource_version: metadata.resource_version.unwrap_or_default(),
        uid: metadata.uid.unwrap_or_default(),
        generation: metadata.generation.unwrap_or_default(),
        terminating: metadata.deletion_timestamp.is_some(),
        vanished: false,
    };
    (name, listing)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Lists one rule, and fetches it if the book asks. Returns whether it did.
    fn list(book: &mut RuleBook, generation: i64) -> bool {
        let object = json!({"metadata": {"name": "gpu", "uid": "u", "generation": generation}});
        let listed: RuleMetadata = serde_json::from_value(object).unwrap();
        let rule = Rule::read(&listed.metadata, &json!({}));
        [Event::Init, Event::InitApply(listed), Event::InitDone].into_iter().for_each(|e| book.take_event(e));
        book.unread().first().map(|listing| book.take_fetched(listing, Some(rule))).is_some()
    }

    #[test]
    fn a_rule_is_fetched_again_when_its_generation_moves_either_way() {
        let mut book = RuleBook::default();
        assert_eq!([5, 5, 6, 3].map(|generation| list(&mut book, generation)), [true, false, true, true]);
        assert_eq!(book.rules()[0].generation, 3);
    }
}
