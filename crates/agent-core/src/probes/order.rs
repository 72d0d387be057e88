//! `after`: a probe starts only when other conditions are met. Once started it runs for the rest of the boot.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use probe_config::Probe;
use rules::{
    AgentState, NodeView, Rule, Satisfaction, Status, Verdict, WAITING, is_from_last_boot, text::printable,
};

use super::{MAX_MESSAGE_BYTES, ProbeReport, Probes};

/// A probe that applies to this node, and has not started.
pub struct Waiting {
    pub probe: Arc<Probe>,
    /// `None` while nothing that it waits for is known to be unmet, so that a restart changes no condition.
    pub verdict: Option<Verdict>,
}

/// How the conditions stand that an `after` may name.
pub struct Prerequisites {
    own: BTreeMap<String, Satisfaction>,
    /// The others that are met, and whether each was reported in this boot. `None` until the Node and the rules have
    /// been read.
    others: Option<BTreeMap<String, bool>>,
}

impl Prerequisites {
    /// A test has one try, so it does not start on what was true before a reboot.
    fn satisfaction(&self, name: &str, probe: &Probe) -> Satisfaction {
        let is_met = |met: &BTreeMap<_, bool>| met.get(name).is_some_and(|is_fresh| *is_fresh || !probe.once);
        let other = || self.others.as_ref().map_or(Satisfaction::Undecided, |met| is_met(met).into());
        self.own.get(name).copied().unwrap_or_else(other)
    }

    /// What to show for `probe` while it waits. `None` if it need not.
    pub fn unmet(&self, probe: &Probe) -> Option<Verdict> {
        let unmet = probe.after.iter().filter(|name| self.satisfaction(name, probe) != Satisfaction::Met);
        let is_stale = |name| self.others.as_ref().is_some_and(|met| met.get(name) == Some(&false));
        let unmet = Vec::from_iter(unmet.map(|name| match is_stale(name) && !self.own.contains_key(name) {
            true => format!("a report of {name} from this boot"),
            false => name.clone(),
        }));
        (!unmet.is_empty()).then(|| waiting_for(&unmet.join(", ")))
    }
}

pub fn waiting_for(what: &str) -> Verdict {
    let message = printable(&format!("waits for {what}"), MAX_MESSAGE_BYTES);
    Verdict { status: Status::Unknown, reason: WAITING.into(), message }
}

impl Probes {
    pub(super) fn prerequisites(&self) -> Prerequisites {
        let running =
            self.conditions().map(|it| (&it.name, it.thresholds.settled.as_ref().map(Result::is_ok)));
        let waiting = self.waiting.iter().map(|(name, it)| (name, it.verdict.as_ref().map(|_| false)));
        let tests =
            self.tests.iter().filter(|(_, it)| it.probe.is_some()).map(|(name, it)| (name, it.is_met()));
        let own = running.chain(waiting).chain(tests);
        let own =
            own.map(|(name, is_met)| (name.clone(), is_met.map_or(Satisfaction::Undecided, Into::into)));
        Prerequisites { own: own.collect(), others: self.met_by_others.clone() }
    }

    /// Notes which of other writers' conditions are `True`. A report from before a reboot counts, unless a rule holds
    /// the node for a new one.
    pub(super) fn note_others(&mut self, node: &NodeView, rules: &[Rule], agent: &AgentState) {
        let is_rechecked = |name: &str| {
            let mut specs = rules.iter().filter_map(|rule| rule.matching(&node.labels));
            specs.any(|spec| spec.recheck_on_reboot && spec.names(name))
        };
        let met = node.conditions.iter().filter(|(name, shown)| {
            let is_void = agent.is_to_delete(node, name)
                || (is_from_last_boot(name, shown, node, Some(agent)) && is_rechecked(name));
            shown.status == Status::True && !is_void
        });
        let met = met.map(|(name, shown)| (name.clone(), !is_from_last_boot(name, shown, node, Some(agent))));
        let met = Some(met.collect());
        self.is_order_outdated |= self.met_by_others != met;
        self.met_by_others = met;
    }

    /// Starts the probes that need wait no longer.
    pub(super) fn start_waiting(&mut self, now: Duration) {
        while std::mem::take(&mut self.is_order_outdated) && !self.waiting.is_empty() {
            let prerequisites = self.prerequisites();
            for (name, Waiting { probe, verdict: last }) in std::mem::take(&mut self.waiting) {
                let Some(verdict) = prerequisites.unmet(&probe).filter(|_| !self.has_started(&name)) else {
                    self.start(name, probe, None, now);
                    continue;
                };
                let is_sure = probe
                    .after
                    .iter()
                    .any(|it| prerequisites.satisfaction(it, &probe) == Satisfaction::Unmet);
                let verdict = (is_sure || last.is_some()).then_some(verdict);
                if let Some(verdict) = verdict.clone().filter(|it| Some(it) != last.as_ref()) {
                    (self.is_set_changed, self.is_order_outdated) = (true, true);
                    let report =
                        ProbeReport::StatusChanged { name: name.clone(), verdict, is_passing: false };
                    self.out.reports.extend((!probe.makes_events).then_some(report));
                }
                self.waiting.insert(name, Waiting { probe, verdict });
            }
        }
    }

    /// Whether an earlier agent started the probe in this boot.
    fn has_started(&self, name: &str) -> bool {
        let shown = self.node.as_ref().and_then(|node| node.conditions.get(name));
        self.was_probed_in_this_boot(name) && shown.is_some_and(|shown| shown.reason != WAITING)
    }
}
