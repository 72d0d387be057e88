//! Histories of tests and quarantines, on the same cluster and network as the others.
//!
//! One rule waits for a test, which waits for a cheap probe. Another quarantines a node that it has held twice.

mod disturb;
mod oracle;

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use agent_core::{
    Input,
    probes::{Answer, CUT_SHORT, Observation, ProbeId, Problem},
};
use jiff::Timestamp;
use probe_config::{Probe, ProbeSet};

pub use self::oracle::{Truth, check_bound, check_outcome, check_write, note_revision};
use crate::{
    scenario::{PROBED, millis, one_in},
    world::{Happening, Process, World, wall},
};

pub const TEST: &str = "Test";

pub const INTERESTING: [&str; 16] = [
    "a test of a new node",
    "a test after a reboot under a cordon",
    "a test that was asked for",
    "a test beside workloads, as forced",
    "a failed test run again after an edit",
    "a test that waited",
    "a run ended early",
    "a test cut short too often",
    "a skip",
    "a failure that outlasts a reboot",
    "a release on a pass",
    "a quarantine",
    "a quarantine that found no slot",
    "a quarantine acknowledged",
    "a quarantined node held again after an override",
    "an escalation after a test",
];

/// A host's side of its test.
#[derive(Clone, Default)]
pub struct Bench {
    pub is_broken: bool,
    /// How often its probe has been edited.
    pub edits: u32,
    /// The boot in which a run last passed, and when.
    pub passed: Option<(u32, Timestamp)>,
    /// No run has ended otherwise since.
    pub has_just_passed: bool,
}

pub fn probe(edits: u32) -> Arc<Probe> {
    thread_local!(static PARSED: RefCell<BTreeMap<u32, Arc<Probe>>> = RefCell::default());
    let parse = || {
        let text = format!(
            "probes: [{{condition: {TEST}, once: true, after: [{}], file: {{path: /{edits}}}}}]",
            PROBED[0]
        );
        ProbeSet::default().with_file("a".as_ref(), text.as_bytes()).unwrap().into_probes().remove(0).into()
    };
    PARSED.with_borrow_mut(|parsed| parsed.entry(edits).or_insert_with(parse).clone())
}

impl World {
    pub fn begin_test(&mut self, process: Process, id: ProbeId, probe: &Probe) {
        self.trace(|_| format!("agent {} begins the test", process.0));
        oracle::check_start(self, process, probe);
        assert_eq!(self.running(process).unwrap().test.replace(id), None, "two runs overlap");
        let longest = self.rng.choice([100, 3000, 15_000]).unwrap();
        let time = millis(&mut self.rng, 0..longest);
        self.schedule(time, Happening::EndTest(process, id));
    }

    pub fn stop_test(&mut self, process: Process, id: ProbeId) {
        let was_running = self.running(process).unwrap().test.take_if(|running| *running == id).is_some();
        self.coverage.extend(was_running.then_some("a run ended early"));
    }

    pub fn end_test(&mut self, process: Process, id: ProbeId) {
        if self.running(process).and_then(|running| running.test.take_if(|it| *it == id)).is_none() {
            return;
        }
        let host = &mut self.hosts[self.agents[process.0].host];
        let outcome = match host.bench.is_broken {
            _ if one_in(&mut self.rng, 4) => Err(Problem::unknown(CUT_SHORT, "killed")),
            true => Err(Problem::fail("Failed", "")),
            false => Ok(String::new()),
        };
        host.bench.has_just_passed = outcome.is_ok();
        host.bench.passed = outcome.is_ok().then_some((host.boot, wall(self.now, 0))).or(host.bench.passed);
        self.trace(|_| format!("the test of agent {} ends with {outcome:?}", process.0));
        self.deliver(process, Input::Probes(Observation::Ran(id, vec![Answer::Outcome(outcome)])));
    }
}
