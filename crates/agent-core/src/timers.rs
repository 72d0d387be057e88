//! `holdAfter` and `releaseAfter` count only time in which the agent ran and both watches worked.

use std::time::Duration;

use jiff::SignedDuration;
use rules::{AgentState, Evidence, Judgement, Moment, Rule, Satisfaction};

/// How often to look at the clock while it would matter if the process were frozen.
const TICK: Duration = Duration::from_secs(1);
/// Waking later than this is a freeze. After a longer gap, `releaseAfter` starts again.
const TOLERANCE: Duration = Duration::from_secs(2);

pub struct Timers {
    last: Duration,
    unwatched_for: Duration,
}

impl Timers {
    pub fn new(now: Duration) -> Self {
        Self { last: now, unwatched_for: Duration::ZERO }
    }

    /// When to look at the clock next, if that is wanted until `end`.
    pub fn next_tick(&self, end: Duration) -> Option<Duration> {
        (self.last < end).then_some(self.last + TICK)
    }

    /// Accounts for the time since the last call. Returns its length if the process cannot have run all through
    /// it, because it has missed `deadline`.
    pub fn advance(
        &mut self,
        state: &mut AgentState,
        could_see: bool,
        deadline: Option<Duration>,
        now: Duration,
    ) -> Option<Duration> {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last, now));
        let was_frozen = deadline.is_some_and(|deadline| now > deadline + TOLERANCE) && !elapsed.is_zero();
        match could_see && !was_frozen {
            true => self.unwatched_for = Duration::ZERO,
            false => self.discount(state, elapsed),
        }
        was_frozen.then_some(elapsed)
    }

    /// Takes `unwatched` off each timer. `holdAfter` only pauses: if it started again, a node that is sick enough
    /// to stall its agent would never be held.
    pub fn discount(&mut self, state: &mut AgentState, unwatched: Duration) {
        self.unwatched_for += unwatched;
        for (satisfaction, since) in state.streaks.values_mut() {
            let starts_over = *satisfaction == Satisfaction::Met && self.unwatched_for > TOLERANCE;
            *since = if starts_over { self.last } else { self.last.min(*since + unwatched) };
        }
    }
}

/// Heartbeats and overrides go by the wall clock, so a plan does not outlast a step of it.
pub fn clock_was_set(then: Moment, now: Moment) -> bool {
    let elapsed = SignedDuration::try_from(now.uptime.saturating_sub(then.uptime)).unwrap_or_default();
    (now.wall.duration_since(then.wall) - elapsed).unsigned_abs() > TOLERANCE
}

/// When the last of the timers that are running ends.
pub fn last_end(rules: &[Rule], state: &AgentState) -> Option<Duration> {
    let end = |rule: &Rule| match (state.streaks.get(&rule.uid)?, rule.spec()?) {
        ((Satisfaction::Met, since), spec) => Some(*since + spec.release_after?),
        ((Satisfaction::Unmet, since), spec) => Some(*since + spec.hold_after?),
        ((Satisfaction::Undecided, _), _) => None,
    };
    rules.iter().filter_map(end).max()
}

/// Whether a heartbeat would release the node. One that arrived during a freeze must not count as fresh.
pub fn awaits_heartbeat(judgement: &Judgement) -> bool {
    judgement.tainted
        && judgement.assessment.findings.iter().any(|found| matches!(found.evidence, Evidence::Stale(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    /// When a pass and a failure that both began at second 5 count from, after these steps from second 10.
    fn streaks(steps: &[(u64, bool, Option<u64>)]) -> [u64; 2] {
        let streaks =
            [("a".into(), (Satisfaction::Met, at(5))), ("b".into(), (Satisfaction::Unmet, at(5)))].into();
        let (mut timers, mut state) = (Timers::new(at(10)), AgentState { streaks, ..AgentState::default() });
        for &(now, could_see, deadline) in steps {
            timers.advance(&mut state, could_see, deadline.map(at), at(now));
        }
        ["a", "b"].map(|uid| state.streaks[uid].1.as_secs())
    }

    #[test]
    fn a_short_gap_pauses_both_timers_and_a_longer_one_restarts_that_of_a_pass() {
        assert_eq!(streaks(&[(90, true, None)]), [5, 5]);
        assert_eq!(streaks(&[(12, false, None)]), [7, 7]);
        assert_eq!(streaks(&[(12, false, None), (13, false, None)]), [13, 8]);
        assert_eq!(streaks(&[(12, false, None), (13, true, None), (14, false, None)]), [8, 8]);
    }

    #[test]
    fn waking_over_two_seconds_late_is_a_freeze() {
        assert_eq!(streaks(&[(13, true, Some(11))]), [5, 5]);
        assert_eq!(streaks(&[(14, true, Some(11))]), [14, 9]);
    }

    #[test]
    fn it_ticks_each_second_until_the_end() {
        assert_eq!([11, 10].map(|end| Timers::new(at(10)).next_tick(at(end))), [Some(at(11)), None]);
    }

    #[test]
    fn the_clock_was_set_if_it_has_moved_over_two_seconds_more_or_less_than_the_uptime() {
        let moment =
            |wall, uptime| Moment { wall: jiff::Timestamp::from_second(wall).unwrap(), uptime: at(uptime) };
        let was_set = [107, 108, 112, 113].map(|wall| clock_was_set(moment(100, 5), moment(wall, 15)));
        assert_eq!(was_set, [true, false, false, true]);
    }
}
