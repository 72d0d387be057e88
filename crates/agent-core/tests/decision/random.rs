//! Random rules and taints, from so few names that they often collide.

use std::time::Duration;

use fastrand::Rng;
use k8s_openapi::api::core::v1::Taint;
use rules::{
    Condition, ConditionPolicy, Effect, EnforcementMode, MaxHeld, NodeSelector, NodeView, Requirement, Rule,
    RuleTaint, Selector, Spec, Status,
};

pub const PROBED: [&str; 2] = ["P", "Q"];
pub const FOREIGN: [&str; 2] = ["F", "G"];
pub const POOLS: [&str; 3] = ["x", "x", "y"];
pub const KEYS: [&str; 2] = ["readiness.k8s.io/a", "readiness.k8s.io/b"];
pub const TIMER: Duration = Duration::from_secs(20);
pub const MAX_AGE: Duration = Duration::from_secs(90);

pub fn one_in(rng: &mut Rng, odds: u8) -> bool {
    rng.u8(..odds) == 0
}

pub fn status(rng: &mut Rng) -> Status {
    rng.choice([Status::True, Status::True, Status::True, Status::False, Status::False, Status::Unknown])
        .unwrap()
}

/// Rules only ever name [`KEYS`] with `NoSchedule`; every other taint is foreign.
pub fn taint(rng: &mut Rng) -> Taint {
    let key = rng.choice([KEYS[0], KEYS[1], "readiness.k8s.io/stray", "example.com/other"]).unwrap();
    let effect = if one_in(rng, 4) { "NoExecute" } else { "NoSchedule" };
    Taint { value: Some(rng.u8(..).to_string()), ..crate::fixtures::taint(key, effect) }
}

pub fn foreign_parts(node: &NodeView) -> (Vec<Taint>, [Option<Condition>; 2]) {
    let taints = node
        .taints
        .iter()
        .filter(|taint| !KEYS.contains(&taint.key.as_str()) || taint.effect != "NoSchedule");
    (taints.cloned().collect(), FOREIGN.map(|name| node.conditions.get(name).cloned()))
}

pub fn rule(rng: &mut Rng, name: &str) -> Rule {
    let mut names = [PROBED, FOREIGN].concat();
    rng.shuffle(&mut names);
    names.truncate(rng.usize(1..=2));
    let requirement = |name: &str| Requirement {
        condition: name.into(),
        required_status: if one_in(rng, 5) { Status::False } else { Status::True },
        default_status: one_in(rng, 5).then(|| status(rng)),
        max_age: one_in(rng, 5).then_some(MAX_AGE),
    };
    let conditions = names.into_iter().map(requirement).collect();
    let spec = Spec {
        quarantine: None,
        node_selector: NodeSelector {
            predecessor: None,
            labels: Selector {
                match_labels: [("pool".into(), rng.choice(POOLS).unwrap().into())].into(),
                ..Selector::default()
            },
        },
        conditions,
        condition_policy: one_in(rng, 4).then_some(ConditionPolicy::AnyOf),
        enforcement_mode: if one_in(rng, 3) {
            EnforcementMode::BootstrapOnly
        } else {
            EnforcementMode::Continuous
        },
        taint: RuleTaint {
            key: rng.choice(KEYS).unwrap().into(),
            value: one_in(rng, 20).then(|| "not valid!".into()),
            effect: Effect::NoSchedule,
            time_added: None,
        },
        dry_run: one_in(rng, 10),
        suspend: one_in(rng, 20),
        hold_after: one_in(rng, 5).then_some(TIMER),
        release_after: one_in(rng, 5).then_some(TIMER),
        recheck_on_reboot: one_in(rng, 3),
        max_held: one_in(rng, 2).then(|| MaxHeld::Nodes(rng.u32(1..=2))),
        escalate: None,
    };
    Rule::new(name, format!("uid-{name}-{}", rng.u32(..)), spec)
}
