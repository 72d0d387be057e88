//! What must hold once the disturbances have stopped, whatever the adversary goes on doing.

use std::{sync::Arc, time::Duration};

use agent_core::Role;
use rules::{AGENT_READY, PROBE_PASSED, Target, WRITE_REFUSED, Wait, slots};

use crate::{
    escalations,
    promises::{Case, Sight},
    safety::Knowledge,
    scenario::{self, Adversary, HEARTBEAT, Kind, NOISE, PROBED, TAINTS, has_taint, is_cordoned},
    service,
    world::{Coverage, QUIET, World, wall},
};

/// A slot that is younger than this may be on its way to a hold, or back from a refusal.
const IN_TRANSIT: Duration = Duration::from_secs(5);

pub fn check_state(world: &mut World) {
    let (mut coverage, mut is_any_unescalated) = (Coverage::new(), false);
    for (index, agent) in world.agents.iter().enumerate().filter(|(_, agent)| !agent.is_uninstalled) {
        let (running, host) = (agent.running.as_ref().unwrap(), &world.hosts[agent.host]);
        let rules: Vec<_> = world.store.rules.values().map(|(rule, _)| rule.clone()).collect();
        // A count is read only when it matters.
        let [known, stored] = [running.core.rules().unwrap().to_vec(), rules.clone()].map(|mut rules| {
            rules.iter_mut().for_each(|rule| rule.set_served(None));
            rules
        });
        assert_eq!(known, stored, "agent {index} goes by other rules than there are");
        let truth = &world.store.nodes[agent.host];
        if running.core.role() == Role::StandingBy {
            continue;
        }
        let knowledge = Knowledge {
            rules: rules.into_iter().map(Arc::new).collect(),
            told: running.told.clone(),
            mode: agent.mode,
            boot: host.boot,
            cannot_start: false,
            at: world.now,
            wall: wall(world.now, host.skew),
            reports_count_from: world.calm_since + Duration::from_secs(59),
            saw_cordon: false,
        };
        let node = truth.node.as_ref().unwrap();
        let sight = Sight { node, truth, agent: &knowledge, clock_was_set: host.clock_was_set };
        let adversary = world.adversary_of(agent.host);
        world.trace(|_| format!("checking agent {index}"));
        assert!(!sight.has_just_rebooted(), "the boot is not on record");
        let is_forgotten = running.core.state().has_served && !node.has_served();
        assert!(
            !is_forgotten || adversary == Adversary::RemovesRecord,
            "that it has served is not on record"
        );
        check_conditions(&sight, adversary);
        check_records(world, &sight, adversary);
        is_any_unescalated |= escalations::check_outcome(world, &sight, adversary);
        for kind in TAINTS.into_iter().filter(|kind| check_taint(world, &sight, *kind, adversary)) {
            coverage.insert("a full budget");
            assert!(!is_cordoned(node) || kind.evicts(), "{kind} is deferred on a cordoned node");
            coverage.extend(is_cordoned(node).then_some("a NoExecute hold deferred on a cordoned node"));
        }
        service::check_outcome(world, &sight, adversary, &mut coverage);
        let cannot_decide = [
            Adversary::RefusesHold,
            Adversary::RefusesCondition,
            Adversary::RemovesTaint,
            Adversary::RemovesOwners,
        ];
        assert!(running.core.has_decided() || cannot_decide.contains(&adversary), "it never became ready");
    }
    world.coverage.extend(coverage);
    world.coverage.extend(is_any_unescalated.then_some("an escalation that found no slot"));
}

fn check_conditions(sight: &Sight, adversary: Adversary) {
    let (node, verdicts) = (sight.node, &sight.agent.told.verdicts);
    let is_fought = matches!(adversary, Adversary::RefusesCondition | Adversary::OverwritesCondition);
    for (name, verdict) in
        verdicts.iter().filter(|(name, _)| **name != NOISE && !(is_fought && **name == PROBED[0]))
    {
        let shown = node.conditions.get(*name).map(|shown| shown.status);
        // A failure is published after its hold, and each of the two may have to wait out a quarrel.
        let is_quarrelling =
            sight.agent.told.is_fighting(&Target::Condition(AGENT_READY.into()), sight.agent.at);
        if shown.is_none() && is_quarrelling && !node.annotations.ledger.held.is_empty() {
            continue;
        }
        assert_eq!(shown, verdict.map(|(status, _)| status), "{name} is not published");
        assert!(!node.duplicates.contains(*name), "{name} is there twice");
    }
    // Once its record is gone, a condition can be told for an agent's only by its reason and its clock.
    let may_have_lost_record =
        sight.truth.was_wiped || matches!(adversary, Adversary::RemovesRecord | Adversary::SecondAgent);
    for name in PROBED
        .into_iter()
        .filter(|name| !verdicts.contains_key(name) && !sight.truth.reported.contains_key(*name))
    {
        let is_excused = |reason| {
            may_have_lost_record && (reason != PROBE_PASSED || sight.agent.boot > 0 || sight.clock_was_set)
        };
        assert!(
            node.conditions.get(name).is_none_or(|left| is_excused(&left.reason)),
            "{name} has no writer"
        );
    }
    let is_refused = matches!(adversary, Adversary::RefusesHold | Adversary::RefusesCondition);
    assert!(
        is_refused || node.conditions[AGENT_READY].reason != WRITE_REFUSED,
        "it reports a refusal that is over"
    );
}

fn check_records(world: &World, sight: &Sight, adversary: Adversary) {
    let (node, ledger) = (sight.node, &sight.node.annotations.ledger);
    let rule = |uid: &String| sight.agent.rules.iter().find(|rule| rule.uid == *uid && !rule.terminating);
    let has_heir = |name: &String| {
        let mut heirs = sight.agent.rules.iter().filter(|heir| heir.predecessor() == Some(name));
        heirs.any(|heir| !ledger.completed.contains_key(&heir.uid))
    };
    let is_in_the_way = matches!(
        adversary,
        Adversary::RefusesHold
            | Adversary::RefusesCondition
            | Adversary::RemovesTaint
            | Adversary::RemovesOwners
    );
    assert!(
        is_in_the_way || ledger.mentions().all(|(uid, name)| rule(uid).is_some() || has_heir(name)),
        "an annotation has outlived its rule"
    );

    // A slot is freed after a heartbeat, which a fight over the record puts off for up to a minute.
    let in_transit = if adversary == Adversary::RemovesRecord { IN_TRANSIT * 30 } else { IN_TRANSIT };
    let slots = world
        .store
        .leases
        .iter()
        .filter(|(lease, at)| lease.holder == node.name && *at + in_transit < world.now);
    for slot in slots.clone().map(|(lease, _)| &lease.slot) {
        if let Some(uid) = slots::escalating_rule(&slot.rule_uid).map(str::to_owned) {
            let is_idle = slot.node_uid == node.uid
                && !is_cordoned(node)
                && ledger.stuck(&uid).is_none()
                && rule(&uid).is_some();
            assert!(!is_idle || is_in_the_way || adversary == Adversary::SecondAgent, "{slot:?} is idle");
        }
        // One that a crashed process created late is found only if its rule still has a budget.
        let Some(spec) = rule(&slot.rule_uid).and_then(|rule| rule.spec()) else { continue };
        // A rule's record waits with the release of another that shares its taint.
        let is_disowned = matches!(adversary, Adversary::RemovesOwners | Adversary::RefusesCondition);
        let backs_a_hold = (ledger.held.contains_key(&slot.rule_uid) || is_disowned)
            && has_taint(node, Kind::of(&spec.taint.id()));
        assert!(slot.node_uid == node.uid && backs_a_hold, "{slot:?} is idle");
        assert_eq!(
            slots.clone().filter(|(lease, _)| lease.slot.rule_uid == slot.rule_uid).count(),
            1,
            "it has two slots"
        );
    }
}

/// Returns whether a rule waits for a budget that is full.
fn check_taint(world: &World, sight: &Sight, kind: Kind, adversary: Adversary) -> bool {
    let (node, ledger) = (sight.node, &sight.node.annotations.ledger);
    let wants = |case: &Case| case.is_live() && !case.may_be_met();
    let may_want = sight.cases(kind).any(|case| case.is_live() && case.may_be_unmet());
    match adversary {
        Adversary::RefusesHold if kind == TAINTS[0] && may_want && !has_taint(node, kind) => {
            let must_try = sight.cases(kind).any(|case| wants(&case) && case.is_unlimited());
            assert!(
                !must_try || node.conditions[AGENT_READY].reason == WRITE_REFUSED,
                "nothing says why it is not held"
            );
            return false;
        }
        Adversary::RemovesTaint | Adversary::RemovesOwners if kind == TAINTS[0] => return false,
        // A release waits for the pass to be published, and a hold does not.
        Adversary::RefusesCondition if sight.cases(kind).any(|case| case.names(PROBED[0])) => {
            let must_hold =
                sight.cases(kind).any(|case| wants(&case) && case.may_be_unmet() && case.is_unlimited());
            assert!(!must_hold || has_taint(node, kind), "{kind} is missing");
            return false;
        }
        _ => {}
    }

    let releases = |case: &Case| !case.is_frozen() && !case.may_be_unmet();
    for case in sight.cases(kind).filter(|case| releases(case) && case.is_bootstrap()) {
        assert!(case.is_complete(), "{} has not completed bootstrap", case.rule.name);
    }
    if has_taint(node, kind) {
        let is_kept = sight.cases(kind).any(|case| case.owns() && (case.is_frozen() || case.may_be_unmet()));
        let is_unclaimed = !ledger.held.values().any(|held| kind == held.taint)
            && !sight.cases(kind).any(|c| releases(&c))
            && sight.openers(kind).next().is_none();
        assert!(is_kept || is_unclaimed, "{kind} is stranded");
        assert!(sight.cases(kind).filter(wants).all(|case| case.owns()), "{kind} is not adopted");
        return false;
    }
    let mut is_full = false;
    for Case { rule, .. } in sight.cases(kind).filter(|case| wants(case) && case.may_be_unmet()) {
        let wait = ledger.pending.get(&rule.uid).map(|pending| pending.wait);
        assert_eq!(wait, Some(Wait::Budget), "{kind} is missing");
        let taken = world.store.leases.iter().filter(|(lease, _)| lease.slot.rule_uid == rule.uid).count();
        let cause = ledger.cause(&rule.uid);
        if adversary == Adversary::WrongNamespace {
            assert!(cause.is_some_and(|cause| cause.contains("--namespace")), "it blames {cause:?}");
        } else {
            is_full = true;
            assert!(
                taken >= scenario::budget(rule).unwrap() as usize && cause.is_none(),
                "{kind} waits for a free slot: {cause:?}"
            );
        }
    }
    is_full
}

pub fn check_quiet(world: &World) {
    let limits = world.store.rules.values().flat_map(|(rule, _)| &rule.spec().unwrap().conditions);
    let ours = limits.filter(|wanted| PROBED.contains(&wanted.condition.as_str()));
    let period =
        ours.filter_map(|wanted| wanted.max_age).map(|limit| limit / 3).fold(HEARTBEAT, Duration::min);
    // Heartbeats are stored in whole seconds, so the next can be due up to a second early.
    let heartbeats = QUIET.div_duration_f64(period - Duration::from_secs(1)).ceil() as u32;
    for (index, agent) in world.agents.iter().enumerate() {
        // One that meets another writer's takes a conflict, a read and a second try.
        let heartbeats = heartbeats * if world.hosts[agent.host].writers.is_empty() { 1 } else { 3 };
        let allowed = match world.adversary {
            Adversary::None | Adversary::SecondAgent | Adversary::OlderFence => heartbeats,
            _ if agent.host != 0
                && !matches!(world.adversary, Adversary::RefusesHold | Adversary::RemovesTaint) =>
            {
                heartbeats
            }
            // Each retry of a refused hold lists, takes and frees a slot.
            Adversary::RefusesHold => heartbeats + 40,
            Adversary::BusyWriter => heartbeats * 4 + 4,
            _ => heartbeats + 30,
        };
        assert!(
            agent.requests <= allowed,
            "agent {index} made {} requests in {QUIET:?} at rest",
            agent.requests
        );
    }
}
