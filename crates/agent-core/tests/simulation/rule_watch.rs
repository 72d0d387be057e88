//! The rules that an agent answers for: those that its watch has shown it, as the API server stored them.

use std::{collections::BTreeMap, sync::Arc};

use agent_core::Listing;
use rules::{Rule, client::Event};

/// Every version of every rule, in the order in which the API server came to have them.
pub type Versions = Vec<(Arc<Rule>, Listing)>;

#[derive(Default)]
pub struct RuleWatch {
    listed: BTreeMap<String, Listing>,
    relisted: BTreeMap<String, Listing>,
}

impl RuleWatch {
    pub fn note(&mut self, event: &Event<Listing>) {
        match event {
            Event::Init => self.relisted.clear(),
            Event::InitApply(name, listing) => drop(self.relisted.insert(name.clone(), listing.clone())),
            Event::InitDone => self.listed = std::mem::take(&mut self.relisted),
            Event::Apply(name, listing) => drop(self.listed.insert(name.clone(), listing.clone())),
            Event::Delete(name, _) => drop(self.listed.remove(name)),
            Event::Failed(_) => {}
        }
    }

    /// A fetch can bring a later spec than the watch has shown, so the core may go by that, but by no other.
    /// `believed` is `None` for a write that no rule decides.
    pub fn rules(&self, versions: &Versions, believed: Option<&[Rule]>) -> Vec<Arc<Rule>> {
        let version = |(name, listing): (&String, &Listing)| {
            let from_listed =
                versions.iter().skip_while(|(_, it)| it.resource_version != listing.resource_version);
            let believed =
                believed.map(|all| all.iter().find(|it| it.uid == listing.uid).and_then(Rule::spec));
            let is_meant =
                |rule: &&Arc<Rule>| rule.uid == listing.uid && believed.is_none_or(|it| it == rule.spec());
            let found = from_listed.map(|(rule, _)| rule).find(is_meant);
            let mut rule =
                found.unwrap_or_else(|| panic!("it goes by an older {name} than it was shown")).clone();
            if (rule.terminating, &rule.stored_override) != (listing.terminating, &listing.stored_override) {
                let rule = Arc::make_mut(&mut rule);
                (rule.terminating, rule.stored_override) =
                    (listing.terminating, listing.stored_override.clone());
            }
            rule
        };
        self.listed.iter().map(version).collect()
    }
}
