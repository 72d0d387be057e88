//! Counts matching lines, or restarts. Too many of them are a failure, which stands until something ends it.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use probe_config::threshold::Threshold;
use rules::bookmark::{Counted, StandingFailure};

/// The Node keeps this many of each cause. More are merged, and then count for as long as the latest among them.
const STORED: usize = 32;
/// So many causes may name a component. Further matches count as nobody's, which no component's line ends.
const COMPONENTS: usize = 64;

/// The digest of a pattern or a unit, and the component that has failed.
type Key = (u32, Option<String>);

pub struct Counter {
    pub threshold: Threshold,
    pub ended_through: Option<u64>,
    /// The same for the components that were cleared last.
    pub cleared: BTreeMap<String, u64>,
    /// They are kept apart so that removing or clearing one leaves the others as they were.
    causes: BTreeMap<Key, Cause>,
}

#[derive(Default)]
struct Cause {
    /// The position and time of the latest, in order, and no more than make a failure.
    latest: VecDeque<(u64, Duration)>,
    /// Of the last of them. Empty if it is not known.
    message: String,
}

impl Cause {
    /// Returns whether any are left.
    fn end_through(&mut self, position: u64) -> bool {
        self.latest.drain(..self.latest.partition_point(|(counted, _)| *counted <= position));
        !self.latest.is_empty()
    }

    /// How many of them the window has slid past.
    fn expired(&self, within: Option<Duration>, now: Duration) -> usize {
        within.map_or(0, |within| self.latest.partition_point(|(_, time)| *time + within <= now))
    }

    fn live(&self, within: Option<Duration>, now: Duration) -> usize {
        self.latest.len() - self.expired(within, now)
    }
}

/// The latest of what makes a failure.
pub struct Standing<'a> {
    pub cause: u32,
    pub component: Option<&'a str>,
    pub position: u64,
    pub message: &'a str,
    /// When the window has slid past it.
    pub until: Option<Duration>,
}

impl Standing<'_> {
    pub fn stored(&self, cause: u32, reason: &str, message: String) -> StandingFailure {
        let until = self.until.map(|until| until.as_millis().div_ceil(1000) as u64);
        StandingFailure { position: self.position, cause, reason: reason.to_owned(), message, until }
    }
}

impl Counter {
    pub fn new(threshold: Threshold) -> Self {
        Self { threshold, ended_through: None, cleared: BTreeMap::new(), causes: BTreeMap::new() }
    }

    pub fn restore(&mut self, counted: &Counted) {
        let Counted { of, component, position, millis, count, .. } = counted;
        for _ in 0..self.threshold.count.min(*count as usize) {
            self.insert((*of, component.clone()), *position, Duration::from_millis(*millis));
        }
    }

    /// For a failure that the Node shows without what was counted for it.
    pub fn restore_failure(&mut self, failure: &StandingFailure, of: u32, count: usize) {
        let time = failure.until.map(Duration::from_secs).zip(self.threshold.within);
        let millis = time.map_or(0, |(until, within)| until.saturating_sub(within).as_millis() as u64);
        self.restore(&Counted {
            of,
            position: failure.position,
            millis,
            count: count as u32,
            ..Counted::default()
        });
    }

    /// What the Node keeps, in whole milliseconds.
    pub fn stored(&self, now: Duration) -> Vec<Counted> {
        // A failure has its line already, unless its message is made of several.
        let shown = self.standing(now).filter(|_| self.with_component() == 0).map(|it| it.position);
        let mut stored = Vec::new();
        for ((of, component), cause) in &self.causes {
            let mut own = Vec::<Counted>::new();
            // Leaving out those that have expired costs a write, but merging them would make them count again.
            let expired =
                if cause.latest.len() > STORED { cause.expired(self.threshold.within, now) } else { 0 };
            let live = Vec::from_iter(cause.latest.range(expired..));
            for merged in live.rchunks(live.len().div_ceil(STORED).max(1)).rev() {
                let Some(&&(position, time)) = merged.last() else { continue };
                let (millis, count) = (time.as_millis() as u64, merged.len() as u32);
                let (of, component, line) = (*of, component.clone(), String::new());
                match own.last_mut().filter(|last| last.position == position) {
                    Some(last) => last.count += count,
                    None => own.push(Counted { of, component, position, millis, count, line }),
                }
            }
            if let Some(last) = own.last_mut().filter(|last| Some(last.position) != shown) {
                last.line.clone_from(&cause.message);
            }
            stored.extend(own);
        }
        stored
    }

    /// Returns whether there were enough for a failure at that time.
    pub fn count(&mut self, cause: u32, position: u64, time: Duration, message: &str) -> bool {
        self.count_for((cause, None), position, time, message)
    }

    /// The same for what may name a component.
    pub fn count_for(&mut self, key: Key, position: u64, time: Duration, message: &str) -> bool {
        let cleared = key.1.as_ref().and_then(|component| self.cleared.get(component)).copied();
        if self.ended_through.max(cleared) >= Some(position) {
            return false;
        }
        self.insert(key, position, time);
        self.describe(position, message);
        self.is_reached(time)
    }

    fn with_component(&self) -> usize {
        self.causes.keys().filter(|(_, component)| component.is_some()).count()
    }

    fn insert(&mut self, mut key: Key, position: u64, time: Duration) {
        if key.1.is_some() && !self.causes.contains_key(&key) && self.with_component() >= COMPONENTS {
            self.causes.retain(|_, cause| cause.live(self.threshold.within, time) > 0);
            key.1.take_if(|_| self.with_component() >= COMPONENTS);
        }
        let Cause { latest, message } = self.causes.entry(key).or_default();
        let index = latest.partition_point(|(earlier, _)| *earlier <= position);
        let earliest = index.checked_sub(1).map_or(Duration::ZERO, |before| latest[before].1);
        if index == latest.len() {
            message.clear();
        }
        latest.insert(index, (position, time.max(earliest)));
        latest.drain(..latest.len().saturating_sub(self.threshold.count));
    }

    /// Gives the text of what was counted at `position`.
    pub fn describe(&mut self, position: u64, message: &str) {
        let is_there = |cause: &&mut Cause| cause.latest.back().is_some_and(|(last, _)| *last == position);
        self.causes.values_mut().filter(is_there).for_each(|cause| message.clone_into(&mut cause.message));
    }

    /// Whether what is at `position` has been counted, by itself or merged with what followed it.
    pub fn has_counted(&self, position: u64) -> bool {
        self.causes.values().any(|Cause { latest, .. }| {
            let mut from = latest.range(latest.partition_point(|(earlier, _)| *earlier < position)..);
            from.next().is_some_and(|next| next.0 == position || from.next() == Some(next))
        })
    }

    /// Nothing up to `position` counts any more.
    pub fn end_through(&mut self, position: u64) {
        self.ended_through = self.ended_through.max(Some(position));
        self.causes.retain(|_, cause| cause.end_through(position));
        self.cleared.retain(|_, through| *through > position);
    }

    /// The same for one component alone.
    pub fn clear(&mut self, component: String, position: u64) {
        if self.ended_through >= Some(position) {
            return;
        }
        self.causes
            .retain(|(_, whose), cause| whose.as_ref() != Some(&component) || cause.end_through(position));
        let through = self.cleared.entry(component).or_default();
        *through = position.max(*through);
        if self.cleared.len() > COMPONENTS {
            let oldest = self.cleared.values().min().copied();
            self.cleared.retain(|_, through| Some(*through) != oldest);
        }
    }

    /// Each cause and component that counts now, with its latest message.
    pub fn counting(&self, now: Duration) -> impl Iterator<Item = (u32, Option<&str>, &str)> {
        let live = self.causes.iter().filter(move |(_, cause)| cause.live(self.threshold.within, now) > 0);
        live.map(|((of, component), cause)| (*of, component.as_deref(), &*cause.message))
    }

    pub fn standing(&self, now: Duration) -> Option<Standing<'_>> {
        let last = self.causes.iter().filter_map(|(key, it)| Some((it.latest.back()?.0, key, &it.message)));
        let (position, (cause, component), message) = last.max().filter(|_| self.is_reached(now))?;
        let until = self.threshold.within.and_then(|within| {
            let mut times =
                Vec::from_iter(self.causes.values().flat_map(|it| &it.latest).map(|(_, time)| *time));
            times.sort();
            Some(*times.iter().nth_back(self.threshold.count - 1)? + within)
        });
        Some(Standing { cause: *cause, component: component.as_deref(), position, message, until })
    }

    fn is_reached(&self, now: Duration) -> bool {
        let live = self.causes.values().map(|cause| cause.live(self.threshold.within, now));
        live.sum::<usize>() >= self.threshold.count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counter(count: usize, within: Option<u64>) -> Counter {
        Counter::new(Threshold {
            count,
            within: within.map(Duration::from_secs),
            ignore_first: Duration::ZERO,
        })
    }

    /// `x` and `y` occur and `.` does not, a second each, and `a` ends all so far. Returns when it was failing.
    fn play(mut counter: Counter, script: &str) -> String {
        let step = |(step, position)| {
            let time = Duration::from_secs(position);
            match step {
                'x' | 'y' => _ = counter.count(step as u32, position, time, ""),
                'a' => counter.end_through(position),
                _ => {}
            }
            if counter.standing(time).is_some() { '#' } else { '-' }
        };
        script.chars().zip(0..).map(step).collect()
    }

    #[test]
    fn a_failure_stands_until_it_is_ended_and_the_count_then_starts_again() {
        assert_eq!(play(counter(1, None), ".x..a.x"), "-###--#");
        assert_eq!(play(counter(2, None), "x..y.ax.x"), "---##---#");
    }

    #[test]
    fn the_window_slides() {
        assert_eq!(play(counter(1, Some(3)), "x...x.y...."), "###-#####--");
        assert_eq!(play(counter(3, Some(4)), "x.x.y.x.xyx.."), "---------###-");
    }

    #[test]
    fn an_acknowledgement_leaves_later_lines_to_count_by_themselves() {
        for (count, fails) in [(1, true), (2, false)] {
            let mut counter = counter(count, None);
            (1..=3).for_each(|position| _ = counter.count(0, position, Duration::ZERO, ""));
            counter.end_through(2);
            assert_eq!(counter.standing(Duration::ZERO).is_some(), fails);
        }
    }

    #[test]
    fn past_the_limit_a_failure_is_nobodys_and_no_components_line_ends_it() {
        for (within, components, is_left) in [(None, 64, false), (None, 1000, true), (Some(64), 1000, false)]
        {
            let (mut counter, now) = (counter(1, within), Duration::from_secs(components));
            for number in 1..=components {
                counter.count_for((0, Some(number.to_string())), number, Duration::from_secs(number), "");
            }
            assert!(counter.stored(now).len() <= COMPONENTS + 1 && counter.standing(now).is_some());
            (1..=components).for_each(|number| counter.clear(number.to_string(), components + number));
            assert_eq!((counter.standing(now).is_some(), counter.cleared.len()), (is_left, COMPONENTS));
            counter.end_through(2 * components);
            assert!(counter.standing(now).is_none() && counter.cleared.is_empty());
        }
    }

    #[test]
    fn a_large_count_is_stored_in_little_room_and_carries_on_exactly() {
        let (mut before, mut after) = (counter(10_000, None), counter(10_000, None));
        (1..=9998).for_each(|position| _ = before.count(0, position, Duration::ZERO, ""));
        let stored = before.stored(Duration::ZERO);
        assert_eq!(stored.len(), STORED);
        stored.iter().for_each(|counted| after.restore(counted));
        assert!(after.has_counted(5000) && !after.has_counted(9999));
        assert_eq!(
            [9999, 10_000].map(|position| after.count(0, position, Duration::ZERO, "")),
            [false, true]
        );
    }
}
