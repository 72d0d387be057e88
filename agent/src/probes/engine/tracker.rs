//! Thresholds: from a probe's outcomes to its verdict. No I/O and no clock.

use std::sync::Arc;
use std::time::Duration;

use probe_config::Probe;
use probe_config::values::Reason;
use rules::{Status, Verdict};
use tokio::time::Instant;

use crate::probes::outcome::{MAX_MESSAGE_BYTES, Outcome};

pub struct Tracker {
    probe: Arc<Probe>,
    /// The latest outcome that counts.
    settled: Option<Outcome>,
    /// Whether it passed before its first run here: in the last agent, or before an edit.
    passed_before: bool,
    /// Whether anything settled here has been a pass, which makes what came before irrelevant.
    has_passed: bool,
    streak: Option<Streak>,
    /// Whether a new status or reason has settled since `take_change`.
    changed: bool,
}

/// The latest runs that all passed, or all did not.
struct Streak {
    latest: Outcome,
    runs: u32,
    since: Instant,
}

impl Tracker {
    pub fn new(probe: Arc<Probe>) -> Self {
        Self { probe, settled: None, passed_before: false, has_passed: false, streak: None, changed: false }
    }

    pub fn record(&mut self, outcome: Outcome, now: Instant) {
        let (runs, since) = match &self.streak {
            Some(streak) if self.continues(&outcome) => (streak.runs.saturating_add(1), streak.since),
            _ => (1, now),
        };
        self.streak = Some(Streak { latest: outcome, runs, since });
        self.settle();
    }

    /// Whether `outcome` passes if and only if the last one did.
    pub fn continues(&self, outcome: &Outcome) -> bool {
        self.streak.as_ref().is_some_and(|streak| streak.latest.is_ok() == outcome.is_ok())
    }

    /// Takes `outcome` in place of the last one, which it `continues`, without counting another run.
    pub fn refresh(&mut self, outcome: Outcome) {
        if let Some(streak) = &mut self.streak {
            streak.latest = outcome;
        }
        self.settle();
    }

    /// Carries on from the condition's earlier status. The Node may be read only after the first runs, so
    /// this can withdraw a failure that counted at once for want of that knowledge.
    pub fn resume(&mut self, earlier: Status, now: Instant) {
        if self.has_passed || earlier != status(self.probe.invert, true) {
            return;
        }
        (self.passed_before, self.settled) = (true, None);
        if let Some(streak) = &mut self.streak {
            // Those runs came at the quick pace of a failing probe; count them at that of a passing one.
            let intervals = (now - streak.since).div_duration_f64(self.probe.interval) as u32;
            streak.runs = streak.runs.min(intervals.saturating_add(1));
        }
        self.settle();
    }

    fn settle(&mut self) {
        let Some(streak) = &self.streak else { return };
        let needed = match (self.is_passing(), streak.latest.is_ok()) {
            _ if streak.latest.as_ref().is_err_and(|problem| problem.recorded) => 1,
            (true, false) => self.probe.failure_threshold,
            (false, true) => self.probe.success_threshold,
            _ => 1,
        };
        if streak.runs >= needed {
            self.changed |= self.status_and_reason() != Some(status_and_reason(&self.probe, &streak.latest));
            self.has_passed |= streak.latest.is_ok();
            self.settled = Some(streak.latest.clone());
        }
    }

    pub fn is_passing(&self) -> bool {
        self.settled.as_ref().map_or(self.passed_before, Result::is_ok)
    }

    /// As opposed to passing, or being unable to tell.
    pub fn is_failing(&self) -> bool {
        matches!(&self.settled, Some(Err(problem)) if problem.certain)
    }

    /// The pause before the next run.
    pub fn pause(&self) -> Duration {
        if self.is_passing() { self.probe.interval } else { self.probe.retry_interval }
    }

    /// `None` until its own runs settle something: an earlier pass is not this agent's word.
    pub fn verdict(&self) -> Option<Verdict> {
        self.settled.as_ref().map(|outcome| verdict(&self.probe, outcome))
    }

    /// The verdict, if it has changed in more than its message since the last call.
    pub fn take_change(&mut self) -> Option<Verdict> {
        std::mem::take(&mut self.changed).then(|| self.verdict())?
    }

    /// The verdict without its message, which may differ from run to run.
    pub fn status_and_reason(&self) -> Option<(Status, &str)> {
        self.settled.as_ref().map(|outcome| status_and_reason(&self.probe, outcome))
    }
}

/// What `outcome` says about the probe's condition.
pub fn verdict(probe: &Probe, outcome: &Outcome) -> Verdict {
    let (status, reason) = status_and_reason(probe, outcome);
    let message = outcome.as_ref().unwrap_or_else(|problem| &problem.message);
    Verdict { status, reason: reason.into(), message: rules::text::printable(message, MAX_MESSAGE_BYTES) }
}

fn status_and_reason<'a>(probe: &'a Probe, outcome: &'a Outcome) -> (Status, &'a str) {
    let given = |reason: &'a Option<Reason>| reason.as_ref().map(|reason| reason.0.as_str());
    match outcome {
        Ok(_) => (status(probe.invert, true), given(&probe.pass_reason).unwrap_or(rules::PROBE_PASSED)),
        Err(problem) if problem.certain => {
            (status(probe.invert, false), given(&probe.fail_reason).unwrap_or(&problem.reason))
        }
        Err(problem) => (Status::Unknown, &problem.reason),
    }
}

fn status(invert: bool, passed: bool) -> Status {
    if passed == invert { Status::False } else { Status::True }
}

#[cfg(test)]
mod tests {
    use probe_config::ProbeSet;

    use super::*;
    use crate::probes::outcome::Problem;

    /// Plays a script and returns the status after each step, `-` for none. `p`, `f`, `r` and `u` are runs a
    /// second apart that pass, fail, find a record of a failure and cannot tell; `T`, `F` and `U` resume from that status.
    fn play(fields: &str, script: &str) -> (String, Tracker) {
        let text = format!("probes: [{{condition: a, file: {{path: /a}}, {fields}}}]");
        let probe =
            ProbeSet::default().with_file("test".as_ref(), text.as_bytes()).unwrap().into_probes().remove(0);
        let (mut tracker, mut now) = (Tracker::new(probe.into()), Instant::now());
        let mut seen = String::new();
        for step in script.chars() {
            now += Duration::from_secs(step.is_lowercase().into());
            match step {
                'p' => tracker.record(Ok(String::new()), now),
                'f' => tracker.record(Err(Problem::fail("Failed", "")), now),
                'r' => tracker.record(Err(Problem::recorded("Matched".into(), "")), now),
                'u' => tracker.record(Err(Problem::unknown("Unsure", "")), now),
                'T' => tracker.resume(Status::True, now),
                'F' => tracker.resume(Status::False, now),
                _ => tracker.resume(Status::Unknown, now),
            }
            seen += &tracker.verdict().map_or("-".into(), |verdict| format!("{:?}", verdict.status))[..1];
        }
        (seen, tracker)
    }

    #[test]
    fn a_failure_counts_at_once_until_the_first_pass_and_then_needs_the_threshold() {
        assert_eq!(play("", "fupffpfufu").0, "FUTTTTTTFU");
    }

    #[test]
    fn a_failure_that_is_on_record_waits_for_no_threshold() {
        assert_eq!([play("", "prp").0, play("", "Tr").0], ["TFT", "-F"]);
    }

    #[test]
    fn passes_must_be_in_a_row() {
        assert_eq!(play("successThreshold: 2", "pfpfpp").0, "-FFFFT");
    }

    #[test]
    fn a_published_pass_needs_the_failure_threshold_and_is_not_repeated_as_a_verdict() {
        assert_eq!(play("", "Tfff").0, "---F");
        assert_eq!(play("successThreshold: 5", "Tfp").0, "--T");
        assert_eq!(play("", "Ff").0, "-F");
        assert_eq!(play("", "Uf").0, "-F");
    }

    #[test]
    fn a_published_pass_counts_even_if_the_node_is_read_after_the_first_runs() {
        assert_eq!(play("", "ffffTff").0, "FFFF--F");
        assert_eq!(play("interval: 1s", "ffffT").0, "FFFFF");
        assert_eq!(play("successThreshold: 5", "pT").0, "-T");
        assert_eq!(play("", "pfffT").0, "TTTFF");
    }

    #[test]
    fn a_failure_is_news_once_and_again_after_it_was_withdrawn() {
        let (_, mut tracker) = play("failureThreshold: 2", "f");
        let fail = |tracker: &mut Tracker, message| {
            tracker.record(Err(Problem::fail("Failed", message)), Instant::now());
            tracker.take_change().is_some()
        };
        assert!(fail(&mut tracker, "one"));
        assert!(!fail(&mut tracker, "two"));
        tracker.resume(Status::True, Instant::now());
        assert!(fail(&mut tracker, "two"));
    }

    #[test]
    fn invert_swaps_the_status_and_nothing_else() {
        assert_eq!(play("invert: true", "fupfff").0, "TUFFFT");
        assert_eq!(play("invert: true", "Ffff").0, "---T");
        assert_eq!(play("invert: true", "Tf").0, "-T");
        assert_eq!(play("invert: true", "p").1.pause(), Duration::from_secs(10));
    }

    #[test]
    fn the_pace_follows_the_verdict_and_not_the_last_run() {
        let pause = |fields, script| play(fields, script).1.pause().as_millis();
        assert_eq!(
            [pause("", "f"), pause("", "pf"), pause("", "Tf"), pause("", "pfff")],
            [1000, 10_000, 10_000, 1000]
        );
        assert_eq!(pause("interval: 200ms", "f"), 200);
    }
}
