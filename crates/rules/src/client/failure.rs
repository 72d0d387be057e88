//! Why a request to the API server failed, sorted by what to do about it.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The object has changed since it was read, or the name is taken.
    Conflict,
    /// This object does not exist.
    NotFound,
    /// The whole API is missing, which says nothing about any object.
    NotServed,
    /// A watch fell too far behind.
    Expired,
    Unauthorized,
    Forbidden,
    /// The server understood and said no.
    Refused,
    /// No connection, or a server that is overloaded or broken.
    Unavailable,
    /// No answer within the deadline, so the server may have been away for that long.
    TimedOut,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    pub retry_after: Option<Duration>,
    /// The answer was 429: the server is there, and has turned the request away untouched.
    pub is_throttled: bool,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl AsRef<str>) -> Self {
        Self {
            kind,
            message: crate::text::printable(message.as_ref(), 1024),
            retry_after: None,
            is_throttled: false,
        }
    }

    pub fn timed_out() -> Self {
        Self::new(FailureKind::TimedOut, "the API server did not answer in time")
    }

    /// Whether the request may have been carried out all the same.
    pub fn is_inconclusive(&self) -> bool {
        matches!(self.kind, FailureKind::Unavailable | FailureKind::TimedOut) && !self.is_throttled
    }
}
