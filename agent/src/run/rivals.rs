//! Another writer that keeps overwriting what the agent publishes.

use std::{collections::BTreeMap, time::Duration};

use rules::{AGENT_READY, AgentState, ConditionWrite, NodeView, Status, annotations::AgentRecord};
use tracing::warn;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// After this long without an overwrite, the next one is a first again.
const TRUCE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Rivals {
    node_uid: String,
    published: BTreeMap<String, Status>,
    record: Option<AgentRecord>,
    /// How often each condition has been put right, and when last.
    repairs: BTreeMap<String, (u32, Duration)>,
}

impl Rivals {
    /// Notes a write that has landed on `before`. A first overwrite is simply put right; after that the
    /// agent waits longer each time.
    pub fn note(&mut self, before: &NodeView, write: &ConditionWrite, state: &mut AgentState, now: Duration) {
        if self.node_uid != before.uid {
            *self = Self { node_uid: before.uid.clone(), ..Self::default() };
        }
        self.repairs.retain(|_, (_, last)| now.saturating_sub(*last) < TRUCE);
        let other_agent = self.record.is_some()
            && before.annotations.agent.is_some()
            && before.annotations.agent != self.record;
        self.record = Some(write.record.clone());
        self.published.retain(|name, _| state.verdicts.contains_key(name));

        for (name, condition) in &write.set {
            let repeated = self.published.insert(name.clone(), condition.status) == Some(condition.status);
            let shown = before.conditions.get(name).map(|shown| shown.status);
            let overwritten = if name == AGENT_READY && other_agent {
                true
            } else {
                repeated && shown != Some(condition.status)
            };
            if !overwritten {
                continue;
            }
            let count = self.repairs.get(name).map_or(0, |(count, _)| *count).saturating_add(1);
            self.repairs.insert(name.clone(), (count, now));
            if let Some(doublings) = count.checked_sub(2) {
                let pause = Duration::from_secs(1 << doublings.min(6)).min(LONGEST_PAUSE);
                state.contested.insert(name.clone(), now + pause);
            }
            if count == 2 {
                let cure = match name.as_str() {
                    AGENT_READY => "do two agents have the same node name?",
                    _ => "stop the other writer, or give the probe a condition of its own",
                };
                warn!(
                    condition = name,
                    reason = "Contested",
                    "another writer keeps overwriting {name}; {cure}"
                );
            }
        }
    }

    /// A new verdict is news, and is published at once.
    pub fn lift_pauses(&self, state: &mut AgentState) {
        let verdicts = &state.verdicts;
        state.contested.retain(|name, _| {
            verdicts.get(name).and_then(Option::as_ref).map(|verdict| &verdict.status)
                == self.published.get(name)
        });
    }
}
