//! Which nodes have served, and which holds count against a budget.

use std::time::Duration;

use agent_core::plan;
use rules::{Boot, NodeView, Sanction, Service, SlimNode, Status, judge};
use serde_json::{Value, json};

use crate::{bench::Bench, fixtures::*};

impl Bench {
    fn counts(&self) -> bool {
        !plan(&self.node, &self.rules, &self.agent, 1, at(0)).counted_holds.is_empty()
    }

    fn cordon(&mut self, is_cordoned: bool, second: u64) {
        self.node.unschedulable = is_cordoned;
        self.is_held_at(second);
    }

    fn escalation(&self, second: u64) -> Sanction {
        let judgement = judge(&self.rules[0], &self.node, Some(&self.agent), at(second));
        Sanction::escalation(&judgement, &self.node, &self.agent, at(second))
    }
}

#[test]
fn only_a_rule_that_evicts_has_a_budget_by_default_and_a_hundred_percent_is_none() {
    let budget = |effect: &str, max_held: Value| {
        let mut rule = rule("r", json!({"taint": {"key": KEY, "effect": effect}, "maxHeld": max_held}));
        rule.set_served(Some(39));
        rule.max_held()
    };
    let given = [json!(null), json!("100%"), json!("99%"), json!(7)];
    assert_eq!(given.clone().map(|it| budget("NoExecute", it)), [Some(3), None, Some(38), Some(7)]);
    assert_eq!(given.map(|it| budget("NoSchedule", it)), [None, None, Some(38), Some(7)]);
    assert_eq!(budget("PreferNoSchedule", json!(null)), None);
}

#[test]
fn a_cordon_of_any_kind_spares_a_hold_its_timer_and_its_slot_unless_it_evicts() {
    for (key, effect, is_spared) in [
        ("karpenter.sh/disrupted", "NoSchedule", true),
        ("ToBeDeletedByClusterAutoscaler", "NoSchedule", true),
        ("DeletionCandidateOfClusterAutoscaler", "NoSchedule", false),
        ("karpenter.sh/disrupted", "NoExecute", false),
    ] {
        let mut bench =
            Bench::new(json!({"maxHeld": 1, "holdAfter": "30s", "taint": {"key": KEY, "effect": effect}}));
        bench.node.taints.push(taint(key, "NoSchedule"));
        assert_eq!(bench.report(Status::False, 10), is_spared, "{key} {effect}");
        assert!(bench.is_held_at(40));
        assert_eq!((bench.agent.slots.is_empty(), !bench.counts()), (is_spared, is_spared), "{key} {effect}");
    }
}

#[test]
fn a_hold_from_a_reboot_counts_only_once_the_node_has_been_uncordoned_and_then_for_good() {
    let mut bench = Bench::new(json!({"maxHeld": 1, "recheckOnReboot": true}));
    assert!(bench.reboot(100) && !bench.counts() && bench.node.has_served());
    let counts = [true, false, true].map(|is_cordoned| {
        bench.cordon(is_cordoned, 110);
        bench.counts()
    });
    assert_eq!(counts, [false, true, true]);
}

#[test]
fn a_node_that_registered_tainted_has_served_only_once_it_has_been_open() {
    let node = NodeView { taints: vec![taint(KEY, "NoSchedule")], unschedulable: true, ..node() };
    let rules = vec![rule("r", json!({"maxHeld": 1}))];
    let mut bench = Bench { node, rules, agent: agent(Boot::default(), at(0)), steps: Vec::new() };
    bench.report(Status::False, 1);
    bench.cordon(false, 2);
    assert!(bench.reboot(3) && !bench.node.has_served() && !bench.counts());
    assert!(!bench.report(Status::True, 4) && bench.node.has_served());

    // Something else puts the taint back before a heartbeat has recorded that.
    bench.node.taints.push(taint(KEY, "NoSchedule"));
    assert!(bench.report(Status::False, 5) && bench.node.has_served() && bench.counts());
}

#[test]
fn the_time_to_an_escalation_starts_again_at_an_uncordon_even_one_that_the_agent_slept_through() {
    let mut bench = Bench::new(json!({"escalate": {"after": "100s"}}));
    bench.report(Status::False, 10);
    bench.cordon(true, 50);
    assert_eq!(bench.escalation(500), Sanction::Off);
    bench.node.unschedulable = false;
    bench.restart(600);
    bench.restart(650);
    assert_eq!(bench.escalation(650), Sanction::In(Duration::from_secs(51)));
}

#[test]
fn a_node_of_release_0_2_has_served_unless_it_is_in_the_hold_that_it_registered_with() {
    let held = |adopted: bool, second| json!({"rule-name": "r", "key": KEY, "effect": "NoSchedule", "why": "w", "adopted": adopted, "since": at(second).wall});
    let past = |second| json!({"holds": [{"rule": "old", "since": at(second).wall, "until": at(9).wall}]});
    for (stored, has_served) in [
        (json!({}), false),
        (json!({"held-uid-r": held(true, 1)}), false),
        (json!({"held-uid-r": held(true, 1), "history": past(1)}), false),
        (json!({"held-uid-r": held(false, 1)}), true),
        (json!({"held-uid-r": held(true, 5), "history": past(1)}), true),
        (json!({"held-uid-r": held(true, 5), "held-uid-old": held(false, 1)}), true),
    ] {
        let mut stored = stored.as_object().unwrap().clone();
        let record = json!({"mode": "host", "bootID": "", "bootTime": at(0).wall, "heartbeatSeconds": 300});
        stored.insert("agent".into(), record);
        let annotations = Value::from_iter(
            stored.iter().map(|(name, it)| (format!("readiness.k8s.io/{name}"), it.to_string())),
        );
        let node = json!({
            "metadata": {"labels": {"pool": "x"}, "annotations": annotations},
            "spec": {"taints": [{"key": KEY, "effect": "NoSchedule"}]},
        });
        let mut node = NodeView::from(serde_json::from_value::<SlimNode>(node).unwrap());
        assert_eq!(node.has_served(), has_served, "{stored:?}");
        follow(&mut node, &[rule("r", json!({}))], &mut agent(Boot::default(), at(0)), at(10));
        let service = if has_served { Service::Serving } else { Service::Starting };
        assert_eq!(node.annotations.ledger.held["uid-r"].service, Some(service), "{stored:?}");
    }
}
