//! Whether an update of the probes is safe to roll out further, going by what it does to this node.
//!
//! An agent that is not ready stops a DaemonSet's rollout. All that this needs to know is on the Node, so a restart
//! changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use rules::{
    AgentState, NodeView, Rule, Status,
    annotations::{AgentRecord, ProbeRecord},
    bookmark::digest,
};

use super::{Probes, outcome::status_of, running::Running};

/// Beside the revisions in use, the Node remembers as many earlier ones, or at least this many, to know a rollback.
const EARLIER_REVISIONS: usize = 16;

/// The conditions whose changed probes keep the agent from being ready.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    /// They have no verdict yet.
    pub awaited: Vec<String>,
    /// They passed before the update, and no longer do.
    pub regressed: Vec<String>,
}

/// A condition whose probe has changed, and is not accepted yet.
struct Trial<'a> {
    name: &'a str,
    /// `None` if its probe is gone.
    revision: Option<u32>,
    /// Its status before the update, if that was a pass.
    passed_with: Option<Status>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Awaited,
    Regressed,
    Harmless,
}

impl Probes {
    /// Also returns what the Node is to remember. `None` until the files have been read.
    pub(crate) fn judge_update(
        &self,
        node: &NodeView,
        rules: &[Rule],
        agent: &AgentState,
    ) -> Option<(Update, ProbeRecord)> {
        let files = self.files.as_ref()?;
        let revision = digest(Vec::from_iter(files.iter().flat_map(|probe| probe.revision.to_le_bytes())));
        // On a node that is new, has rebooted or has changed hands, there is no earlier pass to compare with.
        let is_ours = |it: &&AgentRecord| (&it.boot_id, it.mode) == (&agent.boot.id, agent.mode);
        let last = node.annotations.agent.as_ref().filter(is_ours);
        let stored = last.map(|last| last.probes.clone().unwrap_or_default());
        let mut trials = Vec::new();
        if let Some(stored) = &stored {
            trials.extend(self.changed(node, stored));
            trials.extend(removed(node, rules, agent, stored, revision));
        }
        let names =
            |state| trials.iter().filter(|it| it.state == state).map(|it| it.name.to_owned()).collect();
        let update = Update { awaited: names(State::Awaited), regressed: names(State::Regressed) };
        // The harmless ones are accepted together, which takes one write.
        trials.retain(|trial| trial.state == State::Regressed || !update.awaited.is_empty());

        let ProbeRecord { accepted, mut passed, .. } = stored.unwrap_or_default();
        let on_trial = BTreeSet::from_iter(trials.iter().filter_map(|trial| trial.revision));
        let conditions = files.iter().filter(|probe| !probe.makes_events).map(|probe| probe.revision);
        let in_use = BTreeSet::from_iter(conditions.filter(|revision| !on_trial.contains(revision)));
        let earlier =
            accepted.iter().filter(|it| !in_use.contains(it)).take(files.len().max(EARLIER_REVISIONS));
        // A broken file hides its probes, and what they did before must outlast that.
        passed.retain(|_, _| self.lacks_probes);
        let selected =
            || self.conditions().map(|it| &it.probe).chain(self.not_running().map(|(probe, _)| probe));
        selected().for_each(|probe| _ = passed.remove(&digest(&probe.name)));
        passed.extend(trials.iter().filter_map(|trial| Some((digest(trial.name), trial.passed_with?))));
        let inverted = selected().filter(|probe| probe.invert).map(|it| digest(&it.name)).collect();
        let accepted = in_use.iter().chain(earlier).copied().collect();
        Some((update, ProbeRecord { revision, accepted, passed, inverted }))
    }

    fn changed<'a>(&'a self, node: &NodeView, stored: &ProbeRecord) -> Vec<Trial<'a>> {
        let accepted = BTreeSet::from_iter(&stored.accepted);
        let trial = |running: &'a Running| {
            let Running { name, probe, .. } = running;
            let is_on_record = node.is_probed(name) && *stored != ProbeRecord::default();
            let passing = if is_on_record { stored.passing_status(name) } else { status_of(probe, true) };
            let shows_pass = node.conditions.get(name).is_some_and(|shown| shown.status == passing);
            let passed_with = stored.passed.get(&digest(name)).copied().or(shows_pass.then_some(passing));
            let state = match running.verdict() {
                None => State::Awaited,
                Some(now) if passed_with.is_some_and(|before| before != now.status) => State::Regressed,
                Some(_) => State::Harmless,
            };
            Trial { name, revision: Some(probe.revision), passed_with, state }
        };
        self.conditions().filter(|it| !accepted.contains(&it.probe.revision)).map(trial).collect()
    }
}

/// The conditions that a rule needs and that passed, whose probes an update has removed, renamed or kept off this node.
fn removed<'a>(
    node: &NodeView,
    rules: &'a [Rule],
    agent: &AgentState,
    stored: &ProbeRecord,
    revision: u32,
) -> Vec<Trial<'a>> {
    let specs =
        rules.iter().filter(|rule| rule.freeze().is_none()).filter_map(|rule| rule.matching(&node.labels));
    let needed = specs.flat_map(|spec| &spec.conditions).filter(|it| !it.is_met_when_missing());
    let needed = needed.filter(|it| !agent.verdicts.contains_key(&it.condition));
    let trial = |(name, required): (&'a String, Status)| {
        let has_regressed = match node.conditions.get(name) {
            None => stored.passed.contains_key(&digest(name)),
            Some(shown) => {
                shown.status == required && stored.revision != revision && agent.is_to_delete(node, name)
            }
        };
        has_regressed.then_some(Trial {
            name,
            revision: None,
            passed_with: Some(required),
            state: State::Regressed,
        })
    };
    BTreeMap::from_iter(needed.map(|it| (&it.condition, it.required_status)))
        .into_iter()
        .filter_map(trial)
        .collect()
}
