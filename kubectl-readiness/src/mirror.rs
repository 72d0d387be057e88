//! A copy of one kind of object, kept current by a watch.

use std::{collections::BTreeMap, mem};

use kube::{
    Api, ResourceExt,
    runtime::watcher::{Config, Event},
};
use plumbing::{Backoff, Failure, Watch};

use crate::cluster::Object;

pub struct Mirror<K, T> {
    watch: Watch<K>,
    objects: BTreeMap<String, T>,
    relisted: BTreeMap<String, T>,
    is_current: bool,
}

impl<K: Object + Into<T>, T> Mirror<K, T> {
    pub fn new(api: Api<K>, selector: Option<&str>) -> Self {
        let config = Config { label_selector: selector.map(Into::into), ..Config::default() };
        let watch = plumbing::watch(api, config, Backoff::default());
        Self { watch, objects: BTreeMap::new(), relisted: BTreeMap::new(), is_current: false }
    }

    /// Takes in one event. Cancel-safe; after a failure it carries on by itself.
    pub async fn follow(&mut self) -> Result<(), Failure> {
        match self.watch.next().await.inspect_err(|_| self.is_current = false)? {
            Event::Init => self.relisted.clear(),
            Event::InitApply(object) => drop(self.relisted.insert(object.name_any(), object.into())),
            Event::InitDone => (self.objects, self.is_current) = (mem::take(&mut self.relisted), true),
            Event::Apply(object) => drop(self.objects.insert(object.name_any(), object.into())),
            Event::Delete(object) => drop(self.objects.remove(&object.name_any())),
        }
        Ok(())
    }

    /// By name; `None` while the copy may be out of date.
    pub fn current(&self) -> Option<Vec<&T>> {
        self.is_current.then(|| self.objects.values().collect())
    }
}
