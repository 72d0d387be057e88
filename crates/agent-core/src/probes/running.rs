//! One probe that applies to this node: from its runs and its log to its verdict, or its Events.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use probe_config::{Check, Probe};
use rules::{Boot, NodeView, Status, Verdict};

use super::{
    Answer, Command, Outbox, Outcome, ProbeId, ProbeReport, Problem,
    events::Events,
    outcome::{combine, verdict},
    record::Record,
    schedule::RunSchedule,
    thresholds::Thresholds,
};
use crate::logs::{Found, Reading};

/// During a flood, a loss is reported only this often.
const LOSS_PAUSE: Duration = Duration::from_secs(60);
/// After a freeze, what happened meanwhile needs a moment to be read.
const THAW: Duration = Duration::from_secs(2);

pub struct Running {
    pub id: ProbeId,
    /// Its condition, or what stands for one.
    pub name: String,
    pub probe: Arc<Probe>,
    pub sources: Vec<u32>,
    pub record: Record,
    pub thresholds: Thresholds,
    pub events: Events,
    pub totals: Totals,
    schedule: RunSchedule,
    /// The outcomes of the last run, without its log.
    checked: Option<Vec<Outcome>>,
    /// The status and reason that have been reported.
    reported: Option<(Status, String)>,
    is_blind: bool,
    /// Why lines were last lost, until that is reported.
    loss: Option<String>,
    /// `None` until the Node has been read, which may show that nothing was lost after all.
    loss_pause_ends: Option<Duration>,
    /// After a freeze: the verdict is in doubt until a run that begins at this time or later has ended.
    stale_until: Option<Duration>,
}

/// For the metrics.
#[derive(Default)]
pub struct Totals {
    /// How often its condition has begun to fail, by reason.
    pub failures: BTreeMap<String, u64>,
    pub lost_lines: u64,
}

impl Running {
    pub fn new(id: ProbeId, name: String, probe: Arc<Probe>, record: Record) -> Self {
        let failures = probe.fail_reasons().into_iter().map(|reason| (reason.to_owned(), 0)).collect();
        Self {
            sources: super::record::sources(&probe),
            thresholds: Thresholds::new(probe.clone()),
            events: Events::default(),
            totals: Totals { failures, lost_lines: 0 },
            schedule: RunSchedule::default(),
            checked: matches!(probe.check.parts()[..], [Check::Log(_)]).then(Vec::new),
            reported: None,
            is_blind: false,
            loss: None,
            loss_pause_ends: None,
            stale_until: None,
            id,
            name,
            probe,
            record,
        }
    }

    /// An edited probe carries on from the verdict of `predecessor`, which the Node may not show yet.
    pub fn take_over_from(&mut self, predecessor: &Self, now: Duration) {
        self.loss_pause_ends = Some(now);
        self.reported.clone_from(&predecessor.reported);
        self.events.wants_old = self.probe.makes_events.then_some(false);
        predecessor.verdict().into_iter().for_each(|verdict| self.thresholds.resume(verdict.status, now));
    }

    /// Carries on from what the Node shows.
    pub fn resume(&mut self, node: &NodeView, boot: &Boot, now: Duration) {
        self.loss_pause_ends = Some(now);
        let is_first_agent = node.annotations.agent.as_ref().is_none_or(|record| record.boot_id != boot.id);
        self.events.wants_old = self.probe.makes_events.then_some(is_first_agent);
        node.published(&self.name, boot).into_iter().for_each(|status| self.thresholds.resume(status, now));
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.thresholds.settled.as_ref().map(|outcome| verdict(&self.probe, outcome))
    }

    /// Whether the node may have been cured since the verdict.
    pub fn is_stale(&self) -> bool {
        self.stale_until.is_some() || self.thresholds.is_recovering()
    }

    /// When to call [`Self::act`].
    pub fn deadline(&self, now: Duration) -> Option<Duration> {
        let blind_at = self.record.log().and_then(|log| log.health.deadline(now));
        let next_run = self.schedule.next_run(self.thresholds.interval());
        [next_run, blind_at, self.thresholds.damped_until, self.events.deadline()].into_iter().flatten().min()
    }

    /// Does what time has made due.
    pub fn act(&mut self, out: &mut Outbox, now: Duration) {
        self.thresholds.settle(now);
        if self.schedule.begin(self.thresholds.interval(), now) {
            match self.checked.as_deref() {
                Some([]) => self.finish_run(Vec::new(), out, now),
                _ => out.commands.push_back(Command::Run(self.id)),
            }
        }
    }

    pub fn run_early(&mut self, at: Duration) {
        self.schedule.run_early(at);
    }

    pub fn thaw(&mut self, frozen: Duration, now: Duration) {
        if let Record::Log(log) = &mut self.record {
            log.health.discount_freeze(frozen, now);
        }
        self.stale_until = Some(now + THAW);
        self.schedule.run_early(now + THAW);
    }

    pub fn finish_run(&mut self, answers: Vec<Answer>, out: &mut Outbox, now: Duration) {
        let Some(run) = self.schedule.in_flight.take() else { return };
        let is_first = self.checked.is_none();
        let judge = |(check, answer)| match (answer, &mut self.record) {
            (Answer::Outcome(outcome), _) => outcome,
            (Answer::Sample(sample), Record::Samples(record)) => {
                record.take(check, sample, now, |message| self.events.count(message, false))
            }
            (Answer::Sample(sample), _) => sample.outcome,
            (Answer::Units(units), Record::Restarts(record)) => {
                let outcome = record.take(&units, now, |message| self.events.count(message, is_first));
                record.next_look(now).into_iter().for_each(|at| self.schedule.run_early(at));
                outcome
            }
            (Answer::Units(_), _) => Err(Problem::unknown("Unexpected", "nobody asked about these units")),
        };
        self.checked = Some(answers.into_iter().enumerate().map(judge).collect());
        self.stale_until.take_if(|until| *until <= run.started);
        self.stale_until.into_iter().for_each(|until| self.schedule.run_early(until));
        if !run.is_on_time {
            self.schedule.rest(now);
        }
        let Some(outcome) = self.outcome(now) else {
            // Its log will bring on the first outcome.
            return self.schedule.count(now);
        };
        if let Err(Problem { certain: true, conclusive: false, message, .. }) = &outcome {
            self.events.count(message.clone(), false);
        }
        self.conclude(outcome, run.is_on_time, now.saturating_sub(run.started), out, now);
    }

    pub fn take_reading(&mut self, reading: Reading, now: Duration) {
        let Record::Log(log) = &mut self.record else { return };
        for found in &reading.found {
            let Found::Lost { count, why } = found else { continue };
            self.totals.lost_lines = self.totals.lost_lines.saturating_add(*count);
            self.loss = Some(why.clone());
        }
        let is_old = !log.health.has_caught_up();
        log.take(reading, now, |line| self.events.count(line, is_old));
    }

    /// Takes in what the record says now, and reports what has changed. It waits for no run, which may hang.
    pub fn review(&mut self, out: &mut Outbox, now: Duration) {
        let outcome = if matches!(self.record, Record::None) { None } else { self.outcome(now) };
        if let Some(outcome) = outcome.filter(|outcome| Some(outcome) != self.thresholds.latest()) {
            self.conclude(outcome, false, Duration::ZERO, out, now);
        }
        self.report(out, now);
    }

    fn outcome(&self, now: Duration) -> Option<Outcome> {
        let mut checked = self.checked.iter().flatten().cloned();
        let of_part = |(index, part): (usize, &Check)| match (part, &self.record) {
            (Check::Log(_), Record::Log(log)) => log.outcome(now),
            (Check::Restarts(_), Record::Restarts(record)) => {
                let now_is = checked.next()?;
                Some(record.failure(now).map_or(now_is, |failure| Err(failure.into())))
            }
            (_, Record::Samples(record)) => Some(record.judge(index, checked.next()?, now)),
            _ => checked.next(),
        };
        combine(&self.probe.check, self.probe.check.parts().into_iter().enumerate().map(of_part).collect())
    }

    fn conclude(
        &mut self,
        outcome: Outcome,
        is_on_time: bool,
        took: Duration,
        out: &mut Outbox,
        now: Duration,
    ) {
        if self.thresholds.record(outcome.clone(), is_on_time, now) {
            self.schedule.count(now);
        }
        out.reports.push_back(ProbeReport::Ran { name: self.name.clone(), outcome, took });
    }

    fn report(&mut self, out: &mut Outbox, now: Duration) {
        let loss = self.loss.take_if(|_| self.loss_pause_ends.is_some_and(|end| end <= now));
        if let Some((why, log)) = loss.zip(self.record.log()) {
            self.loss_pause_ends = Some(now + LOSS_PAUSE);
            out.reports.push_back(ProbeReport::LinesLost { log: log.name.clone(), why });
        }
        if self.probe.makes_events {
            return self.report_events(out, now);
        }
        let Some(verdict) = self.verdict() else { return };
        let last = self.reported.replace((verdict.status, verdict.reason.clone()));
        if last != self.reported && self.is_failing() {
            *self.totals.failures.entry(verdict.reason.clone()).or_default() += 1;
        }
        if last.is_none_or(|(status, _)| status != verdict.status) {
            let (name, is_passing) = (self.name.clone(), self.thresholds.is_passing());
            out.reports.push_back(ProbeReport::StatusChanged { name, verdict, is_passing });
        }
    }

    /// As opposed to passing, or being unable to tell.
    pub fn is_failing(&self) -> bool {
        matches!(&self.thresholds.settled, Some(Err(problem)) if problem.certain)
    }

    fn report_events(&mut self, out: &mut Outbox, now: Duration) {
        let reason = || self.probe.name.clone();
        out.reports
            .extend(self.events.take(now).map(|notice| ProbeReport::Event { reason: reason(), notice }));
        // A line that has matched stays the outcome, whatever happens to the log afterwards.
        let unread = self.record.log().and_then(|log| log.health.problem(&log.name, now));
        let unsure =
            self.thresholds.latest().and_then(|latest| latest.as_ref().err()).filter(|it| !it.certain);
        let problem = unread.or(unsure.cloned());
        if std::mem::replace(&mut self.is_blind, problem.is_some()) != self.is_blind {
            out.reports.push_back(ProbeReport::Blind { reason: reason(), problem });
        }
    }
}
