//! From what the core knows to the requests that it makes.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use rules::{AGENT_READY, HELD_TOO_LONG, Moment, NodeView, Target, Verdict, judge};

use crate::{
    Change, Dependencies, Guard, NodeWrite, Plan, Report, Request, Role, RuleQuery, Work, own_condition,
    plan,
    probes::{Sight, bookmarks_to_pass_on},
    timers,
    writer::Sent,
};

use super::Core;

impl Core {
    pub(super) fn plan(&mut self, now: Moment) {
        self.note_new_node();
        self.compare_with_pod(now.uptime);
        self.review_probes(now);
        self.refresh_state(now);
        if now.uptime < self.rule_fetch_jitter.comes_at {
            self.schedule.wake_at = Some(self.rule_fetch_jitter.comes_at);
            return;
        }
        let fetches = self.rules.fetches(&mut self.retries, now.uptime);
        self.requests.extend(fetches.into_iter().map(Request::ReadRule));

        let sent = self.writer.in_flight.as_ref();
        // A write of conditions may be slow and moves no taint, so the slots for a hold are planned meanwhile.
        let has_budgets = || self.rules.rules().iter().any(|rule| rule.max_held().is_some());
        let is_enforcing = self.role() == Role::Enforcing;
        let can_plan = sent.is_none_or(|sent| {
            sent.writes_conditions() && is_enforcing && !self.node.is_doubtful && has_budgets()
        });
        let mut wake_in = None;
        match self.node.get().filter(|_| self.node.is_watched()).cloned() {
            Some(node) if !can_plan => self.carry_on(&node, now.uptime),
            Some(node) if self.node.is_doubtful => self.read(node, now.uptime),
            Some(_) if !self.rules.has_been_current() => {}
            // No taint can move meanwhile, and a failure must not be published before its hold.
            Some(_) if self.rules.is_fetching(&self.retries) => {}
            Some(_) if self.config.start_error.is_some() && self.has_closed_the_gate() => {}
            Some(node) if now.uptime < self.writer.pace.next_at => {
                self.carry_on(&node, now.uptime);
                wake_in = Some(self.writer.pace.next_at - now.uptime);
            }
            Some(node) => {
                let size = self.rules.rules().len().max(node.annotations.ledger.mentions().count());
                self.writer.pace.note_plan(size, now.uptime);
                wake_in = if is_enforcing { self.enforce(&node, now) } else { self.look_on(&node, now) };
            }
            None => {}
        }

        // A quarantine can begin or end only when its annotation may be written again.
        let has_quarantines = self.rules.rules().iter().any(|rule| rule.quarantine().is_some());
        // A deadline in the past is blocked by something else, such as an open request, whose end causes a plan.
        let deadlines =
            self.retries.deadlines().chain(self.budget.deadlines()).chain(self.competitors.deadlines());
        let deadlines = deadlines
            .chain(self.counts.deadlines())
            .chain(self.head_start.deadlines())
            .chain([self.writer.paused_until])
            .chain(has_quarantines.then_some(self.state.omits_newer_annotations_until))
            .chain(wake_in.map(|wait| now.uptime + wait));
        self.schedule.wake_at = deadlines.filter(|at| *at > now.uptime).min();
    }

    fn note_new_node(&mut self) {
        let (state, uid) = (&mut self.state, self.node.get().map_or("", |node| &node.uid));
        if self.schedule.node_uid != uid {
            uid.clone_into(&mut self.schedule.node_uid);
            state.has_served = false;
            state.once_met.clear();
            state.streaks.clear();
            state.sightings.clear();
            state.hold_ages.clear();
            self.retries.forget(|work| matches!(work, Work::ReadNode | Work::Write(_)));
        }
    }

    fn compare_with_pod(&mut self, now: Duration) {
        let Some(node) = self.node.get() else { return };
        let shortfall = self.pod_probes.shortfall(self.probes.files(), node);
        if self.shortfall != shortfall {
            self.shortfall = shortfall;
            self.probes.publish_all_again();
            self.hear_probes(now);
        }
    }

    fn own_verdict(&self) -> Verdict {
        own_condition::verdict(
            &self.config,
            self.shortfall(),
            self.probes.config_error(),
            &self.update,
            &self.retries,
        )
    }

    fn review_probes(&mut self, now: Moment) {
        let node =
            self.node.get().filter(|node| self.rules.has_been_current() && self.probes.needs_review(node));
        let (Some(node), rules) = (node, self.rules.rules()) else { return };
        self.state.observe(node, rules, now);
        // It may still be starting. But a test beside workloads is worse than a budget that counts one node too many.
        self.state.has_served |= node.is_from_nrc() && self.probes.files().iter().any(|probe| probe.once);
        let is_sure = self.rules.is_current() && self.node.is_certain();
        let is_enforcing = self.role() == Role::Enforcing && !self.only_closes_the_gate();
        self.probes.review(&Sight { node, rules, agent: &self.state, is_sure, is_enforcing }, now);
        self.hear_probes(now.uptime);
    }

    /// Brings [`rules::AgentState`] up to date with everything else that the core knows.
    fn refresh_state(&mut self, now: Moment) {
        let only_closes = self.only_closes_the_gate();
        let (state, node) = (&mut self.state, self.node.get());
        // Nothing is decided until every rule has been read, so they are not judged again as each arrives.
        let rules = if self.rules.has_been_current() { self.rules.rules() } else { &[] };
        if let Some(node) = node.filter(|_| only_closes) {
            // No probe runs, so treat each condition from the last boot as a probe with no verdict.
            let probed = node
                .conditions
                .iter()
                .filter(|(name, shown)| state.wrote(node, name) && shown.reason != HELD_TOO_LONG);
            state.set_verdicts(probed.map(|(name, _)| (name.clone(), None)).collect());
            state.bookmarks = bookmarks_to_pass_on(node, &state.boot);
            (state.tests, state.due_tests, state.probe_record) = Default::default();
            self.update = Default::default();
        } else if let Some((update, record)) =
            node.and_then(|node| self.probes.judge_update(node, rules, state))
        {
            (self.update, state.probe_record) = (update, Some(record));
        }
        let own = self.own_verdict();
        let state = &mut self.state;
        state.verdicts.insert(AGENT_READY.to_owned(), Some(own));
        state.clock_was_set |= timers::clock_was_set(self.started_at, now);
        state.rules_are_current = self.rules.is_current();
        state.gone.clone_from(&self.rules.gone);
        state.backoffs = self.retries.backoffs().collect();
        self.budget.refresh(rules, state, &mut self.retries, now.uptime);
        // Conditions that time out again and again must not each pass for an outage, and put holds off for ever.
        if self.writer.unconfirmed.as_ref().is_some_and(Sent::writes_conditions)
            && self.retries.conditions_keep_failing()
        {
            self.contact.excuse();
        }
        if self.node.is_certain() {
            let settling =
                self.contact.regain(node.map(AsRef::as_ref), self.config.settle, state, now.uptime);
            self.retries.reports.extend(settling);
        }

        if let Some(node) = node {
            state.observe(node, rules, now);
            // The watch may show the agent's own write before the reply does.
            if self.writer.in_flight.is_none() && self.writer.unconfirmed.is_none() {
                self.competitors.observe(node, rules, state);
            }
            self.competitors.pause(node, rules, state, now.uptime);
        }
        if state.backoffs.is_empty() {
            self.writer.retry_size = 1;
        }
    }

    fn read(&mut self, before: Arc<NodeView>, now: Duration) {
        if self.retries.is_due(&Work::ReadNode, now) && self.writer.may_read(now) {
            self.send(before, None, now);
        }
    }

    fn send(&mut self, before: Arc<NodeView>, write: Option<(NodeWrite, Guard)>, now: Duration) {
        let write = write.map(|(write, guard)| (Arc::new(write), guard));
        self.requests.push_back(match write.clone() {
            Some((write, guard)) => Request::WriteNode { before: before.clone(), write, guard },
            None => Request::ReadNode,
        });
        let (write, newest_revision) = (write.map(|(write, _)| write), self.node.newest());
        self.writer.in_flight = Some(Sent { before, write, at: now, newest_revision, is_stale: false });
    }

    /// For an agent that writes nothing. Returns when time alone may change what it would do.
    fn look_on(&mut self, node: &NodeView, now: Moment) -> Option<Duration> {
        self.retries.forget(|work| matches!(work, Work::Write(_)));
        if self.role() == Role::StandingBy {
            self.budget.stand_by(now.uptime);
        }
        self.schedule.awaits_heartbeat = false;
        if self.state.rules_are_current {
            self.retries.forget(|work| matches!(work, Work::ReadRule(_)));
            self.evaluated(true, now.uptime);
        }
        let rules = self.rules.rules().iter().filter(|_| self.config.observe);
        rules.filter_map(|rule| judge(rule, node, Some(&self.state), now).changes_in).min()
    }

    /// Starts whatever can be started. Returns when time alone may change that.
    fn enforce(&mut self, node: &Arc<NodeView>, now: Moment) -> Option<Duration> {
        let mut plan = plan(node, self.rules.rules(), &self.state, self.writer.retry_size, now);
        let (wake_in, is_complete) = (plan.wake_in, self.state.rules_are_current);
        if is_complete {
            self.head_start.hold_back(&mut plan, self.rules.rules(), now.uptime);
            let counts = self.counts.ask(&mut plan, &self.rules, &mut self.retries, now.uptime);
            self.requests.extend(counts.into_iter().map(Request::ReadRule));
            let (request, replan) = self.budget.act(&plan, node, &mut self.retries, now.uptime);
            self.requests.extend(request);
            if replan {
                self.schedule.is_outdated = true;
                return None;
            }
        }
        if self.writer.in_flight.is_some() {
            return wake_in;
        }
        if is_complete {
            self.schedule.is_outdated |= self.retries.review(&plan, node, now.uptime);
            self.competitors.review(&plan);
            self.schedule.awaits_heartbeat = plan.judgements.iter().any(timers::awaits_heartbeat);
        }

        let chosen = self.choose(&plan.writes, node, now.uptime);
        let targets = BTreeSet::from_iter(chosen.iter().flat_map(|write| &write.targets));
        let involved = plan
            .judgements
            .iter()
            .filter(|j| !targets.is_empty() && targets.contains(&Target::of(j.rule, node)));
        let must_check = self.contact.check(involved, now.uptime);
        let is_retry = chosen.is_some_and(|write| self.is_retry(write));
        let write = chosen.filter(|_| !must_check).map(|write| {
            self.writer.pass_over(&plan.writes, write);
            self.writer.note_sent(is_retry.then_some(write.targets.len()));
            let guard = match self.writer.is_narrow(now.uptime) {
                true => Guard::Only(Dependencies::of(write, &plan.judgements, node, &self.state)),
                false => Guard::Revision,
            };
            (write.clone(), guard)
        });

        let is_decided = self.is_decided(&plan, node);
        let look_ups = plan.unknown_rules.iter();
        let look_ups =
            look_ups.map(|&(id, name)| RuleQuery::LookUp { name: name.clone(), id: id.clone() }).collect();
        let change = write.as_ref().map(|(write, _)| &write.change);
        if is_complete {
            let look_ups = self.rules.look_ups(look_ups, node, &mut self.retries, now.uptime);
            self.requests.extend(look_ups.into_iter().map(Request::ReadRule));
            if is_decided || change.is_none() {
                self.evaluated(is_decided, now.uptime);
            }
        }
        if matches!(change, Some(Change::Conditions(..))) {
            self.budget.heartbeat_sent();
        }
        if must_check || write.is_some() {
            self.send(node.clone(), write, now.uptime);
        }
        // What has stopped failing must also leave the agent's own condition.
        let own = self.own_verdict();
        self.schedule.is_outdated |= self.state.verdicts.get(AGENT_READY) != Some(&Some(own));
        wake_in
    }

    /// Sends the next of the requests that the last plan called for, without making a new one.
    fn carry_on(&mut self, node: &NodeView, now: Duration) {
        if self.role() != Role::Enforcing || !self.state.rules_are_current || !self.node.is_certain() {
            return;
        }
        self.requests.extend(self.budget.next_queued(node, &self.retries, now));
        self.requests.extend(self.rules.next_look_ups(&self.retries, now).into_iter().map(Request::ReadRule));
    }

    /// Whether the write is for targets that keep failing.
    fn is_retry(&self, write: &NodeWrite) -> bool {
        write.targets.iter().all(|target| self.state.backoffs.get(target).is_some_and(|it| it.is_lasting))
    }

    /// A hold goes before all else, even while the server has asked another write to wait.
    fn choose<'a>(&self, writes: &'a [NodeWrite], node: &NodeView, now: Duration) -> Option<&'a NodeWrite> {
        let is_paused = now < self.writer.paused_until;
        // Once a new boot is on record, its holds are subject to timers and budgets. So each is tried alone first.
        let has_its_last_chance = |write: &NodeWrite| {
            !is_paused
                && node.predates(&self.state.boot)
                && !write.targets.iter().all(|target| self.retries.has_failed_alone(target))
        };
        let goes_first =
            |write: &NodeWrite| write.adds_taint() && (!self.is_retry(write) || has_its_last_chance(write));
        let waits_its_turn = |write: &NodeWrite| {
            matches!(write.change, Change::Conditions(_))
                && now < self.retries.conditions_paused_until
                && self.is_retry(write)
        };
        self.writer.choose(writes, goes_first, |write| !is_paused && !waits_its_turn(write))
    }

    /// Whether the taints are as they should be. Some heartbeat may always be due, so conditions need only have
    /// been written once.
    fn is_decided(&self, plan: &Plan, node: &NodeView) -> bool {
        let is_routine =
            |target: &Target| matches!(target, Target::Condition(_)) && self.schedule.has_published;
        plan.unknown_rules.is_empty()
            && plan.outstanding.iter().all(is_routine)
            && !node.predates(&self.state.boot)
    }

    fn evaluated(&mut self, is_decided: bool, now: Duration) {
        self.schedule.has_decided |= is_decided;
        let role = self.role();
        if (role == Role::StandingBy) != self.schedule.stands_by {
            self.schedule.stands_by ^= true;
            self.budget.change_hands(now);
            self.schedule.is_outdated = true;
            self.report(Report::RoleChanged(role));
        }
        self.report(Report::Evaluated);
    }
}
