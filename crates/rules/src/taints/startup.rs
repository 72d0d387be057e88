//! How long a new node waited for a rule's first release.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    api::{condition::AGENT_READY, rule::Rule, spec::ConditionPolicy},
    duration::between,
    judging::assess::Assessment,
    stored::{
        history::{History, Startup},
        node::NodeView,
    },
};

/// A hold that begins this soon after the agent's first word is the one that the node started with.
const STARTUP: Duration = Duration::from_secs(60);

impl History {
    /// How long the node waited for `rule`, and not for an earlier rule of that name.
    pub fn startup(&self, rule: &Rule, node: &NodeView) -> Option<&Startup> {
        self.startups.iter().find(|startup| startup.rule == rule.name && node.created >= rule.created)
    }
}

impl Startup {
    /// `None` unless the hold that began at `since` has kept the node out of service from the start.
    pub(crate) fn of(
        rule: &Rule,
        met: &Assessment,
        node: &NodeView,
        since: Timestamp,
        now: Timestamp,
    ) -> Option<Self> {
        let created = node.created.filter(|created| Some(*created) >= rule.created)?;
        let first_word = node.conditions.get(AGENT_READY)?.transition?;
        let is_first = between(first_word, since) <= STARTUP
            && !node.annotations.agent.as_ref()?.rebooted
            && node.annotations.ledger.history.startup(rule, node).is_none();

        let names = met.deciding().map(|finding| &finding.requirement.condition);
        let changed = |name: &&String| node.conditions.get(*name).and_then(|shown| shown.transition);
        let condition = match rule.spec()?.condition_policy.unwrap_or_default() {
            ConditionPolicy::AllOf => names.max_by_key(changed),
            ConditionPolicy::AnyOf => names.min_by_key(changed),
        };
        let seconds = between(created, now).as_secs();
        is_first.then_some(Self { rule: rule.name.clone(), seconds, condition: condition?.clone() })
    }
}
