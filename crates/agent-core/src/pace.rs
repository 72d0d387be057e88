//! Limits how often the agent plans.
//!
//! A plan takes time in proportion to the number of rules, and so does the number of events that call for one: each
//! rule's status is written, its slot taken, its deletion confirmed. A plan for each would cost the square of that
//! number. So after a burst, the events that come close together share one plan.

use std::time::Duration;

/// How many plans may follow each other at once. A hold takes about five.
const BURST: u32 = 16;
/// With this few rules, a plan costs less than the event that calls for it.
const FREE_RULES: usize = 8;
const PAUSE_PER_RULE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Pace {
    /// When the plans so far would have been made, with a pause after each.
    paid_until: Duration,
    /// No plan is made before this.
    pub next_at: Duration,
}

impl Pace {
    pub fn note_plan(&mut self, rules: usize, now: Duration) {
        let rules = u32::try_from(rules.saturating_sub(FREE_RULES)).unwrap_or(u32::MAX);
        let pause = (PAUSE_PER_RULE * rules).min(LONGEST_PAUSE);
        self.paid_until = self.paid_until.max(now) + pause;
        self.next_at = self.paid_until.saturating_sub(pause * (BURST - 1)).min(now + pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many plans a second has, if there is an event in each millisecond.
    fn plans_in_a_second(rules: usize) -> usize {
        let mut pace = Pace::default();
        let plans = |now: &Duration| (pace.next_at <= *now).then(|| pace.note_plan(rules, *now)).is_some();
        (0..1000).map(Duration::from_millis).filter(plans).count()
    }

    #[test]
    fn after_a_burst_more_rules_mean_fewer_plans_down_to_five_a_second() {
        assert_eq!([8, 28, 208, 5000].map(plans_in_a_second), [1000, 16 + 49, 16 + 4, 16 + 4]);
    }
}
