//! `history`: what has happened across the fleet, from what the Nodes keep.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use rules::{
    NodeView,
    duration::{self, Human, between, whole_seconds},
    history::{Episode, Kind},
};
use serde::Serialize;

use super::Answer;
use crate::{
    args::{node_name, not_blank},
    cluster::Cluster,
    output::{Output, Page, Report, clean},
};

/// Show holds, deferrals, overrides, tests, quarantines and escalations as one timeline
#[derive(Args)]
pub struct History {
    /// Only this node
    #[arg(value_parser = node_name, conflicts_with = "selector")]
    node: Option<String>,
    /// Only nodes with these labels
    #[arg(long, short = 'l', value_parser = not_blank)]
    selector: Option<String>,
    /// Only what goes on, or has ended within this time, such as 12h
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    since: Option<Duration>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Timeline {
    /// The earliest first.
    entries: Vec<Entry>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    since: Timestamp,
    /// `None` while it goes on.
    until: Option<Timestamp>,
    node: String,
    kind: Kind,
    /// The rule, or the condition of a test.
    subject: String,
    /// How often it happened between `since` and `until`.
    times: u32,
    why: String,
    ended_by: Option<String>,
}

impl History {
    pub async fn run(self, cluster: &Cluster) -> Result<Answer> {
        let nodes = match &self.node {
            Some(name) => vec![cluster.node(name).await?],
            None => cluster.nodes(self.selector.as_deref()).await?,
        };
        let now = Timestamp::now();
        let mut entries = Vec::from_iter(nodes.iter().flat_map(|node| entries(node, now)));
        entries
            .retain(|it| it.until.zip(self.since).is_none_or(|(until, since)| between(until, now) <= since));
        entries.sort_by_key(|entry| (entry.since, entry.until.is_none(), entry.kind));
        self.output.show(&Timeline { entries })?;
        Ok(Answer::Yes)
    }
}

fn entries(node: &NodeView, now: Timestamp) -> Vec<Entry> {
    let (ledger, mut entries) = (&node.annotations.ledger, Vec::new());
    let mut add = |subject: &str, episode: &Episode, has_ended: bool| {
        entries.push(Entry {
            since: episode.since,
            until: has_ended.then_some(episode.until),
            node: clean(&node.name),
            kind: episode.kind,
            subject: clean(subject),
            times: episode.times(),
            why: clean(&episode.why),
            ended_by: (has_ended && !episode.ended_by.is_empty()).then(|| clean(&episode.ended_by)),
        });
    };
    ledger.history.holds.iter().chain(ledger.history.others.iter()).for_each(|it| add(&it.rule, it, true));
    ledger.ongoing(now).for_each(|(_, it)| add(&it.rule, &it, false));
    for held in ledger.held.values().filter(|held| node.has_taint(&held.taint)) {
        let (since, why) = (held.since.or(node.created).unwrap_or(now), held.why.clone());
        add(&held.rule_name, &Episode { since, why, ..Episode::default() }, false);
    }
    for signed in node.annotations.overrides.iter().flat_map(|all| all.iter()).filter(|it| !it.is_from_rule) {
        let episode = signed.episode(now);
        add(&episode.rule, &episode, signed.order.until <= now);
    }
    for (condition, test) in node.annotations.agent.iter().flat_map(|record| &record.tests) {
        test.history.iter().for_each(|run| add(condition, run, true));
        if let Some(since) = test.running_since {
            add(condition, &Episode { kind: Kind::Test, since, ..Episode::default() }, false);
        }
    }
    entries
}

impl Entry {
    fn row(&self) -> Vec<String> {
        let lasted = Human(between(self.since, self.until.unwrap_or(whole_seconds(Timestamp::now()))));
        let kind = format!("{:?}", self.kind).to_lowercase();
        let what = if self.times > 1 { format!("{kind}, {} times", self.times) } else { kind };
        let end = self.ended_by.as_deref().unwrap_or(if self.until.is_some() { "-" } else { "(goes on)" });
        let Self { since, node, subject, why, .. } = self;
        vec![
            since.to_string(),
            node.clone(),
            what,
            subject.clone(),
            lasted.to_string(),
            end.into(),
            why.clone(),
        ]
    }
}

impl Report for Timeline {
    fn write(&self, page: &mut Page) {
        if self.entries.is_empty() {
            return page.line("These nodes remember nothing from that time.");
        }
        page.table(
            "",
            &["SINCE", "NODE", "WHAT", "OF", "FOR", "ENDED BY", "WHY"],
            self.entries.iter().map(Entry::row),
        );
    }
}
