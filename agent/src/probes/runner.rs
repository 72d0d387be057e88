//! Runs one probe: once, or on and on.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::children::{Children, Exit};
use super::cluster::Feed;
use super::host::Host;
use super::notifier::{Notifier, Subscription};
use super::outcome::{Outcome, Problem};
use super::spec::Probe;
use super::tracker::Tracker;
use super::worker::{Worker, lock};

/// The rest after a run that an event brought on. It doubles while events keep coming and change nothing.
const MIN_REST: Duration = Duration::from_millis(4);
const MAX_REST: Duration = Duration::from_millis(500);

/// What all probes of a process use.
pub struct Shared {
    pub(super) host: Host,
    pub(super) notifier: Arc<Notifier>,
    pub(super) children: Children,
}

impl Shared {
    pub fn new(host: Host) -> Arc<Self> {
        Arc::new(Self { host, notifier: Notifier::start().into(), children: Children::default() })
    }
}

/// What a probe has to work with, and what it keeps from one run to the next.
pub struct Context {
    pub shared: Arc<Shared>,
    pub worker: Worker,
    /// Brings on a run ahead of time.
    pub wake: Arc<Notify>,
    /// Of a `file` probe.
    pub watches: Option<Subscription>,
    /// Of an `exec` probe.
    pub last_child: Option<Exit>,
    /// Of a probe that asks the cluster.
    pub feed: Option<Feed>,
}

impl Context {
    /// Looks at the host, off the runtime's thread.
    pub async fn on_host<T: Send + 'static>(
        &mut self,
        look: impl FnOnce(&Host) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let host = self.shared.host.clone();
        self.worker.run(move || look(&host)).await
    }
}

pub struct Runner {
    probe: Arc<Probe>,
    pub(super) context: Context,
}

impl Runner {
    pub fn new(probe: Arc<Probe>, shared: Arc<Shared>) -> Self {
        let (worker, wake) = Default::default();
        Self { probe, context: Context { shared, worker, wake, watches: None, last_child: None, feed: None } }
    }

    pub async fn once(&mut self) -> Outcome {
        if let Some(feed) = &mut self.context.feed {
            return feed.outcome().await;
        }
        let Probe { check, timeout: limit, .. } = &*self.probe;
        timeout(*limit, check.run(&mut self.context)).await.unwrap_or_else(|_| Err(check.timed_out(*limit)))
    }

    /// Feeds `tracker` for ever, and tells `ran` each outcome and how long it took.
    pub async fn repeat(
        mut self,
        tracker: &Mutex<Tracker>,
        mut ran: impl FnMut(&Outcome, Duration),
    ) -> Infallible {
        let (mut counted, mut on_time, mut rest) = (Instant::now(), true, MIN_REST);
        loop {
            let started = Instant::now();
            let outcome = self.once().await;
            let ended = Instant::now();
            // A threshold stands for a stretch of time, which a burst of events must not cut short.
            if on_time || !lock(tracker).continues(&outcome) {
                lock(tracker).record(outcome.clone(), ended);
                (counted, rest) = (ended, MIN_REST);
            } else {
                lock(tracker).refresh(outcome.clone());
                rest = MAX_REST.min(rest * 2);
            }
            ran(&outcome, ended - started);

            let due = || counted + lock(tracker).pause();
            if !on_time {
                sleep_until(due().min(ended + rest)).await;
            }
            // Reading the Node for the first time can put `due` off.
            while Instant::now() < due() && timeout_at(due(), self.context.wake.notified()).await.is_err() {}
            on_time = Instant::now() >= due();
            if ended.elapsed() > 2 * MAX_REST {
                rest = MIN_REST;
            }
        }
    }
}
