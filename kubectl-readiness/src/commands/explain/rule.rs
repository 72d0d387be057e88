//! One rule on the node, and its conditions.

use jiff::Timestamp;
use rules::{
    ConditionPolicy, Evidence, Finding, NodeStatus, NodeView, Satisfaction, Service, Status,
    annotations::Held, duration::whole_seconds,
};
use serde::Serialize;

use crate::{
    describe::{self, OverrideView},
    output::{BAD, DOUBTFUL, GOOD, HEADING, Page, age, clean, or_dash, paint},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleView {
    pub name: String,
    #[serde(rename = "position")]
    pub hold_state: &'static str,
    since: Option<Timestamp>,
    why: String,
    /// What a working agent would have done already.
    overdue: Option<&'static str>,
    state: &'static str,
    mode: Option<&'static str>,
    condition_policy: ConditionPolicy,
    taint: Option<String>,
    conditions: Vec<ConditionView>,
    /// The override on all of the rule's nodes.
    r#override: Option<OverrideView>,
    /// Whether the hold counts against the rule's budget, if that has one.
    budget: Option<&'static str>,
    escalation: Option<String>,
    quarantined_since: Option<Timestamp>,
    /// The command that ends the quarantine.
    #[serde(skip)]
    acknowledge: String,
    /// How many holds there have been lately, if that is three or more within an hour.
    flapping: Option<u32>,
    flapping_since: Option<Timestamp>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ConditionView {
    r#type: String,
    status: String,
    required_status: Status,
    met: bool,
    since: Option<Timestamp>,
    /// The agent writes it, rather than some other reporter.
    probed: bool,
    reason: String,
    message: String,
    /// If it is missing: a condition that the node does have, with nearly this name.
    near_match: Option<String>,
}

impl RuleView {
    pub fn of(node: &NodeView, status: &NodeStatus, now: Timestamp) -> Self {
        let judgement = &status.judgement;
        let rule = judgement.rule;
        let flaps = describe::flaps(node, rule, now);
        Self {
            name: clean(&rule.name),
            hold_state: status.hold_state.as_str(),
            since: status.since,
            why: clean(judgement.explain(&node.annotations.ledger)),
            overdue: describe::overdue(status),
            state: describe::state(rule, now),
            mode: describe::mode(rule),
            condition_policy: rule.spec().and_then(|spec| spec.condition_policy).unwrap_or_default(),
            taint: describe::taint_of(rule),
            conditions: judgement
                .assessment
                .findings
                .iter()
                .map(|found| ConditionView::of(node, found, &judgement.assessment.findings))
                .collect(),
            r#override: OverrideView::of_rule(rule, now),
            budget: rule.max_held().and_then(|_| budget(node.annotations.ledger.held.get(&rule.uid)?)),
            escalation: describe::escalation(node, status, now),
            quarantined_since: node.quarantined_since(rule).map(whole_seconds),
            acknowledge: clean(format!(
                "kubectl readiness acknowledge {} --rule {} --reason ...",
                node.name, rule.name
            )),
            flapping: flaps.map(|(holds, _)| holds),
            flapping_since: flaps.map(|(_, since)| since),
        }
    }

    pub fn write(&self, page: &mut Page) {
        let style = match self.hold_state {
            "held" => BAD,
            "deferred" => DOUBTFUL,
            _ => GOOD,
        };
        let since =
            self.since.map(|since| format!(" for {} (since {since})", age(since))).unwrap_or_default();
        let title = paint(HEADING, format!("Rule {}:", self.name));
        page.paragraph(format!("{title} {}{since}", paint(style, self.hold_state)));
        page.line(format!("  Why:    {}", self.why));
        if let Some(order) = &self.r#override {
            page.line(format!("          on all nodes: {}", order.sentence()));
        }
        if let Some(overdue) = self.overdue {
            page.line(format!("          {}", paint(DOUBTFUL, format!("{overdue}, but no agent has acted"))));
        }
        if let (Some(taint), Some(mode)) = (&self.taint, self.mode) {
            let any_of = self.condition_policy == ConditionPolicy::AnyOf;
            page.line(format!(
                "  Taint:  {taint} ({mode}{})",
                if any_of { "; one condition is enough" } else { "" }
            ));
        }
        if let Some(budget) = self.budget {
            page.line(format!("  Budget: {budget}"));
        }
        if let Some(escalation) = &self.escalation {
            page.line(format!("  Stuck:  {escalation}"));
        }
        if let Some(since) = self.quarantined_since {
            page.line(format!(
                "  Note:   quarantined since {since}. Once it is mended: {}",
                self.acknowledge
            ));
        }
        if let Some((holds, since)) = self.flapping.zip(self.flapping_since) {
            let advice = format!(
                "it is flapping: {holds} holds in the last {}. releaseAfter can steady it",
                age(since)
            );
            page.line(format!("  Note:   {}", paint(DOUBTFUL, advice)));
        }
        if !self.conditions.is_empty() {
            let wide = page.wide;
            let mut header = vec!["CONDITION", "STATUS", "WANTED", "FOR"];
            header.extend(["WRITER", "REASON"].into_iter().filter(|_| wide));
            header.push("MESSAGE");
            page.table("  ", &header, self.conditions.iter().map(|condition| condition.row(wide)));
        }
        for ConditionView { r#type: wanted, near_match, .. } in &self.conditions {
            if let Some(near) = near_match {
                let hint = format!("The node has no {wanted}, but it has {near}. Did you mean that?");
                page.line(format!("  {}", paint(DOUBTFUL, hint)));
            }
        }
    }
}

fn budget(held: &Held) -> Option<&'static str> {
    Some(match held.service? {
        Service::Serving => "this hold counts against maxHeld",
        Service::Starting => "this node has never been open, so holding it takes nothing out of service",
        Service::Rebooted | Service::Cordoned if held.cordoned => {
            "this hold counts once the node is uncordoned"
        }
        Service::Rebooted | Service::Cordoned => "this hold began at a reboot, and does not count",
    })
}

impl ConditionView {
    fn of(node: &NodeView, finding: &Finding, all: &[Finding]) -> Self {
        let name = &finding.requirement.condition;
        let shown = node.conditions.get(name).cloned().unwrap_or_default();
        Self {
            r#type: clean(name),
            status: match finding.evidence {
                Evidence::Reported(status) => status.to_string(),
                Evidence::Missing => "missing".into(),
                Evidence::Awaited => "awaited".into(),
                Evidence::Stale(status) => format!("{status} (stale)"),
                Evidence::LastBoot => format!("{} (last boot)", shown.status),
            },
            required_status: finding.requirement.required_status,
            met: finding.satisfaction == Satisfaction::Met,
            since: shown.transition,
            probed: node.is_probed(name),
            reason: clean(shown.reason),
            message: clean(shown.message),
            near_match: near_match(name, node, all)
                .filter(|_| finding.evidence == Evidence::Missing)
                .map(clean),
        }
    }

    fn row(&self, wide: bool) -> Vec<String> {
        let mut row = vec![self.r#type.clone(), self.status.clone(), self.required_status.to_string()];
        row.push(or_dash(self.since.map(age)));
        if wide {
            row.extend([if self.probed { "agent" } else { "other" }.into(), self.reason.clone()]);
        }
        row.push(self.message.clone());
        row
    }
}

/// The node's condition that `wanted` may be a slip for: in case, in its domain, or by a letter or two.
fn near_match<'a>(wanted: &str, node: &'a NodeView, taken: &[Finding]) -> Option<&'a String> {
    let short = |name: &str| name.rsplit('/').next().unwrap_or_default().to_lowercase();
    let distance = |name: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &wanted.to_lowercase());
    let is_near =
        |name: &&String| short(name) == short(wanted) || distance(name) <= (short(wanted).len() / 4).min(2);
    let free =
        node.conditions.keys().filter(|name| taken.iter().all(|it| it.requirement.condition != **name));
    // Kubelet's `Ready` is the short name of too many.
    free.filter(is_near)
        .filter(|name| *name != "Ready" || distance(name) == 0)
        .min_by_key(|name| distance(name))
}
