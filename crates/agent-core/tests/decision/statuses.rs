//! A node as the shim and the plugin see it, and the words for that.

use rules::{
    Action, AgentHealth, Boot, Decision, HoldState, NodeView, Rule, Status, Tally, Wait, forecast, judge,
    node_status, unclaimed_taints,
};
use serde_json::{Value, json};

use crate::fixtures::*;

/// A node on which an agent enforced `rules` at second 1, when `C` was `then`. Now it is `now`.
fn left_by_an_agent(rules: &[Rule], then: Status, now: Status) -> NodeView {
    let mut node = node();
    node.conditions.insert("C".into(), condition(then, at(1)));
    follow(&mut node, rules, &mut agent(Boot::default(), at(0)), at(1));
    node.conditions.insert("C".into(), condition(now, at(2)));
    node
}

#[test]
fn a_status_says_where_a_node_is_and_whether_its_agent_is_behind() {
    use {HoldState::*, Status::*};
    let stale = json!({"conditions": [{"type": "C", "requiredStatus": "True", "maxAge": "5s"}]});
    let mut tally = Tally::default();
    for (changes, then, now, hold_state, disagrees, words) in [
        (json!({}), True, True, Released, false, "C is True"),
        (json!({}), True, False, Released, true, "C is False"),
        (json!({}), False, False, Held, false, "C is False"),
        (json!({}), False, True, Held, true, "C is True"),
        (
            json!({"holdAfter": "1m"}),
            False,
            False,
            Deferred(Wait::HoldAfter),
            false,
            "C is False, but holdAfter has not passed",
        ),
        (json!({"holdAfter": "1m"}), False, True, Released, false, "C is True"),
        (json!({"dryRun": true}), False, False, Released, false, "the rule is a dry run; C is False"),
        (json!({"enforcementMode": "bootstrap-only"}), True, False, Released, false, "bootstrap is complete"),
        (stale, True, True, Released, false, "C has had no heartbeat for over 5s"),
    ] {
        let rules = [rule("r", changes)];
        let node = left_by_an_agent(&rules, then, now);
        let found = node_status(&rules[0], &node, at(9).wall).unwrap();
        assert_eq!(
            (found.hold_state, found.disagrees, found.judgement.to_string()),
            (hold_state, disagrees, words.into())
        );
        assert_eq!(found.since, (hold_state != Released).then_some(at(1).wall), "{words}");
        tally.count_on(&node, &found);
    }
    assert_eq!((tally.matched(), tally.held, tally.released, tally.all_deferred()), (9, 2, 6, 1));
    assert_eq!(tally.hold_starts, [at(1).wall].into());
    assert_eq!(tally.spared, [(rules::Spared::BootstrapComplete, 1)].into());
    assert_eq!(
        [Held, Deferred(Wait::Budget), Released].map(HoldState::as_str),
        ["held", "deferred", "released"]
    );
    assert_eq!(node_status(&rule("r", json!({})), &NodeView::default(), at(9).wall), None);
}

#[test]
fn a_taint_that_another_rule_owns_counts_only_for_a_rule_that_wants_it_and_no_forecast_removes_it() {
    let owner = [rule("owner", json!({"conditions": [{"type": "Never", "requiredStatus": "True"}]}))];
    for (status, hold_state, action) in [
        (Status::True, HoldState::Released, Action::WouldRelease),
        (Status::False, HoldState::Held, Action::WouldHold),
    ] {
        let (node, sharer) = (left_by_an_agent(&owner, status, status), rule("r", json!({})));
        let found = node_status(&sharer, &node, at(9).wall).unwrap();
        assert_eq!((found.hold_state, found.disagrees), (hold_state, false));
        let forecast = forecast(&sharer, &owner, &node, None, at(9));
        assert_eq!(
            (forecast.action, forecast.adds_taint(), forecast.removes_taint()),
            (Some(action), false, false)
        );
        assert_eq!(forecast.kept_by.concat(), if status == Status::True { "owner" } else { "" });
    }
}

#[test]
fn a_taint_is_unclaimed_unless_a_rule_owns_it_or_would() {
    let (live, dry) = ([rule("r", json!({}))], [rule("r", json!({"dryRun": true}))]);
    let tainted =
        NodeView { taints: vec![taint(KEY, "NoSchedule"), taint("example.com/a", "NoSchedule")], ..node() };
    let owned = left_by_an_agent(&live, Status::False, Status::False);
    let counts = [(&tainted, &live), (&tainted, &dry), (&owned, &dry)]
        .map(|(node, rules)| unclaimed_taints(node, rules).count());
    assert_eq!(counts, [0, 1, 0]);
}

#[test]
fn an_agent_is_silent_after_two_heartbeats_and_ten_seconds() {
    let seen = left_by_an_agent(&[], Status::True, Status::True);
    let health = [(&seen, 611), (&seen, 612), (&node(), 0)]
        .map(|(node, second)| AgentHealth::of(node, at(second).wall).as_str());
    assert_eq!(health, ["alive", "silent", "absent"]);
}

#[test]
fn a_decision_is_one_sentence_with_a_reason_and_the_condition_behind_it() {
    let say = |action, changes: Value, other_owners: &[&str]| {
        let (rule, mut node) = (rule("r", changes), node());
        let failure = rules::Condition { message: "no\nGPU".into(), ..condition(Status::False, at(0)) };
        node.conditions.insert("C".into(), failure);
        let decision =
            Decision::new(action, &judge(&rule, &node, None, at(0)), rule.spec().unwrap().taint.id());
        let decision =
            Decision { other_owners: other_owners.iter().map(ToString::to_string).collect(), ..decision };
        let condition = decision.condition.as_deref().unwrap_or("-");
        format!("{} {} {condition}: {decision}", action.as_str(), decision.reason.as_str()).replace(KEY, "T")
    };
    let wants = |name| json!({"type": name, "requiredStatus": "True"});
    let five = json!({"conditions": (["A", "B", "D", "E", "F"].map(wants))});
    let met = json!({"conditions": [{"type": "C", "requiredStatus": "False"}]});
    let elsewhere = json!({"nodeSelector": {"matchLabels": {"pool": "y"}}});
    for (said, expected) in [
        (say(Action::Adopt, json!({}), &[]), "adopt ConditionsUnmet C: adopted T: C is False (no GPU)"),
        (
            say(Action::WouldHold, five, &[]),
            "would-hold ConditionsUnmet A: would hold with T: A is missing, B is missing, D is missing, E is missing and 1 more",
        ),
        (
            say(Action::WouldRelease, met.clone(), &[]),
            "would-release ConditionsMet C: would release T: C is False",
        ),
        (
            say(Action::WouldRelease, met.clone(), &["a"]),
            "would-release ConditionsMet C: would let go of T: C is False; the taint stays for a",
        ),
        (
            say(Action::Release, met, &["a", "b"]),
            "release ConditionsMet C: let go of T: C is False; the taint stays for a, b",
        ),
        (
            say(Action::Release, elsewhere, &[]),
            "release Unmatched -: released T: the rule does not select this node",
        ),
    ] {
        assert_eq!(said, expected);
    }
}
