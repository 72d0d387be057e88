//! What has failed, and when to try each thing again.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use fastrand::Rng;
use rules::{
    Intent, NodeView, TaintId, Target, Wait, WriteBackoff,
    client::{Failure, FailureKind},
};

use crate::{Plan, Report, Work};

const FIRST_DELAY: Duration = Duration::from_millis(200);
/// With jitter, 5 s at most: a fleet must not stay away for long after the API server is back.
const LONGEST_DELAY: Duration = Duration::from_secs(4);
/// A server that asks for more is not obeyed: a node would stay held, or open, for that long.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
/// Each try of a refused hold may take and free a slot, and wake every agent that waits for one.
const LONGEST_DELAY_OF_A_REFUSED_HOLD: Duration = Duration::from_secs(25);
/// How long after it was due a failed hold is remembered, while it waits for its next turn.
const KEEP_FAILED_HOLD: Duration = Duration::from_secs(60);
/// After this many failures in a row, the cause is taken to lie with what is written.
const LASTING: u32 = 3;
/// A 429 is rarely the write's own fault, so it takes this many to count as one failure.
const THROTTLES_PER_FAULT: u32 = 4;
/// The conditions that keep failing take turns, with a pause that grows with their number to a quarter of a second.
const PAUSE_PER_CONDITION: Duration = Duration::from_millis(5);
const PAUSES_AT_MOST: usize = 50;

#[derive(Default)]
struct Retry {
    at: Duration,
    attempts: u32,
    /// The failures that count towards [`LASTING`].
    faults: u32,
    /// A write that would have added the taint has failed.
    is_hold: bool,
    /// It has failed in a request that was for nothing else.
    has_failed_alone: bool,
    /// The server's message, once the refusal has lasted. It goes into a condition, so later wordings are ignored.
    refusal: Option<String>,
}

impl Retry {
    fn is_lasting(&self) -> bool {
        self.faults >= LASTING
    }
}

fn is_condition(work: &Work) -> bool {
    matches!(work, Work::Write(Target::Condition(_)))
}

pub struct Retries {
    failed: BTreeMap<Work, Retry>,
    /// No condition that keeps failing is tried before this.
    pub conditions_paused_until: Duration,
    failed_condition_writes: u32,
    pub rng: Rng,
    pub reports: VecDeque<Report>,
}

impl Retries {
    pub fn new(seed: u64) -> Self {
        Self {
            failed: BTreeMap::new(),
            conditions_paused_until: Duration::ZERO,
            failed_condition_writes: 0,
            rng: Rng::with_seed(seed),
            reports: VecDeque::new(),
        }
    }

    /// Notes that one request for all of `works` has failed. Returns when they are tried again, together.
    pub fn fail(
        &mut self,
        works: impl IntoIterator<Item = Work>,
        failure: &Failure,
        now: Duration,
    ) -> Duration {
        let (jitter, mut latest) = (0.75 + self.rng.f64() / 2.0, now);
        let works = Vec::from_iter(works);
        let is_shared = works.len() > 1;
        let is_retry = works.iter().all(|work| self.failed.get(work).is_some_and(Retry::is_lasting));
        if is_retry && works.iter().all(is_condition) {
            let others = self.failed.keys().filter(|work| is_condition(work)).skip(1).take(PAUSES_AT_MOST);
            self.conditions_paused_until = now + others.map(|_| PAUSE_PER_CONDITION).sum::<Duration>();
        }
        let is_told_to_wait = failure.retry_after.is_some() || failure.is_throttled;
        if works.iter().any(is_condition) && !is_told_to_wait {
            self.failed_condition_writes = self.failed_condition_writes.saturating_add(1);
        }
        for work in works {
            let retry = self.failed.entry(work.clone()).or_default();
            retry.has_failed_alone |= !is_shared;
            let is_refused_hold = retry.is_hold && retry.refusal.is_some();
            let longest = if is_refused_hold { LONGEST_DELAY_OF_A_REFUSED_HOLD } else { LONGEST_DELAY };
            let delay = (FIRST_DELAY * (1 << retry.attempts.min(8))).min(longest).mul_f64(jitter);
            // The same figure goes to every agent, so it needs jitter too.
            let asked = failure.retry_after.map(|asked| asked.min(LONGEST_RETRY_AFTER) + delay / 4);

            retry.attempts = retry.attempts.saturating_add(1);
            let counts = (asked.is_none() && !failure.is_throttled)
                || retry.attempts.is_multiple_of(THROTTLES_PER_FAULT);
            retry.faults = retry.faults.saturating_add(counts.into());
            // One of several is at fault, so they are tried in smaller parts at once, from their place in line. Only
            // conditions wait before that begins: a hold must not, or a new boot would be recorded without it.
            let is_split =
                is_shared && !is_told_to_wait && (is_retry || (retry.is_lasting() && !is_condition(&work)));
            if !is_split {
                retry.at = now + delay.max(asked.unwrap_or_default());
            }
            if retry.is_lasting() && matches!(failure.kind, FailureKind::Refused | FailureKind::Forbidden) {
                retry.refusal.get_or_insert_with(|| failure.message.clone());
            }
            latest = latest.max(retry.at);
            self.reports.push_back(Report::Failed(work, failure.clone()));
        }
        latest
    }

    pub fn succeed(&mut self, work: &Work) {
        self.reports.extend(self.failed.remove_entry(work).map(|(work, _)| Report::Recovered(work)));
    }

    pub fn forget(&mut self, is_over: impl Fn(&Work) -> bool) {
        self.forget_if(|work, _| is_over(work));
    }

    fn forget_if(&mut self, is_over: impl Fn(&Work, &Retry) -> bool) {
        let over = self.failed.extract_if(.., |work, retry| is_over(work, retry));
        self.reports.extend(over.map(|(work, _)| Report::Recovered(work)));
    }

    /// What has just failed for this taint was a hold.
    pub fn note_hold(&mut self, taint: &TaintId) {
        self.failed.entry(Work::Write(Target::Taint(taint.clone()))).and_modify(|retry| retry.is_hold = true);
    }

    /// A write has landed. If it did not add the taint, a failed hold is still remembered.
    pub fn written(&mut self, target: &Target, lacks_taint: bool) {
        let written = Work::Write(target.clone());
        if is_condition(&written) {
            self.failed_condition_writes = 0;
        }
        if self.failed.get(&written).is_some_and(|retry| !(retry.is_hold && lacks_taint)) {
            self.succeed(&written);
        }
    }

    /// Forgets the failed writes that are no longer wanted. Returns whether there were any.
    pub fn review(&mut self, plan: &Plan, node: &NodeView, now: Duration) -> bool {
        let before = self.failed.len();
        let mut intents: BTreeMap<Target, Vec<Intent>> = BTreeMap::new();
        for judgement in plan.judgements.iter().filter(|judgement| before > 0 && !judgement.tainted) {
            intents.entry(Target::of(judgement.rule, node)).or_default().push(judgement.intent);
        }
        self.forget_if(|work, retry| match work {
            Work::Write(target) if retry.is_hold => {
                !intents.get(target).into_iter().flatten().any(|intent| match intent {
                    Intent::Waiting(Wait::Budget | Wait::Settling) => now < retry.at + KEEP_FAILED_HOLD,
                    _ => matches!(intent, Intent::Hold | Intent::NeedsSlot),
                })
            }
            Work::Write(target) => !plan.outstanding.contains(target),
            _ => false,
        });
        self.failed.len() < before
    }

    pub fn has_failed(&self, work: &Work) -> bool {
        self.failed.contains_key(work)
    }

    pub fn has_failed_alone(&self, target: &Target) -> bool {
        self.failed.get(&Work::Write(target.clone())).is_some_and(|retry| retry.has_failed_alone)
    }

    /// Whether several writes of conditions have failed in a row, while every read and the watch have worked.
    pub fn conditions_keep_failing(&self) -> bool {
        self.failed_condition_writes > 1
    }

    pub fn is_due(&self, work: &Work, now: Duration) -> bool {
        self.failed.get(work).is_none_or(|retry| retry.at <= now)
    }

    /// Has the failed writes of taints tried again by `at`.
    pub fn hasten_taints(&mut self, at: Duration) {
        for (_, retry) in
            self.failed.iter_mut().filter(|(work, _)| matches!(work, Work::Write(Target::Taint(_))))
        {
            retry.at = retry.at.min(at);
        }
    }

    /// The API server was away, which explains every failure so far.
    pub fn blame_the_server(&mut self) {
        self.failed.values_mut().for_each(|retry| retry.faults = 0);
        self.failed_condition_writes = 0;
    }

    pub fn backoffs(&self) -> impl Iterator<Item = (Target, WriteBackoff)> {
        self.failed.iter().filter_map(|(work, retry)| match work {
            Work::Write(target) => {
                Some((target.clone(), WriteBackoff { until: retry.at, is_lasting: retry.is_lasting() }))
            }
            _ => None,
        })
    }

    /// The writes that the API server keeps refusing, with its message.
    pub fn refusals(&self) -> impl Iterator<Item = (&Work, &str)> {
        let writes = self.failed.iter().filter(|(work, _)| matches!(work, Work::Write(_)));
        writes.filter_map(|(work, retry)| Some((work, retry.refusal.as_deref()?)))
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Duration> {
        let holds = self.failed.values().filter(|retry| retry.is_hold);
        self.failed
            .values()
            .map(|retry| retry.at)
            .chain(holds.map(|retry| retry.at + KEEP_FAILED_HOLD))
            .chain([self.conditions_paused_until])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORK: Work = Work::Write(Target::Records);

    fn seconds(failure: &Failure) -> Vec<f64> {
        let (mut retries, now) = (Retries::new(1), Duration::from_secs(100));
        (0..200).map(|_| (retries.fail([WORK], failure, now) - now).as_secs_f64()).collect()
    }

    #[test]
    fn delays_double_up_to_four_seconds_and_are_spread_by_a_quarter() {
        let delays = seconds(&Failure::timed_out());
        for (delay, usual) in delays.iter().zip([0.2, 0.4, 0.8, 1.6, 3.2].into_iter().chain([4.0; 195])) {
            assert!((0.75..1.25).contains(&(delay / usual)), "{delay} for {usual}");
        }
        assert!(delays[5..].iter().any(|delay| *delay < 3.1) && delays.iter().any(|delay| *delay > 4.9));
    }

    #[test]
    fn retry_after_is_obeyed_up_to_a_minute_with_jitter_on_top() {
        for (asked, obeyed) in [(10, 10.0), (3600, 60.0)] {
            let delays =
                seconds(&Failure { retry_after: Some(Duration::from_secs(asked)), ..Failure::timed_out() });
            assert!(delays[5..].iter().all(|delay| (0.75..1.25).contains(&(delay - obeyed))), "{delays:?}");
        }
    }

    #[test]
    fn a_write_that_is_always_throttled_is_sent_alone_in_the_end() {
        let (mut retries, busy) =
            (Retries::new(1), Failure { retry_after: Some(FIRST_DELAY), ..Failure::timed_out() });
        let is_lasting = |_: &u32| {
            retries.fail([WORK], &busy, Duration::ZERO);
            retries.backoffs().all(|(_, backoff)| backoff.is_lasting)
        };
        assert_eq!((1..99).find(is_lasting), Some(12));
    }

    #[test]
    fn only_the_third_refusal_in_a_row_is_put_down_to_the_write() {
        let mut retries = Retries::new(1);
        let refuse = |retries: &mut Retries, words| {
            for work in [WORK, Work::ReadNode] {
                retries.fail([work], &Failure::new(FailureKind::Refused, words), Duration::ZERO);
            }
            let refusals = Vec::from_iter(retries.refusals().map(|(_, words)| words.to_owned()));
            (retries.backoffs().all(|(_, backoff)| backoff.is_lasting), refusals)
        };
        assert_eq!(
            [refuse(&mut retries, "a"), refuse(&mut retries, "b")],
            [(false, vec![]), (false, vec![])]
        );
        retries.blame_the_server();
        assert_eq!(
            [refuse(&mut retries, "c"), refuse(&mut retries, "d")],
            [(false, vec![]), (false, vec![])]
        );
        assert_eq!(refuse(&mut retries, "e"), (true, vec!["e".to_owned()]));
        assert_eq!(refuse(&mut retries, "f"), (true, vec!["e".to_owned()]));
        assert!(!retries.is_due(&WORK, Duration::ZERO));
        retries.succeed(&WORK);
        assert!(retries.is_due(&WORK, Duration::ZERO) && !retries.is_due(&Work::ReadNode, Duration::ZERO));
    }
}
