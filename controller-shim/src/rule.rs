//! What the shim keeps of each rule.

use std::{collections::BTreeMap, rc::Rc, time::Instant};

use jiff::Timestamp;
use kube::{Resource, core::ObjectMeta};
use rules::{NodeReadinessRule, Rule, TaintId, api::status::RuleStatus, names::is_readiness_key};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A rule as it is stored, trusting neither its spec nor its status.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = NodeReadinessRule)]
pub struct WholeRule {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default, deserialize_with = "status_or_default")]
    status: RuleStatus,
}

/// At once, so that a list does not hold every rule's status as a tree of values.
fn status_or_default<'de, D: Deserializer<'de>>(from: D) -> Result<RuleStatus, D::Error> {
    Ok(RuleStatus::deserialize(Value::deserialize(from)?).unwrap_or_default())
}

#[derive(Clone)]
pub struct Tracked {
    pub rule: Rule,
    pub resource_version: Option<String>,
    pub finalizers: Vec<String>,
    /// The taint that DaemonSets should tolerate. A frozen rule may still own its taint.
    pub tolerated: Option<TaintId>,
    pub stored: Rc<RuleStatus>,
    /// The status that is being written over this version of the rule.
    pub sent: Option<Rc<RuleStatus>>,
    /// Since when each node's taint has disagreed with the rule.
    pub disagreeing: BTreeMap<String, Instant>,
    /// Until when its last evaluation stands, if it does.
    pub valid_until: Option<Timestamp>,
    /// Rules take turns by this.
    pub tried_at: Option<Instant>,
    pub written_at: Option<Instant>,
}

impl Tracked {
    pub fn new(WholeRule { metadata, spec, status }: WholeRule, last: Option<Self>) -> Self {
        let rule = Rule::read(&metadata, &spec);
        let last = last.filter(|last| last.rule.uid == rule.uid);
        let taint = TaintId::deserialize(&spec["taint"]).ok().filter(|taint| is_readiness_key(&taint.key));
        Self {
            resource_version: metadata.resource_version,
            finalizers: metadata.finalizers.unwrap_or_default(),
            tolerated: taint.filter(|_| !rule.terminating && spec["dryRun"] != true),
            stored: Rc::new(status),
            sent: None,
            valid_until: None,
            tried_at: last.as_ref().and_then(|last| last.tried_at),
            written_at: last.as_ref().and_then(|last| last.written_at),
            disagreeing: last.map(|last| last.disagreeing).unwrap_or_default(),
            rule,
        }
    }

    pub fn note_reply(&mut self, landed: bool) {
        if landed {
            self.written_at = Some(Instant::now());
            self.stored = self.sent.take().unwrap_or(self.stored.clone());
        }
    }
}
