//! One *test*, a probe with `once`: whether it is due, its runs, and the verdict that stands.
//!
//! A run is announced on the Node, and begins only when the Node shows that. So the write's guard proves that the node
//! was still held, and a run that takes the agent or the machine down is counted.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use probe_config::Probe;
use rules::{
    Condition, Moment, SKIPPED, Status, TEST_RUNNING, Verdict,
    duration::whole_seconds,
    history::{Episode, Kind, WHY_BYTES},
    orders::Recheck,
    test_record::{TestRecord, TestResult, TestVerdict},
    text::{printable, printable_end},
};

use super::{
    Answer, Command, MAX_MESSAGE_BYTES, Outbox, Outcome, ProbeId, ProbeReport, Problem,
    order::waiting_for,
    outcome::{combine, status_of, verdict},
};
use crate::logs::Resume;

/// The reason of a run that something else has ended, and of the failure that too many of those make.
pub const CUT_SHORT: &str = "CutShort";
const MOST_ATTEMPTS: u32 = 3;
/// The reasons with which a command ends in neither a pass nor a failure.
const NO_VERDICT: [&str; 4] = [CUT_SHORT, "Timeout", "UnexpectedExit", "CannotStart"];

#[derive(Default)]
pub struct Test {
    /// `None` if it does not apply to this node just now, and only its record is kept.
    pub probe: Option<Arc<Probe>>,
    /// `None` until the Node and the rules have been read.
    pub verdict: Option<Verdict>,
    pub is_due: bool,
    record: Option<TestRecord>,
    /// The record of a run that is to begin.
    announced: Option<TestRecord>,
    run: Option<Run>,
}

struct Run {
    id: ProbeId,
    probe: Arc<Probe>,
    recheck: Option<Timestamp>,
    started: Duration,
    outcome: Option<Outcome>,
}

/// All that a test goes by.
pub struct Situation<'a> {
    pub stored: Option<&'a TestRecord>,
    /// Another agent has stored that. Its announcement may be just like this one's.
    pub is_anothers: bool,
    pub shown: Option<&'a Condition>,
    pub recheck: Option<&'a Recheck>,
    /// A rule would hold the node until the test passes.
    pub is_required: bool,
    /// Such a rule does hold it.
    pub is_held: bool,
    pub is_open: bool,
    /// No workload can be running.
    pub is_empty: bool,
    /// The Node and the rules are up to date.
    pub is_sure: bool,
    pub is_enforcing: bool,
    /// What to show if its `after` is not met.
    pub waiting: Option<Verdict>,
    /// The digest of the boot's id.
    pub boot: u32,
    pub now: Moment,
}

impl Test {
    /// What the Node is to remember.
    pub fn record(&self) -> Option<&TestRecord> {
        self.announced.as_ref().or(self.record.as_ref())
    }

    pub fn is_met(&self) -> Option<bool> {
        Some(self.verdict.as_ref()?.status == status_of(self.probe.as_ref()?, true))
    }

    /// Returns whether the answers were for this test.
    pub fn take_answers(&mut self, id: ProbeId, answers: &mut Vec<Answer>) -> bool {
        let Some(run) = self.run.as_mut().filter(|run| run.id == id) else { return false };
        let outcome = |answer| match answer {
            Answer::Outcome(outcome) => Some(outcome),
            Answer::Sample(sample) => Some(sample.outcome),
            Answer::Units(_) => None,
        };
        // The members of `all` share the message, and each has its verdict at its end.
        let share =
            (MAX_MESSAGE_BYTES / answers.len().max(1)).saturating_sub(2 * usize::from(answers.len() > 1));
        let shorten = |outcome: Outcome| match outcome {
            Ok(message) => Ok(printable_end(&message, share)),
            Err(problem) => Err(Problem { message: printable_end(&problem.message, share), ..problem }),
        };
        run.outcome =
            combine(&run.probe.check, answers.drain(..).map(|it| outcome(it).map(shorten)).collect());
        true
    }

    /// `id` is for a run that begins now.
    pub fn review(&mut self, situation: &Situation, id: ProbeId, out: &mut Outbox) {
        let mut record = self.latest_record(situation);
        if let Some(run) = self.run.take_if(|run| run.outcome.is_some()) {
            run.finish(&mut record, situation, out);
        }
        let required = self.probe.clone().filter(|_| situation.is_required);
        let due = required.filter(|probe| is_due(probe, &record, situation));
        let may_run = due.is_some() && situation.is_held && situation.is_enforcing;
        let is_in_doubt = !situation.is_sure && !situation.is_open && situation.is_enforcing;
        if let Some(run) = self.run.take_if(|_| !may_run && !is_in_doubt) {
            out.commands.push_back(Command::Stop(run.id));
        }
        if self.run.is_none() && record.running_since.is_some() {
            let why = if may_run {
                "the agent or the machine stopped"
            } else {
                "the node is no longer held for it"
            };
            end_run(&mut record, CUT_SHORT, why, situation.now);
            record.cut_short = record.cut_short.saturating_add(1);
        }

        let announced = self.announced.take();
        let is_confirmed =
            announced.is_some() && announced.as_ref() == situation.stored && !situation.is_anothers;
        self.is_due = due.is_some() || self.run.is_some();
        match due {
            _ if self.run.is_some() => {}
            None => record.cut_short = 0,
            Some(probe) if record.cut_short >= MOST_ATTEMPTS => {
                let problem =
                    Problem::unknown(CUT_SHORT, format!("its test was cut short {MOST_ATTEMPTS} times"));
                conclude(&mut record, &Err(problem), probe.revision, situation.asked_at(), situation.boot);
                self.is_due = false;
            }
            Some(_) if !may_run || situation.waiting.is_some() => {}
            Some(probe) if is_confirmed && situation.is_sure => {
                record = announced.unwrap_or(record);
                out.commands.push_back(Command::Start {
                    id,
                    probe: probe.clone(),
                    resume: Resume::default(),
                });
                out.commands.push_back(Command::Run(id));
                let (recheck, started) = (situation.asked_at(), situation.now.uptime);
                self.run = Some(Run { id, probe, recheck, started, outcome: None });
            }
            Some(_) => self.announced = announced.or_else(|| Some(announce(&record, situation.now))),
        }
        if is_confirmed && self.announced.is_none() {
            // If that run is called off, it must not be taken for one that another agent began.
            record.runs = record.runs.max(situation.stored.map_or(0, |stored| stored.runs));
        }
        self.record = Some(record);
        self.verdict =
            self.probe.as_ref().zip(self.record()).map(|(probe, it)| self.show(probe, it, situation));
    }

    /// Its own, unless another agent still has the node, or the Node's has come further: the last agent's final write may
    /// land late.
    fn latest_record(&mut self, situation: &Situation) -> TestRecord {
        let is_in_charge = situation.is_enforcing && (self.run.is_some() || !situation.is_anothers);
        let Some(own) = self.record.take().filter(|_| is_in_charge) else {
            self.announced = None;
            return situation.stored.cloned().unwrap_or_else(|| self.record_of_condition(situation));
        };
        let is_further = |stored: &&TestRecord| {
            self.run.is_none()
                && stored.progress() > own.progress()
                && Some(*stored) != self.announced.as_ref()
        };
        let Some(stored) = situation.stored.filter(is_further) else { return own };
        self.announced = None;
        stored.clone()
    }

    /// A failure stands even if its record is lost, or it is from before the probe had `once`.
    fn record_of_condition(&self, situation: &Situation) -> TestRecord {
        let fails = |shown: &&Condition| match shown.status {
            Status::Unknown => NO_VERDICT.contains(&shown.reason.as_str()),
            status => self.probe.as_ref().is_some_and(|probe| status == status_of(probe, false)),
        };
        let failure = |shown: &Condition| TestVerdict {
            result: if shown.status == Status::Unknown { TestResult::Unknown } else { TestResult::Failed },
            reason: printable(&shown.reason, WHY_BYTES),
            message: printable(&shown.message, MAX_MESSAGE_BYTES),
            run: 0,
            revision: self.probe.as_ref().map_or(0, |probe| probe.revision),
            boot: situation.boot,
        };
        TestRecord { verdict: situation.shown.filter(fails).map(failure), ..TestRecord::default() }
    }

    fn show(&self, probe: &Probe, record: &TestRecord, situation: &Situation) -> Verdict {
        if let Some(since) = record.running_since {
            let attempt = record.cut_short.saturating_add(1);
            let message = format!("its test began at {since}, attempt {attempt} of {MOST_ATTEMPTS}");
            return Verdict { status: Status::Unknown, reason: TEST_RUNNING.into(), message };
        }
        if self.is_due {
            return situation.waiting.clone().unwrap_or_else(|| waiting_for("a rule to hold the node"));
        }
        let Some(TestVerdict { result, reason, message, .. }) = standing(record, situation.boot).cloned()
        else {
            let why = match situation.is_empty {
                true => "no rule holds the node for it",
                false => "workloads may be running here",
            };
            let message = format!("its test was skipped: {why}");
            return Verdict { status: status_of(probe, true), reason: SKIPPED.into(), message };
        };
        let problem = |message| Problem {
            certain: result == TestResult::Failed,
            conclusive: true,
            reason: reason.into(),
            message,
        };
        verdict(probe, &if result == TestResult::Passed { Ok(message) } else { Err(problem(message)) })
    }
}

impl Situation<'_> {
    fn asked_at(&self) -> Option<Timestamp> {
        self.recheck.map(|recheck| recheck.signature.time)
    }
}

impl Run {
    fn finish(self, record: &mut TestRecord, situation: &Situation, out: &mut Outbox) {
        let Self { id, probe, recheck, started, outcome: Some(outcome) } = self else { return };
        out.commands.push_back(Command::Stop(id));
        match &outcome {
            Err(problem) if problem.reason == CUT_SHORT => {
                end_run(record, CUT_SHORT, &problem.message, situation.now);
                record.cut_short = record.cut_short.saturating_add(1);
            }
            _ => {
                let TestVerdict { result, message, .. } =
                    conclude(record, &outcome, probe.revision, recheck, situation.boot).clone();
                end_run(record, &format!("{result:?}"), &message, situation.now);
            }
        }
        let took = situation.now.uptime.saturating_sub(started);
        out.reports.push_back(ProbeReport::Ran { name: probe.name.clone(), outcome, took });
    }
}

/// A pass lasts for its boot, and a failure until another verdict replaces it.
fn standing(record: &TestRecord, boot: u32) -> Option<&TestVerdict> {
    record.verdict.as_ref().filter(|it| it.result != TestResult::Passed || it.boot == boot)
}

fn is_due(probe: &Probe, record: &TestRecord, situation: &Situation) -> bool {
    let is_asked = situation.asked_at().is_some_and(|time| record.rechecked != Some(time));
    is_asked
        || match standing(record, situation.boot) {
            None => situation.is_empty,
            Some(verdict) if verdict.result == TestResult::Passed => false,
            // The node of a recheck had no workload, unless that was forced, and has been closed ever since.
            Some(failure) => {
                (situation.is_empty || situation.recheck.is_some_and(|recheck| !recheck.forced))
                    && (failure.boot, failure.revision) != (situation.boot, probe.revision)
            }
        }
}

fn announce(record: &TestRecord, now: Moment) -> TestRecord {
    TestRecord {
        runs: record.runs.saturating_add(1),
        running_since: Some(whole_seconds(now.wall)),
        verdict: record.verdict.clone().filter(|verdict| verdict.result != TestResult::Passed),
        ..record.clone()
    }
}

fn end_run(record: &mut TestRecord, ended_by: &str, why: &str, now: Moment) {
    let Some(since) = record.running_since.take() else { return };
    let (until, why, ended_by) = (whole_seconds(now.wall), printable_end(why, WHY_BYTES), ended_by.into());
    record.history.remember(Episode { kind: Kind::Test, since, until, why, ended_by, ..Episode::default() });
}

fn conclude<'a>(
    record: &'a mut TestRecord,
    outcome: &Outcome,
    revision: u32,
    recheck: Option<Timestamp>,
    boot: u32,
) -> &'a TestVerdict {
    let (result, reason, message) = match outcome {
        Ok(message) => (TestResult::Passed, "", message),
        Err(problem) if problem.certain => (TestResult::Failed, &*problem.reason, &problem.message),
        Err(problem) => (TestResult::Unknown, &*problem.reason, &problem.message),
    };
    let (reason, message) = (reason.to_owned(), printable(message, MAX_MESSAGE_BYTES));
    (record.cut_short, record.rechecked) = (0, recheck.or(record.rechecked));
    record.verdict.insert(TestVerdict { result, reason, message, run: record.runs, revision, boot })
}
