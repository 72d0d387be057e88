//! From what systemd shows of some services to how often it has had to restart them.

use std::{collections::BTreeMap, time::Duration};

use probe_config::kinds::restarts::Restarts;
use rules::{
    bookmark::{Bookmark, StandingFailure, UnitMark, digest},
    duration::Human,
};

use super::{Outcome, Problem, Unit, counter::Counter};

/// Its digest is stored.
const SOURCE: &str = "systemd's restarts";
/// A start by hand is known by a new start time under an unchanged count, which a restart since the last look would
/// hide. So for this long after a restart, a unit is looked at this often.
const WATCHED_FOR: Duration = Duration::from_secs(60);
const QUICK_LOOK: Duration = Duration::from_secs(1);

pub struct RestartRecord {
    pub counter: Counter,
    names: Vec<String>,
    units: BTreeMap<String, UnitMark>,
    looked_at: Duration,
    restarted_at: Option<Duration>,
}

pub fn source() -> u32 {
    digest(SOURCE)
}

fn position(time: Duration) -> u64 {
    time.as_micros() as u64
}

impl RestartRecord {
    pub fn new(restarts: &Restarts, mut bookmark: Bookmark) -> Self {
        let (names, mut counter) = (restarts.names(), Counter::new(restarts.threshold()));
        let known =
            bookmark.counted.iter().filter(|counted| names.iter().any(|name| digest(name) == counted.of));
        known.for_each(|counted| counter.restore(counted));
        let cause = counter.threshold.cause(&names.join(" "));
        let failure =
            bookmark.failure.filter(|failure| bookmark.counted.is_empty() && failure.cause == cause);
        if let Some(failure) = failure {
            let unit = names.iter().find(|name| failure.message.contains(*name)).or(names.first());
            counter.restore_failure(&failure, unit.map_or(0, digest), counter.threshold.count);
        }
        bookmark.ended_through.into_iter().for_each(|position| counter.end_through(position));
        bookmark.units.retain(|name, _| names.contains(name));
        let looked_at = Duration::from_micros(bookmark.position);
        Self { counter, names, units: bookmark.units, looked_at, restarted_at: None }
    }

    /// Counts the restarts since the last look, and calls `reached` for each that makes or prolongs a failure.
    /// Returns how the units are now, whatever their past.
    pub fn take(&mut self, units: &[Unit], now: Duration, mut reached: impl FnMut(String)) -> Outcome {
        let mut restarts = Vec::new();
        for unit in units {
            let is_between_starts = unit.active_state != "activating" || unit.sub_state == "auto-restart";
            let started = (is_between_starts && !unit.has_job).then(|| position(unit.started));
            let last = self.units.insert(unit.name.clone(), UnitMark { restarts: unit.restarts, started });
            let earliest = if last.is_some() { self.looked_at } else { Duration::ZERO };
            let new = match unit.restarts.checked_sub(last.map_or(0, |last| last.restarts)) {
                _ if was_started_by_hand(unit, last) => {
                    self.counter.end_through(position(unit.started));
                    0
                }
                Some(new) => new,
                // Otherwise a start by hand sets systemd's count back.
                None => {
                    self.counter.end_through(position(earliest).saturating_sub(1));
                    unit.restarts
                }
            };
            // systemd knows the time of the last one. The others count as early as they can have been.
            let times = (1..new).take(self.counter.threshold.count).map(|_| earliest);
            let times = times.chain((new > 0).then(|| unit.started.max(earliest)));
            let is_new = |time: &Duration| last.is_some() || !self.counter.has_counted(position(*time));
            restarts.extend(times.filter(is_new).map(|time| (time, &unit.name)));
        }
        restarts.sort();
        for (time, name) in restarts {
            self.restarted_at = Some(time);
            if time >= self.counter.threshold.ignore_first
                && self.counter.count(digest(name), position(time), time, "")
            {
                reached(self.describe(name));
            }
        }
        self.looked_at = now;
        self.judge(units)
    }

    pub fn next_look(&self, now: Duration) -> Option<Duration> {
        self.restarted_at.filter(|at| now < *at + WATCHED_FOR).map(|_| now + QUICK_LOOK)
    }

    fn judge(&self, units: &[Unit]) -> Outcome {
        let given_up = units.iter().find(|unit| unit.active_state == "failed" && unit.restarts > 0);
        match given_up.filter(|_| units.iter().all(|unit| unit.active_state != "active")) {
            Some(Unit { name, .. }) => {
                Err(Problem::fail("GivenUp", format!("{name} has failed, and systemd restarts it no more")))
            }
            None if units.is_empty() => {
                Err(Problem::unknown("NotFound", format!("there is no unit {}", self.names.join(" or "))))
            }
            None => {
                let names = Vec::from_iter(units.iter().map(|unit| &*unit.name)).join(", ");
                Ok(format!(
                    "fewer than {} restarts of {names} count {}",
                    self.counter.threshold.count,
                    self.window()
                ))
            }
        }
    }

    pub fn failure(&self, now: Duration) -> Option<StandingFailure> {
        let standing = self.counter.standing(now)?;
        let name = self.names.iter().find(|name| digest(name) == standing.cause)?;
        let cause = self.counter.threshold.cause(&self.names.join(" "));
        Some(standing.stored(cause, "FrequentRestarts", self.describe(name)))
    }

    pub fn bookmark(&self, now: Duration) -> Bookmark {
        Bookmark {
            source: source(),
            position: position(self.looked_at),
            ended_through: self.counter.ended_through,
            counted: self.counter.stored(now),
            failure: self.failure(now),
            units: self.units.clone(),
            ..Bookmark::default()
        }
    }

    fn describe(&self, unit: &str) -> String {
        format!(
            "systemd has restarted {unit}, which makes {} restarts {}",
            self.counter.threshold.count,
            self.window()
        )
    }

    fn window(&self) -> String {
        self.counter.threshold.within.map_or("in this boot".into(), |span| format!("within {}", Human(span)))
    }
}

/// Before systemd 257, a start by hand leaves the count as it is if the unit was waiting for its next restart.
fn was_started_by_hand(unit: &Unit, last: Option<UnitMark>) -> bool {
    let started = position(unit.started);
    let is_uncounted = last.is_some_and(|last| last.restarts == unit.restarts && last.started.is_some());
    let is_too_soon =
        !unit.ended.is_zero() && (unit.ended..unit.ended + unit.restart_delay).contains(&unit.started);
    unit.restarts > 0
        && last.is_none_or(|last| last.started != Some(started))
        && (is_uncounted || is_too_soon)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A look at this second finds that kubelet has been restarted so often, ended and started then, and is so.
    type Look = (u64, u64, u64, u64, &'static str);

    fn fails_after(looks: &[Look]) -> Vec<bool> {
        let restarts = serde_json::from_str(r#"{"units": ["kubelet"], "count": "3"}"#).unwrap();
        let mut bookmark = Bookmark::default();
        let look = |&(now, count, ended, started, sub_state): &Look| {
            let [now, ended, started] = [now, ended, started].map(Duration::from_secs);
            let unit = Unit {
                name: "kubelet.service".into(),
                active_state: if sub_state == "running" { "active" } else { "activating" }.into(),
                sub_state: sub_state.into(),
                has_job: sub_state == "start-pre",
                restarts: count,
                restart_delay: Duration::from_secs(10),
                started,
                ended,
            };
            // Each look is another agent's.
            let mut record = RestartRecord::new(&restarts, bookmark.clone());
            record.take(&[unit], now, drop).unwrap();
            bookmark = record.bookmark(now);
            bookmark.failure.is_some()
        };
        looks.iter().map(look).collect()
    }

    #[test]
    fn a_start_by_hand_ends_a_failure_even_if_systemd_keeps_its_count() {
        let looping = (52, 5, 51, 50, "auto-restart");
        assert_eq!(fails_after(&[looping, (90, 0, 51, 80, "running")]), [true, false]);
        assert_eq!(fails_after(&[looping, (90, 5, 51, 80, "running")]), [true, false]);
        assert_eq!(fails_after(&[looping, (90, 7, 73, 77, "running")]), [true, false]);
        assert_eq!(fails_after(&[(90, 7, 73, 77, "running"), (99, 8, 82, 92, "running")]), [false, false]);
    }

    #[test]
    fn a_restart_by_systemd_ends_nothing_and_counts_once() {
        let looks =
            [(22, 2, 21, 20, "auto-restart"), (23, 2, 21, 20, "auto-restart"), (31, 3, 21, 20, "start-pre")];
        assert_eq!(fails_after(&looks), [false, false, true]);
        assert_eq!(fails_after(&[looks[2], (35, 3, 21, 33, "running")]), [true, true]);
    }
}
