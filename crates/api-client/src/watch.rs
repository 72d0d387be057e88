//! A watch that never ends.

use std::{fmt::Debug, time::Duration};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Config, watcher},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout};

use crate::{Backoff, Event, Failure, FailureKind, failure::failure_of_watch};

/// One page of a list may be megabytes.
const PAGE_DEADLINE: Duration = Duration::from_secs(60);
/// A watch that lasted this long worked, and its end is a new failure rather than one more of a series.
const HEALTHY: Duration = Duration::from_secs(10);

/// After `Failed`, what the reader knows may be out of date, until the next `InitDone`.
pub struct Watch<K>(BoxStream<'static, Event<K>>);

impl<K: Send + 'static> Watch<K> {
    /// A watch on nothing.
    pub fn silent() -> Self {
        Self(stream::pending().boxed())
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Event<K> {
        match self.0.next().await {
            Some(item) => item,
            None => std::future::pending().await,
        }
    }
}

/// Lists, then watches; after any failure, waits and lists again.
///
/// kube's watcher resumes silently, so a reader could not tell when it is current again, and its backoff starts
/// over with each attempt to list.
pub fn watch<K>(api: Api<K>, config: Config, backoff: Backoff) -> Watch<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let start = move || watcher(api.clone(), config.clone()).boxed();
    let state = State { events: start(), backoff, failures: 0, synced_at: None, resume_at: Instant::now() };
    let events = stream::unfold((state, start), |(mut state, start)| async move {
        let event = state.next().await.unwrap_or_else(Event::Failed);
        if let Event::Failed(failure) = &event {
            state.events = start();
            state.pause(failure);
        }
        Some((event, (state, start)))
    });
    Watch(events.boxed())
}

struct State<K> {
    events: BoxStream<'static, watcher::Result<watcher::Event<K>>>,
    backoff: Backoff,
    failures: u32,
    synced_at: Option<Instant>,
    resume_at: Instant,
}

impl<K: Resource> State<K> {
    async fn next(&mut self) -> Result<Event<K>, Failure> {
        if Instant::now() < self.resume_at {
            sleep_until(self.resume_at).await;
        }
        let item = match self.synced_at {
            Some(_) => self.events.next().await,
            None => timeout(PAGE_DEADLINE, self.events.next()).await.map_err(|_| Failure::timed_out())?,
        };
        let event = item.ok_or_else(|| Failure::new(FailureKind::Unavailable, "the watch ended"))?;
        Ok(match event.map_err(failure_of_watch)? {
            watcher::Event::Init => Event::Init,
            watcher::Event::InitApply(object) => Event::InitApply(object.name_any(), object),
            watcher::Event::InitDone => {
                self.synced_at = Some(Instant::now());
                Event::InitDone
            }
            watcher::Event::Apply(object) => Event::Apply(object.name_any(), object),
            watcher::Event::Delete(object) => Event::Delete(object.name_any(), object),
        })
    }

    fn pause(&mut self, failure: &Failure) {
        if self.synced_at.take().is_some_and(|since| since.elapsed() >= HEALTHY) {
            self.backoff.reset();
            self.failures = 0;
        }
        self.failures = self.failures.saturating_add(1);
        // Falling behind is routine and no sign of load, unless it keeps happening.
        if failure.kind != FailureKind::Expired || self.failures > 1 {
            self.resume_at = Instant::now() + self.backoff.after(failure);
        }
    }
}
