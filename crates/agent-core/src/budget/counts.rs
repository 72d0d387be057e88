//! How many of a rule's nodes have served, for a `maxHeld` in percent.
//!
//! The count is in the rule's status, which the watch does not carry. So it is read only when it matters: before
//! each try for a slot, and now and then while the rule waits for one.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rules::{Rule, client::Failure};

use crate::{Plan, RuleQuery, Work, retries::Retries, rule_cache::RuleCache};

/// Even if every node waits and the status never rests, a fleet asks no more than 50 times a second.
const PAUSE_PER_NODE: Duration = Duration::from_millis(20);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// By the name of each rule that awaits a slot.
#[derive(Default)]
pub struct Counts(BTreeMap<String, Count>);

#[derive(Default)]
struct Count {
    /// The rule's resourceVersion when the count was last asked for.
    revision: Option<String>,
    is_in_flight: bool,
    /// It was read for the try that is under way. A slow try must not be started over by every change of status.
    is_for_this_try: bool,
    next_at: Duration,
}

/// The sets of slots whose size goes by the count.
fn ids(rule: &Rule) -> [&str; 2] {
    [&rule.uid, rule.quarantine_slots()]
}

impl Counts {
    /// The reads to start now. A rule that awaits one is taken off the plan's wanted slots.
    pub fn ask(
        &mut self,
        plan: &mut Plan,
        rules: &RuleCache,
        retries: &mut Retries,
        now: Duration,
    ) -> Vec<RuleQuery> {
        let goes_by_count =
            |rule: &&Rule| rule.has_percentage() && ids(rule).iter().any(|id| plan.awaits_slot(id));
        let awaiting: Vec<&Rule> = rules.rules().iter().filter(goes_by_count).collect();
        let names = BTreeSet::from_iter(awaiting.iter().map(|rule| rule.name.as_str()));
        let is_awaiting = |name: &str| names.contains(name);
        self.0.retain(|name, count| count.is_in_flight || is_awaiting(name));
        retries.forget(|work| matches!(work, Work::CountNodes(name) if !is_awaiting(name)));

        let mut queries = Vec::new();
        let mut wanted = BTreeSet::from_iter(plan.slots_wanted.iter().map(|(uid, _)| *uid));
        for rule @ Rule { name, .. } in awaiting {
            let Some(revision) = rules.revision(name) else { continue };
            let count = self.0.entry(name.clone()).or_default();
            let is_trying = ids(rule).iter().any(|id| wanted.contains(id));
            count.is_for_this_try &= is_trying;
            let is_wanted = if is_trying { !count.is_for_this_try } else { count.next_at <= now };
            let is_outdated = count.revision.as_deref() != Some(revision) && !count.is_in_flight;
            if is_wanted && is_outdated && retries.is_due(&Work::CountNodes(name.clone()), now) {
                (count.revision, count.is_in_flight) = (Some(revision.to_owned()), true);
                queries.push(RuleQuery::Count { name: name.clone(), resource_version: revision.to_owned() });
            }
            if count.is_in_flight {
                wanted.retain(|id| !ids(rule).contains(id));
            }
        }
        plan.slots_wanted.retain(|(uid, _)| wanted.contains(uid));
        queries
    }

    /// If the read fails, the last count is dropped: it may be from when the pool was far larger.
    pub fn take_reply(
        &mut self,
        name: &str,
        reply: Result<Rule, Failure>,
        rules: &mut RuleCache,
        retries: &mut Retries,
        now: Duration,
    ) {
        let (count, work) = (self.0.entry(name.to_owned()).or_default(), Work::CountNodes(name.to_owned()));
        let served = reply.as_ref().ok().and_then(Rule::served);
        rules.set_served(name, served);
        (count.is_in_flight, count.is_for_this_try) = (false, true);
        count.next_at = now + PAUSE_PER_NODE.saturating_mul(served.unwrap_or(0)).max(SHORTEST_PAUSE);
        match reply {
            Ok(_) => retries.succeed(&work),
            Err(failure) => {
                count.revision = None;
                retries.fail([work], &failure, now);
            }
        }
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Duration> {
        self.0.values().map(|count| count.next_at)
    }
}
