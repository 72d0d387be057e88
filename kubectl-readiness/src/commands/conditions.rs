//! `conditions`: what the probes say across the fleet, whether or not a rule asks.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use rules::{AgentHealth, HELD_TOO_LONG, NodeView, SKIPPED, Status};
use serde::Serialize;

use super::Answer;
use crate::{
    args::not_blank,
    cluster::Cluster,
    describe,
    output::{Output, Page, Report, clean, or_dash},
};

/// How many reasons a row has, unless the output is wide.
const COMMONEST: usize = 3;

/// Count the nodes that pass and fail each probed condition, by the revision of their probes
#[derive(Args)]
pub struct Conditions {
    /// Only nodes with these labels
    #[arg(long, short = 'l', value_parser = not_blank)]
    selector: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Fleet {
    conditions: Vec<ConditionView>,
}

#[derive(Serialize)]
struct ConditionView {
    condition: String,
    #[serde(flatten)]
    total: Counts,
    /// The one on most nodes first.
    revisions: Vec<RevisionView>,
}

#[derive(Serialize)]
struct RevisionView {
    /// `None` on nodes that have no agent.
    revision: Option<String>,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Default, Serialize)]
struct Counts {
    pass: usize,
    fail: usize,
    unknown: usize,
    missing: usize,
    /// Its test has not run there, and counts as met.
    skipped: usize,
    /// Of those that fail or cannot tell, the commonest first.
    reasons: Vec<Reason>,
}

#[derive(Serialize)]
struct Reason {
    reason: String,
    nodes: usize,
}

impl Conditions {
    pub async fn run(self, cluster: &Cluster) -> Result<Answer> {
        let nodes = cluster.nodes(self.selector.as_deref()).await?;
        self.output.show(&Fleet::of(&nodes, Timestamp::now()))?;
        Ok(Answer::Yes)
    }
}

impl Fleet {
    fn of(nodes: &[NodeView], now: Timestamp) -> Self {
        let mut by_revision = BTreeMap::<Option<u32>, Vec<&NodeView>>::new();
        let mut probed = BTreeSet::new();
        for node in nodes {
            let record = node.annotations.agent.as_ref();
            by_revision
                .entry(record.and_then(|it| Some(it.probes.as_ref()?.revision)))
                .or_default()
                .push(node);
            let is_escalation =
                |name: &str| node.conditions.get(name).is_some_and(|it| it.reason == HELD_TOO_LONG);
            probed.extend(record.iter().flat_map(|it| &it.conditions).filter(|name| !is_escalation(name)));
        }
        let mut by_revision = Vec::from_iter(by_revision);
        by_revision.sort_by_key(|(_, nodes)| Reverse(nodes.len()));
        let view = |condition: &String| {
            let revision = |(revision, nodes): &(Option<u32>, Vec<&NodeView>)| RevisionView {
                revision: revision.map(|revision| format!("{revision:08x}")),
                counts: Counts::of(condition, nodes.iter().copied(), now),
            };
            ConditionView {
                condition: clean(condition),
                total: Counts::of(condition, nodes, now),
                revisions: by_revision.iter().map(revision).collect(),
            }
        };
        Self { conditions: probed.into_iter().map(view).collect() }
    }
}

impl Counts {
    fn of<'a>(condition: &str, nodes: impl IntoIterator<Item = &'a NodeView>, now: Timestamp) -> Self {
        let (mut counts, mut reasons) = (Self::default(), BTreeMap::<&str, usize>::new());
        for node in nodes {
            let (count, reason) = match node.conditions.get(condition) {
                None => (&mut counts.missing, None),
                // What such a node shows may be of any age.
                Some(_) if !node.is_probed(condition) => (&mut counts.unknown, Some("NotProbed")),
                Some(_) if AgentHealth::of(node, now) != AgentHealth::Alive => {
                    (&mut counts.unknown, Some("AgentSilent"))
                }
                Some(shown) if shown.reason == SKIPPED && node.has_test(condition) => {
                    (&mut counts.skipped, None)
                }
                Some(_) if describe::passes(node, condition) => (&mut counts.pass, None),
                Some(shown) if shown.status == Status::Unknown => (&mut counts.unknown, Some(&*shown.reason)),
                Some(shown) => (&mut counts.fail, Some(&*shown.reason)),
            };
            *count += 1;
            reason.into_iter().for_each(|reason| *reasons.entry(reason).or_default() += 1);
        }
        counts.reasons =
            reasons.into_iter().map(|(reason, nodes)| Reason { reason: clean(reason), nodes }).collect();
        counts.reasons.sort_by_key(|reason| Reverse(reason.nodes));
        counts
    }
}

impl Report for Fleet {
    fn write(&self, page: &mut Page) {
        if self.conditions.is_empty() {
            return page.line("No agent on these nodes probes a condition.");
        }
        let shown = if page.wide { usize::MAX } else { COMMONEST };
        let has_skips = self.conditions.iter().any(|view| view.total.skipped > 0);
        let row = |condition: &str, RevisionView { revision, counts }: &RevisionView| {
            let reasons = counts.reasons.iter().take(shown).map(|it| format!("{} ({})", it.reason, it.nodes));
            let numbers = [counts.pass, counts.fail, counts.unknown, counts.missing].map(|it| it.to_string());
            let names = [condition.to_owned(), or_dash(revision.as_ref())];
            let skipped = Vec::from_iter(has_skips.then(|| counts.skipped.to_string()));
            [&names[..], &numbers, &skipped, &[Vec::from_iter(reasons).join(", ")]].concat()
        };
        let rows =
            self.conditions.iter().flat_map(|view| view.revisions.iter().map(|it| row(&view.condition, it)));
        let mut header = vec!["CONDITION", "REVISION", "PASS", "FAIL", "UNKNOWN", "MISSING"];
        header.extend(has_skips.then_some("SKIPPED").into_iter().chain(["REASONS"]));
        page.table("", &header, rows);
    }
}
