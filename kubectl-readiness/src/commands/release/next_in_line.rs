//! The deferred nodes that a release hands its slots to.

use std::fmt;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;
use rules::{
    HoldState, NodeView, Rule, Wait, node_status,
    overrides::Override,
    slots::{RULE_LABEL, Slot},
};
use serde::Serialize;

use crate::{
    cluster::Cluster,
    output::{clean, count, some_of},
};

/// Slots of a rule's `maxHeld` that the release frees, and the nodes that wait for one.
#[derive(Serialize)]
pub struct NextInLine {
    rule: String,
    slots: usize,
    deferred: Vec<String>,
}

impl NextInLine {
    /// This is only a warning, so errors in reading are ignored.
    pub async fn all(
        cluster: &Cluster,
        order: &Override,
        targets: &[NodeView],
        rules: &[Rule],
        now: Timestamp,
    ) -> Vec<Self> {
        let holds = |rule: &Rule, node: &NodeView| node.annotations.ledger.held.contains_key(&rule.uid);
        let has_budget = |rule: &&Rule| rule.max_held().is_some();
        let mut budgeted = Vec::from_iter(rules.iter().filter(has_budget));
        budgeted.retain(|rule| order.covers(&rule.name, now) && targets.iter().any(|node| holds(rule, node)));
        if budgeted.is_empty() {
            return Vec::new();
        }
        let slots =
            cluster.list(ListParams::default().labels(RULE_LABEL), |it: Lease| Slot::of(&it.metadata)).await;
        let mut others = cluster.nodes(None).await.unwrap_or_default();
        others.retain(|other| targets.iter().all(|target| target.name != other.name));
        let line = |rule: &Rule| {
            let has_slot = |node: &&NodeView| {
                slots
                    .as_ref()
                    .map_or(holds(rule, node), |slots| slots.iter().any(|slot| slot.backs(rule, node)))
            };
            let waits = |node: &&NodeView| {
                node_status(rule, node, now)
                    .is_some_and(|it| it.hold_state == HoldState::Deferred(Wait::Budget))
            };
            let deferred = others.iter().filter(waits).map(|node| clean(&node.name)).collect();
            Self { rule: clean(&rule.name), slots: targets.iter().filter(has_slot).count(), deferred }
        };
        budgeted.into_iter().map(line).filter(|next| next.slots > 0 && !next.deferred.is_empty()).collect()
    }
}

impl fmt::Display for NextInLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, slots, deferred } = self;
        write!(
            f,
            "this frees {} of rule {rule}'s maxHeld, so {} will be held instead, from among: {}. \
             To prevent that, release those too, or use --all --rule {rule}",
            count(*slots, "slot"),
            count(deferred.len().min(*slots), "deferred node"),
            some_of(deferred),
        )
    }
}
