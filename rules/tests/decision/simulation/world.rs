//! The cluster, its agents, and what can happen to them.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use rules::{
    AgentState, Boot, Moment, NodeView, Rule, Spec, Status, Step,
    annotations::Override,
    plan,
    slots::{self, Slot},
};

use super::{
    oracle::{self, Coverage},
    random::{self, FOREIGN, POOLS, PROBED, TIMER, one_in},
};
use crate::fixtures::{self, HEARTBEAT, at, condition, verdict};

const NODES: usize = 3;

pub struct World {
    rng: Rng,
    second: u64,
    pub rules: Vec<Rule>,
    pub leases: Vec<Slot>,
    /// By rule UID: the highest `maxHeld` that it has had. Lowering it releases nothing.
    pub ceilings: BTreeMap<String, u32>,
    pub hosts: Vec<Host>,
    pub coverage: Coverage,
}

pub struct Host {
    /// As the API server has it.
    pub node: NodeView,
    /// What the probes would find.
    pub truth: [Status; 2],
    pub agent: AgentState,
    pub seen_node: NodeView,
    pub seen_rules: Vec<Rule>,
    /// The UIDs of the rules that hold this node at the expense of their budget.
    pub charged: BTreeSet<String>,
    /// A slot that a list showed to be open, and that is about to be created.
    chosen: Option<Slot>,
    knows_its_slots: bool,
    revision: u64,
}

impl Host {
    fn edit(&mut self, edit: impl FnOnce(&mut NodeView)) {
        edit(&mut self.node);
        self.revision += 1;
        self.node.resource_version = self.revision.to_string();
    }

    fn probe(&mut self, which: usize) {
        self.agent.verdicts.insert(PROBED[which].into(), Some(verdict(self.truth[which])));
    }

    fn restart(&mut self, rules: &[Rule], now: Moment) {
        self.agent = fixtures::agent(self.agent.boot.clone(), now);
        self.agent.verdicts.extend(PROBED.map(|name| (name.into(), None)));
        (self.seen_node, self.seen_rules) = (self.node.clone(), rules.to_vec());
        (self.chosen, self.knows_its_slots) = (None, false);
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let host = |index| {
            let node = NodeView { uid: format!("node-{index}"), ..fixtures::node() };
            let mut host = Host {
                seen_node: node.clone(),
                node,
                truth: [Status::True; 2],
                agent: AgentState::default(),
                seen_rules: Vec::new(),
                charged: BTreeSet::new(),
                chosen: None,
                knows_its_slots: false,
                revision: 0,
            };
            host.restart(&[], at(0));
            host
        };
        let (rules, leases, ceilings, coverage) = Default::default();
        Self {
            rng: Rng::with_seed(seed),
            second: 1,
            hosts: (0..NODES).map(host).collect(),
            rules,
            leases,
            ceilings,
            coverage,
        }
    }

    pub fn now(&self) -> Moment {
        at(self.second)
    }

    /// One random event.
    pub fn disturb(&mut self) {
        let (now, rng) = (self.now(), &mut self.rng);
        let host = &mut self.hosts[rng.usize(..NODES)];
        let (which, a_rule) = (rng.usize(..2), rng.choice(0..self.rules.len()));
        match (rng.u8(..24), a_rule) {
            (0..3, _) | (3..7, None) => {
                // Under an old name it is a rule deleted and created again.
                let name = format!("r{}", rng.u8(..4));
                let rule = random::rule(rng, &name);
                self.rules.retain(|old| old.name != name);
                self.rules.push(rule);
            }
            (3, Some(index)) if rng.bool() => self.rules[index].terminating = true,
            (3, Some(index)) => drop(self.rules.remove(index)),
            (4..7, Some(index)) => {
                let old = &self.rules[index];
                let spec = old.spec().unwrap().clone();
                let max_held = spec.max_held.map(|_| rng.u32(1..=2));
                let spec = Spec { dry_run: one_in(rng, 5), suspend: one_in(rng, 5), max_held, ..spec };
                let mut edited = Rule::new(&old.name, &old.uid, spec);
                edited.terminating = old.terminating;
                self.rules[index] = edited;
            }
            (7, _) => {
                host.edit(|node| drop(node.labels.insert("pool".into(), rng.choice(POOLS).unwrap().into())))
            }
            (8..12, _) => host.edit(|node| {
                drop(node.conditions.insert(FOREIGN[which].into(), condition(random::status(rng), now)))
            }),
            (12..15, _) => {
                host.truth[which] = random::status(rng);
                host.probe(which);
            }
            (15, _) => host.restart(&self.rules, now),
            (16, _) => {
                self.second += 1;
                host.agent.boot = Boot { id: rng.u64(..).to_string(), time: at(self.second).wall };
                host.restart(&self.rules, at(self.second));
            }
            (17, _) => host.edit(|node| {
                let taint = random::taint(rng);
                let count = node.taints.len();
                node.taints.retain(|old| (&old.key, &old.effect) != (&taint.key, &taint.effect));
                node.taints.extend((node.taints.len() == count).then_some(taint));
            }),
            (18, Some(index)) => {
                let until = at(self.second + rng.u64(1..60)).wall;
                let overrule =
                    Override { rules: [self.rules[index].name.clone()].into(), until, reason: String::new() };
                host.edit(|node| node.annotations.overrule = Some(overrule));
            }
            (19, _) if one_in(rng, 3) => {
                // The Node is deleted and created again, and the garbage collector takes its slots.
                self.leases.retain(|lease| lease.node_uid != host.node.uid);
                let taints = vec![random::taint(rng)];
                host.edit(|node| {
                    *node = NodeView { uid: rng.u64(..).to_string(), taints, ..fixtures::node() }
                });
                host.charged.clear();
            }
            (19, _) => {
                // Back from an API outage.
                host.agent.connected_since = Some(now.uptime);
                host.agent.settling_until = now.uptime + TIMER;
            }
            (20, _) => host.agent.rules_are_current = false,
            _ => self.second += rng.u64(1..40),
        }
        for rule in &self.rules {
            let ceiling = self.ceilings.entry(rule.uid.clone()).or_default();
            *ceiling = rule.spec().unwrap().max_held.unwrap_or(u32::MAX).max(*ceiling);
        }
    }

    /// A few turns of random agents, whose watches and probes may or may not have caught up.
    pub fn work(&mut self) {
        for _ in 0..self.rng.usize(..6) {
            let index = self.rng.usize(..NODES);
            let host = &mut self.hosts[index];
            if one_in(&mut self.rng, 2) {
                host.seen_node.clone_from(&host.node);
            }
            if one_in(&mut self.rng, 2) {
                host.seen_rules.clone_from(&self.rules);
                host.agent.rules_are_current = true;
                host.agent.refused.clear();
            }
            if one_in(&mut self.rng, 3) {
                host.probe(self.rng.usize(..2));
            }
            let reply_is_lost = one_in(&mut self.rng, 10);
            self.turn(index, reply_is_lost);
        }
    }

    /// One request of one agent, or `None` if it has none to make.
    fn turn(&mut self, index: usize, reply_is_lost: bool) -> Option<Step> {
        let now = self.now();
        let host = &mut self.hosts[index];
        if let Some(slot) = host.chosen.take() {
            let is_free = !self
                .leases
                .iter()
                .any(|lease| (&lease.rule_uid, lease.index) == (&slot.rule_uid, slot.index));
            // The garbage collector would take a slot whose Node is gone.
            self.leases.extend((is_free && slot.node_uid == host.node.uid).then(|| slot.clone()));
            if is_free && !reply_is_lost {
                host.agent.slots.push(slot);
            } else {
                self.coverage.insert("a lost race for a slot");
                host.agent.refused.insert(slot.rule_uid);
                host.knows_its_slots = false;
            }
        }
        let own_slots = self.leases.iter().filter(|lease| lease.node_uid == host.seen_node.uid).cloned();
        host.agent.observe(&host.seen_node, &host.seen_rules, now);
        let step = plan(&host.seen_node, &host.seen_rules, &host.agent, now);
        match &step {
            Step::WriteConditions(_) | Step::WriteTaints(_)
                if host.seen_node.resource_version != host.node.resource_version =>
            {
                self.coverage.insert("a conflict");
                host.seen_node.clone_from(&host.node);
            }
            Step::WriteConditions(_) | Step::WriteTaints(_) => {
                let before = host.node.clone();
                host.edit(|node| match &step {
                    Step::WriteConditions(write) => write.apply(node),
                    Step::WriteTaints(write) => write.apply(node),
                    _ => unreachable!(),
                });
                // If the reply is lost the agent reads the Node instead. It must: freeing a slot is not
                // guarded by the Node's revision.
                host.seen_node.clone_from(&host.node);
                oracle::check_write(self, index, &before);
            }
            Step::ConfirmGone { id, .. } => {
                if self.rules.iter().all(|rule| rule.uid != *id) {
                    host.agent.gone.insert(id.clone());
                }
            }
            Step::TakeSlot { rule_uid, max_held } => {
                host.agent.slots = own_slots.collect();
                let taken = self
                    .leases
                    .iter()
                    .filter(|lease| lease.rule_uid == *rule_uid)
                    .map(|lease| lease.index)
                    .collect();
                match self.rng.choice(slots::open(&taken, *max_held).collect::<Vec<u32>>()) {
                    _ if host.agent.slots.iter().any(|slot| slot.rule_uid == *rule_uid) => {}
                    Some(index) => {
                        let (rule_uid, node_uid) = (rule_uid.clone(), host.seen_node.uid.clone());
                        host.chosen =
                            Some(Slot { rule_uid, index, node_uid, lease_uid: self.rng.u64(..).to_string() });
                    }
                    None => {
                        self.coverage.insert("a full budget");
                        host.agent.refused.insert(rule_uid.clone());
                    }
                }
            }
            Step::FreeSlot(slot) => {
                self.leases.retain(|lease| lease != slot);
                host.agent.slots.retain(|kept| kept != slot);
            }
            Step::Idle { .. } if host.knows_its_slots => return None,
            Step::Idle { .. } => (host.agent.slots, host.knows_its_slots) = (own_slots.collect(), true),
        }
        oracle::check_budget(self);
        Some(step)
    }

    /// Every watch and probe catches up, and all agents work until none has anything to do.
    fn settle(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        for host in &mut self.hosts {
            (host.seen_node, host.seen_rules) = (host.node.clone(), self.rules.clone());
            host.agent.rules_are_current = true;
            (0..PROBED.len()).for_each(|which| host.probe(which));
        }
        // The second round is the deferred agents seeing the slots that the first one freed.
        for index in (0..NODES).chain(0..NODES) {
            self.hosts[index].agent.refused.clear();
            while let Some(step) = self.turn(index, false) {
                steps.push(step);
                assert!(steps.len() < 200, "the plan never ends: {:#?}", &steps[195..]);
            }
        }
        steps
    }

    /// Lets overrides expire and conditions go stale, and then the timers that those start run out.
    pub fn calm_down(&mut self) {
        for pause in [0, 100, TIMER.as_secs()] {
            self.second += pause;
            self.settle();
        }
    }

    pub fn check_quiet(&mut self) {
        self.second += HEARTBEAT.as_secs();
        let mut steps = self.settle();
        // Asking again for a slot is `settle`'s doing.
        steps.retain(|step| !matches!(step, Step::TakeSlot { .. }));
        assert!(
            steps.len() == NODES && steps.iter().all(|step| matches!(step, Step::WriteConditions(_))),
            "{steps:#?}"
        );
    }
}
