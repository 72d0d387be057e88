//! All that the agent could do now. Each item is safe by itself, so one that fails holds up no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rules::{
    AGENT_READY, AgentState, Draft, HELD_TOO_LONG, Intent, Judgement, Moment, NodeView, Rule, Sanction,
    Service, TaintWrite, Target, Wait, judge, keeps_pods_off,
    slots::{self, Slot},
    unknown_rules, voids_bootstrap,
};

use super::{
    conditions::Publication,
    last_taint,
    write::{Change, NodeWrite, records_differ},
};

/// Among conditions that keep failing, the agent's own and those that a release waits for are tried as if they had
/// been due this much longer.
const HEAD_START: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Plan<'a> {
    /// Empty while the rules are in doubt.
    pub judgements: Vec<Judgement<'a>>,
    /// The most urgent first. All are planned on one revision, so at most one of them can be made.
    pub writes: Vec<NodeWrite>,
    /// Every part of the Node that is not as it should be, whether or not it can be written now.
    pub outstanding: BTreeSet<Target>,
    /// The id and number of each set of slots from which a rule needs one.
    pub slots_wanted: Vec<(&'a str, u32)>,
    /// The UIDs of the rules whose hold counts against their budget, whether or not that has room.
    pub counted_holds: Vec<&'a str>,
    /// The id and name of each rule to look up. If the API server says that it is gone, the id joins
    /// [`AgentState::gone`].
    pub unknown_rules: Vec<(&'a String, &'a String)>,
    /// When time alone may change any of this.
    pub wake_in: Option<Duration>,
    /// The Node's UID, and the ids of the slots that it has a use for. `None` while the rules are in doubt.
    slot_users: Option<(&'a str, BTreeSet<&'a str>)>,
    /// By rule UID: the intent of each rule whose taint is not on the Node.
    untainted: BTreeMap<&'a str, Intent>,
    /// By the id of their slots.
    sanctions: BTreeMap<&'a str, Sanction>,
    /// The UIDs of the rules whose escalation is on record, whether or not they still exist.
    escalated: BTreeSet<&'a str>,
    /// Likewise for quarantines.
    quarantined: BTreeSet<&'a str>,
    /// A repair tool may still replace the node: an ended escalation's condition is still there, or it is being
    /// drained.
    may_be_replaced: bool,
}

impl Plan<'_> {
    /// Whether `slot` backs a hold, or one that is about to be made.
    pub fn needs(&self, slot: &Slot) -> bool {
        let users = self.slot_users.as_ref();
        let is_used = |rules: &BTreeSet<&str>| {
            let is_shown = |uid: &str| self.may_be_replaced || self.escalated.contains(uid);
            rules.contains(slot.rule_uid.as_str())
                || slots::escalating_rule(&slot.rule_uid).is_some_and(is_shown)
                || slots::quarantining_rule(&slot.rule_uid).is_some_and(|uid| self.quarantined.contains(uid))
        };
        users.is_none_or(|(node, rules)| slot.node_uid == *node && is_used(rules))
    }

    /// Whether a write is planned that rests on a slot with this id.
    pub fn is_about_to_use(&self, id: &str) -> bool {
        self.untainted.get(id) == Some(&Intent::Hold) || self.sanctions.get(id) == Some(&Sanction::Due)
    }

    /// Whether a rule needs a slot with this id, or has been refused one.
    pub fn awaits_slot(&self, id: &str) -> bool {
        matches!(self.untainted.get(id), Some(Intent::NeedsSlot | Intent::Waiting(Wait::Budget)))
            || matches!(self.sanctions.get(id), Some(Sanction::NeedsSlot | Sanction::Refused))
    }
}

/// Of the taints that keep failing, and of such conditions, the first `retry_size` get a write of their own.
pub fn plan<'a>(
    node: &'a NodeView,
    rules: &'a [Rule],
    agent: &'a AgentState,
    retry_size: usize,
    now: Moment,
) -> Plan<'a> {
    // After a reboot, the holds must be written before the new boot ID, and they need the rules.
    if agent.stands_by(node) || (!agent.rules_are_current && node.predates(&agent.boot)) {
        return Plan::default();
    }
    let mut planner = Planner {
        node,
        rules,
        agent,
        now,
        retry_size: retry_size.max(1),
        publication: Publication::of(node, rules, agent, now),
        groups: BTreeMap::new(),
        causes: BTreeMap::new(),
        plan: Plan::default(),
    };
    if agent.rules_are_current {
        planner.group();
        planner.keep_last_taint();
        planner.plan_slots();
        planner.plan_taints();
        planner.plan_sanctions();
    }
    planner.plan_conditions();
    planner.finish()
}

struct Planner<'a> {
    node: &'a NodeView,
    rules: &'a [Rule],
    agent: &'a AgentState,
    now: Moment,
    retry_size: usize,
    publication: Publication<'a>,
    groups: BTreeMap<Target, Group<'a>>,
    /// By rule UID, as in [`rules::annotations::Pending::cause`].
    causes: BTreeMap<&'a str, String>,
    plan: Plan<'a>,
}

/// The rules that share a taint.
#[derive(Default)]
struct Group<'a> {
    judgements: Vec<Judgement<'a>>,
    /// The ids of those that are confirmed to be gone.
    gone: Vec<&'a str>,
    /// Something else must be written first, so only what is urgent is done now.
    waits: bool,
}

fn adds_taint(judgement: &Judgement) -> bool {
    matches!(judgement.intent, Intent::Hold | Intent::NeedsSlot) && !judgement.tainted
}

fn rests_on_conditions(judgement: &Judgement) -> bool {
    matches!(judgement.intent, Intent::Release | Intent::Waiting(_))
}

/// The conditions that decided the judgement.
fn deciding<'a>(judgement: &Judgement<'a>) -> impl Iterator<Item = &'a str> {
    judgement.assessment.deciding().map(|finding| finding.requirement.condition.as_str())
}

impl<'a> Planner<'a> {
    fn is_paused(&self, target: &Target) -> bool {
        self.agent.backoffs.get(target).is_some_and(|backoff| self.now.uptime < backoff.until)
    }

    fn keeps_failing(&self, target: &Target) -> bool {
        self.agent.backoffs.get(target).is_some_and(|backoff| backoff.is_lasting)
    }

    /// A taint that is there already counts too if a reboot has made a test due. Only a hold that is on record before
    /// the new boot is shows that the node has been closed ever since.
    fn begins_hold(&self, judgement: &Judgement) -> bool {
        let held = self.node.annotations.ledger.held.get(&judgement.rule.uid);
        adds_taint(judgement)
            || (judgement.intent == Intent::Hold
                && self.node.predates(&self.agent.boot)
                && self.agent.awaits_a_test(&judgement.assessment)
                && judgement.rule.spec().is_some_and(|spec| spec.taint.effect.keeps_pods_off())
                && held.is_none_or(|held| held.closed_since.is_none()))
    }

    fn judgements(&self) -> impl Iterator<Item = (&Target, &Judgement<'a>)> {
        self.groups.iter().flat_map(|(target, group)| group.judgements.iter().map(move |j| (target, j)))
    }

    fn group(&mut self) {
        let Self { node, rules, agent, now, .. } = *self;
        let mut rules_by_uid: Vec<&Rule> = rules.iter().collect();
        rules_by_uid.sort_by_key(|rule| &rule.uid);
        for rule in rules_by_uid {
            let judgement = judge(rule, node, Some(agent), now);
            if let (Intent::Waiting(Wait::Budget), Some(fault)) =
                (judgement.intent, agent.slot_faults.get(&rule.uid))
            {
                self.causes.insert(&rule.uid, fault.clone());
            }
            // A release comes after the pass, so that a node never shows no taint and a failed condition.
            let waits = rests_on_conditions(&judgement)
                && deciding(&judgement).any(|name| self.publication.is_owed(name));
            let group = self.groups.entry(Target::of(rule, node)).or_default();
            group.waits |= waits;
            group.judgements.push(judgement);
        }
        for (id, name) in unknown_rules(node, rules) {
            match agent.gone.contains(id) {
                true => self.groups.entry(Target::of_owner(id, node)).or_default().gone.push(id),
                false => self.plan.unknown_rules.push((id, name)),
            }
        }
        if !self.is_recorded() {
            self.groups.values_mut().for_each(|group| group.waits = true);
        }
    }

    /// Whether the `agent` annotation has this agent and this boot, or is missing and cannot be written.
    fn is_recorded(&self) -> bool {
        let is_contested =
            self.agent.contested.get(AGENT_READY).is_some_and(|until| self.now.uptime < *until);
        match &self.node.annotations.agent {
            Some(record) => record.boot_id == self.agent.boot.id && record.mode == self.agent.mode,
            None => is_contested || self.keeps_failing(&Target::Condition(AGENT_READY.to_owned())),
        }
    }

    fn keep_last_taint(&mut self) {
        let may_hold = |(target, j): &(&Target, &Judgement)| {
            last_taint::may_hold(j, self.node, self.agent)
                && !(j.intent == Intent::NeedsSlot && self.keeps_failing(target))
        };
        let Some((_, undecided)) = self.judgements().find(may_hold) else { return };
        let (name, is_brief) = (&undecided.rule.name, undecided.intent == Intent::NeedsSlot);
        let cause = format!("it is the node's last readiness taint, and rule {name} awaits a first verdict");

        // A hold that has failed before cannot be counted on to take this one's place.
        let is_there = |target: &Target| matches!(target, Target::Taint(id) if self.node.has_taint(id));
        let counted = self.groups.keys().filter(|t| is_there(t) || !self.agent.backoffs.contains_key(t));
        let mut draft = Draft::new(self.node, self.rules, self.agent, self.now);
        counted.for_each(|target| self.add(&mut draft, target, false));
        if draft.finish().is_none_or(|write| write.taints.iter().any(keeps_pods_off)) {
            return;
        }
        let closing: Vec<_> = self.node.taints.iter().filter(|taint| keeps_pods_off(taint)).collect();
        let last = self.groups.iter_mut().find(|(target, group)| {
            matches!(target, Target::Taint(id) if closing.iter().any(|taint| id.is(taint)))
                && group.judgements.iter().all(|judgement| judgement.intent != Intent::Overridden)
        });
        let Some((_, group)) = last else { return };
        match group.judgements.iter_mut().find(|judgement| judgement.intent == Intent::Release && !is_brief) {
            // A rule that has completed bootstrap cannot own the taint, so it cannot be the one to keep it.
            Some(keeper) if !keeper.completed => {
                keeper.intent = Intent::Waiting(Wait::ReleaseAfter);
                self.causes.insert(&keeper.rule.uid, cause);
            }
            _ => group.waits = true,
        }
    }

    fn plan_slots(&mut self) {
        let (node, mut users, mut wanted) = (self.node, BTreeSet::new(), Vec::new());
        let mut counted = Vec::new();
        for (target, judgement) in self.judgements() {
            let (rule, is_due) = (judgement.rule, !self.is_paused(target));
            // Someone may have removed the annotation and left the taint.
            if (judgement.tainted && judgement.intent.wants_taint()) || (adds_taint(judgement) && is_due) {
                users.insert(rule.uid.as_str());
            }
            // Until the `agent` annotation names this agent, another on the same node may free the slot as unused.
            let Some(max_held) = rule.max_held().filter(|_| self.is_recorded()) else { continue };
            if judgement.intent == Intent::NeedsSlot && is_due {
                wanted.push((rule.uid.as_str(), max_held));
            }
            let held = node.annotations.ledger.held.get(&rule.uid);
            let stays =
                judgement.tainted && !matches!(judgement.intent, Intent::Release | Intent::Overridden);
            if stays && held.is_some_and(|held| held.service == Some(Service::Serving)) {
                counted.push(rule.uid.as_str());
            }
        }
        self.plan.counted_holds = counted;
        let held = node.annotations.ledger.held.iter().filter(|(_, held)| node.has_taint(&held.taint));
        users.extend(held.map(|(uid, _)| uid.as_str()));
        (self.plan.slot_users, self.plan.slots_wanted) = (Some((node.uid.as_str(), users)), wanted);
    }

    fn plan_sanctions(&mut self) {
        let (node, is_recorded) = (self.node, self.is_recorded());
        let mut users = Vec::new();
        for (target, group) in &self.groups {
            for judgement in &group.judgements {
                let rule = judgement.rule;
                let escalation = Sanction::escalation(judgement, node, self.agent, self.now);
                let both =
                    [(rule.escalation_slots(), escalation), (rule.quarantine_slots(), judgement.quarantine)];
                for (id, sanction) in both.into_iter().filter(|(_, sanction)| *sanction != Sanction::Off) {
                    if sanction.is_under_way() {
                        users.push(id);
                        self.plan.outstanding.insert(target.clone());
                    }
                    if sanction == Sanction::NeedsSlot && is_recorded && !self.is_paused(target) {
                        let limit = slots::limit(std::slice::from_ref(rule), id);
                        self.plan.slots_wanted.extend(limit.map(|limit| (id, limit)));
                    }
                    self.plan.sanctions.insert(id, sanction);
                }
            }
        }
        self.plan.slot_users.iter_mut().for_each(|(_, all)| all.extend(users.drain(..)));
        let ledger = &node.annotations.ledger;
        self.plan.escalated =
            ledger.held.keys().map(String::as_str).filter(|uid| ledger.stuck(uid).is_some()).collect();
        let quarantined = ledger.recent.iter().filter(|(_, recent)| recent.quarantined.is_some());
        self.plan.quarantined = quarantined.map(|(uid, _)| uid.as_str()).collect();
        let mut shown = node.conditions.iter().filter(|(_, shown)| shown.reason == HELD_TOO_LONG);
        self.plan.may_be_replaced =
            shown.any(|(name, _)| self.publication.is_owed(name)) || node.is_cordoned();
    }

    /// Adds what the rules of one taint want. With `in_order`, a group that waits adds only what is urgent.
    fn add(&self, draft: &mut Draft, target: &Target, in_order: bool) {
        let Some(group) = self.groups.get(target) else { return };
        let waits = in_order && group.waits;
        for judgement in group.judgements.iter().filter(|judgement| judgement.intent != Intent::NeedsSlot) {
            if !waits || self.begins_hold(judgement) || voids_bootstrap(judgement, self.node) {
                draft.follow_because(judgement, self.causes.get(judgement.rule.uid.as_str()));
            }
        }
        group.gone.iter().filter(|_| !waits).for_each(|id| draft.forget(id));
    }

    fn draft<'t>(&self, targets: impl IntoIterator<Item = &'t Target>, in_order: bool) -> Option<TaintWrite> {
        let mut draft = Draft::new(self.node, self.rules, self.agent, self.now);
        targets.into_iter().for_each(|target| self.add(&mut draft, target, in_order));
        draft.finish()
    }

    /// Those of `targets` for which there is something to write. One draft for all tells that: a draft copies
    /// the Node's taints and records, so one for each would take quadratic time.
    fn changed(&self, targets: &[&Target], in_order: bool) -> Vec<Target> {
        let Some(write) = self.draft(targets.iter().copied(), in_order) else { return Vec::new() };
        let decided = BTreeSet::from_iter(write.decisions.iter().map(|it| (&it.rule, &it.taint)));
        let ledger = &self.node.annotations.ledger;
        let differs = |id: &str| records_differ(ledger, &write.ledger, id);
        // A successor and its predecessor change each other's markers, so for those the draft does not tell whose it is.
        let predecessors = BTreeSet::from_iter(self.rules.iter().filter_map(Rule::predecessor));
        let markers_differ = ledger.completed != write.ledger.completed;
        let is_related =
            |rule: &Rule| rule.predecessor().is_some() || predecessors.contains(rule.name.as_str());
        let is_changed = |target: &Target| {
            let Some(Group { judgements, gone, .. }) = self.groups.get(target) else { return false };
            let mut rules = judgements.iter().map(|judgement| judgement.rule);
            if markers_differ && rules.clone().any(is_related) {
                return self.draft([target], in_order).is_some();
            }
            let is_decided = |name| matches!(target, Target::Taint(id) if decided.contains(&(name, id)));
            rules.any(|rule| differs(&rule.uid) || differs(&rule.name) || is_decided(&rule.name))
                || gone.iter().any(|id| differs(id))
        };
        targets.iter().copied().filter(|target| is_changed(target)).cloned().collect()
    }

    fn plan_taints(&mut self) {
        let mut outstanding = BTreeSet::from_iter(self.changed(&Vec::from_iter(self.groups.keys()), false));
        let due = Vec::from_iter(outstanding.iter().filter(|target| !self.is_paused(target)));
        let (well, failing) = self.split(self.changed(&due, true), |_| true);
        let write = |targets: &[Target]| {
            let change = Change::Taints(self.draft(targets, true)?);
            Some(NodeWrite { targets: targets.to_vec(), change })
        };
        let retry = failing.chunks(self.retry_size).find_map(write);
        let mut writes = Vec::from_iter(write(&well).into_iter().chain(retry));
        outstanding
            .extend(self.judgements().filter(|(_, j)| adds_taint(j)).map(|(target, _)| target.clone()));

        // The new boot is recorded even if a hold keeps failing, so remove that rule's bootstrap marker by itself.
        let voided: Vec<&Rule> = self
            .judgements()
            .filter(|(target, judgement)| voids_bootstrap(judgement, self.node) && self.keeps_failing(target))
            .map(|(_, judgement)| judgement.rule)
            .collect();
        if !voided.is_empty() {
            outstanding.insert(Target::Records);
            let mut draft = Draft::new(self.node, self.rules, self.agent, self.now);
            voided.into_iter().for_each(|rule| draft.void_bootstrap(rule));
            let change = draft.finish().filter(|_| !self.is_paused(&Target::Records)).map(Change::Taints);
            writes.extend(change.map(|change| NodeWrite { targets: vec![Target::Records], change }));
        }
        (self.plan.outstanding, self.plan.writes) = (outstanding, writes);
    }

    /// The targets that are going well, and those that keep failing, in the order in which to try them again.
    fn split(&self, targets: Vec<Target>, is_urgent: impl Fn(&Target) -> bool) -> (Vec<Target>, Vec<Target>) {
        let (mut failing, well): (Vec<Target>, Vec<Target>) =
            targets.into_iter().partition(|t| self.keeps_failing(t));
        failing.sort_by_cached_key(|target| {
            let due = self.agent.backoffs.get(target).map_or(Duration::ZERO, |backoff| backoff.until);
            if is_urgent(target) { due } else { due + HEAD_START }
        });
        (well, failing)
    }

    fn plan_conditions(&mut self) {
        if !self.publication.open.values().any(|is_due| *is_due) {
            return;
        }
        let target = |name: &str| Target::Condition(name.to_owned());
        let due = self.publication.open.iter().filter(|(_, is_due)| **is_due);
        self.plan.outstanding.extend(due.map(|(name, _)| target(name)));

        // A hold goes before the failure, so that a node never shows a failed condition and no taint.
        let holds =
            self.judgements().filter(|(target, j)| self.begins_hold(j) && !self.keeps_failing(target));
        // No slot is taken until this boot is on record, so a hold that needs one cannot go before that.
        let can_go_first = |j: &&Judgement| j.intent == Intent::Hold || !self.node.predates(&self.agent.boot);
        let holds: Vec<&Judgement> = holds.map(|(_, judgement)| judgement).filter(can_go_first).collect();
        let has_marker = self.judgements().any(|(_, judgement)| voids_bootstrap(judgement, self.node));
        if self.node.predates(&self.agent.boot) && (has_marker || !holds.is_empty()) {
            return;
        }
        let cause_a_hold = BTreeSet::from_iter(holds.into_iter().flat_map(deciding));
        let open = self
            .publication
            .open
            .keys()
            .filter(|name| !cause_a_hold.contains(*name))
            .map(|name| target(name));
        let releases = self.judgements().filter(|(_, j)| j.tainted && rests_on_conditions(j));
        let urgent =
            BTreeSet::from_iter(releases.flat_map(|(_, j)| deciding(j)).chain([AGENT_READY]).map(target));
        let (well, mut failing) =
            self.split(open.filter(|it| !self.is_paused(it)).collect(), |it| urgent.contains(it));
        failing.retain(|target| self.plan.outstanding.contains(target));
        failing.truncate(self.retry_size);
        for targets in [well, failing] {
            if targets.iter().any(|target| self.plan.outstanding.contains(target)) {
                let names = Vec::from_iter(targets.iter().filter_map(|target| match target {
                    Target::Condition(name) => Some(name.as_str()),
                    _ => None,
                }));
                let change = Change::Conditions(self.publication.write(&names));
                self.plan.writes.push(NodeWrite { targets, change });
            }
        }
    }

    fn finish(self) -> Plan<'a> {
        let judgements: Vec<Judgement> =
            self.groups.into_values().flat_map(|group| group.judgements).collect();
        let timers = judgements.iter().filter_map(|judgement| judgement.changes_in);
        let escalations = self.plan.sanctions.values();
        let escalations =
            escalations.filter_map(|it| if let Sanction::In(left) = it { Some(*left) } else { None });
        Plan {
            wake_in: timers.chain(escalations).chain(self.publication.due_in).min(),
            untainted: judgements
                .iter()
                .filter(|j| !j.tainted)
                .map(|j| (j.rule.uid.as_str(), j.intent))
                .collect(),
            judgements,
            ..self.plan
        }
    }
}
