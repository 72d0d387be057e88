//! What a rule asks for. The doc comments on fields are what `kubectl explain` shows.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    condition::Status, escalate::Escalate, max_held::MaxHeld, node_selector::NodeSelector,
    quarantine::Quarantine, selector::Selector, status::RuleStatus,
};
use crate::duration;

/// The conditions that a node must meet, and the taint that keeps pods away until it does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "readiness.node.x-k8s.io",
    version = "v1alpha1",
    kind = "NodeReadinessRule",
    shortname = "nrr",
    status = "RuleStatus",
    doc = "Keeps pods off the nodes that it selects until their conditions are met."
)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The nodes that the rule applies to. Immutable.
    #[schemars(with = "Selector")]
    pub node_selector: NodeSelector,
    /// The Node conditions to meet. Immutable.
    #[schemars(length(min = 1, max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Requirement>,
    /// Whether all conditions must be met (allOf, the default) or one is enough (anyOf). Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition_policy: Option<ConditionPolicy>,
    /// bootstrap-only holds a node until it first meets the conditions; continuous holds it whenever it does not. Immutable.
    pub enforcement_mode: EnforcementMode,
    /// The taint that a held node carries. Immutable.
    pub taint: RuleTaint,
    /// Evaluate and report, but add and remove nothing.
    #[serde(default)]
    pub dry_run: bool,
    /// Freeze the rule: it adds and removes nothing, and keeps the taints that it owns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspend: bool,
    /// How long the conditions must stay unmet before an absent taint is added, such as 30s.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "duration::optional")]
    #[schemars(with = "Option<String>", length(max = 32))]
    pub hold_after: Option<Duration>,
    /// How long the conditions must stay met before a present taint is removed, such as 2m.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "duration::optional")]
    #[schemars(with = "Option<String>", length(max = 32))]
    pub release_after: Option<Duration>,
    /// After a reboot, void the node's bootstrap and count conditions last written before the boot as unmet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recheck_on_reboot: bool,
    /// The most nodes that the rule may take out of service at once: a number, or a percentage such as 30% of its nodes that have been open to pods. Nodes that register tainted, reboot or are cordoned do not count. If omitted, 10% for NoExecute and otherwise 100%, which is no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 2147483647))]
    pub max_held: Option<MaxHeld>,
    /// Sets a Node condition once a hold has lasted too long, for a person or a repair tool to act on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalate: Option<Escalate>,
    /// Keeps a node that is held again and again out of service, until a person acknowledges that. It needs maxHeld, and takes at most half of that, or one node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<Quarantine>,
}

impl Spec {
    pub fn names(&self, condition: &str) -> bool {
        self.conditions.iter().any(|wanted| wanted.condition == condition)
    }

    /// The `maxHeld` that is in force; `None` if there is no limit.
    pub fn budget(&self) -> Option<MaxHeld> {
        let default = self.taint.evicts().then_some(MaxHeld::FOR_EVICTIONS);
        self.max_held.or(default).filter(|most| *most != MaxHeld::UNLIMITED)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Requirement {
    /// The condition's type, such as example.com/GPUReady.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316))]
    pub condition: String,
    /// The status that meets the requirement.
    pub required_status: Status,
    /// How the condition counts on a node that lacks it. Unknown if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_status: Option<Status>,
    /// How old its heartbeat may be before its writer counts as dead and it as stale. At least 5s.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "duration::optional")]
    #[schemars(with = "Option<String>", length(max = 32))]
    pub max_age: Option<Duration>,
}

impl Requirement {
    pub fn is_met_when_missing(&self) -> bool {
        self.default_status.unwrap_or_default() == self.required_status
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ConditionPolicy {
    #[default]
    AllOf,
    AnyOf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum EnforcementMode {
    BootstrapOnly,
    Continuous,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleTaint {
    /// readiness.k8s.io/ and a name of 1 to 63 characters; or, for Cluster Autoscaler, startup-taint. or status-taint. before cluster-autoscaler.kubernetes.io/readiness- and a name of 1 to 53.
    #[schemars(length(max = 253))]
    pub key: String,
    /// A label value. It may be empty or omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// NoSchedule, PreferNoSchedule or NoExecute, which also evicts running pods.
    pub effect: Effect,
    /// Accepted because the core Taint type has it; ignored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub time_added: Option<Timestamp>,
}

impl RuleTaint {
    pub fn id(&self) -> TaintId {
        TaintId { key: self.key.clone(), effect: self.effect }
    }

    pub fn evicts(&self) -> bool {
        self.effect == Effect::NoExecute
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    pub fn keeps_pods_off(self) -> bool {
        self != Self::PreferNoSchedule
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

/// What makes two taints the same taint. The value plays no part.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaintId {
    pub key: String,
    pub effect: Effect,
}

impl TaintId {
    pub fn is(&self, taint: &Taint) -> bool {
        taint.key == self.key && taint.effect == self.effect.as_str()
    }
}

impl fmt::Display for TaintId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.key, self.effect.as_str())
    }
}
