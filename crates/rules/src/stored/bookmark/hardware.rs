//! The devices that a `pci` or `rdma` probe has seen on a node, by model.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hardware {
    /// The Node's label. With another, all that is remembered is forgotten.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<String>,
    /// Likewise the firmware's name for the machine, since a cloud may set that label only once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub product: Option<String>,
    /// When its faults last changed, in microseconds since the boot.
    #[serde(deserialize_with = "super::position")]
    pub position: u64,
    pub models: Vec<Model>,
}

/// The devices of one model. A *level* is a device's lanes or rate, and 0 if that is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Model {
    /// The digest of the check that saw them.
    pub check: u32,
    pub name: String,
    pub measure: Measure,
    /// One for each device that works, the highest first.
    pub levels: Vec<u32>,
    /// Whether it is a fault to have less than before.
    pub remembered: bool,
    /// While it has less: the levels that it had.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub had: Vec<u32>,
    /// The levels of the devices that fall short of their like.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub odd: Vec<u32>,
    /// Those of them that a person has acknowledged.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accepted: Vec<u32>,
    /// The ports that were down when all was last well, and the cards that have never been seen at work. If one of those
    /// is in someone else's hands, that explains no missing port.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub idle: BTreeSet<String>,
    /// The level of each device when all was last well in this boot. It decides nothing, and only names the culprit.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub names: BTreeMap<String, u32>,
    /// While it has a fault: the level of each device when that was last measured in this boot.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub measured: BTreeMap<String, u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Measure {
    #[default]
    Lanes,
    /// A second.
    Megabits,
}

impl Measure {
    pub fn show(self, level: u32) -> String {
        match self {
            Self::Lanes if level == 1 => "1 lane".into(),
            Self::Lanes => format!("{level} lanes"),
            Self::Megabits => format!("{} Gb/s", f64::from(level) / 1e3),
        }
    }

    /// As in `7 at 16 lanes and 1 at 4 lanes`.
    pub fn summary(self, levels: &[u32]) -> String {
        let run = |run: &[u32]| match run.first() {
            Some(0) | None => run.len().to_string(),
            Some(level) => format!("{} at {}", run.len(), self.show(*level)),
        };
        let runs = Vec::from_iter(levels.chunk_by(u32::eq).map(run));
        if runs.is_empty() { "none".into() } else { runs.join(" and ") }
    }
}
