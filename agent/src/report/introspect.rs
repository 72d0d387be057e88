//! The agent's account of itself: `/readyz`, `/metrics`, `/status` and systemd's status line.

use agent_core::{
    Core, Role,
    probes::{Problems, Update},
};
use daemon::{
    metrics::{RuleReading, Scrape, labels},
    server::{Answer, Route},
};
use jiff::Timestamp;
use rules::{
    AGENT_READY, HoldState, Moment, NodeView, Rule, Tally, judge, node_status, text::printable,
    unclaimed_taints,
};

use super::{Reporter, lean};
use crate::status::{ProbeReport, Report, RuleReport, summary};

pub struct Introspection<'a> {
    pub core: &'a Core,
    pub reporter: &'a Reporter,
    pub credentials_problem: Option<String>,
    pub now: Moment,
}

impl Introspection<'_> {
    pub fn answer(&self, route: Route) -> Answer {
        match route {
            Route::Health => Answer::Ok,
            Route::Ready => match self.problems() {
                problems if problems.is_empty() => Answer::Ok,
                problems => Answer::NotReady(problems.join("\n")),
            },
            Route::Metrics => {
                let all = self.scrape().render(&self.reporter.registry);
                Answer::Metrics(if self.reporter.serves_all_metrics { all } else { lean::page(&all) })
            }
            Route::Status => Answer::Json(serde_json::to_string(&self.report()).unwrap_or_default()),
        }
    }

    /// What keeps the agent from being ready. A probe's verdict counts only just after the probe has been changed.
    fn problems(&self) -> Vec<String> {
        let mut problems = Vec::from_iter(self.credentials_problem.clone());
        problems.extend(self.reporter.failures.problems());
        if self.core.has_no_node() {
            problems.push(format!("waiting for the Node {} to be registered", self.core.config().node_name));
        }
        if problems.is_empty() && !self.core.has_decided() {
            problems.push("reading the Node and the rules".to_owned());
        }
        let invalid = |error| printable(&format!("the probe files are invalid: {error}"), 1024);
        problems.extend(self.core.probes().config_error().map(invalid));
        if let Some(Update { awaited, regressed }) = self.core.update() {
            let lists = [("no longer pass", regressed), ("have no verdict yet", awaited)];
            let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
            problems.extend(lists.map(|(what, names)| {
                printable(&format!("updated probes {what}: {}", names.join(", ")), 1024)
            }));
        }
        problems
    }

    pub fn headline(&self) -> String {
        let (mut problems, core) = (self.problems(), self.core);
        if problems.is_empty() {
            // The loop asks on each turn, so this does without the reasons that the full report has.
            let holds = |rule: &&Rule| core.node().is_some_and(|node| is_held(rule, node, self.now.wall));
            let holders =
                core.rules().unwrap_or_default().iter().filter(holds).map(|rule| rule.name.as_str());
            problems.push(summary(
                &core.config().node_name,
                core.role(),
                core.config().mode,
                &Vec::from_iter(holders),
            ));
            problems.extend(core.shortfall().map(|it| format!("it {}", it.why)));
        }
        let line = problems.join("; ");
        printable(&line, 1024)
    }

    fn report(&self) -> Report {
        let Self { core, now, .. } = *self;
        let probes = core
            .state()
            .verdicts
            .clone()
            .into_iter()
            .filter(|(name, _)| name != AGENT_READY && core.state().probes(name));
        let mut report = Report {
            node: core.config().node_name.clone(),
            mode: core.config().mode,
            role: core.role(),
            problems: self.problems(),
            probes: probes.map(|(condition, verdict)| ProbeReport { condition, verdict }).collect(),
            rules: Vec::new(),
            unclaimed_taints: Vec::new(),
        };
        let (Some(node), Some(rules)) = (core.node(), core.rules()) else { return report };
        // An agent that stands by has other probes than the one that decides.
        let state = (core.role() != Role::StandingBy).then_some(core.state());
        let explain = |rule| {
            let status = node_status(rule, node, now.wall)?;
            let (judgement, ledger) = (judge(rule, node, state, now), &node.annotations.ledger);
            // Only the Node's record shows a wait that the rule alone does not explain.
            let judgement = if ledger.cause(&rule.uid).is_some() { status.judgement } else { judgement };
            Some(RuleReport {
                name: rule.name.clone(),
                taint: rule.spec().map(|spec| printable(&spec.taint.id().to_string(), 300)),
                held: status.hold_state == HoldState::Held,
                since: status.since,
                because: judgement.explain(ledger),
            })
        };
        report.rules = rules.iter().filter_map(explain).collect();
        report.unclaimed_taints =
            unclaimed_taints(node, rules).map(|taint| format!("{}:{}", taint.key, taint.effect)).collect();
        report
    }

    fn scrape(&self) -> Scrape {
        // Only one agent on a node counts it, so that a sum over agents is the fleet.
        let node = self.core.node().filter(|_| self.core.role() == Role::Enforcing);
        let read = |rule| {
            let mut tally = Tally::default();
            tally.count_on(node?, &node_status(rule, node?, self.now.wall)?);
            Some(RuleReading { rule, tally, evaluated: self.reporter.evaluated_at })
        };
        let rules = self.core.rules().unwrap_or_default().iter().filter(|rule| !rule.terminating);
        let mut scrape = Scrape::of(rules.clone(), &rules.filter_map(read).collect::<Vec<_>>());
        let is_unclaimed = |node| Some(unclaimed_taints(node, self.core.rules()?).next().is_some());
        scrape.unclaimed(node.and_then(is_unclaimed).map_or(0, usize::from));
        scrape.single("agent_ready", "Whether /readyz passes", Some(self.problems().is_empty().into()));
        scrape.single(
            "agent_enforcing",
            "Whether this agent is the one that writes its Node",
            Some(node.is_some().into()),
        );
        let expiry = self.core.state().certificate_expiry.map(Timestamp::as_second);
        scrape.single(
            "certificate_expiry_timestamp_seconds",
            "When the agent's client certificate expires",
            expiry,
        );
        let Problems { counts, failing: standing, lost_lines } = self.core.probes().problems();
        let lost_lines = lost_lines.iter().map(|(probe, lines)| (labels([("condition", probe)]), *lines));
        scrape.counter(
            "probe_lines_lost",
            "Lines of a log that a probe did not get to see whole",
            lost_lines,
        );
        let is_counted = self.core.role() != Role::StandingBy;
        let counts = counts.iter().map(|(reason, count)| (labels([("reason", reason)]), count.cast_signed()));
        scrape.unprefixed(
            "problem_counter",
            "How often a problem has occurred",
            counts.filter(|_| is_counted),
        );
        let standing = standing.iter().filter(|_| is_counted);
        let standing =
            standing.map(|(name, reason, on)| (labels([("type", name), ("reason", reason)]), i64::from(*on)));
        scrape.unprefixed("problem_gauge", "Whether a condition is failing for a reason", standing);
        scrape
    }
}

fn is_held(rule: &Rule, node: &NodeView, now: Timestamp) -> bool {
    !node.taints.is_empty() && node_status(rule, node, now).is_some_and(|it| it.hold_state == HoldState::Held)
}
