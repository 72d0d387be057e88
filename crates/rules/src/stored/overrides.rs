//! People's overrides, each with its own rules, end, reason and author.
//!
//! They share one annotation: a single override as it is, or several in a list under `each`.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    history::{Episode, History, Kind, WHY_BYTES},
    orders::signed,
};
use crate::{duration::whole_seconds, names::PREFIX, text::printable};

pub(super) const OVERRIDE: &str = "override";

pub const EVERY_RULE: &str = "*";

/// A person's order that some rules hold nothing on the node for a while. No agent writes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Override {
    /// Rule names, or `*` for every rule.
    pub rules: BTreeSet<String>,
    pub until: Timestamp,
    #[serde(default)]
    pub reason: String,
}

impl Override {
    pub fn key() -> String {
        format!("{PREFIX}{OVERRIDE}")
    }

    pub fn covers(&self, rule_name: &str, now: Timestamp) -> bool {
        now < self.until && (self.rules.contains(rule_name) || self.rules.contains(EVERY_RULE))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed {
    #[serde(flatten)]
    pub order: Override,
    /// Releases up to 0.2.0 stored none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// As the API server named whoever ran the command. Nothing keeps a person from writing another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    /// It repeats the override on a rule, for an agent that may not read that.
    #[serde(rename = "fromRule", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_rule: bool,
}

impl Signed {
    /// As it would be remembered if it ended now.
    pub fn episode(&self, now: Timestamp) -> Episode {
        let until = self.order.until.min(whole_seconds(now));
        Episode {
            kind: Kind::Override,
            rule: printable(&Vec::from_iter(self.order.rules.iter().cloned()).join(","), WHY_BYTES),
            since: self.since.unwrap_or(until),
            until,
            why: printable(&signed(self.author.as_deref(), &self.order.reason), WHY_BYTES),
            ended_by: if now < self.order.until { "Ended" } else { "Expired" }.into(),
            ..Episode::default()
        }
    }
}

impl History {
    /// Remembers the overrides that a person's write takes off the Node.
    pub fn note_overrides(&mut self, before: Option<&Overrides>, after: &Overrides, now: Timestamp) {
        let before = before.into_iter().flat_map(Overrides::iter);
        let gone = before.filter(|it| !it.is_from_rule && !after.all.contains(it));
        gone.for_each(|order| self.others.remember(order.episode(now)));
    }
}

/// In the order in which they were given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrides {
    #[serde(rename = "each")]
    all: Vec<Signed>,
}

impl Overrides {
    pub fn iter(&self) -> impl Iterator<Item = &Signed> {
        self.all.iter()
    }

    /// Of those that cover the rule, the one that lasts longest.
    pub fn covering(&self, rule_name: &str, now: Timestamp) -> Option<&Signed> {
        self.iter().filter(|it| it.order.covers(rule_name, now)).max_by_key(|it| it.order.until)
    }

    /// `new` replaces earlier overrides for the rules that it names.
    pub fn add(&mut self, new: Signed) {
        let is_for_all = new.order.rules.contains(EVERY_RULE);
        self.all.retain_mut(|Signed { order, .. }| {
            order.rules.retain(|name| !new.order.rules.contains(name));
            let is_outlasted = is_for_all && order.until <= new.order.until;
            !order.rules.is_empty() && !is_outlasted
        });
        self.all.push(new);
    }

    /// Ends the overrides of the rules in `ended`. An override of `*` is kept for the rest of `known`.
    pub fn end(&mut self, ended: &BTreeSet<String>, known: &BTreeSet<String>) {
        self.all.retain_mut(|Signed { order, .. }| {
            let named = if order.rules.contains(EVERY_RULE) { known } else { &order.rules };
            order.rules = named - ended;
            !order.rules.is_empty()
        });
    }

    /// Ends those that repeat the override on one of these rules.
    pub fn end_those_from(&mut self, rules: &BTreeSet<String>) {
        self.all.retain_mut(|Signed { order, is_from_rule, .. }| {
            order.rules.retain(|name| !(*is_from_rule && rules.contains(name)));
            !order.rules.is_empty()
        });
    }

    /// All of them as one: every rule that any names, until the last ends.
    pub fn summary(&self) -> Option<Override> {
        let mut rules = BTreeSet::from_iter(self.iter().flat_map(|it| it.order.rules.clone()));
        if rules.contains(EVERY_RULE) {
            rules = [EVERY_RULE.to_owned()].into();
        }
        let until = self.iter().map(|it| it.order.until).max()?;
        Some(Override { rules, until, reason: self.all.last()?.order.reason.clone() })
    }

    /// The annotation's value; `None` if there is to be none.
    pub fn stored(&self) -> Option<String> {
        match &self.all[..] {
            [] => None,
            [only] => Some(json!(only).to_string()),
            _ => Some(json!(self).to_string()),
        }
    }

    pub(super) fn read(stored: &str) -> serde_json::Result<Self> {
        let stored: Value = serde_json::from_str(stored)?;
        match stored.get("each") {
            Some(_) => Self::deserialize(&stored),
            None => Ok(Self { all: vec![Signed::deserialize(&stored)?] }),
        }
    }

    pub(super) fn in_force(&self, now: Timestamp) -> Self {
        Self { all: self.iter().filter(|it| now < it.order.until).cloned().collect() }
    }
}

/// One override, with no author.
impl From<Override> for Overrides {
    fn from(order: Override) -> Self {
        Self { all: vec![Signed { order, since: None, author: None, is_from_rule: false }] }
    }
}
