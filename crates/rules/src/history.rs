//! What a Node remembers of holds that have ended. It changes only in the write that ends one.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{AGENT_READY, Assessment, ConditionPolicy, NodeView, Rule, duration::between};

pub(crate) const HISTORY: &str = "history";

const HOLDS_KEPT: usize = 5;
/// A hold that begins this soon after the agent's first word is the one that the node started with.
const STARTUP: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// The latest last.
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    pub holds: VecDeque<PastHold>,
    /// Only ever added to, and at most once for each rule that is older than the Node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub startups: Vec<Startup>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PastHold {
    pub rule: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// Why it began.
    pub why: String,
    /// The journal's `REASON` for the release.
    pub ended_by: String,
    /// Of a successor only, which must not inherit a bootstrap because a person cut its hold short.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
}

/// A rule's first release of a new node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Startup {
    pub rule: String,
    /// From the Node's registration.
    pub seconds: u64,
    /// The one that the release had to wait for.
    pub condition: String,
}

impl History {
    pub(crate) fn remember(&mut self, hold: PastHold) {
        self.holds.push_back(hold);
        self.holds.drain(..self.holds.len().saturating_sub(HOLDS_KEPT));
    }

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
