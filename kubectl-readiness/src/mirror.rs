//! A watch together with the copy that it keeps.

use api_client::{Backoff, Event, Failure, Mirror, Watch};
use kube::{Api, runtime::watcher::Config};

use crate::cluster::Object;

pub struct Watched<K, T> {
    watch: Watch<K>,
    mirror: Mirror<T>,
}

impl<K: Object + Into<T>, T> Watched<K, T> {
    pub fn new(api: Api<K>, selector: Option<&str>) -> Self {
        Self::with(api, Config { label_selector: selector.map(Into::into), ..Config::default() })
    }

    pub fn with(api: Api<K>, config: Config) -> Self {
        Self { watch: api_client::watch(api, config, Backoff::default()), mirror: Mirror::default() }
    }

    /// Takes in one event. Cancel-safe; after a failure it carries on by itself.
    pub async fn follow(&mut self) -> Result<(), Failure> {
        let event = self.watch.next().await;
        let outcome = if let Event::Failed(failure) = &event { Err(failure.clone()) } else { Ok(()) };
        self.mirror.apply(event, |object, _| Some(object.into()));
        outcome
    }

    /// By name; `None` while the copy may be out of date.
    pub fn current(&self) -> Option<Vec<&T>> {
        self.mirror.is_current().then(|| self.mirror.items.values().collect())
    }
}
