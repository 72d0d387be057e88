//! What the shim reports about a rule.
//!
//! The lists are atomic: keyed by node, their managedFields alone would be half a megabyte at a
//! thousand nodes, and every agent's metadata watch would carry it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::Status;

/// The most entries that the schema allows in a list of nodes.
pub const MAX_ENTRIES: usize = 5000;

/// What the rule is doing, recomputed from the Nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Exact counts, whatever is cut from the lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
    /// Enforcing, Degraded, Truncated and NodesMatched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "atomic"))]
    pub conditions: Vec<RuleCondition>,
    /// Matched nodes that are not failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ENTRIES), extend("x-kubernetes-list-type" = "atomic"))]
    pub applied_nodes: Vec<String>,
    /// Matched nodes, the failed and held ones first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ENTRIES), extend("x-kubernetes-list-type" = "atomic"))]
    pub node_evaluations: Vec<NodeEvaluation>,
    /// Matched nodes on which the rule is not being enforced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ENTRIES), extend("x-kubernetes-list-type" = "atomic"))]
    pub failed_nodes: Vec<NodeFailure>,
    /// What enforcing the rule would do. Present during a dry run only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dry_run_results: Option<DryRunResults>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// Nodes that the selector matches: held, deferred and released together.
    pub matched: i32,
    /// Nodes that carry the taint on this rule's account.
    pub held: i32,
    /// Nodes that this rule does not keep pods from.
    pub released: i32,
    /// Nodes that would be held but for a timer or the budget.
    pub deferred: i32,
    /// Nodes whose agent is absent, silent or not acting on the rule.
    pub failed: i32,
    /// Matched nodes that have been open to pods at some time. A maxHeld in percent is a share of these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served: Option<i32>,
    /// Released nodes that fail the conditions now: their bootstrap is complete, or the rule is overridden or suspended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released_failing: Option<i32>,
    /// Nodes that stay held until a person acknowledges their quarantine. Present if the rule has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quarantined: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleCondition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: Status,
    pub reason: String,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeEvaluation {
    pub node_name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub condition_results: Vec<ConditionResult>,
    pub taint_status: TaintStatus,
    /// When this entry last changed.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_evaluation_time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConditionResult {
    #[serde(rename = "type")]
    pub condition: String,
    /// Unknown if the node lacks the condition.
    pub current_status: Status,
    pub required_status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_status: Option<Status>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaintStatus {
    Present,
    Absent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeFailure {
    pub node_name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When this entry last changed.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_evaluation_time: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DryRunResults {
    /// Nodes that the selector matches.
    pub affected_nodes: i32,
    pub taints_to_add: i32,
    pub taints_to_remove: i32,
    /// Nodes that lack one of the conditions.
    pub risky_operations: i32,
    pub summary: String,
    /// The nodes that would get the taint, as many as a list may have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ENTRIES), extend("x-kubernetes-list-type" = "atomic"))]
    pub nodes_to_hold: Vec<String>,
    /// The nodes that would lose it, likewise.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ENTRIES), extend("x-kubernetes-list-type" = "atomic"))]
    pub nodes_to_release: Vec<String>,
}
