//! Lets commands take turns.

use std::sync::{Arc, Weak};

use probe_config::kinds::exec::Queue;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

/// The queues in which a command runs or waits.
#[derive(Default)]
pub struct Queues(Mutex<Vec<(Queue, Weak<Semaphore>)>>);

impl Queues {
    /// First come, first served. The turn lasts until it is dropped.
    pub async fn turn(&self, queue: &Queue) -> Option<OwnedSemaphorePermit> {
        let mut queues = self.0.lock().await;
        queues.retain(|(_, turns)| turns.strong_count() > 0);
        let in_use = queues.iter().find(|(other, _)| other == queue).and_then(|(_, turns)| turns.upgrade());
        let turns = in_use.unwrap_or_else(|| {
            let turns = Arc::new(Semaphore::new(queue.concurrency.0 as usize));
            queues.push((queue.clone(), Arc::downgrade(&turns)));
            turns
        });
        drop(queues);
        turns.acquire_owned().await.ok()
    }
}
