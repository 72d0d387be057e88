//! When a budget comes into force, the holds that are there already get their slots before any new hold does.
//!
//! Every agent hears of the change at about the same time. Without this, the nodes that one rule has deferred would
//! race those that it holds for the slots of its successor.

use std::{collections::BTreeMap, time::Duration};

use rules::Rule;

use crate::Plan;

/// For an agent that has fetched the rule to adopt a taint and take a slot.
const TO_TAKE_A_SLOT: Duration = Duration::from_secs(3);

pub struct HeadStart {
    length: Duration,
    /// By rule UID: from when a new hold may take a slot, if the rule is enforced and has a budget. `None` until the
    /// rules are first seen.
    opens_at: Option<BTreeMap<String, Option<Duration>>>,
}

impl HeadStart {
    pub fn new(rule_spread: Duration) -> Self {
        Self { length: rule_spread + TO_TAKE_A_SLOT, opens_at: None }
    }

    /// Takes the rules whose budget is too new off the plan's wanted slots.
    pub fn hold_back(&mut self, plan: &mut Plan, rules: &[Rule], now: Duration) {
        let taint = |rule: &Rule| rule.spec().map(|spec| spec.taint.id());
        let opens_at = |rule: &Rule| {
            let Some(known) = &self.opens_at else { return now };
            let shares_taint = || rules.iter().any(|it| it.uid != rule.uid && taint(it) == taint(rule));
            match known.get(&rule.uid) {
                Some(Some(at)) => *at,
                // A new rule with a taint of its own holds nothing yet.
                None if !shares_taint() => now,
                _ => now + self.length,
            }
        };
        let entry = |rule: &Rule| {
            let is_in_force = rule.freeze().is_none() && rule.max_held().is_some();
            (rule.uid.clone(), is_in_force.then(|| opens_at(rule)))
        };
        let all = self.opens_at.insert(rules.iter().map(entry).collect());
        plan.slots_wanted.retain(|(id, _)| all.get(*id).copied().flatten().is_none_or(|at| at <= now));
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Duration> {
        self.opens_at.iter().flat_map(BTreeMap::values).flatten().copied()
    }
}
