//! Why a request to the API server failed, sorted by what to do about it.

use std::{error::Error, io, iter::successors, time::Duration};

use kube::{core::Status, runtime::watcher};

use crate::describe;

/// The longest that a request may take.
pub(crate) const DEADLINE: Duration = Duration::from_secs(10);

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
    /// Silence. The server has been away for a while already.
    TimedOut,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: rules::text::printable(message.as_ref(), 1024), retry_after: None }
    }

    pub(crate) fn timed_out() -> Self {
        Self::new(FailureKind::TimedOut, "the API server did not answer in time")
    }

    /// Whether the request may have been carried out all the same.
    pub fn is_inconclusive(&self) -> bool {
        matches!(self.kind, FailureKind::Unavailable | FailureKind::TimedOut)
    }
}

/// Gives a request its deadline.
pub async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    Ok(tokio::time::timeout(DEADLINE, call).await.map_err(|_| Failure::timed_out())??)
}

impl From<&Status> for Failure {
    fn from(status: &Status) -> Self {
        let details = status.details.as_ref();
        let names_object =
            details.is_some_and(|details| status.message.contains(&format!("{:?} not found", details.name)));
        let kind = match status.code {
            401 => FailureKind::Unauthorized,
            403 => FailureKind::Forbidden,
            404 if names_object => FailureKind::NotFound,
            404 => FailureKind::NotServed,
            409 => FailureKind::Conflict,
            410 => FailureKind::Expired,
            429 | 500.. => FailureKind::Unavailable,
            _ => FailureKind::Refused,
        };
        let asked = details.map(|details| details.retry_after_seconds).filter(|seconds| *seconds > 0);
        Self {
            retry_after: asked.map(|seconds| Duration::from_secs(seconds.into())),
            ..Self::new(kind, format!("{} (HTTP {})", status.message, status.code))
        }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let cause: &(dyn Error + 'static) = match &error {
            kube::Error::Api(status) => return status.as_ref().into(),
            kube::Error::Service(cause) => cause.as_ref(),
            other => other,
        };
        let causes = || successors(Some(cause), |cause| (*cause).source());
        if let Some(failure) = causes().find_map(|cause| cause.downcast_ref::<Self>()) {
            return failure.clone();
        }
        let is_timeout = |cause: &(dyn Error + 'static)| {
            cause.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_timeout)
                || cause
                    .downcast_ref::<io::Error>()
                    .is_some_and(|error| error.kind() == io::ErrorKind::TimedOut)
        };
        let timed_out = causes().any(is_timeout);
        Self::new(if timed_out { FailureKind::TimedOut } else { FailureKind::Unavailable }, describe(cause))
    }
}

impl From<watcher::Error> for Failure {
    fn from(error: watcher::Error) -> Self {
        use watcher::Error::{
            InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed,
        };
        match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
            WatchError(status) => status.as_ref().into(),
            NoResourceVersion => Self::new(FailureKind::Refused, error.to_string()),
        }
    }
}
