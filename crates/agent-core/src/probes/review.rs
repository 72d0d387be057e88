//! What probes learn from the rules and the Node: whether a test is due, and how other writers' conditions stand.

use probe_config::MAX_TESTS;
use rules::{AgentState, Intent, Judgement, Moment, NodeView, Rule, bookmark::digest, judge};

use super::{ProbeId, ProbeReport, Probes, once::Situation};

/// The cluster as the core sees it.
pub(crate) struct Sight<'a> {
    pub node: &'a NodeView,
    pub rules: &'a [Rule],
    pub agent: &'a AgentState,
    /// The Node and the rules are up to date.
    pub is_sure: bool,
    pub is_enforcing: bool,
}

impl Probes {
    pub(crate) fn needs_review(&self, node: &NodeView) -> bool {
        let has_records = node.annotations.agent.as_ref().is_some_and(|record| !record.tests.is_empty());
        self.files.is_some() && (has_records || !self.tests.is_empty() || !self.waiting.is_empty())
    }

    /// Call it before each plan, so that no rule goes by a test's verdict for another Node or other rules.
    pub(crate) fn review(&mut self, sight: &Sight, now: Moment) {
        self.note_others(sight.node, sight.rules, sight.agent);
        for name in sight.node.annotations.agent.iter().flat_map(|record| record.tests.keys()) {
            self.tests.entry(name.clone()).or_default();
        }
        // Each round settles one more link of a chain.
        while self.review_tests(sight, now) {
            (self.is_set_changed, self.is_order_outdated) = (true, true);
        }
        self.start_waiting(now.uptime);

        // A removed test's record stays while the node is held, in case the test comes back.
        let is_in_files = |name: &str| self.files.iter().flatten().any(|it| it.once && it.name == name);
        let mut room = if sight.node.is_open() && !self.lacks_probes { 0 } else { MAX_TESTS };
        self.tests.retain(|name, test| {
            is_in_files(name) || test.is_due || room.checked_sub(1).inspect(|left| room = *left).is_some()
        });
        let records =
            self.tests.iter().filter_map(|(name, test)| Some((name.clone(), test.record()?.clone())));
        let records = Some(records.collect());
        self.is_set_changed |= self.test_records != records;
        self.test_records = records;
    }

    /// Returns whether a verdict has changed.
    fn review_tests(&mut self, sight: &Sight, now: Moment) -> bool {
        let Sight { node, rules, agent, is_sure, is_enforcing } = *sight;
        let (prerequisites, mut has_changed) = (self.prerequisites(), false);
        for (name, test) in &mut self.tests {
            let naming = rules.iter().filter(|rule| rule.spec().is_some_and(|spec| spec.names(name)));
            let judgements = naming.map(|rule| judge(rule, node, Some(agent), now));
            let gates = Vec::from_iter(judgements.filter(|it| it.gates_on(name, node) && !it.completed));
            let holds = |it: &Judgement| {
                it.tainted && (it.intent.wants_taint() || matches!(it.intent, Intent::Frozen(_)))
            };
            let situation = Situation {
                stored: node.annotations.agent.as_ref().and_then(|record| record.tests.get(name)),
                is_anothers: node.annotations.agent.as_ref().is_some_and(|record| record.mode != agent.mode),
                shown: node.conditions.get(name),
                recheck: agent.recheck(node, name),
                is_required: !gates.is_empty(),
                is_held: gates.iter().any(holds),
                is_open: node.is_open(),
                is_empty: agent.is_empty(node),
                waiting: test.probe.as_ref().and_then(|probe| prerequisites.unmet(probe)),
                boot: digest(&self.boot.id),
                is_sure,
                is_enforcing,
                now,
            };
            let last = test.verdict.clone();
            self.last_id += 1;
            test.review(&situation, ProbeId(self.last_id), &mut self.out);
            has_changed |= last != test.verdict;
            if let Some(verdict) = test.verdict.clone().filter(|it| is_enforcing && Some(it) != last.as_ref())
            {
                let is_passing = test.is_met() == Some(true);
                self.out.reports.push_back(ProbeReport::StatusChanged {
                    name: name.clone(),
                    verdict,
                    is_passing,
                });
            }
        }
        has_changed
    }
}
