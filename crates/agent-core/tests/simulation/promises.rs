//! What a rule asks of a node, stated a second time without the code that is meant to do it, and from the
//! truth where the agent has only clocks.

use std::time::Duration;

use rules::{ConditionPolicy, EnforcementMode, NodeView, Requirement, Rule, Spec, Status, Target};

use crate::{
    nodes::Stored,
    safety::Knowledge,
    scenario::{self, Kind, PROBED},
    successors,
};

/// How much older a report can be than it looks, for lagging watches and slow requests.
const LAG: Duration = Duration::from_secs(6);

/// One rule on one revision of a Node.
pub struct Case<'a> {
    pub rule: &'a Rule,
    pub spec: &'a Spec,
    pub sight: &'a Sight<'a>,
}

/// A Node, as an agent with this knowledge must judge it.
pub struct Sight<'a> {
    pub node: &'a NodeView,
    pub truth: &'a Stored,
    pub agent: &'a Knowledge,
    /// With a clock that has been set, not even its own machine's times can be compared.
    pub clock_was_set: bool,
}

impl<'a> Sight<'a> {
    pub fn has_just_rebooted(&self) -> bool {
        self.node
            .annotations
            .agent
            .as_ref()
            .is_some_and(|record| record.boot_id != self.agent.boot.to_string())
    }

    fn follows_a_reboot(&self) -> bool {
        self.has_just_rebooted() || self.node.annotations.agent.as_ref().is_some_and(|record| record.rebooted)
    }

    pub fn is_overridden(&self, rule: &Rule) -> bool {
        let names = |name: &String| *name == rule.name || name == "*";
        self.truth.overrides.iter().any(|(name, until)| names(name) && self.agent.wall < *until)
            || self.is_overridden_everywhere(rule)
    }

    fn is_overridden_everywhere(&self, rule: &Rule) -> bool {
        matches!(&rule.stored_override, Some(Ok(order)) if self.agent.wall < order.until)
    }

    /// The rules that select the node, and whose override on all nodes takes the taint `kind` off it.
    pub fn openers(&'a self, kind: Kind) -> impl Iterator<Item = Case<'a>> {
        self.selecting(kind).filter(|case| self.is_overridden_everywhere(case.rule))
    }

    /// The rules that have a say on the taint `kind`.
    pub fn cases(&'a self, kind: Kind) -> impl Iterator<Item = Case<'a>> {
        self.selecting(kind).filter(|case| !self.is_overridden(case.rule))
    }

    fn selecting(&'a self, kind: Kind) -> impl Iterator<Item = Case<'a>> {
        let cases =
            self.agent.rules.iter().map(|rule| Case { rule, spec: rule.spec().unwrap(), sight: self });
        cases.filter(move |Case { rule, spec, .. }| {
            let selects = spec.node_selector.match_labels["pool"] == self.node.labels["pool"];
            kind.is_of(spec) && selects && !rule.terminating
        })
    }

    /// Whether the agent has written this status, and another writer keeps replacing it.
    fn was_overwritten(&self, name: &str, status: Status) -> bool {
        PROBED.iter().zip(self.agent.told.published).any(|it| it == (&name, Some(status)))
            && self.agent.told.is_fighting(&Target::Condition(name.into()), self.agent.at)
    }

    /// Whether the requirement may count as met, and whether it may count as unmet. Both, if that depends on
    /// what the agent cannot know exactly; neither, if it must be left undecided.
    fn allows(&self, wanted: &Requirement, recheck: bool) -> (bool, bool) {
        let name = wanted.condition.as_str();
        let is_met = |status| status == wanted.required_status;
        let by_default = is_met(wanted.default_status.unwrap_or(Status::Unknown));
        let (shown, reported) = (self.node.conditions.get(name), self.truth.reported.get(name));
        match (self.agent.told.verdicts.get(name), shown, reported) {
            (Some(Some((status, _))), ..) => {
                let is_published =
                    shown.is_some_and(|shown| shown.status == *status) || self.was_overwritten(name, *status);
                (is_met(*status) && is_published, !is_met(*status))
            }
            (Some(None), ..) => (false, self.has_just_rebooted() && !by_default),
            (None, None, _) => (by_default, !by_default),
            // What a probe that is gone has left.
            (None, Some(shown), None) => (is_met(shown.status), true),
            (None, Some(shown), Some((boot, at))) => {
                let age = self.agent.at.saturating_sub(*at);
                let may_be_stale = wanted.max_age.is_some_and(|limit| age + Duration::from_secs(1) >= limit);
                let is_stale =
                    wanted.max_age.is_some_and(|limit| age > limit + LAG + self.agent.told.frozen_for);
                let rechecks = recheck && self.follows_a_reboot();
                let is_void = rechecks && *boot != self.agent.boot && !self.clock_was_set;
                let may_be_void = rechecks && *at <= self.agent.reports_count_from;
                (
                    is_met(shown.status) && !is_stale && !is_void,
                    !is_met(shown.status) || may_be_stale || may_be_void,
                )
            }
        }
    }
}

impl Case<'_> {
    pub fn is_frozen(&self) -> bool {
        self.spec.dry_run || self.spec.suspend || self.spec.taint.value.is_some()
    }

    pub fn is_unlimited(&self) -> bool {
        scenario::budget(self.rule).is_none()
    }

    pub fn owns(&self) -> bool {
        self.sight.node.annotations.ledger.held.contains_key(&self.rule.uid)
    }

    pub fn is_bootstrap(&self) -> bool {
        self.spec.enforcement_mode == EnforcementMode::BootstrapOnly
    }

    pub fn is_complete(&self) -> bool {
        self.is_bootstrap()
            && successors::has_bootstrap(self.rule, self.sight.node, self.sight.agent)
            && !(self.spec.recheck_on_reboot && self.sight.has_just_rebooted())
    }

    /// It is enforced, and has not completed bootstrap.
    pub fn is_live(&self) -> bool {
        !self.is_frozen() && !self.is_complete()
    }

    fn allowed(&self) -> impl Iterator<Item = (bool, bool)> {
        self.spec.conditions.iter().map(|wanted| self.sight.allows(wanted, self.spec.recheck_on_reboot))
    }

    fn is_any_of(&self) -> bool {
        self.spec.condition_policy == Some(ConditionPolicy::AnyOf)
    }

    pub fn may_be_met(&self) -> bool {
        if self.is_any_of() { self.allowed().any(|(met, _)| met) } else { self.allowed().all(|(met, _)| met) }
    }

    pub fn may_be_unmet(&self) -> bool {
        if self.is_any_of() {
            self.allowed().all(|(_, unmet)| unmet)
        } else {
            self.allowed().any(|(_, unmet)| unmet)
        }
    }

    pub fn keeps_the_taint(&self) -> bool {
        if self.is_frozen() { self.owns() } else { !self.is_complete() && !self.may_be_met() }
    }

    pub fn names(&self, condition: &str) -> bool {
        self.spec.conditions.iter().any(|wanted| wanted.condition == condition)
    }

    /// For a rule on one probe: for how long the agent has watched that probe pass, or not pass.
    pub fn watched_for(&self) -> Option<Duration> {
        let [wanted] = self.spec.conditions.as_slice() else { return None };
        let told = &self.sight.agent.told;
        told.verdicts
            .get(wanted.condition.as_str())?
            .map(|(_, changes)| told.watched_for - changes[wanted.required_status as usize])
    }

    pub fn awaits_a_first_verdict(&self) -> bool {
        let awaits = |wanted: &Requirement| {
            self.sight.agent.told.verdicts.get(wanted.condition.as_str()) == Some(&None)
                && !self.sight.node.conditions.contains_key(&wanted.condition)
        };
        let passes = |wanted: &Requirement| {
            let verdict = self.sight.agent.told.verdicts.get(wanted.condition.as_str()).copied().flatten();
            verdict.is_some_and(|(status, _)| status == wanted.required_status)
        };
        self.is_live()
            && !(self.is_any_of() && self.spec.conditions.iter().any(passes))
            && self.spec.conditions.iter().any(awaits)
            && !self.may_be_met()
            && !self.may_be_unmet()
    }
}
