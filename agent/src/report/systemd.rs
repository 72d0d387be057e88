//! What the agent tells systemd. Reporting ready lets kubelet start, so it is the gate of a boot.

use std::time::{Duration, Instant};

use daemon::{Backoff, systemd::NotifySocket};
use rules::duration::Human;
use sd_notify::NotifyState;
use tracing::warn;

use crate::probes::clock::uptime;

/// While a node boots, each second without the API server may be one with the gate open.
const EAGER_FOR: Duration = Duration::from_secs(300);

pub struct Systemd {
    notifier: NotifySocket,
    /// The uptime at which to stop keeping kubelet back. `None` once ready.
    gate: Option<Duration>,
    gate_timeout: Duration,
    watchdog: Option<Duration>,
    fed_at: Duration,
    status: String,
}

impl Systemd {
    pub fn new(gate_timeout: Duration) -> Self {
        let notifier = NotifySocket::from_env();
        Self {
            gate: notifier.is_present().then(|| uptime() + gate_timeout),
            gate_timeout,
            notifier,
            watchdog: sd_notify::watchdog_enabled().map(|limit| limit / 3),
            fed_at: uptime(),
            status: String::new(),
        }
    }

    pub fn backoff(&self) -> Backoff {
        if self.is_present() { Backoff::eager_until(Instant::now() + EAGER_FOR) } else { Backoff::default() }
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Duration> {
        self.gate.into_iter().chain(self.watchdog.map(|period| self.fed_at + period))
    }

    pub fn is_present(&self) -> bool {
        self.notifier.is_present()
    }

    /// No decision can come before kubelet starts, so the gate is missed at once.
    pub fn stop_waiting(&mut self) {
        (self.gate, self.gate_timeout) = (self.gate.map(|_| Duration::ZERO), Duration::ZERO);
    }

    /// Called on each turn of the loop. `is_decided` says that the Node needs nothing more from us.
    pub fn report(&mut self, status: String, is_decided: bool, now: Duration) {
        if self.watchdog.is_some_and(|period| now >= self.fed_at + period) {
            self.fed_at = now;
            self.notifier.notify(NotifyState::Watchdog);
        }
        if status != self.status {
            self.notifier.notify(NotifyState::Status(&status));
            self.status = status;
        }
        if self.gate.take_if(|limit| is_decided || now >= *limit).is_some() {
            if !is_decided {
                let status = &self.status;
                warn!(
                    reason = "GateMissed",
                    "the gate was missed: after {}, kubelet starts on a Node that has not been checked in this boot: {status}",
                    Human(self.gate_timeout)
                );
            }
            self.notifier.notify(NotifyState::Ready);
        }
    }

    pub fn stop(&self) {
        self.notifier.notify(NotifyState::Stopping);
    }
}
