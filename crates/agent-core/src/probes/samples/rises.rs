//! From the values of counters to those that have risen too fast.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use probe_config::expected::Rises;
use rules::{bookmark::Risen, duration::Human};

use super::position;

/// Once a counter has this many steps in its window, those within this fraction of the window are merged.
const EXACT_STEPS: u32 = 64;

/// A counter at one look.
#[derive(Debug)]
pub struct Count {
    /// What tells it from the others at each look.
    pub id: String,
    /// For messages.
    pub name: String,
    pub value: f64,
    pub limit: Rises,
    pub reason: &'static str,
}

#[derive(Default)]
pub struct Counters {
    check: u32,
    by_id: BTreeMap<String, Counter>,
    /// By name. They stand even if the counter goes, or the agent restarts.
    risen: BTreeMap<String, Risen>,
}

struct Counter {
    value: f64,
    /// A later look is too far from the last to say when the counter rose.
    comparable_until: Duration,
    /// The oldest first.
    steps: VecDeque<Step>,
}

/// A rise that was seen at one look, or at several from `first` to `last`.
struct Step {
    first: Duration,
    last: Duration,
    amount: f64,
}

impl Counters {
    pub fn new(check: u32, risen: impl Iterator<Item = Risen>) -> Self {
        Self { check, by_id: BTreeMap::new(), risen: risen.map(|it| (it.counter.clone(), it)).collect() }
    }

    /// `interval` is the longest time from one look to the next if nothing goes wrong.
    pub fn take(
        &mut self,
        counts: Vec<Count>,
        interval: Duration,
        now: Duration,
        mut reached: impl FnMut(String),
    ) {
        self.by_id.retain(|_, counter| now <= counter.comparable_until);
        self.risen.retain(|_, risen| position(now) < risen.until);
        for Count { id, name, value, limit, reason } in counts.into_iter().filter(|it| it.value.is_finite()) {
            let (within, comparable_until) = (limit.within.0, now + limit.within.0.max(interval));
            let first_sight = Counter { value, comparable_until, steps: VecDeque::new() };
            let counter = self.by_id.entry(id).or_insert(first_sight);
            let rise = value - std::mem::replace(&mut counter.value, value);
            counter.comparable_until = comparable_until;
            counter.steps.retain(|step| now < step.first + within);
            // A fall is a reset.
            if rise <= 0.0 {
                continue;
            }
            counter.add(rise, within, now);
            let Some(since) = counter.reaches(limit.by.0) else { continue };
            let total: f64 = counter.steps.iter().map(|step| step.amount).sum();
            let complaint =
                format!("rose by {total} within {}, and {} is too much", Human(within), limit.by.0);
            reached(format!("{name} {complaint}"));
            let earlier = self.risen.get(&name).map_or(0, |risen| risen.until);
            let (until, position) = (position(since + within).max(earlier), position(now));
            let (check, reason, counter) = (self.check, reason.into(), name.clone());
            self.risen.insert(name, Risen { check, reason, counter, complaint, position, until });
        }
    }

    pub fn risen(&self, now: Duration) -> impl Iterator<Item = &Risen> {
        self.risen.values().filter(move |risen| position(now) < risen.until)
    }

    pub fn end_through(&mut self, through: u64) {
        self.risen.retain(|_, risen| through < risen.position);
        self.by_id
            .values_mut()
            .for_each(|counter| counter.steps.retain(|step| through < position(step.last)));
    }
}

impl Counter {
    fn add(&mut self, amount: f64, within: Duration, now: Duration) {
        let is_crowded = self.steps.len() >= EXACT_STEPS as usize;
        match self.steps.back_mut().filter(|step| is_crowded && now < step.first + within / EXACT_STEPS) {
            Some(step) => (step.last, step.amount) = (now, step.amount + amount),
            None => self.steps.push_back(Step { first: now, last: now, amount }),
        }
    }

    /// The latest time since which it has risen this much.
    fn reaches(&self, amount: f64) -> Option<Duration> {
        let mut sum = 0.0;
        let is_enough = |step: &&Step| {
            sum += step.amount;
            sum >= amount
        };
        self.steps.iter().rev().find(is_enough).map(|step| step.first)
    }
}
