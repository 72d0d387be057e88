//! From a probe's outcomes to the one that its condition shows: thresholds, and the damping of a probe that flaps.

use std::{sync::Arc, time::Duration};

use probe_config::Probe;
use rules::Status;

use super::{
    Outcome,
    outcome::{result_name, status_of},
};

/// A probe flaps once its status has changed this often, and never stayed for [`STEADY`].
const FLAPS_ALLOWED: u32 = 10;
const STEADY: Duration = Duration::from_secs(30);
/// How long a flapping probe must then pass without a break. It doubles with each failure.
const SHORTEST_DAMPING: Duration = Duration::from_secs(1);
const LONGEST_DAMPING: Duration = Duration::from_secs(8);

pub struct Thresholds {
    probe: Arc<Probe>,
    /// The latest outcome that counts. `None` until its own runs settle one: an earlier pass is not this agent's verdict.
    pub settled: Option<Outcome>,
    /// Whether it passed before its first run here: in the last agent, or before an edit.
    passed_before: bool,
    /// Whether anything settled here has been a pass, which makes what came before irrelevant.
    has_passed: bool,
    streak: Option<Streak>,
    flaps: u32,
    changed_at: Duration,
    /// When to call [`Self::settle`], because damping has put a change off.
    pub damped_until: Option<Duration>,
}

/// The latest runs that all passed, or all did not.
struct Streak {
    latest: Outcome,
    runs: u32,
    since: Duration,
}

impl Thresholds {
    pub fn new(probe: Arc<Probe>) -> Self {
        Self {
            probe,
            settled: None,
            passed_before: false,
            has_passed: false,
            streak: None,
            flaps: 0,
            changed_at: Duration::ZERO,
            damped_until: None,
        }
    }

    /// Returns whether it counted as a run. A threshold stands for a stretch of time, which a burst of changes must
    /// not cut short. So an outcome that is not `on_time` counts only if it reverses the last.
    pub fn record(&mut self, latest: Outcome, is_on_time: bool, now: Duration) -> bool {
        let continued = self.streak.take().filter(|streak| streak.latest.is_ok() == latest.is_ok());
        let counts = is_on_time || continued.is_none();
        let (runs, since) = continued.map_or((0, now), |streak| (streak.runs, streak.since));
        self.streak = Some(Streak { latest, runs: runs.saturating_add(counts.into()), since });
        self.settle(now);
        counts
    }

    /// Carries on from the condition's earlier status. The Node may be read only after the first runs, so
    /// this can withdraw a failure that counted at once for want of that knowledge.
    pub fn resume(&mut self, earlier: Status, now: Duration) {
        if self.has_passed || earlier != status_of(&self.probe, true) {
            return;
        }
        (self.passed_before, self.settled) = (true, None);
        if let Some(streak) = &mut self.streak {
            // Those runs came at the quick pace of a failing probe; count them at that of a passing one.
            let intervals = now.saturating_sub(streak.since).div_duration_f64(self.probe.interval) as u32;
            streak.runs = streak.runs.min(intervals.saturating_add(1));
        }
        self.settle(now);
    }

    pub fn settle(&mut self, now: Duration) {
        self.damped_until = None;
        let Some(Streak { latest, runs, since }) = &self.streak else { return };
        let needed = match (self.is_passing(), latest) {
            (true, Err(problem)) if !problem.conclusive => self.probe.failure_threshold,
            (false, Ok(_)) => self.probe.success_threshold,
            _ => 1,
        };
        if *runs < needed {
            return;
        }
        if self.settled.as_ref().is_some_and(|settled| result_name(settled) != result_name(latest)) {
            // The end of a pass is never put off.
            let damping = self.damping().filter(|_| !self.is_passing());
            let from = if latest.is_ok() { *since } else { self.changed_at };
            self.damped_until = damping.map(|damping| from + damping).filter(|until| now < *until);
            if self.damped_until.is_some() {
                return;
            }
            self.flaps = if now < self.changed_at + STEADY { self.flaps.saturating_add(1) } else { 1 };
            self.changed_at = now;
        }
        self.has_passed |= latest.is_ok();
        self.settled = Some(latest.clone());
    }

    fn damping(&self) -> Option<Duration> {
        let doublings = self.flaps.checked_sub(FLAPS_ALLOWED)? / 2;
        Some(LONGEST_DAMPING.min(SHORTEST_DAMPING * (1 << doublings.min(8))))
    }

    pub fn is_passing(&self) -> bool {
        self.settled.as_ref().map_or(self.passed_before, Result::is_ok)
    }

    /// The last outcome, whether or not it counts yet.
    pub fn latest(&self) -> Option<&Outcome> {
        self.streak.as_ref().map(|streak| &streak.latest)
    }

    /// Its last run passed, though that does not count yet.
    pub fn is_recovering(&self) -> bool {
        !self.is_passing() && self.latest().is_some_and(Result::is_ok)
    }

    /// The pause before the next run.
    pub fn interval(&self) -> Duration {
        if self.is_passing() { self.probe.interval } else { self.probe.retry_interval }
    }
}

#[cfg(test)]
mod tests {
    use probe_config::ProbeSet;

    use super::*;
    use crate::probes::{Problem, verdict};

    /// Plays a script and returns the status after each step, `-` for none. `p`, `f`, `r` and `u` are runs 0.6 s apart
    /// that pass, fail, find a record of a failure and cannot tell; `T`, `F` and `U` resume from that status.
    fn play(fields: &str, script: &str) -> (String, Thresholds) {
        let text = format!("probes: [{{condition: a, file: {{path: /a}}, {fields}}}]");
        let probe =
            ProbeSet::default().with_file("test".as_ref(), text.as_bytes()).unwrap().into_probes().remove(0);
        let (mut it, mut now) = (Thresholds::new(probe.clone().into()), Duration::ZERO);
        let mut seen = String::new();
        for step in script.chars() {
            now += Duration::from_millis(600) * step.is_lowercase().into();
            match step {
                'p' => _ = it.record(Ok(String::new()), true, now),
                'f' => _ = it.record(Err(Problem::fail("Failed", "")), true, now),
                'r' => {
                    _ = it.record(Err(Problem { conclusive: true, ..Problem::fail("Seen", "") }), true, now)
                }
                'u' => _ = it.record(Err(Problem::unknown("Unsure", "")), true, now),
                'T' => it.resume(Status::True, now),
                'F' => it.resume(Status::False, now),
                _ => it.resume(Status::Unknown, now),
            }
            seen += &it.settled.as_ref().map_or("-", |outcome| verdict(&probe, outcome).status.as_str())[..1];
        }
        (seen, it)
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
        assert_eq!(play("interval: 500ms", "ffffT").0, "FFFFF");
        assert_eq!(play("successThreshold: 5", "pT").0, "-T");
        assert_eq!(play("", "pfffT").0, "TTTFF");
    }

    #[test]
    fn invert_swaps_the_status_and_nothing_else() {
        assert_eq!(play("invert: true", "fupfff").0, "TUFFFT");
        assert_eq!(play("invert: true", "Ffff").0, "---T");
        assert_eq!(play("invert: true", "Tf").0, "-T");
        assert_eq!(play("invert: true", "p").1.interval(), Duration::from_secs(10));
    }

    #[test]
    fn the_pace_follows_the_verdict_and_not_the_last_run() {
        let pause = |fields, script| play(fields, script).1.interval().as_millis();
        assert_eq!(
            [pause("", "f"), pause("", "pf"), pause("", "Tf"), pause("", "pfff")],
            [1000, 10_000, 10_000, 1000]
        );
        assert_eq!(pause("interval: 200ms", "f"), 200);
    }

    #[test]
    fn a_flapping_probe_fails_at_once_and_passes_only_when_that_has_lasted() {
        let flaps = |script: &str| play("", &("pr".repeat(6) + script)).0.split_off(10);
        assert_eq!(flaps("prprppprppppp"), "TFFFFFFFTFFFFFT");
        assert_eq!(flaps("ufuf"), "TFFFUU");
    }
}
