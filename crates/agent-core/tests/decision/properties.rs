//! What holds for any rules on any node.

use std::collections::BTreeSet;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use rules::{AgentState, Boot, NodeView, Rule, Status, slots};

use crate::{
    fixtures::*,
    random::{self, FOREIGN, PROBED},
};

#[derive(Clone, Debug)]
struct Situation {
    node: NodeView,
    rules: Vec<Rule>,
    agent: AgentState,
}

/// A node that some rules have already worked on; then rules, conditions and perhaps the boot change.
fn situation() -> impl Strategy<Value = Situation> {
    any::<u64>().prop_map(|seed| {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut node =
            NodeView { taints: (0..rng.usize(..5)).map(|_| random::taint(rng)).collect(), ..node() };
        let mut agent = agent(Boot { id: "first".into(), time: at(0).wall }, at(0));
        let mut rules: Vec<Rule> = Vec::new();
        for round in 0..2 {
            follow(&mut node, &rules, &mut agent, at(100));
            rules.retain(|_| rng.bool());
            rules.extend((0..rng.usize(..4)).map(|n| random::rule(rng, &format!("r{round}{n}"))));
            for name in FOREIGN {
                node.conditions.insert(name.into(), condition(random::status(rng), at(rng.u64(..100))));
            }
            agent.verdicts.extend(
                PROBED.map(|name| (name.into(), (rng.u8(..4) > 0).then(|| verdict(random::status(rng))))),
            );
        }
        if rng.u8(..4) == 0 {
            agent.boot = Boot { id: "second".into(), time: at(50).wall };
        }
        Situation { node, rules, agent }
    })
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn following_the_plan_ends_idle_and_stays_so(Situation { mut node, rules, mut agent } in situation()) {
        follow(&mut node, &rules, &mut agent, at(100));
        let again = follow(&mut node, &rules, &mut agent, at(100));
        let sleeps = matches!(again[..], [Step::Idle(Some(wait))] if !wait.is_zero());
        prop_assert!(sleeps, "{again:?}");
    }

    #[test]
    fn the_order_of_rules_does_not_matter(
        (situation, shuffled) in situation().prop_flat_map(|s| (Just(s.clone()), Just(s.rules).prop_shuffle()))
    ) {
        let steps = |Situation { mut node, mut agent, .. }, rules| follow(&mut node, rules, &mut agent, at(100));
        prop_assert_eq!(steps(situation.clone(), &situation.rules), steps(situation.clone(), &shuffled));
    }

    #[test]
    fn foreign_taints_and_conditions_are_untouched(Situation { mut node, rules, mut agent } in situation()) {
        let before = random::foreign_parts(&node);
        follow(&mut node, &rules, &mut agent, at(100));
        prop_assert_eq!(random::foreign_parts(&node), before);
    }

    #[test]
    fn a_rule_that_was_only_ever_a_dry_run_changes_nothing(Situation { node, rules, agent } in situation(), seed: u64) {
        let spec = random::rule(&mut fastrand::Rng::with_seed(seed), "dry").spec().unwrap().clone();
        let dry = Rule::new("dry", "uid-dry", rules::Spec { dry_run: true, ..spec });
        let outcome = |rules: &[Rule]| {
            let mut node = node.clone();
            follow(&mut node, rules, &mut agent.clone(), at(100));
            (node.taints, node.annotations, node.conditions.into_values().map(|c| c.status).collect::<Vec<Status>>())
        };
        prop_assert_eq!(outcome(&[rules.clone(), vec![dry]].concat()), outcome(&rules));
    }

    #[test]
    fn a_forecast_comes_true_once_the_dry_run_ends(Situation { mut node, mut rules, mut agent } in situation(), seed: u64) {
        let spec = random::rule(&mut fastrand::Rng::with_seed(seed), "new").spec().unwrap().clone();
        let spec = rules::Spec { hold_after: None, release_after: None, dry_run: false, suspend: false, ..spec };
        let (taint, dry) = (spec.taint.id(), Rule::new("new", "uid-new", rules::Spec { dry_run: true, ..spec.clone() }));
        // While a probe has no verdict, a node's last taint waits for it.
        agent.verdicts.values_mut().for_each(|said| *said = said.take().or(Some(verdict(Status::True))));
        follow(&mut node, &rules, &mut agent, at(100));
        follow(&mut node, &rules, &mut agent, at(1000));
        let forecast = rules::forecast(&dry, &rules, &node, Some(&agent), at(1000));
        let expected = forecast.adds_taint() || (node.has_taint(&taint) && !forecast.removes_taint());

        rules.push(Rule::new("new", "uid-new", spec));
        follow(&mut node, &rules, &mut agent, at(1000));
        prop_assert_eq!(node.has_taint(&taint), expected);
    }

    /// Each agent lists, and creates at any later time; slots are freed in between.
    #[test]
    fn racing_agents_never_exceed_a_lowered_budget(
        mut taken in prop::collection::btree_set(0..10u32, 0..8),
        max_held in 1..6u32,
        moves in prop::collection::vec((0..3u8, 0..10usize), 0..60),
    ) {
        let mut chosen: Vec<u32> = Vec::new();
        for (kind, pick) in moves {
            let nth = |set: BTreeSet<u32>| set.iter().copied().cycle().nth(pick);
            match kind {
                0 => chosen.extend(nth(slots::open(&taken, max_held).collect())),
                1 if !chosen.is_empty() => {
                    if taken.insert(chosen.swap_remove(pick % chosen.len())) {
                        prop_assert!(taken.len() <= max_held as usize, "{taken:?}");
                    }
                }
                _ => drop(nth(taken.clone()).map(|index| taken.remove(&index))),
            }
        }
    }
}
