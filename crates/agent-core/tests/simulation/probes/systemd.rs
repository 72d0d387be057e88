//! A service under systemd 252, which keeps its count if it is started by hand while it waits for a restart.

use std::time::Duration;

use agent_core::probes::Unit;

const RESTART_DELAY: Duration = Duration::from_secs(10);
/// How long it runs while it is broken.
const LIFE: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Service {
    restarts: u64,
    started: Duration,
    ended: Duration,
    broken_since: Option<Duration>,
    /// The restarts since somebody last saw to it.
    pub counted: usize,
}

impl Service {
    pub fn break_down(&mut self, now: Duration) {
        self.broken_since.get_or_insert(now);
    }

    /// Returns whether it was broken.
    pub fn mend(&mut self, now: Duration) -> bool {
        if self.show(now).sub_state != "auto-restart" {
            return false;
        }
        (self.broken_since, self.started, self.counted) = (None, now, 0);
        true
    }

    pub fn show(&mut self, now: Duration) -> Unit {
        while let Some(end) =
            self.broken_since.map(|since| since.max(self.started + LIFE)).filter(|end| *end <= now)
        {
            self.ended = end;
            if now < end + RESTART_DELAY {
                break;
            }
            (self.started, self.restarts, self.counted) =
                (end + RESTART_DELAY, self.restarts + 1, self.counted + 1);
        }
        let (active_state, sub_state) =
            if self.ended > self.started { ("activating", "auto-restart") } else { ("active", "running") };
        Unit {
            name: "kubelet.service".into(),
            active_state: active_state.into(),
            sub_state: sub_state.into(),
            has_job: false,
            restarts: self.restarts,
            restart_delay: RESTART_DELAY,
            started: self.started,
            ended: self.ended,
        }
    }
}
