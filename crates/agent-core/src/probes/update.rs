//! Whether an update of the probes is safe to roll out further, going by what it does to this node.
//!
//! An agent that is not ready stops a DaemonSet's rollout. All that this needs to know is on the Node, so a restart
//! changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use rules::{AgentState, NodeView, Status, annotations::ProbeRecord, bookmark::digest};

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

impl Probes {
    /// Also returns what the Node is to remember. `None` until the files have been read.
    pub(crate) fn judge_update(&self, node: &NodeView, agent: &AgentState) -> Option<(Update, ProbeRecord)> {
        let files = self.files.as_ref()?;
        let nothing_known = ProbeRecord::default();
        // On a node that is new, has rebooted or has changed hands, there is no earlier pass to compare with.
        let last = node
            .annotations
            .agent
            .as_ref()
            .filter(|it| (&it.boot_id, it.mode) == (&agent.boot.id, agent.mode));
        let stored = last.and_then(|last| last.probes.as_ref()).unwrap_or(&nothing_known);
        let accepted = BTreeSet::from_iter(&stored.accepted);
        let is_changed = |it: &&Running| last.is_some() && !accepted.contains(&it.probe.revision);
        let passed_with = |Running { name, probe, .. }: &Running| {
            let is_on_record = node.is_probed(name) && *stored != nothing_known;
            let passing = if is_on_record { stored.passing_status(name) } else { status_of(probe, true) };
            let shown = node.conditions.get(name).map(|shown| shown.status).filter(|shown| *shown == passing);
            stored.passed.get(&digest(name)).copied().or(shown)
        };

        let (mut update, mut changed) = (Update::default(), Vec::<(&Running, Option<Status>, bool)>::new());
        for running in self.conditions().filter(is_changed) {
            let (before, verdict) = (passed_with(running), running.verdict());
            let has_regressed =
                verdict.as_ref().zip(before).is_some_and(|(now, before)| now.status != before);
            update.awaited.extend(verdict.is_none().then(|| running.name.clone()));
            update.regressed.extend(has_regressed.then(|| running.name.clone()));
            changed.push((running, before, has_regressed));
        }
        // They are accepted together, which takes one write.
        changed.retain(|(.., has_regressed)| *has_regressed || !update.awaited.is_empty());

        let on_trial = BTreeSet::from_iter(changed.iter().map(|(running, ..)| running.probe.revision));
        let conditions = files.iter().filter(|probe| !probe.makes_events).map(|probe| probe.revision);
        let in_use = BTreeSet::from_iter(conditions.filter(|revision| !on_trial.contains(revision)));
        let earlier = stored.accepted.iter().filter(|revision| !in_use.contains(revision));
        let earlier = earlier.take(files.len().max(EARLIER_REVISIONS));
        // A broken file hides its probes, and what they did before must outlast that.
        let mut passed = if self.lacks_probes { stored.passed.clone() } else { BTreeMap::new() };
        self.conditions().for_each(|running| _ = passed.remove(&digest(&running.name)));
        passed.extend(changed.iter().filter_map(|(it, before, _)| Some((digest(&it.name), (*before)?))));
        let record = ProbeRecord {
            revision: digest(Vec::from_iter(files.iter().flat_map(|probe| probe.revision.to_le_bytes()))),
            accepted: in_use.iter().chain(earlier).copied().collect(),
            passed,
            inverted: self.conditions().filter(|it| it.probe.invert).map(|it| digest(&it.name)).collect(),
        };
        Some((update, record))
    }
}
