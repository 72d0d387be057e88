//! Compares a file or a response with what a probe expects of it.

use std::fmt::Display;

use agent_core::probes::{Count, Sample};
use probe_config::expected::{Expected, Number, Regex, Rises, Version};

use crate::probes::outcome::{Fault, Problem, excerpt};

/// How much of a file or a body is looked at.
pub const LIMIT: usize = 1 << 20;

#[derive(Default)]
pub struct Comparison {
    /// How the text falls short, if it does.
    pub fault: Option<Fault>,
    /// For `rises`.
    pub count: Option<Count>,
}

impl Comparison {
    pub fn into_sample(self, pass: String) -> Sample {
        let outcome = Fault::failure(self.fault.as_slice()).map_or(Ok(pass), Err);
        Sample { counts: Vec::from_iter(self.count), ..outcome.into() }
    }
}

/// `subject` names `text`. A text may be a secret, so it is quoted only if it `is_public`.
pub fn compare(
    expected: &Expected,
    subject: &dyn Display,
    text: &[u8],
    is_public: bool,
) -> Result<Comparison, Problem> {
    let cut = text.len() > LIMIT;
    let text = String::from_utf8_lossy(text);
    let unexpected = |complaint| {
        Ok(Comparison { fault: Some(Fault::new("UnexpectedContent", subject, complaint)), count: None })
    };
    if let Some(unwanted) = expected.lacks.as_ref().filter(|it| text.contains(*it)) {
        return unexpected(format!("contains {}", excerpt(unwanted)));
    }
    let complaint = if let Some(wanted) = expected.equals.as_ref().filter(|it| it.trim() != text.trim()) {
        format!("is not {}", excerpt(wanted))
    } else if let Some(wanted) = expected.contains.as_ref().filter(|it| !text.contains(*it)) {
        format!("does not contain {}", excerpt(wanted))
    } else if let Some(Regex(wanted)) = expected.matches.as_ref().filter(|it| !it.0.is_match(&text)) {
        format!("does not match {}", excerpt(wanted.as_str()))
    } else if let Some(unwanted) = expected.lacks.as_ref().filter(|_| cut) {
        format!("lacks {}, but only", excerpt(unwanted))
    } else {
        return compare_value(expected, subject, &text);
    };
    if cut {
        let message = format!("{subject} {complaint} in its first 1Mi, and no more is read");
        return Err(Problem::unknown("TooLarge", message));
    }
    unexpected(if is_public { format!("{complaint}: it is {}", excerpt(&text)) } else { complaint })
}

/// The tests on a number or a version.
fn compare_value(expected: &Expected, subject: &dyn Display, text: &str) -> Result<Comparison, Problem> {
    let Expected { at_most, at_least, rises, at_least_version, .. } = expected;
    let value = || {
        let group = expected.matches.as_ref().and_then(|Regex(regex)| regex.captures(text)?.get(1));
        group.map_or(text, |group| group.as_str())
    };
    let is_not = |reason, what| {
        Problem::unknown(reason, format!("{subject} is not a {what}; pick one out with a group in `matches`"))
    };
    let mut comparison = Comparison::default();
    if at_most.is_some() || at_least.is_some() || rises.is_some() {
        let Number(number) = value().parse().map_err(|_| is_not("NotANumber", "number"))?;
        comparison.fault = out_of_range(subject, number, *at_least, *at_most);
        comparison.count = rises.map(|limit| count("Rising", subject, number, limit));
    }
    if let Some(least) = at_least_version {
        let version = Version::at_start_of(value()).ok_or_else(|| is_not("NotAVersion", "version"))?;
        let old =
            Fault::new("VersionTooOld", subject, format!("has version {version}, which is below {least}"));
        comparison.fault = comparison.fault.or((!version.is_at_least(least)).then_some(old));
    }
    Ok(comparison)
}

pub fn out_of_range(
    subject: &dyn Display,
    number: f64,
    least: Option<Number>,
    most: Option<Number>,
) -> Option<Fault> {
    let (side, limit) = match (most, least) {
        (Some(Number(most)), _) if number > most => ("above", most),
        (_, Some(Number(least))) if number < least => ("below", least),
        _ => return None,
    };
    Some(Fault::new("OutOfRange", subject, format!("has {number}, which is {side} {limit}")))
}

/// A counter that is known by its name.
pub fn count(reason: &'static str, name: impl Display, value: f64, limit: Rises) -> Count {
    Count { id: name.to_string(), name: name.to_string(), value, limit, reason }
}
