//! Another writer that keeps undoing what the agent writes. The first time is simply put right; after that
//! the agent waits longer each time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rules::{AGENT_READY, AgentState, NodeView, Rule, Satisfaction, Status, Target, Verdict, WriteBackoff};

use crate::{Plan, Report, plan::records_differ};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const FORGET_REPAIRS_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct CompetingWriters {
    /// The revision against which the next is compared. None until the agent has written to this Node.
    last_seen: Option<Arc<NodeView>>,
    /// What someone else has changed, and the agent has yet to put right.
    undone: BTreeSet<Target>,
    repairs: BTreeMap<Target, Repairs>,
}

struct Repairs {
    count: u32,
    last_at: Duration,
    /// The verdicts behind the last repair. Once they change, the next write is no repair, and does not wait.
    grounds: Option<Grounds>,
}

#[derive(PartialEq)]
enum Grounds {
    Verdicts(Vec<Option<Status>>),
    Rules(Vec<Option<Satisfaction>>),
}

impl CompetingWriters {
    /// Notes what others have changed.
    pub fn observe(&mut self, node: &Arc<NodeView>, rules: &[Rule], state: &AgentState) {
        let Some(last) = self.last_seen.as_mut().filter(|last| !Arc::ptr_eq(last, node)) else { return };
        let last = std::mem::replace(last, node.clone());
        // Start afresh for a new Node or a new enforcer, and never delay a person's override.
        if last.uid != node.uid || state.stands_by(node) {
            *self = Self::default();
        } else if last.annotations.overrides != node.annotations.overrides {
            self.repairs.retain(|target, _| matches!(target, Target::Condition(_)));
        } else {
            self.undone.extend(differences(&last, node, rules, state));
        }
    }

    /// Forgets the changes by others that the plan has no need to repair.
    pub fn review(&mut self, plan: &Plan) {
        if plan.unknown_rules.is_empty() {
            self.undone.retain(|target| plan.outstanding.contains(target));
        }
    }

    /// Notes a write of the agent's own.
    pub fn written(
        &mut self,
        targets: &[Target],
        after: &Arc<NodeView>,
        rules: &[Rule],
        state: &AgentState,
        now: Duration,
    ) -> Vec<Report> {
        self.last_seen = Some(after.clone());
        self.repairs.retain(|_, repairs| now < repairs.last_at + FORGET_REPAIRS_AFTER);
        if self.undone.is_empty() {
            return Vec::new();
        }
        let (mut reports, streaks) = (Vec::new(), streaks(after, rules, state));
        for target in targets.iter().filter(|target| self.undone.remove(target)) {
            let count = self.repairs.get(target).map_or(0, |repairs| repairs.count).saturating_add(1);
            let grounds = Some(Grounds::of(target, &streaks, state));
            // A verdict that came while the write was on its way is news too.
            let grounds = grounds.filter(|_| !is_outdated(target, after, state));
            self.repairs.insert(target.clone(), Repairs { count, last_at: now, grounds });
            reports.extend((count == 2).then(|| Report::Contested(target.clone())));
        }
        reports
    }

    /// Adds to `state` the pauses that are in force.
    pub fn pause(&mut self, node: &NodeView, rules: &[Rule], state: &mut AgentState, now: Duration) {
        state.contested.clear();
        if self.repairs.is_empty() {
            return;
        }
        let streaks = streaks(node, rules, state);
        for (target, repairs) in &mut self.repairs {
            repairs.grounds.take_if(|grounds| *grounds != Grounds::of(target, &streaks, state));
            match (target, repairs.paused_until().filter(|until| now < *until)) {
                (_, None) => {}
                (Target::Condition(name), Some(until)) => drop(state.contested.insert(name.clone(), until)),
                (_, Some(until)) => {
                    state.backoffs.insert(target.clone(), WriteBackoff { until, is_lasting: true });
                }
            }
        }
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Duration> {
        self.repairs.values().filter_map(Repairs::paused_until)
    }
}

impl Repairs {
    fn paused_until(&self) -> Option<Duration> {
        let doublings = self.count.checked_sub(2).filter(|_| self.grounds.is_some())?;
        Some(self.last_at + Duration::from_secs(1 << doublings.min(6)).min(LONGEST_PAUSE))
    }
}

impl Grounds {
    fn of(target: &Target, streaks: &Streaks, state: &AgentState) -> Self {
        let status = |verdict: &Option<Verdict>| verdict.as_ref().map(|said| said.status);
        match target {
            // While the record is contested, no condition is written.
            Target::Condition(name) if name == AGENT_READY => {
                Self::Verdicts(state.verdicts.values().map(status).collect())
            }
            Target::Condition(name) => {
                Self::Verdicts(state.verdicts.get(name).map(status).into_iter().collect())
            }
            _ => Self::Rules(streaks.get(target).cloned().unwrap_or_default()),
        }
    }
}

fn is_outdated(target: &Target, node: &NodeView, state: &AgentState) -> bool {
    let Target::Condition(name) = target else { return false };
    let verdict = state.verdicts.get(name).and_then(Option::as_ref);
    verdict.zip(node.conditions.get(name)).is_some_and(|(verdict, shown)| verdict.status != shown.status)
}

/// For each taint, whether the conditions of the rules that share it are met.
type Streaks = BTreeMap<Target, Vec<Option<Satisfaction>>>;

fn streaks(node: &NodeView, rules: &[Rule], state: &AgentState) -> Streaks {
    let mut streaks = Streaks::new();
    for rule in rules {
        let streak = state.streaks.get(&rule.uid).map(|(satisfaction, _)| *satisfaction);
        streaks.entry(Target::of(rule, node)).or_default().push(streak);
    }
    streaks
}

/// The parts that are the agent's to write and differ between two revisions.
fn differences(old: &NodeView, new: &NodeView, rules: &[Rule], state: &AgentState) -> Vec<Target> {
    let has_same_agent = match (&old.annotations.agent, &new.annotations.agent) {
        (Some(old), Some(new)) => old.is_same_agent(new),
        (old, new) => old == new,
    };
    let conditions = state.verdicts.keys().filter(|name| {
        old.conditions.get(*name) != new.conditions.get(*name)
            || new.duplicates.contains(*name)
            || (*name == AGENT_READY && !has_same_agent)
    });
    let taints = rules.iter().filter_map(|rule| Some(rule.spec()?.taint.id()));
    let taints = taints.filter(|taint| old.has_taint(taint) != new.has_taint(taint));

    let (was, is) = (&old.annotations.ledger, &new.annotations.ledger);
    let records =
        was.mentions().chain(is.mentions()).map(|(id, _)| id).filter(|id| records_differ(was, is, id));
    let records = records.map(|id| match rules.iter().find(|rule| rule.uid == *id || rule.name == *id) {
        Some(rule) => Target::of(rule, new),
        None => Target::of_owner(id, new),
    });
    conditions.cloned().map(Target::Condition).chain(taints.map(Target::Taint)).chain(records).collect()
}
