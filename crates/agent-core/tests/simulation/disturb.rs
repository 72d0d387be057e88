//! What people, other programs and the machines do to the cluster.

use std::{sync::Arc, time::Duration};

use rules::{Mode, Rule, RuleOverride, Spec, Status, client::FailureKind, duration::whole_seconds};
use serde_json::{Value, json};

use crate::{
    network::Watch,
    scenario::{
        self, ALARMS, Adversary, FOREIGN, FOREIGN_TAINT, Kind, MAX_AGE, PROBED, REMOVAL_TAINT, TAINTS, Theme,
        has_taint, millis, one_in,
    },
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
        let kind = if one_in(&mut self.rng, 3) { FOREIGN_TAINT } else { Kind::random(&mut self.rng) };
        let what = match self.rng.u8(..53) {
            0..2 => ("a rule is created", self.create_rule()),
            2..5 => ("a rule is edited", self.edit_rule()),
            5..16 => ("a probe changes", self.set_probe(host, PROBED[which], status)),
            16..20 => ("a writer reports", self.start_writer(host, FOREIGN[which], status)),
            20 => ("a writer dies", self.hosts[host].writers.retain(|name, _| *name != FOREIGN[which])),
            21 => ("a probe's condition is overwritten", self.overwrite(host, PROBED[which], status)),
            22 => ("a probe is added or removed", self.toggle_probe(host, PROBED[which], status)),
            23 => ("a node is relabelled", self.relabel(host, a_while)),
            24 => ("a taint is added or removed", self.toggle_taint(host, kind)),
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
            42 => ("a Node's annotations are wiped", self.wipe(host)),
            43 | 50 | 51 => ("a node is cordoned or uncordoned", self.cordon(host, a_while)),
            52 => ("a person overrides a rule on all nodes", self.overrule_everywhere(a_while)),
            44..46 => (
                "a probe changes during a freeze",
                self.change_in_freeze(agent, PROBED[which], status, a_while),
            ),
            46 if self.theme == Theme::Successors => ("a successor is created", self.create_named_rule("r2")),
            _ if self.backup.is_none() => ("etcd is backed up", self.backup = Some(self.store.clone())),
            _ => ("etcd is restored", self.restore(a_while)),
        };
        self.trace(|_| format!("== {} (agent {agent}, {which}, {status}, {watch:?}, {a_while:?})", what.0));
    }

    pub fn create_rule(&mut self) {
        // Under an old name it is a rule deleted and created again.
        let name = scenario::rule_name(&mut self.rng);
        self.create_named_rule(&name);
    }

    pub fn create_named_rule(&mut self, name: &str) {
        let rule = scenario::rule(&mut self.rng, name, self.adversary, self.theme);
        self.trace(|_| format!("{rule:?}"));
        self.delete_rule(name);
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
            2 | 3 => rule.set_served(scenario::served(rng)),
            _ => {
                let spec = rule.spec().unwrap().clone();
                let max_held = if rng.bool() { scenario::max_held(rng) } else { spec.max_held };
                let spec = Spec { dry_run: one_in(rng, 6), suspend: one_in(rng, 6), max_held, ..spec };
                let mut edited = Rule::new(&rule.name, &rule.uid, spec);
                edited.set_served(rule.served());
                (edited.generation, edited.terminating) = (rule.generation + 1, rule.terminating);
                edited.stored_override = rule.stored_override;
                rule = edited;
            }
        }
        self.trace(|_| format!("{rule:?}"));
        self.put_rule(rule);
    }

    pub fn agents_of(&self, host: usize) -> Vec<usize> {
        (0..self.agents.len()).filter(|agent| self.agents[*agent].host == host).collect()
    }

    pub fn set_probe(&mut self, host: usize, name: &'static str, status: Status) {
        self.hosts[host].probes.entry(name).and_modify(|truth| *truth = status);
        for agent in self.agents_of(host) {
            self.note_probe_change(agent, name, status);
            self.schedule(Duration::ZERO, Happening::Probe(self.process(agent), name));
        }
    }

    fn note_probe_change(&mut self, agent: usize, name: &'static str, status: Status) {
        let is_frozen = self.is_frozen(agent);
        let Some(running) = &mut self.agents[agent].running else { return };
        running.told.missed.remove(name);
        running.told.missed.extend(is_frozen.then_some((name, status)));
    }

    fn change_in_freeze(&mut self, agent: usize, name: &'static str, status: Status, time: Duration) {
        self.freeze(agent, time);
        self.set_probe(self.agents[agent].host, name, status);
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
        for agent in self.agents_of(host) {
            self.note_probe_change(agent, name, status);
            self.load_probes(agent);
        }
    }

    fn start_writer(&mut self, host: usize, name: &'static str, status: Status) {
        self.hosts[host].writers.insert(name, status);
        self.report(host, name, status);
    }

    fn overwrite(&mut self, host: usize, name: &'static str, status: Status) {
        self.report(host, name, status);
        if self.store.nodes[host].reported.contains_key(name) && self.rng.bool() {
            self.edit_node(host, |node| {
                let Some(list) = node["status"].get_mut("conditions").and_then(Value::as_array_mut) else {
                    return;
                };
                list.extend(list.iter().find(|entry| entry["type"] == name).cloned());
            });
        }
    }

    fn report(&mut self, host: usize, name: &str, status: Status) {
        let (writer, now) = (&self.hosts[host], self.now);
        if now < self.down_until || now < writer.booted_at || self.node(host).is_none() {
            return;
        }
        let at = whole_seconds(wall(now, writer.writers_skew)).to_string();
        let condition = json!({
            "type": name, "status": status.as_str(), "reason": "Reported", "message": "",
            "lastHeartbeatTime": at, "lastTransitionTime": at,
        });
        self.store.nodes[host].reported.insert(name.into(), (writer.boot, now));
        self.patch_node(host, json!({"status": {"conditions": [condition]}}));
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

    /// For good, or for a part of `time`.
    pub fn relabel(&mut self, host: usize, time: Duration) {
        let Some(old) = self.node(host).map(|node| node.labels["pool"].clone()) else { return };
        if self.rng.bool() {
            self.schedule(time / 4, Happening::Label(host, old));
            return self.label(host, "none");
        }
        let (_, pool) = scenario::pool(&mut self.rng);
        self.label(host, &pool);
    }

    pub fn label(&mut self, host: usize, pool: &str) {
        self.patch_node(host, json!({"metadata": {"labels": {"pool": pool}}}));
    }

    pub fn toggle_taint(&mut self, host: usize, kind: Kind) {
        let Some(node) = self.node(host) else { return };
        let others = node.taints.iter().filter(|taint| !kind.is(taint)).map(|taint| json!(taint));
        let taints = Value::from_iter(others.chain((!has_taint(node, kind)).then(|| kind.json())));
        self.patch_node(host, json!({"spec": {"taints": taints}}));
    }

    /// For good, or for `time`.
    fn cordon(&mut self, host: usize, time: Duration) {
        self.toggle_cordon(host);
        if self.rng.bool() {
            self.schedule(time, Happening::ToggleCordon(host));
        }
    }

    pub fn toggle_cordon(&mut self, host: usize) {
        let Some(node) = self.node(host).cloned() else { return };
        if has_taint(&node, REMOVAL_TAINT) || (!node.unschedulable && one_in(&mut self.rng, 3)) {
            return self.toggle_taint(host, REMOVAL_TAINT);
        }
        self.patch_node(host, json!({"spec": {"unschedulable": !node.unschedulable}}));
    }

    /// For `time`, or past the end of the history. An override that is there may be undone instead.
    pub fn overrule_everywhere(&mut self, time: Duration) {
        let Some((mut rule, _)) = self.rng.choice(self.store.rules.values()).cloned() else { return };
        let until = wall(self.now + if one_in(&mut self.rng, 4) { time * 1000 } else { time }, 0);
        let is_undone = rule.stored_override.is_some() && self.rng.bool();
        rule.stored_override =
            (!is_undone).then(|| Ok(RuleOverride { until, reason: "".into(), author: None }));
        self.put_rule(rule);
    }

    fn wipe(&mut self, host: usize) {
        let Some(node) = self.node(host) else { return };
        let is_escalated = ALARMS.iter().any(|alarm| node.conditions.contains_key(*alarm));
        self.coverage.extend(is_escalated.then_some("an escalation whose annotations were wiped"));
        let stored = &mut self.store.nodes[host];
        (stored.overrides, stored.was_wiped) = (Vec::new(), true);
        self.patch_node(host, json!({"metadata": {"annotations": null}}));
    }

    /// In each of the forms that a release has stored.
    pub fn overrule(&mut self, host: usize, time: Duration) {
        if self.node(host).is_none() {
            return;
        }
        let mut overrides = Vec::from_iter([time / 3, time].map(|time| {
            let name = if one_in(&mut self.rng, 5) { "*".into() } else { scenario::rule_name(&mut self.rng) };
            (name, wall(self.now + time, self.hosts[host].skew))
        }));
        let each =
            Vec::from_iter(overrides.iter().map(|(name, until)| json!({"rules": [name], "until": until})));
        let stored = match self.rng.u8(..4) {
            0 => {
                overrides.truncate(1);
                each[0].clone()
            }
            // Release 0.2.0 also stored a summary of the list.
            1 => {
                let names = Vec::from_iter(overrides.iter().map(|(name, _)| name.as_str()));
                let names = if names.contains(&"*") { vec!["*"] } else { names };
                json!({"each": each, "rules": names, "until": overrides[1].1})
            }
            _ => json!({"each": each}),
        };
        self.store.nodes[host].overrides = overrides;
        self.annotate(host, "override", Some(stored.to_string()));
    }

    /// Sets or removes the annotation `readiness.k8s.io/<name>`.
    pub fn annotate(&mut self, host: usize, name: &str, value: Option<String>) {
        self.patch_node(
            host,
            json!({"metadata": {"annotations": {format!("readiness.k8s.io/{name}"): value}}}),
        );
    }

    pub fn replace_node(&mut self, host: usize) {
        self.delete_node(host);
        let after = millis(&mut self.rng, 0..3000);
        self.schedule(after, Happening::Register(host));
    }

    /// Kubelet creates the Node unless it is there, with some of the rules' taints.
    pub fn register(&mut self, host: usize) {
        if self.node(host).is_none() {
            let (name, uid) = (&self.hosts[host].name, format!("node-{}", self.rng.u32(..)));
            let metadata =
                json!({"name": name, "uid": uid, "labels": {"pool": scenario::pool(&mut self.rng).1}});
            let taints = Value::from_iter(
                TAINTS
                    .into_iter()
                    .filter(|it| one_in(&mut self.rng, if it.evicts() { 8 } else { 2 }))
                    .map(Kind::json),
            );
            self.create_node(host, json!({"metadata": metadata, "spec": {"taints": taints}, "status": {}}));
        }
    }

    pub fn reboot(&mut self, index: usize) {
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

    pub fn stop_server(&mut self, time: Duration) {
        self.down_until = self.down_until.max(self.now + time);
        for (agent, watch) in (0..self.agents.len()).flat_map(|agent| WATCHES.map(|watch| (agent, watch))) {
            self.break_watch(agent, watch, FailureKind::Unavailable, Duration::from_millis(200));
        }
    }

    pub fn restore(&mut self, time: Duration) {
        let Some(backup) = self.backup.take() else { return };
        self.versions
            .extend(backup.rules.values().map(|(rule, listing)| (Arc::new(rule.clone()), listing.clone())));
        self.stop_server(time);
        self.restored_at = self.down_until;
        (self.store, self.restores) = (backup, self.restores + 1);
        (0..self.hosts.len()).for_each(|host| self.schedule(time, Happening::Register(host)));
    }

    /// The unit is removed, and then its record, so that the DaemonSet's agent takes over.
    fn hand_back(&mut self) {
        self.agents[0].is_uninstalled = true;
        self.restart(0, Duration::ZERO);
        self.remove_record(0, Mode::Host);
    }

    pub fn remove_record(&mut self, host: usize, mode: Mode) {
        if self.node(host).and_then(|node| node.annotations.agent.as_ref()).is_some_and(|it| it.mode == mode)
        {
            self.annotate(host, "agent", None);
        }
    }

    /// The adversary's answer to a write of the agent.
    pub fn undo(&mut self, host: usize) {
        let node = self.node(host).unwrap().clone();
        match self.adversary {
            _ if host != 0 => {}
            Adversary::RemovesTaint if has_taint(&node, TAINTS[0]) => self.toggle_taint(host, TAINTS[0]),
            Adversary::RemovesOwners => {
                for (uid, _) in
                    node.annotations.ledger.held.iter().filter(|(_, held)| TAINTS[0] == held.taint)
                {
                    self.annotate(host, &format!("held-{uid}"), None);
                }
            }
            Adversary::RemovesRecord => self.remove_record(host, Mode::Host),
            Adversary::OverwritesCondition if !self.store.nodes[host].reported.contains_key(PROBED[0]) => {
                self.report(host, PROBED[0], Status::Unknown);
            }
            _ => {}
        }
    }
}
