//! The words for what a check has found.

pub use agent_core::probes::{Fault, Outcome, Problem};

/// An error's innermost cause, without the "(os error 2)" that tells an operator nothing.
pub fn cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    let text = error.to_string();
    match text.split_once(" (os error") {
        Some((words, _)) => words.to_lowercase(),
        None => text,
    }
}

/// The start of someone else's text, quoted, to stand inside a message.
pub fn excerpt(text: &str) -> String {
    format!("\"{}\"", rules::text::printable(text.trim(), 120))
}
