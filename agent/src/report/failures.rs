//! What the agent is failing to do. Hundreds of conditions or rules may fail for one cause, so only the first
//! few of a kind are named.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem::{Discriminant, discriminant},
};

use agent_core::Work;
use daemon::{Failure, FailureLog};
use rules::Target;
use tracing::warn;

const NAMED: usize = 10;

type Kind = (Discriminant<Work>, Option<Discriminant<Target>>);

#[derive(Default)]
pub struct Failures {
    named: BTreeMap<Work, FailureLog>,
    /// Each of these takes a place in `named` if it fails again when there is one.
    others: HashMap<Kind, BTreeSet<Work>>,
}

fn kind(work: &Work) -> Kind {
    (discriminant(work), if let Work::Write(target) = work { Some(discriminant(target)) } else { None })
}

impl Failures {
    pub fn report(&mut self, work: Work, failure: &Failure) {
        let others = self.others.entry(kind(&work)).or_default();
        let named_alike = self.named.keys().filter(|named| kind(named) == kind(&work)).count();
        if self.named.contains_key(&work) || named_alike < NAMED {
            others.remove(&work);
            self.named
                .entry(work)
                .or_insert_with_key(|work| FailureLog::new(work.to_string()))
                .report(failure);
            return;
        }
        if others.is_empty() {
            warn!(reason = ?failure.kind, "cannot {work} either: {failure}; further failures of this kind are not logged");
        }
        others.insert(work);
    }

    pub fn clear(&mut self, work: &Work) {
        self.named.remove(work).into_iter().for_each(|mut log| log.clear());
        self.others.entry(kind(work)).or_default().remove(work);
    }

    /// Slots are left out: a rule that cannot use them says so itself.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        let named = self.named.iter().filter(|(work, _)| !work.is_on_slots());
        let others = self.others.values().filter(|works| works.first().is_some_and(|it| !it.is_on_slots()));
        let others = Some(others.map(BTreeSet::len).sum::<usize>()).filter(|count| *count > 0);
        named
            .filter_map(|(_, log)| log.problem())
            .chain(others.map(|count| format!("{count} more writes or reads are failing")))
    }
}
