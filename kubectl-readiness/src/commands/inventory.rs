//! `inventory`: the nodes whose hardware differs from most of their pool.
//!
//! An agent knows only what its own node has had, so what was missing from the first boot shows only here.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::Args;
use rules::{NodeView, bookmark::Measure};
use serde::Serialize;

use super::Answer;
use crate::{
    args::not_blank,
    cluster::Cluster,
    output::{BAD, GOOD, HEADING, Output, Page, Report, clean, count, paint},
};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

/// Show the nodes whose GPUs and RDMA ports differ from most of their pool
///
/// A pool is the selected nodes of one instance type. It reads what `presets: [hardware]` has recorded on each Node.
#[derive(Args)]
pub struct Inventory {
    /// Only the nodes with these labels, such as pool=gpu
    #[arg(long, short = 'l', value_parser = not_blank)]
    selector: Option<String>,
    #[command(flatten)]
    output: Output,
}

/// By model, the lanes or rate of each device that works, the highest first.
type Devices = BTreeMap<(String, Measure), Vec<u32>>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pools {
    pools: Vec<Pool>,
    /// The nodes that have no hardware on record.
    not_reporting: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pool {
    instance_type: Option<String>,
    nodes: usize,
    /// By model, what most nodes have. None if they do not agree.
    usual: BTreeMap<String, Option<String>>,
    differences: Vec<Difference>,
}

#[derive(Serialize)]
struct Difference {
    node: String,
    model: String,
    has: String,
    usual: Option<String>,
}

impl Inventory {
    pub async fn run(self, cluster: &Cluster) -> Result<Answer> {
        let (mut by_type, mut not_reporting) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for node in cluster.nodes(self.selector.as_deref()).await? {
            match recorded(&node) {
                Some((kind, devices)) => by_type.entry(kind).or_default().push((clean(&node.name), devices)),
                None => not_reporting.push(clean(&node.name)),
            }
        }
        let pools = Vec::from_iter(by_type.into_iter().map(|(kind, nodes)| Pool::of(kind, &nodes)));
        let all_agree = !pools.is_empty() && pools.iter().all(|pool| pool.differences.is_empty());
        self.output.show(&Pools { pools, not_reporting })?;
        Ok(all_agree.into())
    }
}

/// Its instance type, for which the firmware's name stands in on bare metal, and its devices.
fn recorded(node: &NodeView) -> Option<(Option<String>, Devices)> {
    let record = node.annotations.agent.as_ref()?;
    let probed = record.bookmarks.iter().filter(|(condition, _)| record.conditions.contains(*condition));
    let all = Vec::from_iter(probed.filter_map(|(_, bookmark)| bookmark.hardware.as_ref()));
    let kind = node.labels.get(INSTANCE_TYPE).or(all.first()?.product.as_ref());
    let mut devices = Devices::new();
    for model in all.iter().flat_map(|hardware| &hardware.models).filter(|model| !model.levels.is_empty()) {
        // Of several probes that see one model, that which sees most.
        let known = devices.entry((clean(&model.name), model.measure)).or_default();
        if (known.len(), &*known) < (model.levels.len(), &model.levels) {
            known.clone_from(&model.levels);
        }
    }
    Some((kind.map(clean), devices))
}

impl Pool {
    fn of(instance_type: Option<String>, nodes: &[(String, Devices)]) -> Self {
        let mut pool =
            Self { instance_type, nodes: nodes.len(), usual: BTreeMap::new(), differences: Vec::new() };
        for key @ (model, measure) in
            BTreeSet::from_iter(nodes.iter().flat_map(|(_, devices)| devices.keys()))
        {
            let levels =
                Vec::from_iter(nodes.iter().map(|(_, it)| it.get(key).map_or(&[][..], Vec::as_slice)));
            let usual = usual(&levels);
            let shown = usual.map(|usual| measure.summary(usual));
            for ((node, _), has) in nodes.iter().zip(&levels) {
                if usual.is_none_or(|usual| !may_be_the_same(has, usual)) {
                    let (node, model, has) = (node.clone(), model.clone(), measure.summary(has));
                    pool.differences.push(Difference { node, model, has, usual: shown.clone() });
                }
            }
            pool.usual.extend(usual.is_none_or(|usual| !usual.is_empty()).then(|| (model.clone(), shown)));
        }
        pool.differences.sort_by(|one, other| one.node.cmp(&other.node));
        pool
    }
}

/// What more than half of the nodes have.
fn usual<'a>(nodes: &[&'a [u32]]) -> Option<&'a [u32]> {
    let mut counts = BTreeMap::<&[u32], usize>::new();
    nodes.iter().for_each(|levels| *counts.entry(levels).or_default() += 1);
    let backing = |levels: &[u32]| -> usize {
        counts.iter().filter(|(other, _)| may_be_the_same(levels, other)).map(|(_, count)| count).sum()
    };
    let backed = counts.iter().filter(|(levels, _)| 2 * backing(levels) > nodes.len());
    backed.max_by_key(|(levels, count)| (!levels.contains(&0), **count)).map(|(levels, _)| *levels)
}

/// A level of 0 was never measured, as that of a GPU which a virtual machine has.
fn may_be_the_same(one: &[u32], other: &[u32]) -> bool {
    let is_within = |few: &[u32], many: &[u32]| {
        let mut many = many.iter();
        few.iter().filter(|level| **level > 0).all(|level| many.any(|it| it == level))
    };
    one.len() == other.len() && (is_within(one, other) || is_within(other, one))
}

impl Report for Pools {
    fn write(&self, page: &mut Page) {
        let or_split = |usual: &Option<String>| usual.clone().unwrap_or("no majority".into());
        for Pool { instance_type, nodes, usual, differences } in &self.pools {
            let differing = BTreeSet::from_iter(differences.iter().map(|it| &it.node)).len();
            let verdict = match differing {
                0 => paint(GOOD, "all alike"),
                _ => paint(BAD, format!("{differing} different")),
            };
            let name = paint(HEADING, instance_type.as_deref().unwrap_or("No instance type"));
            page.paragraph(format!("{name}: {}, {verdict}", count(*nodes, "node")));
            usual.iter().for_each(|(model, usual)| page.line(format!("  {model}: {}", or_split(usual))));
            let row = |it: &Difference| {
                vec![it.node.clone(), it.model.clone(), it.has.clone(), or_split(&it.usual)]
            };
            page.section("Differences", &["NODE", "MODEL", "HAS", "MOST HAVE"], differences.iter().map(row));
        }
        if !self.not_reporting.is_empty() {
            let names = page.names(&self.not_reporting);
            page.paragraph(format!(
                "No hardware is on record for {names}. That takes `presets: [hardware]`."
            ));
        } else if self.pools.is_empty() {
            page.line("No node is selected.");
        }
    }
}
