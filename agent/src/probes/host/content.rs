//! Compares a file or a response with what a probe expects of it.

use std::fmt::Display;

use probe_config::expected::{Expected, Number, Regex};

use crate::probes::outcome::{Problem, excerpt};

/// How much of a file or a body is looked at.
pub const LIMIT: usize = 1 << 20;

/// How `text` falls short, if it does. `subject` names it.
pub fn compare(expected: &Expected, subject: &dyn Display, text: &[u8]) -> Result<(), Problem> {
    let cut = text.len() > LIMIT;
    let text = String::from_utf8_lossy(text);
    if let Some(unwanted) = expected.lacks.as_ref().filter(|it| text.contains(*it)) {
        return Err(Problem::fail("UnexpectedContent", format!("{subject} contains {}", excerpt(unwanted))));
    }
    let complaint = if let Some(wanted) = expected.equals.as_ref().filter(|it| it.trim() != text.trim()) {
        format!("{subject} is not {}", excerpt(wanted))
    } else if let Some(wanted) = expected.contains.as_ref().filter(|it| !text.contains(*it)) {
        format!("{subject} does not contain {}", excerpt(wanted))
    } else if let Some(Regex(wanted)) = expected.matches.as_ref().filter(|it| !it.0.is_match(&text)) {
        format!("{subject} does not match {}", excerpt(wanted.as_str()))
    } else if let Some(unwanted) = expected.lacks.as_ref().filter(|_| cut) {
        format!("{subject} lacks {}, but only", excerpt(unwanted))
    } else {
        return compare_number(expected, subject, &text);
    };
    Err(match cut {
        true => Problem::unknown("TooLarge", format!("{complaint} in its first 1Mi, and no more is read")),
        false => Problem::fail("UnexpectedContent", complaint),
    })
}

fn compare_number(expected: &Expected, subject: &dyn Display, text: &str) -> Result<(), Problem> {
    if expected.at_most.is_none() && expected.at_least.is_none() {
        return Ok(());
    }
    let group = expected.matches.as_ref().and_then(|Regex(regex)| regex.captures(text)?.get(1));
    // The text is not quoted, since it may be a secret.
    let Ok(Number(number)) = group.map_or(text, |group| group.as_str()).parse() else {
        let message = format!("{subject} is not a number; pick one out with a group in `matches`");
        return Err(Problem::unknown("NotANumber", message));
    };
    let (side, limit) = match (expected.at_most, expected.at_least) {
        (Some(Number(most)), _) if number > most => ("above", most),
        (_, Some(Number(least))) if number < least => ("below", least),
        _ => return Ok(()),
    };
    Err(Problem::fail("OutOfRange", format!("{subject} has {number}, which is {side} {limit}")))
}
