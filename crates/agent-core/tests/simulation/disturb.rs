//! What people, other programs and the machines do to the cluster.

use std::time::Duration;

use rules::{
    Condition, MaxHeld, Mode, NodeView, Rule, Spec, Status, client::FailureKind, duration::whole_seconds,
    overrides::Override,
};

use crate::{
    network::Watch,
    scenario::{self, Adversary, FOREIGN, KEYS, MAX_AGE, PROBED, has_taint, millis, one_in},
    world::{Happening, World, wall},
};

const WATCHES: [Watch; 3] = [Watch::Node, Watch::Rules, Watch::Slots];

impl World {
    /// One random event.
    pub fn disturb(&mut self) {
        let agent = self.rng.usize(..self.agents.len());
        let (host, which) = (self.agents[agent].host, self.rng.usize(..3) / 2);
        let (status, watch) = (scenario::status(&mut self.rng), self.rng.choice(WATCHES).unwrap());
        let a_while = millis(&mut self.rng, 5000..20_000);
        let what = match self.rng.u8(..45) {
            0..2 => ("a rule is created", self.create_rule()),
            2..5 => ("a rule is edited", self.edit_rule()),
            5..16 => ("a probe changes", self.set_probe(host, PROBED[which], status)),
            16..20 => ("a writer reports", self.start_writer(host, FOREIGN[which], status)),
            20 => ("a writer dies", self.hosts[host].writers.retain(|name, _| *name != FOREIGN[which])),
            21 => ("a probe's condition is overwritten", self.overwrite(host, PROBED[which], status)),
            22 => ("a probe is added or removed", self.toggle_probe(host, PROBED[which], status)),
            23 => ("a node is relabelled", self.relabel(host)),
            24 => ("a taint is added or removed", self.toggle_taint(host)),
            25 => ("a person overrides a rule", self.overrule(host, a_while)),
            26 => ("a Node is deleted", self.replace_node(host)),
            27..30 => ("an agent crashes", self.restart(agent, a_while / 10)),
            30..32 => ("a host reboots", self.reboot(host)),
            32..35 => ("an agent freezes", self.freeze(agent, a_while)),
            35 => ("a clock is set", self.set_clock(host)),
            36 => ("a watch lags", self.lag(agent, watch, a_while / 8)),
            37 => ("a watch expires", self.break_watch(agent, watch, FailureKind::Expired, Duration::ZERO)),
            38 => ("a watch breaks", self.break_watch(agent, watch, FailureKind::Unavailable, a_while)),
            39 => ("the API server is down", self.stop_server(a_while)),
            40 if self.adversary == Adversary::SecondAgent => ("the node is handed back", self.hand_back()),
            41 => ("the shim frees slots", self.free_slots_of_deleted_nodes()),
            _ if self.backup.is_none() => ("etcd is backed up", self.backup = Some(self.store.clone())),
            _ => ("etcd is restored", self.restore(a_while)),
        };
        self.trace(|_| format!("== {} (agent {agent}, {which}, {status}, {watch:?}, {a_while:?})", what.0));
    }

    pub fn create_rule(&mut self) {
        // Under an old name it is a rule deleted and created again.
        let name = scenario::rule_name(&mut self.rng);
        let rule = scenario::rule(&mut self.rng, &name, self.adversary);
        self.trace(|_| format!("{rule:?}"));
        self.delete_rule(&name);
        self.put_rule(rule);
    }

    fn edit_rule(&mut self) {
        let rng = &mut self.rng;
        let Some(mut rule) = rng.choice(self.store.rules.values()).map(|(rule, _)| rule.clone()) else {
            return;
        };
        match rng.u8(..7) {
            0 => return self.delete_rule(&rule.name),
            1 => rule.terminating = true,
            // Its status is written.
            2 | 3 => rule.set_matched(scenario::matched(rng)),
            _ => {
                let spec = rule.spec().unwrap().clone();
                let max_held = spec.max_held.map(|most| match (most, rng.u32(1..=2)) {
                    (MaxHeld::Nodes(_), nodes) => MaxHeld::Nodes(nodes),
                    (percent, _) => percent,
                });
                let spec = Spec { dry_run: one_in(rng, 6), suspend: one_in(rng, 6), max_held, ..spec };
                let mut edited = Rule::new(&rule.name, &rule.uid, spec);
                edited.set_matched(rule.matched());
                (edited.generation, edited.terminating) = (rule.generation + 1, rule.terminating);
                rule = edited;
            }
        }
        self.trace(|_| format!("{rule:?}"));
        self.put_rule(rule);
    }

    fn agents_of(&self, host: usize) -> Vec<usize> {
        (0..self.agents.len()).filter(|agent| self.agents[*agent].host == host).collect()
    }

    fn set_probe(&mut self, host: usize, name: &'static str, status: Status) {
        self.hosts[host].probes.entry(name).and_modify(|truth| *truth = status);
        for agent in self.agents_of(host) {
            self.schedule(Duration::ZERO, Happening::Probe(self.process(agent), name));
        }
    }

    fn toggle_probe(&mut self, host: usize, name: &'static str, status: Status) {
        if self.agents_of(host).into_iter().any(|agent| self.is_frozen(agent)) {
            return;
        }
        if self.hosts[host].probes.remove(name).is_none() {
            self.hosts[host].probes.insert(name, status);
        } else if self.rng.bool() {
            // A sidecar has taken it over.
            self.report(host, name, status);
        }
        self.agents_of(host).into_iter().for_each(|agent| self.load_probes(agent));
    }

    fn start_writer(&mut self, host: usize, name: &'static str, status: Status) {
        self.hosts[host].writers.insert(name, status);
        self.report(host, name, status);
    }

    fn overwrite(&mut self, host: usize, name: &'static str, status: Status) {
        self.report(host, name, status);
        if self.rng.bool() {
            self.edit_node(host, |node| node.duplicates.extend([name.into()]));
        }
    }

    fn report(&mut self, host: usize, name: &str, status: Status) {
        let (writer, now) = (&self.hosts[host], self.now);
        if now < self.down_until || now < writer.booted_at || self.node(host).is_none() {
            return;
        }
        let at = Some(whole_seconds(wall(now, writer.writers_skew)));
        let condition = Condition {
            status,
            reason: "Reported".into(),
            heartbeat: at,
            transition: at,
            ..Condition::default()
        };
        self.store.nodes[host].reported.insert(name.into(), (writer.boot, now));
        self.edit_node(host, |node| drop(node.conditions.insert(name.into(), condition)));
    }

    pub fn heartbeat(&mut self, host: usize) {
        for (name, status) in self.hosts[host].writers.clone() {
            self.report(host, name, status);
        }
    }

    /// Other writers' heartbeats cost time to simulate, so they are sent only while a rule asks for them.
    pub fn heartbeats(&mut self) {
        let wanted = self.store.rules.values().flat_map(|(rule, _)| &rule.spec().unwrap().conditions);
        if { wanted }.any(|wanted| wanted.max_age.is_some() && FOREIGN.contains(&wanted.condition.as_str())) {
            (0..self.hosts.len()).for_each(|host| self.heartbeat(host));
        }
        self.schedule(MAX_AGE / 3, Happening::Heartbeats);
    }

    fn relabel(&mut self, host: usize) {
        let pool = scenario::pool(&mut self.rng);
        self.edit_node(host, |node| node.labels = [pool].into());
    }

    fn toggle_taint(&mut self, host: usize) {
        let key = self.rng.choice([KEYS[0], KEYS[1], "example.com/other"]).unwrap();
        self.edit_node(host, |node| match has_taint(node, key) {
            true => node.taints.retain(|taint| taint.key != key),
            false => node.taints.push(scenario::taint(key)),
        });
    }

    fn overrule(&mut self, host: usize, time: Duration) {
        let rules = self.rng.choice(self.store.rules.keys()).cloned().into_iter().collect();
        let order =
            Override { rules, until: wall(self.now + time, self.hosts[host].skew), reason: String::new() };
        self.edit_node(host, |node| node.annotations.overrides = Some(order.into()));
    }

    fn replace_node(&mut self, host: usize) {
        self.delete_node(host);
        let after = millis(&mut self.rng, 0..3000);
        self.schedule(after, Happening::Register(host));
    }

    /// Kubelet creates the Node unless it is there, with some of the rules' taints.
    pub fn register(&mut self, host: usize) {
        if self.node(host).is_none() {
            let node = NodeView {
                name: self.hosts[host].name.clone(),
                uid: format!("node-{}", self.rng.u32(..)),
                labels: [scenario::pool(&mut self.rng)].into(),
                taints: KEYS.into_iter().filter(|_| self.rng.bool()).map(scenario::taint).collect(),
                ..NodeView::default()
            };
            self.put_node(host, node);
        }
    }

    fn reboot(&mut self, index: usize) {
        let (down_for, host) = (millis(&mut self.rng, 2000..5000), &mut self.hosts[index]);
        (host.boot, host.booted_at) = (host.boot + 1, self.now + down_for);
        (host.skew, host.clock_was_set) = (scenario::skew(&mut self.rng), false);
        for agent in self.agents_of(index) {
            self.agents[agent].is_broken = one_in(&mut self.rng, 4);
            let after = millis(&mut self.rng, 0..3000);
            self.restart(agent, after);
        }
    }

    fn set_clock(&mut self, host: usize) {
        (self.hosts[host].skew, self.hosts[host].clock_was_set) = (scenario::skew(&mut self.rng), true);
        self.agents_of(host).into_iter().for_each(|agent| self.wake(self.process(agent)));
    }

    fn stop_server(&mut self, time: Duration) {
        self.down_until = self.down_until.max(self.now + time);
        for (agent, watch) in (0..self.agents.len()).flat_map(|agent| WATCHES.map(|watch| (agent, watch))) {
            self.break_watch(agent, watch, FailureKind::Unavailable, Duration::from_millis(200));
        }
    }

    fn restore(&mut self, time: Duration) {
        self.stop_server(time);
        self.restored_at = self.down_until;
        (self.store, self.restores) = (self.backup.take().unwrap(), self.restores + 1);
        (0..self.hosts.len()).for_each(|host| self.schedule(time, Happening::Register(host)));
    }

    /// The unit is removed, and then its record, so that the DaemonSet's agent takes over.
    fn hand_back(&mut self) {
        self.agents[0].is_uninstalled = true;
        self.restart(0, Duration::ZERO);
        self.remove_record(0, Mode::Host);
    }

    pub fn remove_record(&mut self, host: usize, mode: Mode) {
        self.edit_node(host, |node| {
            node.annotations.agent.take_if(|record| record.mode == mode);
        });
    }

    /// The adversary's answer to a write of the agent.
    pub fn undo(&mut self, host: usize) {
        match self.adversary {
            _ if host != 0 => {}
            Adversary::RemovesTaint => {
                self.edit_node(host, |node| node.taints.retain(|taint| taint.key != KEYS[0]))
            }
            Adversary::RemovesOwners => self.edit_node(host, |node| {
                node.annotations.ledger.held.retain(|_, held| held.taint.key != KEYS[0]);
            }),
            Adversary::RemovesRecord => self.remove_record(host, Mode::Host),
            Adversary::OverwritesCondition if !self.store.nodes[host].reported.contains_key(PROBED[0]) => {
                self.report(host, PROBED[0], Status::Unknown);
            }
            _ => {}
        }
    }
}
