//! Whether a node meets a rule's conditions.

use std::{fmt, time::Duration};

use super::agent_state::{AgentState, Moment};
use crate::{
    api::{
        condition::{Condition, Status},
        spec::{ConditionPolicy, Requirement, Spec},
    },
    duration::{Human, between},
    stored::{agent_record::Reports, node::NodeView},
    text::printable,
};

/// Ordered so that `allOf` is the least of its parts and `anyOf` the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Satisfaction {
    Unmet,
    /// Too early to say. It neither adds a taint nor removes one.
    Undecided,
    Met,
}

impl From<bool> for Satisfaction {
    fn from(met: bool) -> Self {
        if met { Self::Met } else { Self::Unmet }
    }
}

/// What a finding rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    Reported(Status),
    Missing,
    /// Its probe has no verdict yet.
    Awaited,
    /// Older than `maxAge`.
    Stale(Status),
    /// Last written before the node rebooted.
    LastBoot,
}

impl Evidence {
    /// Whether nobody has reported the condition.
    pub fn is_lacking(self) -> bool {
        matches!(self, Self::Missing | Self::Awaited)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding<'a> {
    pub requirement: &'a Requirement,
    pub evidence: Evidence,
    pub satisfaction: Satisfaction,
    /// The writer's own words, not yet made printable.
    pub message: &'a str,
    /// When time alone will change this finding.
    changes_in: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Assessment<'a> {
    pub satisfaction: Satisfaction,
    /// In the rule's order.
    pub findings: Vec<Finding<'a>>,
}

impl<'a> Assessment<'a> {
    /// The findings that decided the result.
    pub fn deciding(&self) -> impl Iterator<Item = &Finding<'a>> {
        self.findings.iter().filter(|finding| finding.satisfaction == self.satisfaction)
    }

    pub(crate) fn changes_in(&self) -> Option<Duration> {
        self.findings.iter().filter_map(|finding| finding.changes_in).min()
    }
}

pub(crate) fn assess<'a>(
    spec: &'a Spec,
    node: &'a NodeView,
    agent: Option<&'a AgentState>,
    now: Moment,
) -> Assessment<'a> {
    let find = |requirement: &'a Requirement| {
        probed(requirement, node, agent).unwrap_or_else(|| {
            match node.conditions.get(&requirement.condition) {
                None => {
                    Finding::new(requirement, Evidence::Missing, requirement.is_met_when_missing().into())
                }
                Some(condition)
                    if spec.recheck_on_reboot
                        && is_from_last_boot(&requirement.condition, condition, node, agent) =>
                {
                    Finding::new(requirement, Evidence::LastBoot, Satisfaction::Unmet)
                }
                Some(condition) => published(requirement, condition, agent, now),
            }
        })
    };
    let findings: Vec<Finding> = spec.conditions.iter().map(find).collect();
    let parts = findings.iter().map(|finding| finding.satisfaction);
    let satisfaction = match spec.condition_policy.unwrap_or_default() {
        ConditionPolicy::AllOf => parts.min(),
        ConditionPolicy::AnyOf => parts.max(),
    };
    Assessment { satisfaction: satisfaction.unwrap_or(Satisfaction::Undecided), findings }
}

/// Whether the node has rebooted since `condition` was last reported.
pub fn is_from_last_boot(
    name: &str,
    condition: &Condition,
    node: &NodeView,
    agent: Option<&AgentState>,
) -> bool {
    let is_among = |left: &Reports| left.get(name) == Some(&condition.revision());
    match (agent, &node.annotations.agent) {
        (Some(agent), _) if node.predates(&agent.boot) => agent.last_boot.as_ref().is_none_or(is_among),
        (_, Some(record)) if record.rebooted => record.last_boot.as_ref().is_some_and(is_among),
        _ => false,
    }
}

/// The finding for a condition that the agent writes itself. The verdict counts before it is published, so the
/// taint can go on before the failure shows. The plan delays a release until the pass shows.
fn probed<'a>(
    requirement: &'a Requirement,
    node: &NodeView,
    agent: Option<&'a AgentState>,
) -> Option<Finding<'a>> {
    let name = &requirement.condition;
    let awaited = Finding::new(requirement, Evidence::Awaited, Satisfaction::Undecided);
    let Some(agent) = agent else {
        return (node.is_probed(name) && !node.conditions.contains_key(name)).then_some(awaited);
    };
    let about_to_be_deleted = |evidence| {
        let satisfaction =
            if requirement.is_met_when_missing() { Satisfaction::Undecided } else { Satisfaction::Unmet };
        Finding::new(requirement, evidence, satisfaction)
    };
    match agent.verdicts.get(name) {
        Some(Some(verdict)) => Some(Finding::reported(requirement, verdict.status, &verdict.message)),
        Some(None) if node.predates(&agent.boot) => Some(about_to_be_deleted(Evidence::LastBoot)),
        Some(None) => Some(awaited),
        None => agent.is_to_delete(node, name).then(|| about_to_be_deleted(Evidence::Missing)),
    }
}

fn published<'a>(
    requirement: &'a Requirement,
    condition: &'a Condition,
    agent: Option<&AgentState>,
    now: Moment,
) -> Finding<'a> {
    let reported = Finding::reported(requirement, condition.status, &condition.message);
    let Some(max_age) = requirement.max_age else { return reported };
    let sighting = agent.and_then(|agent| agent.sightings.get(&requirement.condition));
    let unchanged_for = sighting.map(|sighting| now.uptime.saturating_sub(sighting.at));
    let by_its_clock = match sighting {
        Some(sighting) if sighting.saw_it_happen => Duration::ZERO,
        // A heartbeat dated in the future would look fresh long after its writer had died.
        Some(_) if reported.satisfaction == Satisfaction::Met && now.is_long_before(condition) => max_age,
        _ => condition.last_written().map_or(max_age, |written| between(written, now.wall)),
    };
    let age = by_its_clock.max(unchanged_for.unwrap_or_default());
    if age < max_age {
        return Finding { changes_in: Some(max_age - age), ..reported };
    }
    // Clocks may differ, and while the API server was away the writer could not write. So a hold takes a full
    // `maxAge` in which the agent saw no heartbeat.
    let connected = agent.map_or(max_age, |agent| {
        agent.connected_since.map_or(Duration::ZERO, |since| now.uptime.saturating_sub(since))
    });
    let silent = connected.min(unchanged_for.unwrap_or(max_age));
    let (satisfaction, changes_in) = if silent < max_age {
        (Satisfaction::Undecided, Some(max_age - silent))
    } else {
        (Satisfaction::Unmet, None)
    };
    Finding { evidence: Evidence::Stale(condition.status), satisfaction, changes_in, ..reported }
}

impl<'a> Finding<'a> {
    fn new(requirement: &'a Requirement, evidence: Evidence, satisfaction: Satisfaction) -> Self {
        Self { requirement, evidence, satisfaction, message: "", changes_in: None }
    }

    fn reported(requirement: &'a Requirement, status: Status, message: &'a str) -> Self {
        let satisfaction = (status == requirement.required_status).into();
        Self { message, ..Self::new(requirement, Evidence::Reported(status), satisfaction) }
    }
}

impl fmt::Display for Finding<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", printable(&self.requirement.condition, 316))?;
        match (self.evidence, self.requirement.default_status) {
            (Evidence::Reported(status), _)
                if self.satisfaction == Satisfaction::Met || self.message.is_empty() =>
            {
                write!(f, "is {status}")
            }
            (Evidence::Reported(status), _) => write!(f, "is {status} ({})", printable(self.message, 200)),
            (Evidence::Missing, Some(default)) => write!(f, "is missing and counts as {default}"),
            (Evidence::Missing, None) => write!(f, "is missing"),
            (Evidence::Awaited, _) => write!(f, "awaits its probe's first verdict"),
            (Evidence::Stale(_), _) => {
                write!(
                    f,
                    "has had no heartbeat for over {}",
                    Human(self.requirement.max_age.unwrap_or_default())
                )
            }
            (Evidence::LastBoot, _) => write!(f, "has not been reported since the reboot"),
        }
    }
}

/// The deciding findings, as a clause: `example.com/GPUReady is True`.
impl fmt::Display for Assessment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 4;
        let shown: Vec<String> = self.deciding().take(SHOWN).map(ToString::to_string).collect();
        f.write_str(&shown.join(", "))?;
        match self.deciding().skip(SHOWN).count() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
