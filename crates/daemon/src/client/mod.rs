//! From a kubeconfig, or the pod's ServiceAccount, to a client that follows changes to them.

mod credentials;
mod exec;

use std::{env, ffi::OsString, path::PathBuf, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kube::Client;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};
use tracing::info;

use self::credentials::{Files, Source};
use crate::{Failure, FailureKind, FailureLog, until_shared_tick};

const POLL: Duration = Duration::from_secs(5);
const POLL_UNTIL_LOADED: Duration = Duration::from_secs(1);
/// An exec plugin's certificate runs out with no file changing, so a refusal is a reason to load again.
const RELOAD_WHEN_REFUSED: Duration = Duration::from_secs(60);
/// A load that is stuck in the kernel is reported and waited for. Starting another would pile them up.
const OVERDUE: Duration = Duration::from_secs(30);

pub struct Connection {
    pub client: Client,
    /// When the client certificate runs out, if there is one.
    pub certificate_expiry: Option<Timestamp>,
    /// If the credentials are kubelet's. `client` is then nobody, until it is given a token.
    pub kubelet: Option<Kubelet>,
}

/// What it takes to get a token through kubelet's identity.
pub struct Kubelet {
    pub client: Client,
    /// The token that [`Connection::client`] sends.
    pub token: watch::Sender<String>,
}

/// Owns the credentials, and yields a connection for each version of them.
pub struct Connector {
    source: Source,
    /// What the last load read; `None` if it failed.
    files: Option<Files>,
    loading: Option<BoxFuture<'static, Result<(Connection, Files), Failure>>>,
    /// When to look at the files, or when the load in progress is overdue.
    wake_at: Instant,
    loaded_at: Option<Instant>,
    is_refused: bool,
    failures: FailureLog,
}

impl Connector {
    /// With no kubeconfig, the pod's ServiceAccount is used. Outside a pod that fails at once, whereas a missing
    /// file is waited for. While there is no `kubeconfig`, the first of `kubelets` that exists stands in for it.
    pub fn new(
        kubeconfig: Option<OsString>,
        kubelets: Vec<PathBuf>,
        program: &str,
    ) -> Result<Self, &'static str> {
        let kubeconfig = kubeconfig.filter(|list| !list.is_empty());
        if kubeconfig.is_none() && kubelets.is_empty() && env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
            return Err("no credentials: this is not a pod, so pass --kubeconfig or set KUBECONFIG");
        }
        Ok(Self {
            source: Source {
                kubeconfig,
                kubelets,
                user_agent: format!("{program}/{}", env!("CARGO_PKG_VERSION")),
            },
            files: None,
            loading: None,
            wake_at: Instant::now(),
            loaded_at: None,
            is_refused: false,
            failures: FailureLog::new("load the credentials"),
        })
    }

    /// The first connection, then one for each change. A failure is logged, and the next call tries again. The last
    /// connection stays good meanwhile. Cancel-safe.
    pub async fn next(&mut self) -> Option<Connection> {
        self.next_load().await.inspect_err(|failure| self.failures.report(failure)).ok()
    }

    /// Whether neither its own kubeconfig nor kubelet's exists, as on a machine that has yet to join.
    pub fn has_no_file(&self) -> bool {
        self.failures.kind() == Some(FailureKind::NotFound)
    }

    /// Waits for the next connection, but credentials that are broken from the start, not just slow, are an error.
    pub async fn try_next(&mut self) -> Result<Connection, Failure> {
        loop {
            match self.next_load().await {
                Err(failure) if self.loaded_at.is_some() || failure.kind == FailureKind::TimedOut => {
                    self.failures.report(&failure);
                }
                outcome => return outcome,
            }
        }
    }

    /// Why the credentials cannot be loaded, while that is so.
    pub fn problem(&self) -> Option<String> {
        self.failures.problem()
    }

    /// Looks at the files now.
    pub fn reload(&mut self) {
        if self.loading.is_none() {
            self.wake_at = Instant::now();
        }
    }

    /// Whether the API server now answers 401 to these credentials.
    pub fn note_unauthorized(&mut self, refused: bool) {
        self.is_refused = refused;
    }

    async fn next_load(&mut self) -> Result<Connection, Failure> {
        let loading = loop {
            if let Some(loading) = &mut self.loading {
                break loading;
            }
            sleep_until(self.wake_at).await;
            let is_old = self.loaded_at.is_some_and(|at| at.elapsed() > RELOAD_WHEN_REFUSED);
            if (self.is_refused && is_old) || self.files.as_ref().is_none_or(Files::have_changed) {
                (self.files, self.loading) = (None, Some(self.source.clone().load().boxed()));
            }
            self.wake_at =
                Instant::now() + if self.loading.is_some() { OVERDUE } else { until_shared_tick() };
        };
        let Ok(loaded) = timeout_at(self.wake_at, loading).await else {
            self.wake_at = Instant::now() + OVERDUE;
            return Err(self.source.failure(FailureKind::TimedOut, "a read or a command is stuck"));
        };
        let is_first = self.loaded_at.is_none();
        self.loading = None;
        self.wake_at = Instant::now() + if is_first && loaded.is_err() { POLL_UNTIL_LOADED } else { POLL };
        let (connection, files) = loaded?;
        (self.files, self.loaded_at, self.is_refused) = (Some(files), Some(Instant::now()), false);
        self.failures.clear();
        if !is_first {
            info!("loaded the credentials again");
        }
        Ok(connection)
    }
}
