//! The markers of completed bootstraps, and which successors inherit them.
//!
//! That is settled in the write that adds a marker: a successor that is enforced by then has to pass, and the marker
//! says so. Whether it selects or holds the node at that moment makes no difference.

use super::draft::Draft;
use crate::{api::rule::Rule, stored::ledger::Completed};

impl<'a> Draft<'a> {
    pub(super) fn mark_completed(&mut self, rule: &Rule) {
        if self.write.ledger.completed.contains_key(&rule.uid) {
            return;
        }
        let ledger = &self.node.annotations.ledger;
        let must_pass = |successor: &&Rule| {
            // This very write may have voided its bootstrap, and be about to remove the marker that says so.
            let is_barred =
                !self.write.ledger.has_completed(successor) && !self.write.ledger.may_inherit(successor);
            is_barred
                || (!ledger.has_completed(successor)
                    && !self.agent.inherits(successor, self.node)
                    && (successor.freeze().is_none() || !ledger.may_inherit(successor)))
        };
        let not_inherited_by = self.successors(rule).filter(must_pass).map(|it| it.uid.clone()).collect();
        let marker = Completed { not_inherited_by, ..Completed::of(&rule.name) };
        self.write.ledger.completed.insert(rule.uid.clone(), marker);
    }

    /// The node has rebooted, and has to pass `rule` again. Successors that do not ask for that keep their inheritance.
    pub fn void_bootstrap(&mut self, rule: &Rule) {
        for successor in Vec::from_iter(self.successors(rule)) {
            let keeps_it = successor.spec().is_some_and(|spec| !spec.recheck_on_reboot);
            if keeps_it && successor.freeze().is_none() && self.agent.inherits(successor, self.node) {
                self.mark_completed(successor);
            }
        }
        self.remove_marker(rule);
        self.disinherit(rule);
    }

    pub(super) fn remove_marker(&mut self, rule: &Rule) {
        self.write.ledger.completed.retain(|id, _| *id != rule.uid && *id != rule.name);
    }

    /// Notes in the markers of the rule's predecessors that it has to pass for itself.
    pub(super) fn disinherit(&mut self, rule: &Rule) {
        for name in predecessors(rule, self.rules) {
            for marker in self.write.ledger.completed.values_mut().filter(|it| it.rule_name == name) {
                if marker.not_inherited_by.insert(rule.uid.clone()) {
                    marker.not_inherited_by.retain(|uid| self.rules.iter().any(|known| known.uid == *uid));
                }
            }
        }
    }

    /// Whether a successor has yet to complete bootstrap, until when this rule's marker must stay.
    pub(super) fn has_heir(&self, rule_name: &str) -> bool {
        self.rules.iter().any(|heir| {
            heir.predecessor() == Some(rule_name)
                && !heir.terminating
                && !self.node.annotations.ledger.has_completed(heir)
        })
    }

    /// The rules that replace `rule`, directly or by replacing one that does.
    fn successors(&self, rule: &Rule) -> impl Iterator<Item = &'a Rule> {
        let rules = self.rules;
        rules
            .iter()
            .filter(move |it| !it.terminating && predecessors(it, rules).any(|name| name == rule.name))
    }
}

/// The name of the rule that `rule` replaces, of the one that that one replaces, and so on. They may form a circle.
fn predecessors<'a>(rule: &'a Rule, rules: &'a [Rule]) -> impl Iterator<Item = &'a str> {
    let next = |name: &&str| rules.iter().find(|it| it.name == *name)?.predecessor();
    std::iter::successors(rule.predecessor(), next).take(rules.len())
}
