//! `status`: the fleet, rule by rule. It counts from the Nodes, so it works while the shim is down.

mod rule;
mod text;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::Args;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Config;
use rules::{CountedRule, NodeView, Rule, SlimNode, overrides::EVERY_RULE, unclaimed_taints};
use serde::Serialize;
use tokio::time::{MissedTickBehavior, interval};

use self::rule::RuleStatus;
use super::Answer;
use crate::{
    agents::{AgentPod, Agents, POD_FIELDS},
    cluster::Cluster,
    describe::{self, OverrideView},
    mirror::Watched,
    output::{Format, Output, Pipe, clean, note, print},
};

/// Show what each rule holds, which conditions block most nodes, and who has waited longest
#[derive(Args)]
pub struct Status {
    /// Only these rules
    #[arg(value_name = "RULE")]
    rules: Vec<String>,
    /// Only nodes with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<String>,
    /// Also show how long new nodes waited for their release
    #[arg(long)]
    startup: bool,
    /// Show it again whenever it changes
    #[arg(long, short)]
    watch: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(PartialEq, Serialize)]
struct Fleet {
    rules: Vec<RuleStatus>,
    overrides: Vec<NodeOverride>,
    unclaimed: Vec<Unclaimed>,
    /// No `--selector` has left nodes out.
    #[serde(skip)]
    is_whole: bool,
    #[serde(skip)]
    shows_startup: bool,
}

#[derive(PartialEq, Serialize)]
struct NodeOverride {
    node: String,
    #[serde(flatten)]
    order: OverrideView,
}

#[derive(PartialEq, Serialize)]
struct Unclaimed {
    node: String,
    taints: Vec<String>,
}

impl Status {
    pub async fn run(self, cluster: &Cluster) -> Result<Answer> {
        let rules = cluster.rules().await?;
        for name in &self.rules {
            ensure!(rules.iter().any(|rule| rule.name == *name), "there is no rule {name:?}");
        }
        if self.watch {
            return self.follow(cluster).await;
        }
        let nodes = cluster.nodes(self.selector.as_deref()).await?;
        self.output.show(&self.fleet(&rules, &Vec::from_iter(&nodes), &Agents::read(cluster, None).await))?;
        Ok(Answer::Yes)
    }

    fn fleet(&self, rules: &[Rule], nodes: &[&NodeView], agents: &Agents) -> Fleet {
        let (now, is_about_all) = (Timestamp::now(), self.rules.is_empty());
        let asked_for =
            Vec::from_iter(rules.iter().filter(|rule| is_about_all || self.rules.contains(&rule.name)));
        let mut fleet = Fleet {
            rules: asked_for.iter().map(|rule| RuleStatus::of(rule, rules, nodes, agents, now)).collect(),
            overrides: Vec::new(),
            unclaimed: Vec::new(),
            is_whole: self.selector.is_none(),
            shows_startup: self.startup,
        };
        for node in nodes {
            let selecting =
                Vec::from_iter(asked_for.iter().filter(|rule| rule.matching(&node.labels).is_some()));
            if selecting.is_empty() && !is_about_all {
                continue;
            }
            let overrides =
                OverrideView::all(node, rules, now).into_iter().filter(|OverrideView { rules, .. }| {
                    is_about_all
                        || rules.contains(EVERY_RULE)
                        || selecting.iter().any(|rule| rules.contains(&rule.name))
                });
            fleet.overrides.extend(overrides.map(|order| NodeOverride { node: clean(&node.name), order }));
            let taints = Vec::from_iter(unclaimed_taints(node, rules).map(describe::spell));
            fleet
                .unclaimed
                .extend((!taints.is_empty()).then(|| Unclaimed { node: clean(&node.name), taints }));
        }
        fleet
    }

    async fn follow(&self, cluster: &Cluster) -> Result<Answer> {
        let mut rules = Watched::<CountedRule, Rule>::new(cluster.api(), None);
        let mut nodes = Watched::<SlimNode, NodeView>::new(cluster.api(), self.selector.as_deref());
        let mut pods = Watched::<Pod, AgentPod>::with(cluster.api(), Config::default().fields(POD_FIELDS));
        let mut agents = Agents::read(cluster, None).await;
        // Time alone changes things too: an agent falls silent, an override runs out.
        let mut ticks = interval(Duration::from_millis(500));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let redraws = self.output.is_text() && io::stdout().is_terminal();
        let mut shown: Option<Fleet> = None;
        loop {
            let followed = tokio::select! {
                followed = rules.follow() => Some(followed),
                followed = nodes.follow() => Some(followed),
                _ = pods.follow() => Some(Ok(())),
                _ = ticks.tick() => None,
            };
            match followed {
                Some(Err(failure)) if shown.is_none() => return Err(failure.into()),
                Some(Err(failure)) => note(format!("what is shown may be out of date: {failure}")),
                Some(Ok(())) => {}
                None => {
                    let (Some(rules), Some(nodes)) = (rules.current(), nodes.current()) else { continue };
                    agents = pods.current().map_or(agents, Agents::of);
                    let fleet = self.fleet(&Vec::from_iter(rules.into_iter().cloned()), &nodes, &agents);
                    let separator = match self.output.format {
                        _ if redraws => "\x1b[H\x1b[J",
                        _ if shown.as_ref() == Some(&fleet) => continue,
                        Some(Format::Yaml) => "---\n",
                        None | Some(Format::Wide) if shown.is_some() => "\n",
                        _ => "",
                    };
                    if print(&format!("{separator}{}", self.output.render(&fleet)?))? == Pipe::Closed {
                        return Ok(Answer::Yes);
                    }
                    shown = Some(fleet);
                }
            }
        }
    }
}
