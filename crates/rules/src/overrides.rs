//! People's overrides, each with its own rules, end, reason and author.
//!
//! They share one annotation. Its top level is an [`Override`] that covers them all, for older agents: those may
//! hold a node again later than they were told, but never sooner.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::annotations::{Annotations, Override};

pub const EVERY_RULE: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed {
    #[serde(flatten)]
    pub order: Override,
    /// As the API server named whoever ran the command. Nothing keeps a person from writing another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
}

/// In the order in which they were given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrides {
    #[serde(default, rename = "each")]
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

    /// `new` takes the place of what was said before of the rules that it names.
    pub fn add(&mut self, new: Signed) {
        let is_for_all = new.order.rules.contains(EVERY_RULE);
        self.all.retain_mut(|Signed { order, .. }| {
            order.rules.retain(|name| !new.order.rules.contains(name));
            let is_outlasted = is_for_all && order.until <= new.order.until;
            !order.rules.is_empty() && !is_outlasted
        });
        self.all.push(new);
    }

    /// Ends them for the rules in `ended`. One for every rule goes on for the rest of `known`.
    pub fn end(&mut self, ended: &BTreeSet<String>, known: &BTreeSet<String>) {
        self.all.retain_mut(|Signed { order, .. }| {
            let named = if order.rules.contains(EVERY_RULE) { known } else { &order.rules };
            order.rules = named - ended;
            !order.rules.is_empty()
        });
    }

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
        let mut stored = json!(self.summary()?);
        stored["each"] = json!(self.all);
        Some(stored.to_string())
    }
}

impl Annotations {
    /// Those that have not ended. If someone has edited the annotation's top level, that is what counts.
    pub fn overrides(&self, now: Timestamp) -> Overrides {
        let mut all = match self.signed_overrides.summary() == self.overrule {
            true => self.signed_overrides.all.clone(),
            false => Vec::from_iter(self.overrule.clone().map(|order| Signed { order, author: None })),
        };
        all.retain(|it| now < it.order.until);
        Overrides { all }
    }
}
