//! Whether a workload can be running on the node. A test starts by itself only where none can.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    agent_state::{AgentState, CLOCK_TOLERANCE},
    assess::Assessment,
};
use crate::{
    duration::between,
    stored::{node::NodeView, orders::Recheck},
};

/// The node controller adds it soon after a cordon, with the time.
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

impl AgentState {
    /// Whether the node has not been open to pods since it registered, or since it rebooted under a cordon. After any
    /// other reboot, its pods start again in spite of a taint.
    pub fn is_empty(&self, node: &NodeView) -> bool {
        !self.has_served || self.has_rebooted_cordoned(node) || self.empty_since.is_some()
    }

    /// A person's request to run this test again, unless the node has been open since.
    pub fn recheck<'a>(&self, node: &'a NodeView, condition: &str) -> Option<&'a Recheck> {
        let recheck = node.annotations.rechecks.as_ref()?.get(condition)?;
        (Some(recheck.closed_since) == self.closed_since(node)).then_some(recheck)
    }

    /// Whether one of the conditions that decide is unmet because its test has yet to run.
    pub fn awaits_a_test(&self, assessment: &Assessment) -> bool {
        assessment.deciding().any(|finding| self.due_tests.contains(&finding.requirement.condition))
    }

    /// See [`crate::annotations::Held::closed_since`]. `None` if the node is open, or no hold says so yet.
    pub(crate) fn closed_since(&self, node: &NodeView) -> Option<Timestamp> {
        let holds = node.annotations.ledger.held.values().filter(|held| node.has_taint(&held.taint));
        holds.filter_map(|held| held.closed_since).filter(|since| !self.reopened.contains(since)).max()
    }

    pub(super) fn note_emptiness(&mut self, node: &NodeView) {
        let on_record = node.annotations.ledger.held.values().filter_map(|held| held.closed_since);
        if node.is_open() {
            self.reopened = BTreeSet::from_iter(on_record);
        }
        let known = [self.empty_since, node.annotations.agent.as_ref().and_then(|record| record.empty_since)];
        self.empty_since = self
            .closed_since(node)
            .filter(|since| known.contains(&Some(*since)) || self.has_rebooted_cordoned(node));
    }

    /// A cordon that came after the boot did not keep the pods from starting.
    fn has_rebooted_cordoned(&self, node: &NodeView) -> bool {
        let taint = node.taints.iter().find(|taint| taint.key == CORDON_TAINT);
        let cordoned_at = taint.and_then(|taint| taint.time_added.as_ref());
        node.unschedulable
            && node.predates(&self.boot)
            && cordoned_at.is_none_or(|at| between(self.boot.time, at.0) <= CLOCK_TOLERANCE)
    }
}
