//! Timers, reboots and overrides, to the second.

use std::time::Duration;

use agent_core::Change;
use rules::{Status, Wait, overrides::Override};
use serde_json::json;

use crate::{bench::Bench, fixtures::*};

#[test]
fn a_release_says_how_long_the_hold_was_and_why_it_ended() {
    let mut bench = Bench::new(json!({}));
    bench.report(Status::False, 10);
    assert_eq!(bench.said(), ["holding with readiness.k8s.io/a: C is False"]);
    bench.report(Status::True, 51);
    assert_eq!(bench.said(), ["released readiness.k8s.io/a after 41s: C is True"]);
}

#[test]
fn hold_after_needs_an_unbroken_failure() {
    let mut bench = Bench::new(json!({"holdAfter": "30s"}));
    assert!(!bench.report(Status::False, 10));
    assert_eq!((bench.waits_for(), bench.wakes_in()), (Some(Wait::HoldAfter), 30));
    assert!(!bench.report(Status::True, 39));
    assert_eq!(bench.waits_for(), None);
    assert!(!bench.report(Status::False, 39));
    assert!(!bench.is_held_at(68));
    assert_eq!(bench.said(), [""; 0], "the wait is announced once");
    assert!(bench.is_held_at(69));
}

#[test]
fn release_after_starts_over_with_the_agent() {
    let mut bench = Bench::new(json!({"releaseAfter": "1m"}));
    assert!(bench.report(Status::False, 10));
    assert!(bench.report(Status::True, 20));
    assert!(bench.restart(70));
    assert!(bench.is_held_at(129));
    assert!(!bench.is_held_at(130));
}

#[test]
fn a_stale_condition_holds_only_once_the_agent_has_been_connected_that_long_and_never_releases() {
    let mut bench =
        Bench::new(json!({"conditions": [{"type": "C", "requiredStatus": "True", "maxAge": "60s"}]}));
    assert_eq!(bench.wakes_in(), 60);
    assert!(!bench.restart(50));
    assert!(!bench.is_held_at(109));
    assert!(bench.is_held_at(110));
    assert!(bench.restart(120), "a restart released a node that a stale condition holds");
    assert!(!bench.report(Status::True, 121));
}

#[test]
fn the_agent_refreshes_its_own_conditions_within_max_age() {
    let mut bench =
        Bench::new(json!({"conditions": [{"type": "C", "requiredStatus": "True", "maxAge": "60s"}]}));
    bench.agent.verdicts.insert("C".into(), Some(verdict(Status::True)));
    assert!(!bench.is_held_at(1));
    assert_eq!(bench.wakes_in(), 20);
    assert!(!bench.is_held_at(21));
    assert_eq!(bench.node.conditions["C"].heartbeat, Some(at(21).wall));
}

#[test]
fn recheck_on_reboot_voids_bootstrap_and_the_last_boots_conditions_whatever_the_timer_and_budget() {
    let spec = |recheck| json!({"enforcementMode": "bootstrap-only", "recheckOnReboot": recheck, "holdAfter": "1h", "maxHeld": 1});
    assert!(!Bench::new(spec(false)).reboot(100));

    let mut bench = Bench::new(spec(true));
    assert!(bench.reboot(100));
    assert!(bench.agent.slots.is_empty() && bench.node.annotations.ledger.completed.is_empty());
    assert!(bench.restart(110), "the old pass counted once the new boot was on record");
    assert!(!bench.report(Status::True, 120));
    assert!(!bench.report(Status::False, 130));
    assert_eq!(bench.waits_for(), None, "bootstrap did not complete again");
}

#[test]
fn a_first_install_is_not_a_reboot() {
    let mut bench = Bench::new(json!({"recheckOnReboot": true}));
    bench.node.annotations.agent = None;
    assert!(!bench.reboot(100));
}

#[test]
fn an_override_releases_until_it_expires_and_completes_no_bootstrap() {
    let mut bench = Bench::new(json!({"enforcementMode": "bootstrap-only"}));
    bench.node.annotations.ledger.completed.clear();
    assert!(bench.report(Status::False, 10));
    bench.node.annotations.overrides =
        Some(Override { rules: ["r".into()].into(), until: at(100).wall, reason: String::new() }.into());
    assert!(!bench.is_held_at(20));
    assert_eq!(bench.wakes_in(), 80);
    assert!(!bench.report(Status::True, 30));
    assert!(!bench.report(Status::False, 99));
    assert!(bench.is_held_at(100));
}

#[test]
fn settling_delays_a_hold_but_neither_a_release_nor_a_reboot() {
    let mut bench = Bench::new(json!({}));
    assert!(bench.report(Status::False, 1));
    bench.agent.settling_until = Duration::from_secs(40);
    assert!(!bench.report(Status::True, 10));
    assert!(!bench.report(Status::False, 11));
    assert_eq!((bench.waits_for(), bench.wakes_in()), (Some(Wait::Settling), 29));
    bench.agent.boot.id = "second".into();
    assert!(bench.is_held_at(12));
}

#[test]
fn a_slot_is_taken_before_the_taint_and_freed_after_it() {
    let mut bench = Bench::new(json!({"maxHeld": 1}));
    bench.report(Status::False, 10);
    assert!(matches!(bench.steps[..], [Step::TakeSlot, Step::Write(Change::Taints(_)), Step::Idle(_)]));
    bench.report(Status::True, 20);
    assert!(matches!(bench.steps[..], [Step::Write(Change::Taints(_)), Step::FreeSlot, Step::Idle(_)]));
}

#[test]
fn while_the_rules_are_in_doubt_no_taint_moves_and_no_new_boot_is_recorded() {
    let mut bench = Bench::new(json!({}));
    assert!(bench.report(Status::False, 10));
    bench.agent.rules_are_current = false;
    assert!(bench.report(Status::True, 20));
    bench.agent.boot.id = "second".into();
    bench.is_held_at(30);
    assert_eq!(bench.steps, [Step::Idle(None)]);
}

#[test]
fn hold_after_starts_when_the_override_on_a_rule_ends() {
    let mut bench = Bench::new(json!({"holdAfter": "30s"}));
    assert!(!bench.report(Status::False, 10) && bench.is_held_at(40));
    let order = rules::RuleOverride { until: at(100).wall, reason: String::new(), author: None };
    bench.rules[0].stored_override = Some(Ok(order));
    assert!(!bench.is_held_at(50));
    assert_eq!(bench.wakes_in(), 50);
    assert_eq!([100, 129, 130].map(|second| bench.is_held_at(second)), [false, false, true]);
}
