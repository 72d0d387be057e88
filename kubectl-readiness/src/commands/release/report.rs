//! What a release has done to each node.

use std::collections::BTreeSet;

use api_client::Failure;
use jiff::Timestamp;
use rules::overrides::{EVERY_RULE, Override};
use serde::Serialize;

use super::{has_override, next_in_line::NextInLine};
use crate::{
    agents::Agents,
    args::DryRun,
    describe,
    node_writes::Written,
    output::{BAD, DOUBTFUL, Page, Report, clean, paint},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Releases {
    pub dry_run: bool,
    /// The override that was given; none for `--undo`.
    #[serde(skip)]
    pub order: Option<Override>,
    pub nodes: Vec<NodeResult>,
    pub next_in_line: Vec<NextInLine>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeResult {
    node: String,
    /// The rules that are overridden from here on, and until when.
    rules: BTreeSet<String>,
    until: Option<Timestamp>,
    had_override: bool,
    #[serde(skip)]
    is_changed: bool,
    /// The end of an override of every rule.
    #[serde(skip)]
    all_until: Option<Timestamp>,
    removed_taints: Vec<String>,
    /// Readiness taints that are not the overridden rules' to remove.
    pub remaining_taints: Vec<String>,
    /// What is wrong with the agent, which alone puts the taints back.
    agent_trouble: Option<String>,
    pub error: Option<String>,
}

impl NodeResult {
    pub fn of(name: &str, written: Result<Written, Failure>, agents: &Agents, now: Timestamp) -> Self {
        let node = clean(name);
        let Written { before, after } = match written {
            Ok(written) => written,
            Err(failure) => return Self { node, error: Some(clean(failure)), ..Self::default() },
        };
        let order = after.annotations.overrides(now).summary();
        let removed = before.taints.iter().filter(|taint| !after.taints.contains(taint));
        Self {
            node,
            rules: order.iter().flat_map(|order| &order.rules).map(clean).collect(),
            until: order.map(|order| order.until),
            had_override: has_override(&before),
            all_until: after.annotations.overrides(now).covering(EVERY_RULE, now).map(|it| it.order.until),
            is_changed: before.annotations != after.annotations,
            removed_taints: removed.map(describe::spell).collect(),
            remaining_taints: after.readiness_taints().map(describe::spell).collect(),
            agent_trouble: agents.health(&after, now).trouble(),
            error: None,
        }
    }

    fn write(&self, page: &mut Page, order: Option<&Override>, suffix: &str) {
        let node = &self.node;
        match (&self.error, order) {
            (Some(error), _) => return page.line(format!("node/{node} {}: {error}", paint(BAD, "failed"))),
            (None, None) if !self.had_override => return page.line(format!("node/{node} has no override")),
            (None, None) if !self.is_changed => {
                return page.line(format!("node/{node} has no such override"));
            }
            (None, None) => {
                page.line(format!("node/{node} override ended{suffix}"));
                if !self.rules.is_empty() {
                    page.line(format!("  still released from {}", describe::overridden(&self.rules)));
                }
            }
            (None, Some(Override { rules, until, .. })) => {
                let rules = describe::overridden(rules);
                page.line(format!("node/{node} released from {rules} until {until}{suffix}"));
                if let Some(later) = self.all_until.filter(|all| all > until) {
                    page.line(format!(
                        "  but an earlier override of every rule lasts until {later}; see --undo"
                    ));
                }
                self.removed_taints.iter().for_each(|taint| page.line(format!("  removed {taint}")));
                for taint in &self.remaining_taints {
                    let advice = format!("still has {taint}; see `kubectl readiness explain {node}`");
                    page.line(format!("  {}", paint(DOUBTFUL, advice)));
                }
            }
        }
        if let Some(trouble) = &self.agent_trouble {
            page.line(format!("  {trouble}, and only an agent puts taints back"));
        }
    }
}

impl Report for Releases {
    fn write(&self, page: &mut Page) {
        for node in &self.nodes {
            node.write(page, self.order.as_ref(), DryRun { on: self.dry_run }.suffix());
        }
    }
}
