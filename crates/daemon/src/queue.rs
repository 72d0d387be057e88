//! Output that cannot stall its writer: a bounded queue, emptied by a thread of its own.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

/// How long a program that is ending waits for its output.
pub(crate) const FLUSH_LIMIT: Duration = Duration::from_secs(2);

pub(crate) struct Queue<T> {
    capacity: usize,
    write: Box<dyn Fn(T, bool) + Send + Sync>,
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    items: VecDeque<T>,
    has_thread: bool,
    is_writing: bool,
}

impl<T: Send + 'static> Queue<T> {
    /// `write` may block. It is also told whether its item is the last in the queue.
    pub fn new(capacity: usize, write: impl Fn(T, bool) + Send + Sync + 'static) -> Arc<Self> {
        let state = Mutex::new(State { items: VecDeque::new(), has_thread: false, is_writing: false });
        Arc::new(Self { capacity, write: Box::new(write), state, changed: Condvar::new() })
    }

    /// If the queue is full, the oldest item gives way and is returned.
    pub fn push(self: &Arc<Self>, item: T) -> Option<T> {
        let mut state = self.lock();
        if !state.has_thread {
            // If the system has no thread to give, the next item asks again.
            let queue = self.clone();
            state.has_thread =
                thread::Builder::new().name("output".into()).spawn(move || queue.drain()).is_ok();
        }
        let dropped = if state.items.len() < self.capacity { None } else { state.items.pop_front() };
        state.items.push_back(item);
        self.changed.notify_all();
        dropped
    }

    /// Waits until all is written, or until `deadline`.
    pub fn flush(&self, deadline: Instant) {
        let limit = deadline.saturating_duration_since(Instant::now());
        drop(
            self.changed
                .wait_timeout_while(self.lock(), limit, |state| state.is_writing || !state.items.is_empty()),
        );
    }

    fn drain(&self) {
        let mut state = self.lock();
        loop {
            let item = state.items.pop_front();
            state.is_writing = item.is_some();
            if let Some(item) = item {
                let is_last = state.items.is_empty();
                drop(state);
                (self.write)(item, is_last);
                state = self.lock();
            } else {
                self.changed.notify_all();
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
