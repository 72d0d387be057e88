//! Checks whose looks are compared with earlier ones: counters that rise, and devices that were there.

mod inventory;
mod rises;
#[cfg(test)]
mod tests;

use std::time::Duration;

use probe_config::{Check, Probe};
use rules::{
    NodeView,
    bookmark::{Acknowledgement, Bookmark, Hardware, Risen, StandingFailure, digest},
};

use self::rises::Counters;
pub use self::{
    inventory::{Device, DeviceState, Devices, Tracking},
    rises::Count,
};
use super::{Fault, Outcome, Problem};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
/// The Node keeps this many counters that have risen: those that will fail for longest.
const STORED_RISEN: usize = 16;

/// One look at the host.
#[derive(Debug)]
pub struct Sample {
    /// How things are, whatever their past.
    pub outcome: Outcome,
    pub counts: Vec<Count>,
    pub devices: Option<Devices>,
}

impl From<Outcome> for Sample {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, counts: Vec::new(), devices: None }
    }
}

pub struct SampleRecord {
    source: u32,
    interval: Duration,
    instance_type: Option<String>,
    /// One for each of the probe's checks.
    checks: Vec<Tracked>,
    hardware: Option<Hardware>,
}

struct Tracked {
    /// A digest of what it looks at, under which its past is stored. So editing another check changes nothing for it.
    id: u32,
    counters: Counters,
    /// Of its devices, at the last look.
    faults: Vec<Fault>,
}

/// `None` if none of the probe's checks has a past.
pub fn source(probe: &Probe) -> Option<u32> {
    probe.check.parts().iter().any(|part| part.tracked().is_some()).then(|| digest("samples"))
}

/// What is left of a bookmark in the next boot. `acknowledged` is of the same boot as the bookmark.
pub fn after_reboot(bookmark: &Bookmark, acknowledged: Option<&Acknowledgement>) -> Option<Bookmark> {
    let mut hardware = bookmark.hardware.clone()?;
    acknowledged.into_iter().for_each(|it| _ = inventory::accept(&mut hardware, it.position));
    hardware.position = 0;
    for model in &mut hardware.models {
        model.names.clear();
        model.measured.clear();
    }
    Some(Bookmark { source: bookmark.source, hardware: Some(hardware), ..Bookmark::default() })
}

fn position(time: Duration) -> u64 {
    time.as_micros() as u64
}

impl SampleRecord {
    pub fn new(probe: &Probe, source: u32, bookmark: Bookmark) -> Self {
        let subjects = Vec::from_iter(probe.check.parts().into_iter().map(Check::tracked));
        let tracked = |(index, subject): (usize, &Option<String>)| {
            let twins = subjects[..index].iter().filter(|other| *other == subject).count();
            let id = digest(format!("{} {twins}", subject.as_deref().unwrap_or_default()));
            let risen = bookmark.risen.iter().filter(|risen| risen.check == id).cloned();
            Tracked { id, counters: Counters::new(id, risen), faults: Vec::new() }
        };
        let checks = Vec::from_iter(subjects.iter().enumerate().map(tracked));
        let mut hardware = bookmark.hardware;
        if let Some(hardware) = &mut hardware {
            hardware.models.retain(|model| checks.iter().any(|check| check.id == model.check));
        }
        let mut record = Self {
            source,
            interval: probe.interval.max(probe.retry_interval) + probe.timeout,
            instance_type: None,
            checks,
            hardware,
        };
        bookmark.ended_through.into_iter().for_each(|position| record.acknowledge(position));
        record
    }

    pub fn observe(&mut self, node: &NodeView) {
        self.instance_type = node.labels.get(INSTANCE_TYPE).cloned();
    }

    /// Calls `reached` for each rise that makes or prolongs a failure. Returns how things are, whatever their past.
    pub fn take(
        &mut self,
        check: usize,
        sample: Sample,
        now: Duration,
        reached: impl FnMut(String),
    ) -> Outcome {
        let Some(tracked) = self.checks.get_mut(check) else { return sample.outcome };
        tracked.counters.take(sample.counts, self.interval, now, reached);
        tracked.faults.clear();
        if let Some(devices) = sample.devices {
            let hardware = self.hardware.get_or_insert_default();
            inventory::identify(hardware, self.instance_type.clone(), devices.product);
            tracked.faults = inventory::compare(hardware, tracked.id, &devices.list, position(now));
        }
        sample.outcome
    }

    /// Adds what its past says to how a check finds things now.
    pub fn judge(&self, check: usize, present: Outcome, now: Duration) -> Outcome {
        let Some(tracked) = self.checks.get(check) else { return present };
        let Some(past) = Fault::failure(&Vec::from_iter(tracked.faults(now))) else { return present };
        // A device may be away for a moment, but another look does not undo a rise.
        let conclusive = tracked.counters.risen(now).next().is_some();
        Err(match present {
            Err(present) if present.certain => {
                Problem { conclusive, message: format!("{}; {}", present.message, past.message), ..present }
            }
            _ => Problem { conclusive, ..past },
        })
    }

    /// Rises up to `position` count no more. The devices are fine as they are, unless they have changed since.
    pub fn acknowledge(&mut self, position: u64) {
        let is_accepted = self.hardware.as_mut().is_some_and(|it| inventory::accept(it, position));
        for tracked in &mut self.checks {
            tracked.counters.end_through(position);
            tracked.faults.retain(|_| !is_accepted);
        }
    }

    pub fn bookmark(&self, now: Duration) -> Bookmark {
        let mut risen: Vec<Risen> =
            self.checks.iter().flat_map(|it| it.counters.risen(now)).cloned().collect();
        let has_faults = self.checks.iter().any(|tracked| !tracked.faults.is_empty());
        let lost_at = self.hardware.as_ref().filter(|_| has_faults).map(|hardware| hardware.position);
        let position = risen.iter().map(|risen| risen.position).chain(lost_at).max();
        let until = risen.iter().map(|risen| risen.until.div_ceil(1_000_000)).max().filter(|_| !has_faults);
        let problem = Fault::failure(&Vec::from_iter(self.checks.iter().flat_map(|it| it.faults(now))));
        let failure = position.zip(problem).map(|(position, Problem { reason, message, .. })| {
            StandingFailure { position, cause: self.source, reason: reason.into(), message, until }
        });
        risen.sort_by_key(|risen| std::cmp::Reverse(risen.until));
        risen.truncate(STORED_RISEN);
        Bookmark {
            source: self.source,
            failure,
            risen,
            hardware: self.hardware.clone(),
            ..Bookmark::default()
        }
    }
}

impl Tracked {
    fn faults(&self, now: Duration) -> impl Iterator<Item = Fault> {
        let fault = |Risen { reason, counter, complaint, .. }: &Risen| Fault {
            reason: reason.clone().into(),
            subject: counter.clone(),
            complaint: complaint.clone(),
        };
        self.faults.iter().cloned().chain(self.counters.risen(now).map(fault))
    }
}
