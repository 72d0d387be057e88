//! What a running probe has to work with.

use std::sync::Arc;

use probe_config::secret::Secret;
use tokio::sync::Notify;

use super::children::{Children, Exit};
use super::notifier::{Notifier, Subscription};
use super::queues::Queues;
use super::root::Host;
use super::secrets::Secrets;
use super::transcript::Transcript;
use super::worker::Worker;
use crate::probes::outcome::{Outcome, Problem};

/// What all probes of a process use.
pub struct Shared {
    pub host: Host,
    secrets: Secrets,
    pub notifier: Arc<Notifier>,
    pub children: Arc<Children>,
    pub queues: Queues,
    pub node_name: String,
}

impl Shared {
    pub fn new(host: Host, secrets: Secrets, node_name: String) -> Arc<Self> {
        let notifier = Notifier::start().into();
        Arc::new(Self {
            host,
            secrets,
            notifier,
            children: Arc::default(),
            queues: Queues::default(),
            node_name,
        })
    }
}

/// What a probe has to work with, and what it keeps from one run to the next.
pub struct Context {
    pub shared: Arc<Shared>,
    pub worker: Worker,
    /// Brings on a run ahead of time.
    pub wake: Arc<Notify>,
    /// The file watches of the last run.
    pub watches: Option<Subscription>,
    /// The command of the last run.
    pub last_child: Option<Exit>,
    /// The probe has `once`.
    pub is_test: bool,
    /// Where a test's output goes, unless that may hold a secret.
    pub transcript: Option<Box<Transcript>>,
}

impl Context {
    pub fn new(shared: Arc<Shared>, wake: Arc<Notify>) -> Self {
        Self {
            shared,
            worker: Worker::default(),
            wake,
            watches: None,
            last_child: None,
            is_test: false,
            transcript: None,
        }
    }

    /// Runs a `check` that blocks.
    pub async fn check_on_host<K: Clone + Send + 'static>(
        &mut self,
        fields: &K,
        check: fn(&K, &Host) -> Outcome,
    ) -> Outcome {
        let fields = fields.clone();
        self.on_host(move |host| check(&fields, host)).await
    }

    pub async fn secret(&mut self, secret: &Secret) -> Result<String, Problem> {
        let (secrets, secret) = (self.shared.secrets.clone(), secret.clone());
        self.worker.run(move || secrets.value(&secret)).await
    }

    /// Looks at the host, off the runtime's thread.
    pub async fn on_host<T: Send + 'static>(
        &mut self,
        look: impl FnOnce(&Host) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let host = self.shared.host.clone();
        self.worker.run(move || look(&host)).await
    }
}
