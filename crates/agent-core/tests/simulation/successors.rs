//! What must hold, at each write, of who inherits a bootstrap.

use rules::{NodeView, Rule};

use crate::{
    promises::{Case, Sight},
    safety::Knowledge,
    world::World,
};

/// The names of the rules that `rule` replaces, directly or through others.
fn predecessors<'a>(rule: &'a Rule, agent: &'a Knowledge) -> Vec<&'a str> {
    let (mut names, mut next) = (Vec::new(), rule.predecessor());
    while let Some(name) = next.filter(|name| !names.contains(name)) {
        names.push(name);
        next = agent.rules.iter().find(|it| it.name == name).and_then(|it| it.predecessor());
    }
    names
}

/// Whether the markers on `node` give `rule` a bootstrap, its own or an inherited one.
pub fn has_bootstrap(rule: &Rule, node: &NodeView, agent: &Knowledge) -> bool {
    let ledger = &node.annotations.ledger;
    if ledger.completed.contains_key(&rule.uid) {
        return true;
    }
    let mut heir = Some(rule);
    for name in predecessors(rule, agent) {
        let Some(Rule { uid, .. }) = heir else { break };
        if ledger.held.contains_key(uid)
            || ledger.completed.values().any(|it| it.not_inherited_by.contains(uid))
        {
            break;
        }
        if ledger.completed.values().any(|marker| marker.rule_name == name) {
            return true;
        }
        heir = agent.rules.iter().find(|it| it.name == name && !it.terminating).map(|it| &**it);
    }
    false
}

/// The simulation keeps its own account of who has to pass, and the Node's markers must bear it out.
pub fn check_write(world: &mut World, host: usize, before: &NodeView, after: &NodeView, agent: &Knowledge) {
    let truth = &world.store.nodes[host];
    let sight = Sight { node: before, truth, agent, clock_was_set: world.hosts[host].clock_was_set };
    let (was, is) = (&before.annotations.ledger, &after.annotations.ledger);
    let mut must_pass = Vec::new();
    for rule in agent.rules.iter().filter(|rule| !rule.terminating) {
        let case = Case { rule, spec: rule.spec().unwrap(), sight: &sight };
        let (Rule { uid, name, .. }, predecessors) = (&**rule, predecessors(rule, agent));
        let [had, has] = [before, after].map(|node| has_bootstrap(rule, node, agent));
        let owed = truth.must_pass.iter().any(|(_, successor)| successor == uid);
        let is_marked = is.completed.contains_key(uid);
        if is_marked && !was.completed.contains_key(uid) {
            let inherits = case.is_complete() && !owed;
            assert!(inherits || case.may_be_met(), "{name} completed bootstrap without a pass");
            world.coverage.extend(inherits.then_some("a bootstrap inherited"));
            world.coverage.extend(owed.then_some("a successor that had to pass"));
        }
        // A dry run writes no marker, so it can lose its predecessor's to a reboot.
        let may_lose_it = sight.has_just_rebooted() && (case.spec.recheck_on_reboot || case.is_frozen());
        let is_direct = was.completed.contains_key(uid)
            || was.completed.values().any(|marker| Some(&*marker.rule_name) == rule.predecessor());
        assert!(!had || has || may_lose_it || (!is_direct && case.is_frozen()), "{name} lost a bootstrap");

        let markers = is.completed.iter().filter(|(_, it)| predecessors.contains(&it.rule_name.as_str()));
        for (marker, stored) in markers.filter(|_| !is_marked) {
            let is_new = !was.completed.contains_key(marker);
            let was_enforced = is_new && !had && !case.is_frozen();
            let is_voided = was.completed.contains_key(uid);
            if was_enforced || is_voided || is.held.contains_key(uid) {
                must_pass.push((marker.clone(), uid.clone()));
            }
            let was_listed = was.completed.values().any(|it| it.not_inherited_by.contains(uid));
            let is_spared = is_new && case.is_frozen() && !case.owns() && !was_listed;
            assert!(
                !is_spared || !stored.not_inherited_by.contains(uid),
                "{name} has to pass, but was not enforced"
            );
        }
        let owes = truth
            .must_pass
            .iter()
            .chain(&must_pass)
            .any(|(marker, successor)| successor == uid && is.completed.contains_key(marker));
        assert!(!owes || is_marked || !has, "{name} inherits a bootstrap that it has to pass for itself");
    }
    world.store.nodes[host].must_pass.extend(must_pass);
}
