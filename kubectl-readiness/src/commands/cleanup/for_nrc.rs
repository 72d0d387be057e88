//! What node-readiness-controller (NRC) would do differently with these rules and nodes.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rules::{HoldState, NodeView, Rule, Satisfaction, names::PREFIX, node_status};

use crate::output::{clean, some_of};

pub fn differences(rules: &[Rule], nodes: &[NodeView], now: Timestamp) -> Vec<String> {
    let mut found = Vec::new();
    for rule in rules {
        let Some(spec) = rule.spec().filter(|_| !rule.terminating) else { continue };
        let mut say = |what: String| found.push(clean(format!("rule {}: {what}", rule.name)));
        let ours = [
            ("maxHeld", spec.budget().is_some()),
            ("holdAfter", spec.hold_after.is_some()),
            ("releaseAfter", spec.release_after.is_some()),
            ("recheckOnReboot", spec.recheck_on_reboot),
            ("suspend", spec.suspend),
            ("maxAge", spec.conditions.iter().any(|wanted| wanted.max_age.is_some())),
            ("escalate", rule.escalate().is_some()),
            ("unlessBootstrappedBy", rule.predecessor().is_some()),
        ];
        let ours = Vec::from_iter(ours.into_iter().filter(|(_, is_used)| *is_used).map(|(field, _)| field));
        if !ours.is_empty() {
            say(format!("NRC ignores {}", ours.join(", ")));
        }
        if !spec.taint.key.starts_with(PREFIX) {
            say(format!("NRC takes only taints under {PREFIX}; replace the rule first"));
        }

        let (mut probed, mut spared) = (BTreeSet::new(), Vec::new());
        for (node, status) in nodes.iter().filter_map(|node| Some((node, node_status(rule, node, now)?))) {
            probed.extend(
                spec.conditions.iter().map(|it| it.condition.clone()).filter(|name| node.is_probed(name)),
            );
            let is_complete = status.judgement.completed && node.annotations.ledger.has_completed(rule);
            let fails = status.judgement.assessment.satisfaction != Satisfaction::Met;
            if fails && !is_complete && !spec.dry_run && status.hold_state != HoldState::Held {
                spared.push(node.name.clone());
            }
        }
        if !probed.is_empty() {
            say(format!("only agents write {}; start another writer", Vec::from_iter(probed).join(", ")));
        }
        if !spared.is_empty() {
            say(format!("NRC would hold {} at once", some_of(&spared)));
        }
    }
    found
}
