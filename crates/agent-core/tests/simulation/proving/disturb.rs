//! The two rules, and what happens to the cluster.

use std::time::Duration;

use rules::{
    NodeView, Rule, Status,
    client::FailureKind,
    duration::whole_seconds,
    orders::{QuarantineEnd, Signature},
    request_recheck,
};
use serde_json::json;

use super::TEST;
use crate::{
    network::Watch,
    scenario::{Adversary, ESCALATE_AFTER, PROBED, TAINTS, TIMER, has_taint, millis, one_in},
    world::{World, wall},
};

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

impl World {
    pub fn create_proving_rules(&mut self) {
        let rng = &mut self.rng;
        let is_true = |name: &str| json!({"type": name, "requiredStatus": "True"});
        let with_cheap = [json!([is_true(TEST)]), json!([is_true(PROBED[0]), is_true(TEST)])];
        let proves = json!({
            "conditions": rng.choice(with_cheap),
            "enforcementMode": rng.choice(["continuous", "bootstrap-only"]),
            "recheckOnReboot": !one_in(rng, 4),
            "taint": TAINTS[0].json(),
            "holdAfter": one_in(rng, 3).then(|| format!("{TIMER:?}")),
            "maxHeld": one_in(rng, 3).then_some(1),
            "escalate": rng.bool().then(|| json!({"after": format!("{ESCALATE_AFTER:?}")})),
        });
        let quarantines = json!({
            "conditions": [is_true(PROBED[1])],
            "enforcementMode": "continuous",
            "taint": TAINTS[usize::from(!one_in(rng, 6))].json(),
            "maxHeld": rng.choice([json!(2), json!(3), json!("50%")]),
            "quarantine": {"holds": 2, "within": "1h"},
        });
        for (name, mut spec) in [("r0", proves), ("r1", quarantines)] {
            spec["nodeSelector"] = json!({"matchLabels": {"pool": "x"}});
            spec.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            let mut rule = Rule::new(name, format!("uid-{name}"), serde_json::from_value(spec).unwrap());
            rule.set_served(Some(4));
            assert_eq!(rule.defect(), None);
            self.put_rule(rule);
        }
    }

    pub fn disturb_proving(&mut self) {
        let agent = self.rng.usize(..self.agents.len());
        let (host, a_while) = (self.agents[agent].host, millis(&mut self.rng, 5000..20_000));
        let watch = self.rng.choice([Watch::Node, Watch::Rules, Watch::Slots]).unwrap();
        let cheap = if one_in(&mut self.rng, 4) { Status::False } else { Status::True };
        let what = match self.rng.u8(..44) {
            0..4 => ("the cheap probe changes", self.set_probe(host, PROBED[0], cheap)),
            4..17 => ("the other probe flaps", self.flap(host)),
            17..19 => ("the node breaks, or is mended", self.hosts[host].bench.is_broken ^= true),
            19 | 20 => ("the test is edited", self.edit_test(host)),
            21..24 => ("a person asks for the test", self.recheck(host)),
            24..26 => ("a person ends a quarantine", self.acknowledge(host)),
            26 | 27 => ("a person overrides a rule", self.overrule(host, a_while)),
            28 => ("a person overrides a rule on all nodes", self.overrule_everywhere(a_while)),
            29 | 30 => ("a node is cordoned or uncordoned", self.toggle_dated_cordon(host)),
            31 | 32 => ("a host reboots", self.reboot_proving(host)),
            33 => ("a node is cordoned and rebooted", self.maintain(host)),
            34..36 => ("an agent crashes", self.restart(agent, a_while / 10)),
            36 => ("an agent freezes", self.freeze(agent, a_while)),
            37 => ("a watch lags", self.lag(agent, watch, a_while / 8)),
            38 => ("a watch breaks", self.break_watch(agent, watch, FailureKind::Unavailable, a_while)),
            39 => ("the API server is down", self.stop_server(a_while)),
            40 => ("a Node is deleted", self.replace_node(host)),
            41 => ("a node is relabelled", self.relabel(host, a_while)),
            42 if self.adversary == Adversary::SecondAgent => {
                ("a node is cordoned and rebooted", self.maintain(0))
            }
            _ => ("a person adds or removes a taint", self.toggle_a_taint(host)),
        };
        self.trace(|_| format!("== {} (agent {agent}, {a_while:?})", what.0));
    }

    fn flap(&mut self, host: usize) {
        let passes = self.hosts[host].probes[PROBED[1]] == Status::True;
        self.set_probe(host, PROBED[1], if passes { Status::False } else { Status::True });
    }

    fn edit_test(&mut self, host: usize) {
        if self.agents_of(host).into_iter().all(|agent| !self.is_frozen(agent)) {
            self.hosts[host].bench.edits += 1;
            self.agents_of(host).into_iter().for_each(|agent| self.load_probes(agent));
        }
    }

    /// Nothing shows that a node was open if it is closed again before an agent has recorded that.
    fn toggle_a_taint(&mut self, host: usize) {
        let kind = TAINTS[self.rng.usize(..2)];
        let is_on_record = |node: &NodeView| {
            node.annotations.ledger.held.is_empty()
                && node.annotations.agent.as_ref().is_some_and(|it| it.served && it.empty_since.is_none())
        };
        if self.node(host).is_some_and(|node| has_taint(node, kind) || is_on_record(node)) {
            self.toggle_taint(host, kind);
        }
    }

    fn signature(&self) -> Signature {
        Signature { time: wall(self.now, 0), reason: String::new(), author: None }
    }

    /// Mostly after a drain.
    fn recheck(&mut self, host: usize) {
        let Some(node) = self.node(host).filter(|node| node.has_test(TEST)).cloned() else { return };
        let rules = Vec::from_iter(self.store.rules.values().map(|(rule, _)| rule.clone()));
        let forced = self.store.nodes[host].proving.may_have_pods && one_in(&mut self.rng, 3);
        let Some(patch) = request_recheck(&node, &rules, TEST, &self.signature(), forced) else { return };
        let truth = &mut self.store.nodes[host].proving;
        (truth.may_have_pods, truth.asked_at) = (forced, Some(wall(self.now, 0)));
        self.patch_node(host, patch);
    }

    fn acknowledge(&mut self, host: usize) {
        let (rule, _) = &self.store.rules["r1"];
        let Some(since) = self.node(host).and_then(|node| node.quarantined_since(rule)) else { return };
        let all = json!({&rule.uid: QuarantineEnd { signature: self.signature(), since }});
        self.coverage.insert("a quarantine acknowledged");
        let truth = &mut self.store.nodes[host].proving;
        (truth.is_quarantined, truth.faults) = (false, 0);
        self.annotate(host, "quarantine-ended", Some(all.to_string()));
    }

    /// With the node controller's taint, which says when.
    fn toggle_dated_cordon(&mut self, host: usize) {
        let Some(node) = self.node(host).cloned() else { return };
        let mut taints =
            Vec::from_iter(node.taints.iter().filter(|it| it.key != CORDON_TAINT).map(|it| json!(it)));
        if !node.unschedulable {
            let at = whole_seconds(wall(self.now, 0));
            taints.push(json!({"key": CORDON_TAINT, "effect": "NoSchedule", "timeAdded": at}));
            // kubelet has not started a pod yet.
            let is_booting = self.now < self.hosts[host].booted_at + Duration::from_secs(6);
            self.store.nodes[host].proving.may_have_pods &= !is_booting;
        }
        self.patch_node(host, json!({"spec": {"unschedulable": !node.unschedulable, "taints": taints}}));
    }

    fn maintain(&mut self, host: usize) {
        if self.node(host).is_some_and(|node| !node.unschedulable) {
            self.toggle_dated_cordon(host);
        }
        self.reboot_proving(host);
    }

    /// A cordoned node has been drained.
    fn reboot_proving(&mut self, host: usize) {
        self.reboot(host);
        self.hosts[host].skew = 0;
        if self.node(host).is_some_and(|node| node.unschedulable) {
            self.store.nodes[host].proving.may_have_pods = false;
            self.patch_node(
                host,
                json!({"metadata": {"labels": {"boot": self.hosts[host].boot.to_string()}}}),
            );
        }
    }
}
