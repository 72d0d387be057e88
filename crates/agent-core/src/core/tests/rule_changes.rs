//! Fetching rules, and telling which are gone.

use super::*;

#[test]
fn a_rule_is_fetched_again_when_its_spec_changes_and_not_when_its_status_does() {
    let mut script = Script::new(json!({}));
    let status = Listing { resource_version: "2".into(), ..script.listing() };
    script.tell(Input::Rules(Event::Apply("r".into(), status.clone())));
    assert_eq!(script.grant(), NOTHING);
    script.tell(Input::Rules(Event::Apply("r".into(), Listing { generation: 2, ..status })));
    let query = RuleQuery::Fetch { name: "r".into(), resource_version: "2".into() };
    script.reply(Reply::Rule(query, Err(failure(FailureKind::Unavailable))));
    script.wait(1.0);
    assert_eq!(script.grant(), ["rule"]);
    assert_eq!(script.reports(), ["cannot read a rule (r)", "can read a rule (r)"]);
}

#[test]
fn eight_rules_are_fetched_at_a_time() {
    let mut script = Script::new(json!({}));
    (0..20).for_each(|name| script.tell(Input::Rules(Event::Apply(name.to_string(), script.listing()))));
    assert_eq!(script.open.len(), 8);
}

#[test]
fn a_missing_api_releases_only_what_was_seen_to_be_deleted() {
    let not_served = || failure(FailureKind::NotServed);
    for is_seen in [true, false] {
        let mut script = Script::new(json!({}));
        script.probe(Status::False);
        script.grant();
        let events = match is_seen {
            true => [Event::Delete("r".into(), script.listing()), Event::Failed(not_served())],
            false => [Event::Init, Event::InitDone],
        };
        events.into_iter().for_each(|event| script.tell(Input::Rules(event)));
        script
            .reply(Reply::Rule(RuleQuery::LookUp { name: "r".into(), id: "uid".into() }, Err(not_served())));
        script.grant();
        assert_eq!(script.node.taints.is_empty(), is_seen);
    }
}

#[test]
fn a_rule_that_the_watch_has_missed_keeps_its_taint() {
    let mut script = Script::new(json!({}));
    script.probe(Status::False);
    script.grant();
    [Event::Init, Event::InitDone].into_iter().for_each(|event| script.tell(Input::Rules(event)));
    assert_eq!((script.grant(), script.node.taints.len()), (vec!["rule"], 1));
}

#[test]
fn a_failed_fetch_is_forgotten_with_its_rule_and_a_rule_found_gone_is_fetched_if_a_list_shows_it() {
    let query = || RuleQuery::Fetch { name: "r".into(), resource_version: "1".into() };
    let mut script = Script::starting(Config { observe: true, ..config() }, json!({}));
    script.reply(Reply::Rule(query(), Err(failure(FailureKind::Unavailable))));
    script.tell(Input::Rules(Event::Delete("r".into(), script.listing())));
    assert_eq!(script.reports().last().unwrap(), "can read a rule (r)");

    let mut script = Script::starting(config(), json!({}));
    script.reply(Reply::Rule(query(), Err(failure(FailureKind::NotFound))));
    assert_eq!(script.wait(9.0), 9.0);
    for event in [Event::Init, Event::InitApply("r".into(), script.listing()), Event::InitDone] {
        script.tell(Input::Rules(event));
    }
    assert_eq!(script.grant_one(), Some("rule"));
}

#[test]
fn a_rule_under_the_same_name_does_not_keep_the_taint_of_its_predecessor() {
    let mut script = Script::new(json!({}));
    script.probe(Status::False);
    script.grant();
    script.rule.uid = "successor".into();
    script.tell(Input::Rules(Event::Delete("r".into(), script.listing())));
    assert_eq!((script.grant(), script.node.taints.len()), (vec!["rule", "taints"], 0));
}

#[test]
fn a_bootstrap_marker_that_names_a_rule_which_the_watch_has_missed_stays() {
    let mut script = Script::new(json!({}));
    [Event::Init, Event::InitDone].into_iter().for_each(|event| script.tell(Input::Rules(event)));
    let marker = rules::annotations::Completed::of("r");
    script.see(|node| drop(node.annotations.ledger.completed.insert("r".into(), marker)));
    assert_eq!((script.grant(), script.node.annotations.ledger.completed.len()), (vec!["rule"], 1));
}

#[test]
fn a_failure_waits_with_its_hold_for_a_rule_that_is_being_fetched_unless_that_fails() {
    for (fails, expected) in [(false, &["rule", "taints", "conditions"][..]), (true, &["conditions"])] {
        let mut script = Script::new(json!({}));
        script.tell(Input::Rules(Event::Apply("r".into(), Listing { generation: 2, ..script.listing() })));
        script.probe(Status::False);
        if fails {
            let query = RuleQuery::Fetch { name: "r".into(), resource_version: "1".into() };
            script.reply(Reply::Rule(query, Err(Failure::timed_out())));
        }
        assert_eq!(script.grant(), expected);
    }
}

/// An agent at rest that has just heard of a change to its rule.
fn awaiting_its_turn(seed: u64, changes: Value, before: impl FnOnce(&mut Script)) -> Script {
    let mut script =
        Script::starting(Config { rule_spread: Duration::from_secs(2), seed, ..config() }, changes);
    assert!(script.grant().starts_with(&["rule"]), "what is listed is fetched at once");
    before(&mut script);
    script.tell(Input::Rules(Event::Apply("r".into(), Listing { generation: 2, ..script.listing() })));
    script
}

#[test]
fn a_fleet_fetches_a_changed_rule_evenly_over_the_spread() {
    let mut by_half_second = [0; 4];
    for seed in 0..400 {
        let mut script = awaiting_its_turn(seed, json!({}), |_| {});
        by_half_second[(script.wait(9.0) * 2.0) as usize] += 1;
        assert_eq!(script.grant(), ["rule"]);
    }
    assert!(by_half_second.iter().all(|count| (70..130).contains(count)), "{by_half_second:?}");
}

#[test]
fn further_changes_and_old_verdicts_leave_an_agents_turn_where_it_is() {
    let turn = awaiting_its_turn(1, json!({}), |_| {}).wait(9.0);
    let mut script = awaiting_its_turn(1, json!({}), |_| {});
    let first_half = script.wait(turn / 2.0);
    script.tell(Input::Rules(Event::Apply("other".into(), script.listing())));
    script.probe(Status::True);
    assert!(script.open.is_empty());
    assert!((first_half + script.wait(9.0) - turn).abs() < 1e-6);
}

#[test]
fn waiting_for_a_turn_delays_no_other_decision() {
    let mut failing = awaiting_its_turn(1, json!({}), |_| {});
    failing.probe(Status::False);
    assert_eq!(failing.grant(), ["rule", "taints", "conditions"]);

    let mut edited = awaiting_its_turn(1, json!({}), |_| {});
    edited.see(|node| node.unschedulable = true);
    assert_eq!(edited.grant(), ["rule"]);

    for files in [Loaded::default(), broken_file()] {
        let mut script = awaiting_its_turn(1, json!({}), |_| {});
        script.tell(Input::Probes(Observation::Files(files)));
        assert_eq!(script.grant_one(), Some("rule"));
    }

    let mut deleted = awaiting_its_turn(1, json!({}), |_| {});
    let last = Listing { generation: 3, terminating: true, ..deleted.listing() };
    deleted.tell(Input::Rules(Event::Apply("r".into(), last)));
    assert_eq!(deleted.grant_one(), Some("rule"));

    let mut timed = awaiting_its_turn(1, json!({"holdAfter": "10s"}), |script| {
        script.probe(Status::False);
        script.grant();
        script.wait(9.999);
    });
    assert!(timed.wait(9.0) < 0.002);
    assert_eq!(timed.grant(), ["rule", "taints"]);
}

#[test]
fn the_override_on_a_rule_needs_no_fetch_and_waits_for_no_fight() {
    let mut script = Script::new(json!({}));
    script.probe(Status::False);
    script.grant();
    for _ in 0..2 {
        script.see(|node| node.taints.clear());
        assert_eq!(script.grant(), ["taints"]);
    }
    let order = rules::RuleOverride { until: Timestamp::MAX, reason: String::new(), author: None };
    let listing = Listing { stored_override: Some(Ok(order)), ..script.listing() };
    script.tell(Input::Rules(Event::Apply("r".into(), listing)));
    assert_eq!((script.grant(), script.node.taints.len()), (vec!["taints"], 0));
}
