//! The host's side of the probes in a cluster's history: checks that find what the host's `probes` say.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc, time::Duration};

use agent_core::{
    Input,
    probes::{Answer, Command, Observation, ProbeId, Problem},
};
use probe_config::{Probe, ProbeSet};
use rules::{Mode, Moment, Status};

use crate::{
    proving,
    scenario::{Theme, millis},
    world::{Happening, Process, World},
};

/// The probes that a core has started, and whether it waits for a run of each.
pub type Checks = BTreeMap<&'static str, (ProbeId, bool)>;

/// It runs only when something changes, and each run counts.
fn probe_of(name: &'static str) -> Arc<Probe> {
    thread_local!(static PARSED: RefCell<BTreeMap<&'static str, Arc<Probe>>> = RefCell::default());
    let parse = || {
        let fields = "file: {path: /a}, interval: 24h, retryInterval: 24h, failureThreshold: 1";
        let text = format!("probes: [{{condition: {name}, {fields}}}]");
        ProbeSet::default().with_file("a".as_ref(), text.as_bytes()).unwrap().into_probes().remove(0).into()
    };
    PARSED.with_borrow_mut(|parsed| parsed.entry(name).or_insert_with(parse).clone())
}

impl World {
    /// Makes the agent's probes those of its host. A DaemonSet's agent has only the first.
    pub fn load_probes(&mut self, index: usize) {
        let (process, agent) = (self.process(index), &self.agents[index]);
        let most = if agent.mode == Mode::Host { usize::MAX } else { 1 };
        let names: Vec<&str> = self.hosts[agent.host].probes.keys().copied().take(most).collect();
        let test = (self.theme == Theme::Proving).then(|| proving::probe(self.hosts[agent.host].bench.edits));
        let running = self.running(process).filter(|running| running.core.config().start_error.is_none());
        let Some(running) = running else { return };
        let known = std::mem::take(&mut running.told.verdicts);
        running.told.verdicts =
            names.iter().map(|name| (*name, known.get(name).copied().flatten())).collect();
        let probes = names.into_iter().map(probe_of).chain(test).collect();
        self.deliver(process, Input::Probes(Observation::Files(probes)));
    }

    pub fn run_checks(&mut self, process: Process, now: Moment) {
        while let Some(command) = self.running(process).unwrap().core.next_command(now) {
            let running = self.running(process).unwrap();
            match command {
                Command::Start { id, probe, .. } if probe.once => self.begin_test(process, id, &probe),
                Command::Start { id, probe, .. } => {
                    let name = running.told.verdicts.keys().find(|name| **name == probe.name);
                    running.checks.extend(name.map(|name| (*name, (id, false))));
                }
                Command::Stop(id) => {
                    running.checks.retain(|_, (started, _)| *started != id);
                    self.stop_test(process, id);
                }
                Command::Run(id) => {
                    let Some((&name, (_, is_asked))) = running.checks.iter_mut().find(|(_, it)| it.0 == id)
                    else {
                        continue;
                    };
                    *is_asked = true;
                    let is_first = running.told.verdicts.get(name) == Some(&None);
                    // What has changed during a freeze can take longer to find than the agent pauses after one.
                    let is_slow = running.told.missed.contains_key(name);
                    let longest = match is_first {
                        true => self.rng.choice([20, 4000]).unwrap(),
                        false if is_slow && self.now < self.calm_since => 20_000,
                        false => 1,
                    };
                    let delay = millis(&mut self.rng, 0..longest);
                    self.schedule(delay, Happening::Probe(process, name));
                }
            }
        }
    }

    /// Ends the run that the core waits for, or else tells it that what the probe looks at has changed.
    pub fn probe(&mut self, process @ (index, _): Process, name: &'static str) {
        let (now, truth) = (self.now, self.hosts[self.agents[index].host].probes.get(name).copied());
        let has_rebooted = self.hosts[self.agents[index].host].boot > 0;
        let Some((running, status)) = self.running(process).zip(truth) else { return };
        if now < running.frozen_until {
            let delay = running.frozen_until - now + Duration::from_millis(500);
            return self.schedule(delay, Happening::Probe(process, name));
        }
        running.told.count(now);
        let Some((verdict, (id, is_asked))) =
            running.told.verdicts.get_mut(name).zip(running.checks.get_mut(name))
        else {
            return;
        };
        let (id, is_news) = (*id, verdict.is_none_or(|(known, _)| known != status));
        if !std::mem::take(is_asked) {
            if is_news {
                self.deliver(process, Input::Probes(Observation::Changed(id)));
            }
            return;
        }
        if is_news {
            let watched_for = running.told.watched_for;
            // After a reboot a probe fails from the start, not from its first verdict.
            let since = if has_rebooted { Duration::ZERO } else { watched_for };
            let (last, mut changes) = verdict.unwrap_or((status, [since; 3]));
            (changes[last as usize], changes[status as usize]) = (watched_for, watched_for);
            *verdict = Some((status, changes));
        }
        let outcome = match status {
            Status::True => Ok(String::new()),
            Status::False => Err(Problem::fail("ProbeFailed", "")),
            Status::Unknown => Err(Problem::unknown("ProbeFailed", "")),
        };
        self.deliver(process, Input::Probes(Observation::Ran(id, vec![Answer::Outcome(outcome)])));
    }
}
