//! The queue in front of each destination, and the count of what it loses.

use std::{
    io,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use jiff::Timestamp;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tracing::{
    Event, Metadata, Subscriber,
    field::{Field, Visit},
    warn,
};
use tracing_subscriber::{Layer, layer::Context};

use crate::{
    metrics::{Labels, labels},
    queue::Queue,
};

/// Room for several entries from each of a hundred rules at once.
const CAPACITY: usize = 1024;

pub(crate) static LOST_ENTRIES: LazyLock<Family<Labels, Counter>> = LazyLock::new(Family::default);

/// An event that has outlived the call that logged it.
pub struct Entry {
    pub metadata: &'static Metadata<'static>,
    pub time: Timestamp,
    /// One for each field of `metadata`.
    pub values: Vec<Option<String>>,
}

impl Visit for Entry {
    fn record_str(&mut self, field: &Field, value: &str) {
        if let Some(slot) = self.values.get_mut(field.index()) {
            *slot = Some(value.to_owned());
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[derive(Clone)]
pub struct Sink {
    queue: Arc<Queue<Entry>>,
    lost: Counter,
}

impl Sink {
    pub fn new(name: &'static str, write: impl Fn(Entry) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let lost = LOST_ENTRIES.get_or_create(&labels([("sink", name)])).clone();
        let (counter, reported) = (lost.clone(), AtomicU64::new(0));
        let queue = Queue::new(CAPACITY, move |entry, is_last| {
            if write(entry).is_err() {
                counter.inc();
            } else if is_last {
                let total = counter.get();
                let lost = total - reported.swap(total, Relaxed);
                if lost > 0 {
                    warn!(
                        reason = "LogEntriesLost",
                        "lost {lost} log entries while {name} was not taking them"
                    );
                }
            }
        });
        Self { queue, lost }
    }

    pub fn flush(&self, deadline: Instant) {
        self.queue.flush(deadline);
    }
}

impl<S: Subscriber> Layer<S> for Sink {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let metadata = event.metadata();
        let mut entry =
            Entry { metadata, time: Timestamp::now(), values: vec![None; metadata.fields().len()] };
        event.record(&mut entry);
        if self.queue.push(entry).is_some() {
            self.lost.inc();
        }
    }
}
