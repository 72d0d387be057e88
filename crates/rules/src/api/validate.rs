//! The CRD's checks on a new rule, in Rust, for when there is no API server to ask.
//! A test gives both the same rules and requires the same answers.

use std::{collections::BTreeSet, fmt, time::Duration};

use super::{
    condition::is_free_condition,
    max_held::MaxHeld,
    rule::Rule,
    spec::{ConditionPolicy, EnforcementMode, Spec},
};
use crate::names::{is_dns_subdomain, is_label_value, is_readiness_key};

// The API server only accepts CEL whose cost it can bound, so a selector needs limits.
pub(super) const MAX_LABELS: usize = 1024;
pub(super) const MAX_EXPRESSIONS: usize = 32;
pub(super) const MAX_VALUES: usize = 512;

pub(super) const BAD_KEY: &str = "use readiness.k8s.io/ followed by 1 to 63 letters, digits, '-', '_' or '.', \
    beginning and ending with a letter or digit; or startup-taint.cluster-autoscaler.kubernetes.io/readiness- or \
    status-taint.cluster-autoscaler.kubernetes.io/readiness- followed by 1 to 53 of them";
pub(super) const BAD_VALUE: &str = "use at most 63 letters, digits, '-', '_' or '.', beginning and ending \
    with a letter or digit, or omit the value: no Node would accept this taint";
pub(super) const EMPTY_SELECTOR: &str = "an empty selector would match every node; to mean that, select \
    the label kubernetes.io/os: linux";
pub(super) const GATES_NOTHING: &str = "with anyOf, no condition's defaultStatus (Unknown if omitted) may \
    equal its requiredStatus, or a node that reports nothing satisfies the rule; change it or use allOf";
pub(super) const ANY_OF_BOOTSTRAP: &str = "anyOf cannot be used with bootstrap-only; use allOf, or \
    enforcementMode: continuous";
pub(super) const DEFAULT_BOOTSTRAP: &str = "defaultStatus cannot be used with bootstrap-only, where it \
    could complete bootstrap before anything has reported; remove it, or use enforcementMode: continuous";
pub(super) const SHORT_MAX_AGE: &str = "maxAge must be a duration of at least 5s, such as 2m";
pub(super) const CONTINUOUS_SUCCESSOR: &str =
    "only a bootstrap-only rule can inherit bootstraps; remove the field";
pub(super) const BAD_PREDECESSOR: &str = "use the name of the rule that this one replaces";
pub(super) const SHORT_DURATION: &str = "use a duration of at least 1s, such as 30m";
pub(super) const LONE_STATUS: &str = "name the condition that gets this status, or remove it";
pub(super) const BAD_ESCALATION: &str = "use letters, digits and ._/- for a condition that is neither \
    Kubernetes' own nor readiness.k8s.io/AgentReady";
pub(super) const CIRCULAR_ESCALATION: &str = "the rule waits for the condition that it would set, so it \
    could never release the node; escalate with another condition";
pub(super) const UNBOUNDED_QUARANTINE: &str = "quarantine needs a maxHeld other than 100%, or a dependency \
    that flaps everywhere would quarantine every node";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub field: &'static str,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

fn problems<const N: usize>(checks: [(bool, &'static str, &str); N]) -> Vec<Problem> {
    let failed = checks.into_iter().filter(|(failed, ..)| *failed);
    failed.map(|(_, field, message)| Problem { field, message: message.to_owned() }).collect()
}

impl Spec {
    /// What makes a rule impossible to apply. A CRD without our checks may have stored such a rule.
    pub fn defects(&self) -> Vec<Problem> {
        let selector = self.node_selector.validate().err();
        const PREDECESSOR: &str = "spec.nodeSelector.unlessBootstrappedBy";
        let predecessor = self.node_selector.predecessor.as_deref();
        let is_continuous = self.enforcement_mode == EnforcementMode::Continuous;
        let mut found = problems([
            (selector.is_some(), "spec.nodeSelector", selector.as_deref().unwrap_or_default()),
            (!is_readiness_key(&self.taint.key), "spec.taint.key", BAD_KEY),
            (!self.taint.value.as_deref().is_none_or(is_label_value), "spec.taint.value", BAD_VALUE),
            (!(1..=32).contains(&self.conditions.len()), "spec.conditions", "list 1 to 32 conditions"),
            (predecessor.is_some() && is_continuous, PREDECESSOR, CONTINUOUS_SUCCESSOR),
            (!predecessor.is_none_or(is_dns_subdomain), PREDECESSOR, BAD_PREDECESSOR),
        ]);
        if let Some(escalate) = &self.escalate {
            let is_short = |time| time < Duration::from_secs(1);
            let is_circular = self.names(escalate.condition());
            let bad_limit = escalate.max_nodes() == 0 || i32::try_from(escalate.max_nodes()).is_err();
            found.extend(problems([
                (is_short(escalate.after), "spec.escalate.after", SHORT_DURATION),
                (is_short(escalate.per()), "spec.escalate.per", SHORT_DURATION),
                (
                    escalate.status.is_some() && escalate.condition.is_none(),
                    "spec.escalate.status",
                    LONE_STATUS,
                ),
                (!is_free_condition(escalate.condition()), "spec.escalate.condition", BAD_ESCALATION),
                (is_circular, "spec.escalate", CIRCULAR_ESCALATION),
                (bad_limit, "spec.escalate.maxNodes", "use a number from 1 to 2147483647"),
            ]));
        }
        if let Some(quarantine) = self.quarantine {
            found.extend(problems([
                (self.max_held.and(self.budget()).is_none(), "spec.quarantine", UNBOUNDED_QUARANTINE),
                (
                    !(1..=100).contains(&quarantine.holds),
                    "spec.quarantine.holds",
                    "use a number from 1 to 100",
                ),
                (quarantine.within < Duration::from_secs(1), "spec.quarantine.within", SHORT_DURATION),
            ]));
        }
        found
    }

    /// Everything for which the CRD would refuse to create this rule.
    pub fn problems(&self) -> Vec<Problem> {
        let Self { node_selector: selector, conditions, .. } = self;
        let oversized = selector.match_labels.len() > MAX_LABELS
            || selector.match_expressions.len() > MAX_EXPRESSIONS
            || selector.match_expressions.iter().any(|expression| expression.values.len() > MAX_VALUES);
        let limits = format!(
            "use at most {MAX_LABELS} labels and {MAX_EXPRESSIONS} expressions of {MAX_VALUES} values"
        );
        let types: BTreeSet<&str> = conditions.iter().map(|c| c.condition.as_str()).collect();
        let bad_type = types.iter().any(|name| !(1..=316).contains(&name.chars().count()));
        let any_of = self.condition_policy == Some(ConditionPolicy::AnyOf);
        let bootstrap = self.enforcement_mode == EnforcementMode::BootstrapOnly;
        let has_default = conditions.iter().any(|c| c.default_status.is_some());
        let short_age = conditions.iter().filter_map(|c| c.max_age).any(|age| age < Duration::from_secs(5));
        let bad_budget =
            matches!(self.max_held, Some(MaxHeld::Nodes(most)) if most == 0 || i32::try_from(most).is_err());

        let mut found = self.defects();
        found.extend(problems([
            (selector.is_empty(), "spec.nodeSelector", EMPTY_SELECTOR),
            (oversized, "spec.nodeSelector", &limits),
            (types.len() < conditions.len(), "spec.conditions", "list each type once"),
            (bad_type, "spec.conditions", "a type has 1 to 316 characters"),
            (any_of && conditions.iter().any(|c| c.is_met_when_missing()), "spec.conditions", GATES_NOTHING),
            (bootstrap && any_of, "spec.conditionPolicy", ANY_OF_BOOTSTRAP),
            (bootstrap && has_default, "spec.conditions", DEFAULT_BOOTSTRAP),
            (short_age, "spec.conditions", SHORT_MAX_AGE),
            (bad_budget, "spec.maxHeld", "use a number from 1 to 2147483647, or omit it for no limit"),
        ]));
        found
    }
}

impl Rule {
    /// The fields for which the CRD would refuse to turn this rule into `edited`.
    pub fn immutable_changes(&self, edited: &Self) -> Vec<&'static str> {
        let (Some(old), Some(new)) = (self.spec(), edited.spec()) else { return Vec::new() };
        // To the API server the conditions are a map, in which order does not count.
        let same_conditions = old.conditions.len() == new.conditions.len()
            && old.conditions.iter().all(|wanted| new.conditions.contains(wanted));

        let unchanged = [
            ("spec.nodeSelector", old.node_selector == new.node_selector),
            ("spec.conditions", same_conditions),
            (
                "spec.conditionPolicy",
                old.condition_policy.unwrap_or_default() == new.condition_policy.unwrap_or_default(),
            ),
            ("spec.enforcementMode", old.enforcement_mode == new.enforcement_mode),
            ("spec.taint.key", old.taint.key == new.taint.key),
            ("spec.taint.value", old.taint.value == new.taint.value),
            ("spec.taint.effect", old.taint.effect == new.taint.effect),
        ];
        unchanged.into_iter().filter(|(_, is_same)| !is_same).map(|(field, _)| field).collect()
    }
}
