//! Seeded histories of a machine's devices and counters, through the real [`Probes`] and a Node's annotations.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use probe_config::{Check, ProbeSet, expected::Rises};
use rules::{
    AgentState, Boot, NodeView, Status, Verdict,
    annotations::{AgentRecord, Annotations},
    bookmark::{Acknowledgement, Measure},
};

use super::{Count, Device, DeviceState, Devices, INSTANCE_TYPE, Sample, Tracking};
use crate::probes::{Answer, Command, Observation, Probes};

const HISTORIES: u64 = 1000;
const STEP: Duration = Duration::from_secs(10);

/// An agent with one probe, and its Node.
struct Stage {
    probes: Probes,
    state: AgentState,
    node: NodeView,
    boot: Boot,
    now: Duration,
    check: &'static str,
}

impl Stage {
    fn new() -> Self {
        let (probes, state, node, boot) = Default::default();
        let mut stage = Self { probes, state, node, boot, now: STEP, check: "rdma: {}" };
        stage.node.labels.insert(INSTANCE_TYPE.into(), "first".into());
        stage.restart();
        stage
    }

    fn restart(&mut self) {
        let check = self.check;
        let text = format!(
            "probes: [{{condition: C, {check}, retryInterval: 10s, failureThreshold: 1, interval: 10s}}]"
        );
        let files = ProbeSet::default().with_file("test".as_ref(), text.as_bytes()).unwrap().into_probes();
        (self.probes, self.state) = (Probes::new(self.boot.clone()), AgentState::default());
        self.probes.handle(Observation::Files(files.into_iter().map(Arc::new).collect()), self.now);
    }

    /// `is_broken` if its first agent cannot load the probes, and so only writes its record.
    fn reboot(&mut self, is_broken: bool) {
        (self.boot.id, self.now) = (format!("{}+", self.boot.id), STEP);
        if is_broken {
            (self.probes, self.state) = (Probes::new(self.boot.clone()), AgentState::default());
            self.probes.observe(&Arc::new(self.node.clone()), self.now);
            self.write();
        }
        self.restart();
    }

    fn write(&mut self) {
        self.probes.publish(&mut self.state, self.now);
        let (boot_id, bookmarks) = (self.boot.id.clone(), self.state.bookmarks.clone());
        let stored = AgentRecord { boot_id, bookmarks, ..AgentRecord::default() }.changes();
        let stored = BTreeMap::from_iter(stored.into_iter().map(|(key, value)| (key, value.unwrap())));
        self.node.annotations.agent = Annotations::read(&stored).agent;
    }

    /// Looks before the Node is read, as a new agent does, and after. A flapping probe is damped, so it then waits.
    fn look(&mut self, sample: impl Fn() -> Sample) -> Verdict {
        self.now += STEP;
        for has_node in [false, true] {
            if has_node {
                self.probes.observe(&Arc::new(self.node.clone()), self.now);
            }
            while let Some(command) = self.probes.next_command(self.now) {
                if let Command::Run(id) = command {
                    let answer = |part: &Check| match part {
                        Check::Rdma(_) => Answer::Sample(sample()),
                        _ => Answer::Sample(Ok(String::new()).into()),
                    };
                    let answers =
                        self.probes.running[&id].probe.check.parts().into_iter().map(answer).collect();
                    self.probes.handle(Observation::Ran(id, answers), self.now);
                }
            }
        }
        self.write();
        let running = self.probes.running.values().next().unwrap();
        crate::probes::verdict(&running.probe, running.thresholds.latest().unwrap())
    }

    /// What the plugin would write now.
    fn acknowledgement(&self) -> Option<Acknowledgement> {
        let (source, failure) = self.node.standing_failure("C")?;
        let (boot_id, position) = (self.node.annotations.agent.as_ref()?.boot_id.clone(), failure.position);
        Some(Acknowledgement { boot_id, source, position, time: Default::default(), reason: String::new() })
    }

    fn acknowledge(&mut self, word: Acknowledgement) {
        self.node.annotations.acknowledged = Some([("C".into(), word)].into());
    }
}

/// A level of 0 is down or gone.
#[derive(Clone, Copy, Debug, Default)]
struct Port {
    level: u32,
    is_gone: bool,
    is_away: bool,
    /// The agent must hold it to the first, and may hold it to the second.
    owed: (u32, u32),
}

fn sample(ports: &[Port], boot: &str) -> Sample {
    let device = |(index, port): (usize, &Port)| Device {
        name: if port.is_away { format!("[{index}]") } else { format!("port{boot} [{index}]") },
        model: "model".into(),
        // Each is unlike the others, so that only its past counts.
        variant: index.to_string(),
        measure: Measure::Megabits,
        tracking: Tracking::Remembered,
        state: match port.level {
            _ if port.is_away => DeviceState::Away,
            0 => DeviceState::Down("DOWN".into()),
            level => DeviceState::Up { level, is_at_limit: false },
        },
    };
    let list = ports.iter().enumerate().filter(|(_, port)| !port.is_gone).map(device).collect();
    Sample { devices: Some(Devices { product: None, list }), ..Ok(String::new()).into() }
}

#[test]
fn a_device_that_is_worse_than_it_was_fails_until_it_recovers_or_is_acknowledged() {
    let (mut passes, mut failures, mut named) = (0, 0, 0);
    for seed in 0..HISTORIES {
        let (mut random, mut stage) = (Rng::with_seed(seed), Stage::new());
        let level = |random: &mut Rng| [0, 100, 400, 400, 400][random.usize(..5)];
        let mut ports = Vec::from_iter(
            (0..random.usize(1..6)).map(|_| Port { level: level(&mut random), ..Port::default() }),
        );
        ports[0].level = 400;
        let (mut story, mut knows_names) = (Vec::new(), false);
        for step in 0..24 {
            let (index, any_away) = (random.usize(..ports.len()), ports.iter().any(|port| port.is_away));
            let (port, action) = (ports[index], if step == 0 { 99 } else { random.u8(..12) });
            let start_afresh =
                |ports: &mut [Port]| ports.iter_mut().for_each(|it| it.owed = (it.level, it.level));
            match action {
                0 | 1 if !port.is_away => {
                    ports[index] = Port { level: level(&mut random), is_gone: false, ..port }
                }
                2 if !port.is_away => ports[index] = Port { level: 0, is_gone: true, ..port },
                3 if !port.is_gone => ports[index].is_away ^= true,
                4 | 5 => ports
                    .iter_mut()
                    .for_each(|it| *it = Port { level: it.owed.1, owed: it.owed, ..Port::default() }),
                6 => stage.restart(),
                7 => {
                    stage.reboot(random.bool());
                    knows_names = false;
                }
                8 | 9 if !any_away => {
                    if let Some(word) = stage.acknowledgement() {
                        stage.acknowledge(word);
                        start_afresh(&mut ports);
                        knows_names = false;
                        // Perhaps before any agent has seen it.
                        match random.u8(..3) {
                            0 => stage.restart(),
                            1 => stage.reboot(false),
                            _ => stage.probes.observe(&Arc::new(stage.node.clone()), stage.now),
                        }
                    }
                }
                10 if !any_away && ports.iter().any(|it| it.level > 0) => {
                    stage.node.labels.insert(INSTANCE_TYPE.into(), step.to_string());
                    stage.reboot(false);
                    start_afresh(&mut ports);
                }
                _ => {}
            }
            let boot = stage.boot.id.clone();
            let verdict = stage.look(|| sample(&ports, &boot));
            story.push(format!("{action} on {index}: {ports:?} {verdict:?}"));
            let story = || format!("seed {seed}\n{}", story.join("\n"));

            let seen = || ports.iter().enumerate().filter(|(_, port)| !port.is_away);
            let worse = Vec::from_iter(seen().filter(|(_, it)| it.level < it.owed.0).map(|(index, _)| index));
            // Counts cannot tell one port from another that has taken its place.
            let may_stand_in =
                ports.iter().any(|it| if it.is_away { it.owed.0 < 400 } else { it.level > it.owed.0 });
            if seen().all(|(_, port)| port.level >= port.owed.1) {
                assert_eq!(verdict.status, Status::True, "{}", story());
                passes += 1;
                knows_names = ports.iter().all(|port| !port.is_away);
                ports.iter_mut().filter(|_| knows_names).for_each(|port| port.owed.0 = port.level);
            } else if !worse.is_empty() && !may_stand_in {
                assert_eq!(verdict.status, Status::False, "{}", story());
                failures += 1;
                if knows_names && ports.iter().all(|port| port.owed.0 == port.owed.1) {
                    let is_named = |index: &usize| verdict.message.contains(&format!("[{index}]"));
                    assert_eq!(Vec::from_iter((0..ports.len()).filter(is_named)), worse, "{}", story());
                    named += 1;
                }
            } else {
                knows_names = false;
            }
            ports.iter_mut().filter(|it| !it.is_away).for_each(|it| it.owed.1 = it.owed.1.max(it.level));
        }
    }
    assert!(passes.min(failures).min(named) > HISTORIES, "{passes} {failures} {named}");
}

#[test]
fn an_acknowledgement_does_not_cover_a_loss_that_came_after_the_person_looked() {
    let (mut stage, mut ports) = (Stage::new(), [Port { level: 400, ..Port::default() }; 3]);
    stage.look(|| sample(&ports, ""));
    ports[0].level = 0;
    stage.look(|| sample(&ports, ""));
    let early = stage.acknowledgement().unwrap();
    ports[1].level = 0;
    stage.look(|| sample(&ports, ""));
    stage.acknowledge(early);
    assert_eq!(stage.look(|| sample(&ports, "")).status, Status::False);
    stage.acknowledge(stage.acknowledgement().unwrap());
    assert_eq!(stage.look(|| sample(&ports, "")).status, Status::True);
}

/// Equal cards, of which a level of 0 does not answer and one of 1 sleeps.
fn cards(levels: [u32; 4], tracking: Tracking) -> Sample {
    let device = |(index, level): (usize, u32)| Device {
        name: format!("card {index}"),
        model: "model".into(),
        variant: String::new(),
        measure: Measure::Lanes,
        tracking,
        state: match level {
            0 => DeviceState::Dead,
            1 => DeviceState::Asleep,
            level => DeviceState::Up { level, is_at_limit: false },
        },
    };
    let list = levels.into_iter().enumerate().map(device).collect();
    Sample { devices: Some(Devices { product: None, list }), ..Ok(String::new()).into() }
}

#[test]
fn sleep_is_no_repair() {
    for first in [[16; 4], [16, 16, 16, 4]] {
        let mut stage = Stage::new();
        stage.look(|| cards(first, Tracking::Remembered));
        for (levels, status) in [
            ([16, 16, 16, 4], Status::False),
            ([16, 16, 16, 1], Status::False),
            ([1; 4], Status::False),
            ([1, 16, 16, 16], Status::True),
            ([1; 4], Status::True),
        ] {
            stage.restart();
            assert_eq!(
                stage.look(|| cards(levels, Tracking::Remembered)).status,
                status,
                "{first:?} {levels:?}"
            );
        }
    }
}

#[test]
fn the_acknowledgement_of_an_odd_device_ends_with_its_repair() {
    let mut stage = Stage::new();
    stage.look(|| cards([16, 16, 16, 4], Tracking::Compared));
    stage.acknowledge(stage.acknowledgement().unwrap());
    for (levels, status) in [
        ([16, 16, 16, 1], Status::True),
        ([16, 16, 16, 4], Status::True),
        ([16; 4], Status::True),
        ([4, 16, 16, 16], Status::False),
    ] {
        assert_eq!(stage.look(|| cards(levels, Tracking::Compared)).status, status, "{levels:?}");
    }
}

#[test]
fn editing_another_member_of_all_ends_no_failure() {
    let limit: Rises = serde_json::from_str(r#"{"by": "1", "within": "1h"}"#).unwrap();
    let counter = |value| {
        let count = Count { id: "a".into(), name: "a".into(), value, limit, reason: "Rising" };
        Sample { counts: vec![count], ..Ok(String::new()).into() }
    };
    let ports = |level| sample(&[Port { level: level as u32, ..Port::default() }], "");
    let cases: [(&dyn Fn(f64) -> Sample, f64); 2] = [(&counter, 401.0), (&ports, 0.0)];
    for (sample, worse) in cases {
        let mut stage = Stage::new();
        stage.look(|| sample(400.0));
        for check in [
            "rdma: {}",
            "all: [{ethernet: {flaps: {by: 3, within: 1m}}}, {rdma: {}}]",
            "all: [{rdma: {}}, {ethernet: {flaps: {by: 4, within: 1m}}}]",
        ] {
            stage.check = check;
            if check.starts_with("all") {
                stage.restart();
            }
            assert_eq!(stage.look(|| sample(worse)).status, Status::False, "{check}");
        }
    }
}

#[test]
fn a_counter_fails_exactly_while_the_agent_has_seen_it_rise_that_much() {
    let mut failures = 0;
    for seed in 0..HISTORIES {
        let (mut random, mut stage) = (Rng::with_seed(seed), Stage::new());
        let (by, steps) = (random.u32(1..6), random.u32(1..8));
        let limit: Rises =
            serde_json::from_str(&format!(r#"{{"by": "{by}", "within": "{steps}0s"}}"#)).unwrap();
        // What each agent has seen, by step. Those of earlier agents do not add up with later ones.
        let (mut value, mut last, mut seen) = (random.u32(..300), None, vec![Vec::<(u32, u32)>::new()]);
        for step in 0..40 {
            match random.u8(..16) {
                0..=4 => value += random.u32(1..4),
                5 => value = random.u32(..=value),
                6 => {
                    stage.restart();
                    (value, last) = (value + random.u32(..9), None);
                    seen.push(Vec::new());
                }
                7 if step % 4 == 0 => {
                    stage.reboot(false);
                    (last, seen) = (None, vec![Vec::new()]);
                }
                8 => stage.acknowledgement().into_iter().for_each(|word| {
                    stage.acknowledge(word);
                    // What a later agent has seen is newer than any failure of an earlier one.
                    let fails = |rises: &Vec<(u32, u32)>| sum(rises, step - 1, steps) >= by;
                    let through = seen.iter().rposition(fails).unwrap();
                    seen[..=through].iter_mut().for_each(Vec::clear);
                }),
                _ => {}
            }
            let rise = last.replace(value).map_or(0, |last| value.saturating_sub(last));
            seen.last_mut().unwrap().push((step, rise));
            let count =
                || Count { id: "a".into(), name: "a".into(), value: value.into(), limit, reason: "Rising" };
            let verdict = stage.look(|| Sample { counts: vec![count()], ..Ok(String::new()).into() });
            let fails = seen.iter().any(|rises| sum(rises, step, steps) >= by);
            assert_eq!(verdict.status == Status::False, fails, "seed {seed}, {limit}: {seen:?} {verdict:?}");
            failures += u64::from(fails);
        }
    }
    assert!(failures > HISTORIES);
}

fn sum(rises: &[(u32, u32)], now: u32, window: u32) -> u32 {
    rises.iter().filter(|(step, _)| now < step + window).map(|(_, rise)| rise).sum()
}
