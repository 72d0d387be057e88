//! Keeps the right probes running as the files and the Node change, each with what was left for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use probe_config::{Loaded, Probe, for_node};
use rules::{
    Boot, HELD_TOO_LONG, NodeView, PROBE_PASSED,
    annotations::AgentRecord,
    bookmark::{Acknowledgement, Bookmark, Bookmarks, FileMark},
    duration::between,
};

use super::{
    Command, ProbeId, ProbeReport, Probes,
    order::Waiting,
    record::{Inheritance, Record, sources},
    running::Running,
    samples::after_reboot,
};

/// Where a bookmark is kept while its probe does not run. No condition has an `@`.
fn aside(condition: &str, source: u32) -> String {
    format!("{condition}@{source}")
}

impl Probes {
    /// Takes in a revision of the Node. Verdicts are fit to act on once there has been one.
    pub fn observe(&mut self, node: &Arc<NodeView>, now: Duration) {
        if self.node.as_ref().is_some_and(|last| Arc::ptr_eq(last, node)) {
            return;
        }
        let Some(last) = self.node.replace(node.clone()) else { return self.resume(node, now) };
        if last.uid != node.uid {
            // What the cluster said of the old Node says nothing of this one.
            self.stop_those(|running| running.probe.needs_cluster(), now);
        }
        if (&last.uid, &last.labels) != (&node.uid, &node.labels) {
            self.select(now);
        }
        if last.annotations.acknowledged != node.annotations.acknowledged {
            let boot = self.boot.id.clone();
            self.with_each(now, |running, _| {
                let acknowledged = acknowledgement(node, &boot, &running.name, &running.sources);
                acknowledged.into_iter().for_each(|acknowledged| running.record.acknowledge(acknowledged));
            });
        }
    }

    pub(super) fn take_files(&mut self, Loaded { probes, faults, lacks_probes }: Loaded, now: Duration) {
        self.config_error = faults.split_first().map(|(first, others)| match others.len() {
            0 => first.to_string(),
            more => format!("{first} (and {more} more)"),
        });
        if self.files.is_some() || !faults.is_empty() {
            self.out.reports.push_back(ProbeReport::Loaded { probes: probes.len(), faults });
        }
        self.left_alone.retain(|_| lacks_probes);
        (self.files, self.lacks_probes, self.is_set_changed) = (Some(probes), lacks_probes, true);
        self.select(now);
    }

    /// Probes start before the Node has been read. Those for which it has something on record start again from that.
    fn resume(&mut self, node: &NodeView, now: Duration) {
        for (key, mut bookmark) in bookmarks_to_pass_on(node, &self.boot) {
            // Such marks are looked up when a probe starts.
            if !std::mem::take(&mut bookmark.last_boot).is_empty() && bookmark.hardware.is_none() {
                continue;
            }
            if let Some((failure, shown)) = bookmark.failure.as_mut().zip(node.conditions.get(&key))
                && failure.message.is_empty()
            {
                failure.message.clone_from(&shown.message);
            }
            self.set_aside.insert(aside(condition_of(&key), bookmark.source), bookmark);
        }
        if self.lacks_probes && !node.predates(&self.boot) {
            let was_probed = node.conditions.iter().filter(|(name, shown)| match &node.annotations.agent {
                Some(record) => record.written.contains_key(*name) && shown.reason != HELD_TOO_LONG,
                None => shown.reason == PROBE_PASSED,
            });
            self.left_alone = was_probed.map(|(name, _)| name.clone()).collect();
        }
        let has_past = |Running { name, sources, record, .. }: &Running| {
            sources.iter().any(|source| self.set_aside.contains_key(&aside(name, *source)))
                || acknowledgement(node, &self.boot.id, name, sources).is_some()
                || record.log().is_some_and(|log| log.has_read_all_of(&self.last_boots_files(name)))
        };
        let with_past = BTreeSet::from_iter(self.running.values().filter(|it| has_past(it)).map(|it| it.id));
        // Only probes that start together share a reader of the journal.
        let is_in_journal = |running: &Running| running.record.log().is_some_and(|log| !log.is_file);
        let shares = with_past.iter().filter_map(|id| self.running.get(id)).any(is_in_journal);
        self.stop_those(|running| with_past.contains(&running.id) || (shares && is_in_journal(running)), now);
        self.is_set_changed = true;
        let boot = self.boot.clone();
        self.with_each(now, |running, _| running.resume(node, &boot, now));
        self.select(now);
    }

    /// Starts and stops probes to match the files and the Node's labels. An unchanged probe runs on.
    fn select(&mut self, now: Duration) {
        let (Some(files), node) = (self.files.clone(), self.node.clone()) else { return };
        let mut before = BTreeMap::from_iter(self.running.values().map(|it| (it.name.clone(), it.id)));
        let (mut events, mut waited) = (BTreeMap::<&str, u32>::new(), std::mem::take(&mut self.waiting));
        let (tests, others): (Vec<_>, Vec<_>) =
            for_node(&files, node.as_ref().map(|node| &node.labels)).partition(|probe| probe.once);
        for (name, test) in self.tests.iter_mut().filter(|(name, _)| tests.iter().all(|it| it.name != **name))
        {
            self.out.reports.extend(test.probe.take().map(|_| ProbeReport::Removed { name: name.clone() }));
        }
        for probe in others {
            // Several probes may make Events with one reason. No condition has a colon.
            let name = match probe
                .makes_events
                .then(|| events.entry(&probe.name).and_modify(|n| *n += 1).or_insert(1))
            {
                None => probe.name.clone(),
                Some(1) => format!("event:{}", probe.name),
                Some(number) => format!("event:{}:{number}", probe.name),
            };
            let running = before.remove(&name).and_then(|id| self.running.get(&id));
            if running.is_none() && !probe.after.is_empty() {
                let verdict = waited.remove(&name).and_then(|waiting| waiting.verdict);
                self.waiting.insert(name, Waiting { probe: probe.clone(), verdict });
            } else if running.is_none_or(|running| running.probe != *probe) {
                let predecessor = running.map(|running| running.id).and_then(|id| self.put_aside(id, now));
                self.start(name, probe.clone(), predecessor, now);
            }
        }
        for (name, id) in before {
            self.put_aside(id, now);
            self.out.reports.push_back(ProbeReport::Removed { name });
        }
        for probe in tests {
            if self.tests.entry(probe.name.clone()).or_default().probe.replace(probe.clone()).is_none() {
                self.out.reports.push_back(ProbeReport::Started { name: probe.name.clone() });
            }
        }
        self.is_set_changed |= !(waited.is_empty() && self.waiting.is_empty() && self.tests.is_empty());
        self.is_order_outdated = true;
        self.start_waiting(now);
        let probed = self.verdicts();
        self.left_alone.retain(|name| !probed.contains_key(name));
        if !self.set_aside.is_empty() && !self.lacks_probes {
            let keys =
                files.iter().flat_map(|probe| sources(probe).into_iter().map(|it| aside(&probe.name, it)));
            let wanted = BTreeSet::from_iter(keys);
            self.set_aside.retain(|key, _| wanted.contains(key));
        }
    }

    pub(super) fn restart(&mut self, id: ProbeId, bookmark: Bookmark, now: Duration) {
        let Some(old) = self.stop(id, now) else { return };
        self.set_aside.insert(aside(&old.name, bookmark.source), bookmark);
        self.start(old.name.clone(), old.probe.clone(), Some(old), now);
    }

    pub(super) fn start(
        &mut self,
        name: String,
        probe: Arc<Probe>,
        predecessor: Option<Running>,
        now: Duration,
    ) {
        let (sources, node) = (sources(&probe), self.node.clone());
        let acknowledged =
            node.as_ref().and_then(|node| acknowledgement(node, &self.boot.id, &name, &sources));
        let inheritance = Inheritance {
            bookmark: sources.iter().find_map(|source| self.set_aside.remove(&aside(&name, *source))),
            acknowledged: acknowledged.map(|acknowledged| acknowledged.position),
            // Only an agent's record shows that no line has counted since.
            acknowledged_at: acknowledged
                .filter(|_| self.was_probed_in_this_boot(&name))
                .map(|acknowledged| between(self.boot.time, acknowledged.time)),
            last_boot: self.last_boots_files(&name),
        };
        let (record, resume) = Record::new(&probe, inheritance, now);
        self.last_id += 1;
        let id = ProbeId(self.last_id);
        self.out.reports.push_back(ProbeReport::Started { name: name.clone() });
        self.out.commands.push_back(Command::Start { id, probe: probe.clone(), resume });
        let mut running = Running::new(id, name, probe, record);
        match (predecessor.filter(|old| old.verdict().is_some()), node) {
            (_, None) => {}
            (Some(old), _) => running.take_over_from(&old, now),
            (None, Some(node)) => running.resume(&node, &self.boot, now),
        }
        self.running.insert(id, running);
        self.is_set_changed = true;
        self.with(id, now, |_, _| ());
    }

    /// Stops a probe, and keeps its bookmark for whichever reads the same for its condition next.
    fn put_aside(&mut self, id: ProbeId, now: Duration) -> Option<Running> {
        let old = self.stop(id, now)?;
        // Before the Node has been read, what it has found may be superseded by what the Node remembers.
        let bookmark = old.record.bookmark(now).filter(|_| !old.probe.makes_events && self.node.is_some());
        self.set_aside.extend(bookmark.map(|bookmark| (aside(&old.name, bookmark.source), bookmark)));
        Some(old)
    }

    fn stop_those(&mut self, must_stop: impl Fn(&Running) -> bool, now: Duration) {
        for id in Vec::from_iter(self.running.values().filter(|it| must_stop(it)).map(|it| it.id)) {
            self.stop(id, now);
        }
    }

    fn stop(&mut self, id: ProbeId, now: Duration) -> Option<Running> {
        let old = self.running.remove(&id)?;
        self.with(id, now, |_, _| ());
        self.out.commands.push_back(Command::Stop(id));
        self.is_set_changed = true;
        Some(old)
    }

    pub(super) fn was_probed_in_this_boot(&self, condition: &str) -> bool {
        let record = self.node.as_ref().and_then(|node| node.annotations.agent.as_ref());
        record.is_some_and(|record| record.boot_id == self.boot.id && record.conditions.contains(condition))
    }

    fn last_boots_files(&self, condition: &str) -> Vec<FileMark> {
        let record = self.node.as_ref().and_then(|node| node.annotations.agent.as_ref());
        let marks = |record: &AgentRecord| {
            Some(last_boots_marks(record.bookmarks.get(condition)?, record, &self.boot))
        };
        record.and_then(marks).unwrap_or_default()
    }
}

fn condition_of(key: &str) -> &str {
    key.split('@').next().unwrap_or_default()
}

fn last_boots_marks(bookmark: &Bookmark, record: &AgentRecord, boot: &Boot) -> Vec<FileMark> {
    let read = bookmark.files.as_ref().filter(|_| record.boot_id != boot.id);
    read.map_or(&bookmark.last_boot, |files| &files.marks).clone()
}

/// What the Node's bookmarks are worth in this boot.
pub(crate) fn bookmarks_to_pass_on(node: &NodeView, boot: &Boot) -> Bookmarks {
    let Some(record) = &node.annotations.agent else { return Bookmarks::new() };
    if record.boot_id == boot.id {
        return record.bookmarks.clone();
    }
    let kept = record.bookmarks.iter().filter_map(|(key, bookmark)| {
        let source = bookmark.source;
        let hardware =
            after_reboot(bookmark, acknowledgement(node, &record.boot_id, condition_of(key), &[source]));
        let last_boot = last_boots_marks(bookmark, record, boot);
        let kept = hardware.or_else(|| (!last_boot.is_empty()).then(Bookmark::default))?;
        Some((key.clone(), Bookmark { source, last_boot, ..kept }))
    });
    kept.collect()
}

fn acknowledgement<'a>(
    node: &'a NodeView,
    boot_id: &str,
    condition: &str,
    sources: &[u32],
) -> Option<&'a Acknowledgement> {
    let acknowledged = node.annotations.acknowledged.as_ref()?.get(condition)?;
    (acknowledged.boot_id == boot_id && sources.contains(&acknowledged.source)).then_some(acknowledged)
}
