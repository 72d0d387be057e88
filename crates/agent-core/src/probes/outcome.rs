//! What one run of a probe found, and what that says about its condition.

use std::{borrow::Cow, fmt::Display};

use probe_config::{Check, Probe, values::Reason};
use rules::{PROBE_PASSED, Status, Verdict, bookmark::StandingFailure, text::printable};

pub const MAX_MESSAGE_BYTES: usize = 512;

/// A pass with its message, or why not.
pub type Outcome = Result<String, Problem>;

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// The probe failed, as opposed to being unable to tell.
    pub certain: bool,
    /// Another run would prove nothing, so it waits for no threshold.
    pub conclusive: bool,
    pub reason: Cow<'static, str>,
    pub message: String,
}

impl Problem {
    pub fn fail(reason: &'static str, message: impl Display) -> Self {
        Self { certain: true, ..Self::unknown(reason, message) }
    }

    pub fn unknown(reason: &'static str, message: impl Display) -> Self {
        Self { certain: false, conclusive: false, reason: reason.into(), message: message.to_string() }
    }
}

impl From<StandingFailure> for Problem {
    fn from(StandingFailure { reason, message, .. }: StandingFailure) -> Self {
        Self { certain: true, conclusive: true, reason: reason.into(), message }
    }
}

/// The outcome as one word, for metrics and `check`.
pub fn result_name(outcome: &Outcome) -> &'static str {
    match outcome {
        Ok(_) => "pass",
        Err(Problem { certain: true, .. }) => "fail",
        Err(_) => "unknown",
    }
}

/// What `outcome` says about the probe's condition.
pub fn verdict(probe: &Probe, outcome: &Outcome) -> Verdict {
    let given = |reason: &Option<Reason>| reason.as_ref().map(|reason| reason.0.clone());
    let (status, reason) = match outcome {
        Ok(_) => (status_of(probe, true), given(&probe.pass_reason).unwrap_or(PROBE_PASSED.into())),
        Err(problem) if problem.certain => {
            (status_of(probe, false), given(&probe.fail_reason).unwrap_or(problem.reason.to_string()))
        }
        Err(problem) => (Status::Unknown, problem.reason.to_string()),
    };
    let message = outcome.as_ref().unwrap_or_else(|problem| &problem.message);
    Verdict { status, reason, message: printable(message, MAX_MESSAGE_BYTES) }
}

pub(super) fn status_of(probe: &Probe, passed: bool) -> Status {
    if passed == probe.invert { Status::False } else { Status::True }
}

/// From the outcomes of a check's parts, of which some may have none yet. The surest problem gives the reason, and
/// of those the first. The message has every problem that is as certain. Only a conclusive one does not wait for the rest.
pub(super) fn combine(check: &Check, mut outcomes: Vec<Option<Outcome>>) -> Option<Outcome> {
    if let Check::All(all) = check {
        for (member, outcome) in all.0.iter().zip(&mut outcomes) {
            if let (Some(reason), Some(Err(problem @ Problem { certain: true, .. }))) =
                (&member.fail_reason, outcome)
            {
                problem.reason = reason.0.clone().into();
            }
        }
    }
    let problems = outcomes.iter().filter_map(|outcome| outcome.as_ref()?.as_ref().err());
    let conclusive = problems.clone().any(|problem| problem.conclusive);
    let is_complete = outcomes.iter().all(Option::is_some);
    let mut problems = Vec::from_iter(problems);
    problems.sort_by_key(|problem| (!problem.certain, !problem.conclusive));
    match problems.first() {
        Some(&first) => (is_complete || conclusive).then(|| {
            let mut messages = Vec::from_iter(
                problems.iter().filter(|it| it.certain == first.certain).map(|it| &*it.message),
            );
            messages.dedup();
            Err(Problem { conclusive, message: messages.join("; "), ..first.clone() })
        }),
        None => is_complete.then(|| Ok(Vec::from_iter(outcomes.into_iter().flatten().flatten()).join("; "))),
    }
}
