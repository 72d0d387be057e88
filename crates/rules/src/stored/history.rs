//! What a Node remembers of the past, for people. It changes only in writes that happen anyway, and no decision reads it.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::duration::between;

pub(crate) const HISTORY: &str = "history";

/// A reason stays on the Node long after it, so it is kept short.
pub const WHY_BYTES: usize = 160;
const KEPT: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    #[serde(skip_serializing_if = "Episodes::is_empty")]
    pub holds: Episodes,
    /// Deferrals, overrides, escalations and quarantines.
    #[serde(skip_serializing_if = "Episodes::is_empty")]
    pub others: Episodes,
    /// Only ever added to, and at most once for each rule that is older than the Node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub startups: Vec<Startup>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Override,
    Deferral,
    #[default]
    Hold,
    Test,
    Quarantine,
    Escalation,
}

/// Something that began and has ended, once or several times.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Episode {
    #[serde(skip_serializing_if = "is_default")]
    pub kind: Kind,
    #[serde(skip_serializing_if = "is_default")]
    pub rule: String,
    /// When it first began.
    pub since: Timestamp,
    /// When it last ended.
    pub until: Timestamp,
    /// How often it happened after the first time.
    #[serde(skip_serializing_if = "is_default")]
    pub repeats: u32,
    /// Why it last began, or what a test printed.
    pub why: String,
    /// For a hold, the journal's `REASON` for the release.
    pub ended_by: String,
    /// Only release 0.2.0 set it. See `older::complete_markers`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A rule's first release of a new node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Startup {
    pub rule: String,
    /// From the Node's registration.
    pub seconds: u64,
    /// The one that the release had to wait for.
    pub condition: String,
}

/// A short list, the latest last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Episodes(Vec<Episode>);

impl Episodes {
    pub fn iter(&self) -> std::slice::Iter<'_, Episode> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// When the list is full, the two entries that are most alike become one. Only if all differ does the oldest go.
    pub fn remember(&mut self, episode: Episode) {
        self.0.push(episode);
        self.0.drain(..self.0.len().saturating_sub(KEPT + 1));
        if self.0.len() <= KEPT {
            return;
        }
        let pairs = (0..=KEPT).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
        let ranked = pairs.filter_map(|(earlier, later)| {
            let (one, other) = (&self.0[earlier], &self.0[later]);
            Some((one.difference(other)?, later == KEPT, between(one.since, other.until), earlier, later))
        });
        let Some((.., earlier, later)) = ranked.min() else { return drop(self.0.remove(0)) };
        let Episode { since, repeats, .. } = self.0.remove(earlier);
        let kept = &mut self.0[later - 1];
        (kept.since, kept.repeats) = (since.min(kept.since), kept.times().saturating_add(repeats));
    }
}

impl Episode {
    pub fn times(&self) -> u32 {
        self.repeats.saturating_add(1)
    }

    /// In how many words their reasons differ, and how late they begin to. `None` if they are not about the same thing:
    /// a reason begins with its condition.
    fn difference(&self, other: &Self) -> Option<(usize, Reverse<usize>)> {
        let [one, two] = [self, other].map(|it| (it.kind, &it.rule, &it.ended_by, it.why.split(' ').next()));
        let [words, others] = [self, other].map(|it| Vec::from_iter(it.why.split(' ')));
        let are_same = || words.iter().zip(&others).map(|(word, other)| word == other);
        let differing = words.len().max(others.len()) - are_same().filter(|is_same| *is_same).count();
        (one == two).then(|| (differing, Reverse(are_same().take_while(|is_same| *is_same).count())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(reasons: impl IntoIterator<Item = String>) -> Vec<Episode> {
        let mut all = Episodes::default();
        for (second, why) in (0..).zip(reasons) {
            let at = Timestamp::from_second(second).unwrap();
            all.remember(Episode { since: at, until: at, why, ..Episode::default() });
        }
        all.0
    }

    #[test]
    fn flaps_are_all_counted_and_push_out_no_other_fault() {
        let others = ["B is False", "A is False (GPU 3 is lost)"].map(String::from);
        let flaps = (0..500).map(|n| format!("A is False (no answer in {n} ms)"));
        let all = after(others.clone().into_iter().chain(flaps));
        assert_eq!(all.len(), KEPT);
        assert_eq!([&all[0], &all[1]].map(|it| (it.why.clone(), it.times())), others.map(|why| (why, 1)));
        assert_eq!(all[2..].iter().map(Episode::times).sum::<u32>(), 500);
        assert_eq!((all[2].since.as_second(), all[KEPT - 1].times()), (2, 1));
    }

    #[test]
    fn a_fault_that_differs_from_the_flaps_only_in_a_number_stays() {
        let flaps = (0..20).map(|pid| format!("A is False (Xid 13, pid={pid})"));
        let all = after(["A is False (Xid 79, pid=99)".into()].into_iter().chain(flaps));
        assert_eq!((&*all[0].why, all[0].times()), ("A is False (Xid 79, pid=99)", 1));
    }

    #[test]
    fn of_too_many_different_faults_the_oldest_goes() {
        let all = after(('a'..='j').map(String::from));
        assert_eq!(String::from_iter(all.iter().map(|it| &*it.why)), "cdefghij");
    }
}
