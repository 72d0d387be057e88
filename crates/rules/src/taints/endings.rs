//! Adds to the Node's history the deferrals, escalations and quarantines that a write ends.

use jiff::Timestamp;

use super::draft::Draft;
use crate::{
    duration::whole_seconds,
    stored::{
        history::{Episode, Kind, WHY_BYTES},
        ledger::{Ledger, Wait},
    },
    text::printable,
};

impl Ledger {
    /// What goes on now, apart from holds, each with the UID of its rule. It is shown as if it ended at `now`.
    pub fn ongoing(&self, now: Timestamp) -> impl Iterator<Item = (&String, Episode)> {
        let episode = move |kind, rule: &String, since, why: String| Episode {
            kind,
            rule: rule.clone(),
            since: whole_seconds(since),
            until: now,
            why,
            ..Episode::default()
        };
        let deferred =
            self.pending.iter().filter(|(_, it)| it.wait != Wait::ReleaseAfter).map(move |(uid, it)| {
                (uid, episode(Kind::Deferral, &it.rule_name, it.since, format!("{:?}: {}", it.wait, it.why)))
            });
        let escalated = self.held.iter().filter_map(move |(uid, held)| {
            let stuck = held.stuck.as_ref()?;
            let why = format!("{} is {}", stuck.condition, stuck.status);
            Some((uid, episode(Kind::Escalation, &held.rule_name, stuck.since, why)))
        });
        let quarantined = self.recent.iter().filter_map(move |(uid, it)| {
            let why = format!("held {} times since {}", it.holds.len(), it.holds.first()?);
            Some((uid, episode(Kind::Quarantine, &it.rule_name, it.quarantined?, why)))
        });
        deferred.chain(escalated).chain(quarantined)
    }
}

impl Draft<'_> {
    pub(super) fn note_endings(&mut self) {
        let (before, after) = (&self.node.annotations, &mut self.write.ledger);
        for (uid, mut episode) in before.ledger.ongoing(self.now) {
            let goes_on = match episode.kind {
                Kind::Deferral => {
                    after.pending.get(uid).map(|it| it.wait)
                        == before.ledger.pending.get(uid).map(|it| it.wait)
                }
                Kind::Escalation => after.stuck(uid).is_some(),
                _ => after.recent.get(uid).is_some_and(|it| it.quarantined.is_some()),
            };
            if goes_on {
                continue;
            }
            let end = before.quarantine_end(uid).filter(|_| episode.kind == Kind::Quarantine);
            episode.ended_by = match (end, episode.kind) {
                (Some(end), _) => printable(&format!("Acknowledged by {}", end.signature.words()), WHY_BYTES),
                (_, Kind::Deferral) if after.held.contains_key(uid) => "Held".into(),
                _ => "Ended".into(),
            };
            after.history.others.remember(episode);
        }
    }
}
