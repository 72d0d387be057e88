//! From kube's errors to a [`Failure`].

use std::{error::Error, io, iter::successors, time::Duration};

use kube::{core::Status, runtime::watcher};
use rustls::CertificateError;

use crate::{Failure, FailureKind};

/// The longest that a request may take. A busy API server queues one for up to 15 s before it answers 429, and that
/// wait must not pass for silence.
pub const DEADLINE: Duration = Duration::from_secs(20);

/// Gives a request its deadline.
pub async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    tokio::time::timeout(DEADLINE, call).await.map_err(|_| Failure::timed_out())?.map_err(failure_of)
}

pub fn failure_of_status(status: &Status) -> Failure {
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
    Failure {
        retry_after: asked.map(|seconds| Duration::from_secs(seconds.into())),
        is_throttled: status.code == 429,
        ..Failure::new(kind, format!("{} (HTTP {})", status.message, status.code))
    }
}

pub fn failure_of(error: kube::Error) -> Failure {
    let cause: &(dyn Error + 'static) = match &error {
        kube::Error::Api(status) => return failure_of_status(status.as_ref()),
        kube::Error::Service(cause) => cause.as_ref(),
        other => other,
    };
    let causes = || successors(Some(cause), |cause| inner(*cause));
    if let Some(failure) = causes().find_map(|cause| cause.downcast_ref::<Failure>()) {
        return failure.clone();
    }
    let is_timeout = |cause: &(dyn Error + 'static)| {
        cause.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_timeout)
            || cause.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::TimedOut)
    };
    let timed_out = causes().any(is_timeout);
    let cure = causes().find_map(|cause| cause.downcast_ref()).map_or("", cure);
    Failure::new(
        if timed_out { FailureKind::TimedOut } else { FailureKind::Unavailable },
        describe(cause) + cure,
    )
}

/// The `source` of an I/O error skips the error that it wraps.
fn inner<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    wrapped.map(|wrapped| wrapped as _).or(error.source())
}

/// Go trusts a server whose very certificate is given as the authority, and rustls does not.
fn cure(error: &rustls::Error) -> &'static str {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_)) => {
            "; the kubeconfig's certificate-authority (or certificate-authority-data) must be the CA that signed the \
             server's certificate, not that certificate itself"
        }
        _ => "",
    }
}

pub(crate) fn failure_of_watch(error: watcher::Error) -> Failure {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => failure_of(error),
        WatchError(status) => failure_of_status(status.as_ref()),
        NoResourceVersion => Failure::new(FailureKind::Refused, error.to_string()),
    }
}

/// An error and its causes on one line, each said once.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut line = String::new();
    for cause in successors(Some(error), |error| (*error).source()).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = if line.is_empty() { cause } else { format!("{line}: {cause}") };
        }
    }
    rules::text::printable(&line, 1024)
}
