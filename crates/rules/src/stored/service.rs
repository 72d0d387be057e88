//! Whether a node is in service. A budget protects only the nodes that are.

use k8s_openapi::api::core::v1::Taint;
use serde::{Deserialize, Serialize};

use super::node::NodeView;
use crate::{
    api::spec::{Effect, RuleTaint},
    names::is_readiness_key,
};

/// What Karpenter and Cluster Autoscaler put on a node that they are removing, in place of a cordon.
const REMOVAL_TAINTS: [&str; 2] = ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"];

/// What a held node was doing when the hold began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    /// It had never been open to pods.
    Starting,
    Rebooted,
    Cordoned,
    /// It was in service, or has been uncordoned since. Such a hold counts against the rule's budget.
    Serving,
}

/// Whether this is a readiness taint that closes its node.
pub fn keeps_pods_off(taint: &Taint) -> bool {
    is_readiness_key(&taint.key) && taint.effect != Effect::PreferNoSchedule.as_str()
}

impl NodeView {
    /// Whether no readiness taint keeps pods off it.
    pub fn is_open(&self) -> bool {
        !self.taints.iter().any(keeps_pods_off)
    }

    /// Whether it has been open at some time since it registered. Each hold records that as it begins. So does the
    /// agent's record, for a node that is closed by a taint that no rule owns.
    pub fn has_served(&self) -> bool {
        let mut holds = self.annotations.ledger.held.values();
        self.is_open()
            || self.annotations.agent.as_ref().is_some_and(|record| record.served)
            || holds.any(|held| held.service.is_some_and(|service| service != Service::Starting))
    }

    /// Whether NRC has completed a bootstrap here, and no agent has come yet. Pods may have run ever since.
    pub fn is_from_nrc(&self) -> bool {
        self.annotations.agent.is_none()
            && !self.conditions.contains_key(crate::AGENT_READY)
            && !self.annotations.ledger.completed.is_empty()
    }

    /// Whether it is cordoned, or an autoscaler is removing it.
    pub fn is_cordoned(&self) -> bool {
        self.unschedulable || self.taints.iter().any(|taint| Self::marks_removal(&taint.key))
    }

    /// Whether adding `taint` costs nothing, because the node takes no new pods anyway. Those that it has still run.
    pub fn is_out_of_service(&self, taint: &RuleTaint) -> bool {
        self.is_cordoned() && !taint.evicts()
    }

    /// Whether a taint with this key counts as a cordon.
    pub fn marks_removal(key: &str) -> bool {
        REMOVAL_TAINTS.contains(&key)
    }
}
