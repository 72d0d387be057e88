//! Says that something keeps failing, without saying it on every retry.

use std::time::{Duration, Instant};

use tracing::{error, info, warn};

use crate::{Event, Failure, FailureKind};

/// A restarting API server refuses authorised clients for a moment.
const DENIAL_GRACE: Duration = Duration::from_secs(5);
const REMINDER: Duration = Duration::from_secs(600);

/// The state of one kind of work, such as "watch the rules".
#[derive(Debug)]
pub struct FailureLog {
    work: String,
    /// For a denial, in place of the usual one.
    cure: Option<&'static str>,
    current: Option<(Failure, Instant)>,
    said: Option<(FailureKind, Instant)>,
}

impl FailureLog {
    pub fn new(work: impl Into<String>) -> Self {
        Self { work: work.into(), cure: None, current: None, said: None }
    }

    pub fn with_cure(self, cure: &'static str) -> Self {
        Self { cure: Some(cure), ..self }
    }

    pub fn kind(&self) -> Option<FailureKind> {
        self.current.as_ref().map(|(failure, _)| failure.kind)
    }

    pub fn report(&mut self, failure: &Failure) {
        if failure.kind == FailureKind::Expired {
            return;
        }
        let same_kind = self.current.take().filter(|(last, _)| last.kind == failure.kind);
        let since = same_kind.map_or_else(Instant::now, |(_, since)| since);
        self.current = Some((failure.clone(), since));

        let denied = matches!(failure.kind, FailureKind::Unauthorized | FailureKind::Forbidden);
        let too_early =
            denied && (self.cure.is_some() || !is_kubelet(failure)) && since.elapsed() < DENIAL_GRACE;
        let known = self.said.is_some_and(|(kind, at)| kind == failure.kind && at.elapsed() < REMINDER);
        if too_early || known {
            return;
        }
        self.said = Some((failure.kind, Instant::now()));
        let problem = self.problem().unwrap_or_default();
        if denied || failure.kind == FailureKind::Refused {
            error!(reason = ?failure.kind, "{problem}");
        } else {
            warn!(reason = ?failure.kind, "{problem}");
        }
    }

    pub fn clear(&mut self) {
        self.current = None;
        if self.said.take().is_some() {
            info!("can {} again", self.work);
        }
    }

    /// For a watch, which works again once it has listed.
    pub fn observe<K>(&mut self, event: &Event<K>) {
        match event {
            Event::Failed(failure) => self.report(failure),
            Event::InitDone => self.clear(),
            _ => {}
        }
    }

    /// What is failing, why, and the usual cure.
    pub fn problem(&self) -> Option<String> {
        let (failure, _) = self.current.as_ref()?;
        let cure = match failure.kind {
            FailureKind::Forbidden | FailureKind::Unauthorized if let Some(cure) = self.cure => cure,
            FailureKind::Forbidden if is_kubelet(failure) => {
                "this is kubelet's identity, which may not change taints; pass it as --kubelet-kubeconfig, or give the \
                 agent its own kubeconfig, made with `kubectl readiness enroll`"
            }
            FailureKind::Forbidden => {
                "check that the chart is installed, and that this identity is the one it names"
            }
            FailureKind::Unauthorized => {
                "the API server refuses these credentials; if a certificate has expired, renew it with \
                 `kubectl readiness enroll`"
            }
            FailureKind::NotServed => "is the NodeReadinessRule CRD installed?",
            _ => "retrying",
        };
        Some(format!("cannot {}: {failure}; {cure}", self.work))
    }
}

fn is_kubelet(failure: &Failure) -> bool {
    failure.message.contains("User \"system:node:")
}
