//! The names and rules of a simulated cluster, and what is wrong with it for good.

use std::{fmt, time::Duration};

use fastrand::Rng;
use k8s_openapi::api::core::v1::Taint;
use rules::{
    ConditionPolicy, Effect, EnforcementMode, MaxHeld, NodeSelector, NodeView, Requirement, Rule, RuleTaint,
    Selector, Spec, Status, TaintId,
};
use serde_json::{Value, json};

/// A taint's key and effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(&'static str, Effect);

/// Those that rules use. Two differ only in their effect.
pub const TAINTS: [Kind; 3] = [
    Kind("readiness.k8s.io/a", Effect::NoSchedule),
    Kind("status-taint.cluster-autoscaler.kubernetes.io/readiness-b", Effect::NoSchedule),
    Kind("readiness.k8s.io/a", Effect::NoExecute),
];
pub const FOREIGN_TAINT: Kind = Kind("example.com/other", Effect::NoSchedule);
/// It counts as a cordon.
pub const REMOVAL_TAINT: Kind = Kind("ToBeDeletedByClusterAutoscaler", Effect::NoSchedule);
pub const PROBED: [&str; 2] = ["P0", "P1"];
pub const FOREIGN: [&str; 2] = ["F0", "F1"];
/// What escalations set.
pub const ALARMS: [&str; 2] = [rules::api::STUCK, "Repair"];
/// Probed, and named by no rule.
pub const NOISE: &str = "Noise";

pub const TIMER: Duration = Duration::from_secs(8);
pub const ESCALATE_AFTER: Duration = Duration::from_secs(10);
pub const MAX_AGE: Duration = Duration::from_secs(30);
pub const HEARTBEAT: Duration = Duration::from_secs(300);
pub const OUTAGE: Duration = Duration::from_secs(10);
pub const SETTLE: Duration = Duration::from_secs(12);

/// It afflicts the first host from the start of a history to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adversary {
    None,
    /// An admission policy refuses to add the first taint.
    RefusesHold,
    /// An admission policy refuses to set the first probed condition.
    RefusesCondition,
    /// The fence of the first release refuses the annotations that have been added since.
    OlderFence,
    /// Another writer gets to the Node before every write does.
    BusyWriter,
    /// A round trip takes 2 s, and a `maxAge` of 5 s asks for a heartbeat more often than that.
    SlowServer,
    /// [`NOISE`] has changed again by the time it is written.
    FlappingProbe,
    /// Each of these undoes the agent's write at once.
    RemovesTaint,
    RemovesOwners,
    RemovesRecord,
    OverwritesCondition,
    /// The agent may not touch the Leases.
    WrongNamespace,
    /// A DaemonSet's agent runs beside the host's.
    SecondAgent,
}

impl Adversary {
    pub fn random(rng: &mut Rng) -> Self {
        use Adversary::*;
        let all = [
            RefusesHold,
            RefusesHold,
            RefusesCondition,
            OlderFence,
            BusyWriter,
            SlowServer,
            FlappingProbe,
            RemovesTaint,
            RemovesOwners,
            RemovesRecord,
            OverwritesCondition,
            WrongNamespace,
            SecondAgent,
            SecondAgent,
        ];
        match rng.choice(all).filter(|_| rng.bool()).unwrap_or(None) {
            // These never let the agent rest, so each takes as long to simulate as five others.
            SlowServer | FlappingProbe if !one_in(rng, 3) => None,
            adversary => adversary,
        }
    }
}

/// What most rules of a history have. Some promises take several rules of one sort to break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    Mixed,
    Successors,
    Escalations,
    /// These have rules, disturbances and checks of their own, in [`crate::proving`].
    Proving,
}

impl Theme {
    pub fn random(rng: &mut Rng) -> Self {
        rng.choice([Self::Successors, Self::Escalations]).filter(|_| one_in(rng, 3)).unwrap_or(Self::Mixed)
    }
}

pub fn one_in(rng: &mut Rng, n: u8) -> bool {
    rng.u8(..n) == 0
}

pub fn millis(rng: &mut Rng, range: std::ops::Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}

pub fn status(rng: &mut Rng) -> Status {
    rng.choice([Status::True, Status::True, Status::True, Status::False, Status::False, Status::Unknown])
        .unwrap()
}

/// How many seconds a clock is off.
pub fn skew(rng: &mut Rng) -> i64 {
    rng.choice([0, 0, 0, 0, 3600, -3600]).unwrap()
}

pub fn pool(rng: &mut Rng) -> (String, String) {
    ("pool".into(), if one_in(rng, 8) { "y" } else { "x" }.into())
}

impl Kind {
    pub fn random(rng: &mut Rng) -> Self {
        TAINTS[rng.choice([0, 0, 0, 1, 1, 2]).unwrap()]
    }

    pub fn of(id: &TaintId) -> Self {
        TAINTS.into_iter().find(|kind| kind == id).unwrap()
    }

    pub fn is(self, taint: &Taint) -> bool {
        taint.key == self.0 && taint.effect == self.1.as_str()
    }

    pub fn is_of(self, spec: &Spec) -> bool {
        spec.taint.key == self.0 && spec.taint.effect == self.1
    }

    pub fn evicts(self) -> bool {
        self.1 == Effect::NoExecute
    }

    pub fn json(self) -> Value {
        json!({"key": self.0, "effect": self.1.as_str()})
    }
}

impl PartialEq<TaintId> for Kind {
    fn eq(&self, id: &TaintId) -> bool {
        id.key == self.0 && id.effect == self.1
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0, self.1.as_str())
    }
}

pub fn has_taint(node: &NodeView, kind: Kind) -> bool {
    node.taints.iter().any(|taint| kind.is(taint))
}

pub fn is_cordoned(node: &NodeView) -> bool {
    node.unschedulable || has_taint(node, REMOVAL_TAINT)
}

pub fn max_held(rng: &mut Rng) -> Option<MaxHeld> {
    use MaxHeld::*;
    let all = [Nodes(1), Nodes(1), Nodes(1), Nodes(1), Nodes(2), Percent(50), Percent(50), Percent(100)];
    rng.choice(all).filter(|_| rng.u8(..5) < 3)
}

pub fn rule(rng: &mut Rng, name: &str, adversary: Adversary, theme: Theme) -> Rule {
    let mut names = [PROBED[0], PROBED[0], PROBED[1], FOREIGN[0], FOREIGN[1]];
    rng.shuffle(&mut names);
    let count = if one_in(rng, 3) && names[0] != names[1] { 2 } else { 1 };
    let requirement = |name: &&str| Requirement {
        condition: (*name).into(),
        required_status: if one_in(rng, 8) { Status::False } else { Status::True },
        default_status: one_in(rng, 6).then(|| status(rng)),
        max_age: match adversary {
            Adversary::SlowServer if *name == PROBED[0] => Some(Duration::from_secs(5)),
            _ => one_in(rng, if FOREIGN.contains(name) { 4 } else { 20 }).then_some(MAX_AGE),
        },
    };
    let conditions = names[..count].iter().map(requirement).collect();
    let Kind(key, effect) = Kind::random(rng);
    let mut spec = Spec {
        node_selector: NodeSelector {
            labels: Selector { match_labels: [pool(rng)].into(), ..Selector::default() },
            predecessor: None,
        },
        conditions,
        condition_policy: one_in(rng, 4).then_some(ConditionPolicy::AnyOf),
        enforcement_mode: if theme == Theme::Successors || one_in(rng, 4) {
            EnforcementMode::BootstrapOnly
        } else {
            EnforcementMode::Continuous
        },
        taint: RuleTaint {
            key: key.into(),
            value: one_in(rng, 30).then(|| "not valid!".into()),
            effect,
            time_added: None,
        },
        dry_run: one_in(rng, 15),
        suspend: one_in(rng, 30),
        hold_after: one_in(rng, 5).then_some(TIMER),
        release_after: one_in(rng, 4).then_some(TIMER),
        recheck_on_reboot: one_in(rng, 3),
        max_held: max_held(rng),
        escalate: None,
        quarantine: None,
    };
    if spec.enforcement_mode == EnforcementMode::BootstrapOnly && (theme == Theme::Successors || rng.bool()) {
        // Mostly r2 replaces r1, and r1 replaces r0.
        let usual = name.replace('1', "0").replace('2', "1");
        let predecessor = if one_in(rng, 4) { rule_name(rng) } else { usual };
        spec.node_selector.predecessor = Some(predecessor).filter(|other| other != name);
    }
    if theme == Theme::Escalations || one_in(rng, 3) {
        let after = format!("{ESCALATE_AFTER:?}");
        let forms =
            [json!({"after": after}), json!({"after": after, "condition": ALARMS[1], "status": "False"})];
        spec.escalate = serde_json::from_value(rng.choice(forms).unwrap()).unwrap();
    }
    let mut rule = Rule::new(name, format!("uid-{}", rng.u32(..)), spec);
    rule.set_served(served(rng));
    rule
}

pub fn rule_name(rng: &mut Rng) -> String {
    format!("r{}", rng.u8(..3))
}

/// What the shim has counted, which need not be the truth.
pub fn served(rng: &mut Rng) -> Option<u32> {
    rng.choice([None, Some(1), Some(3), Some(4), Some(5)]).unwrap()
}

/// The rule's `maxHeld` in nodes.
pub fn budget(rule: &Rule) -> Option<u32> {
    let spec = rule.spec().unwrap();
    match spec.max_held {
        None => (spec.taint.effect == Effect::NoExecute).then_some(1),
        Some(MaxHeld::Percent(100)) => None,
        Some(MaxHeld::Percent(_)) => Some(if rule.served() >= Some(4) { 2 } else { 1 }),
        Some(MaxHeld::Nodes(nodes)) => Some(nodes),
    }
}
