//! Messages to systemd that never wait for it.

use std::{sync::Arc, time::Instant};

use sd_notify::NotifyState;
use tracing::warn;

use crate::queue::{FLUSH_LIMIT, Queue};

const CAPACITY: usize = 32;

/// Dropping it waits briefly for what is still unsent.
pub struct NotifySocket(Option<Arc<Queue<String>>>);

impl NotifySocket {
    /// Without `NOTIFY_SOCKET` it sends nothing and costs no thread.
    pub fn from_env() -> Self {
        let send = |message: String, _| {
            if let Err(error) = sd_notify::notify(&[NotifyState::Custom(&message)]) {
                warn!("cannot notify systemd: {error}");
            }
        };
        Self(std::env::var_os("NOTIFY_SOCKET").map(|_| Queue::new(CAPACITY, send)))
    }

    pub fn is_present(&self) -> bool {
        self.0.is_some()
    }

    pub fn notify(&self, state: NotifyState) {
        let Some(queue) = &self.0 else { return };
        // A newer status or watchdog ping makes up for an old one, but ready is said only once.
        if let Some(ready) =
            queue.push(state.to_string()).filter(|old| *old == NotifyState::Ready.to_string())
        {
            queue.push(ready);
        }
    }
}

impl Drop for NotifySocket {
    fn drop(&mut self) {
        if let Some(queue) = &self.0 {
            queue.flush(Instant::now() + FLUSH_LIMIT);
        }
    }
}
