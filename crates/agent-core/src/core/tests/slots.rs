//! Taking, keeping and freeing slots.

use super::*;

#[test]
fn a_full_budget_is_watched_and_asked_again_within_a_second_of_having_room() {
    let mut script = Script::new(json!({"maxHeld": 1}));
    script.probe(Status::False);
    script.reply(Reply::Slots(Ok(vec![lease("other")])));
    script.grant();
    assert!(script.core.watches_slots());
    for event in [Event::InitApply("slot".into(), Some(lease("other"))), Event::InitDone] {
        script.tell(Input::Slots(event));
    }
    assert_eq!(script.wait(60.0), 60.0);
    script.tell(Input::Slots(Event::Delete("slot".into(), None)));
    assert!(script.open.is_empty() && script.wait(9.0) < 1.0);
    assert_eq!(script.grant(), ["list", "create", "taints"]);
    assert!(!script.core.watches_slots());
}

#[test]
fn a_create_that_got_no_answer_is_looked_for_again_once_it_can_no_longer_land() {
    let mut script = Script::new(json!({"maxHeld": 1}));
    assert_eq!((script.wait(99.0), script.grant()), (70.0, vec!["list"]), "so is one of the last process");
    script.probe(Status::False);
    script.grant_one();
    script.reply(Reply::Slots(Err(Failure::timed_out())));
    script.probe(Status::True);
    script.grant();
    let soon = script.wait(99.0);
    assert!(soon < 1.0 && script.grant() == ["list"]);
    assert!((soon + script.wait(99.0) - 70.0).abs() < 0.01);
    assert_eq!(script.grant(), ["list"]);
}

#[test]
fn with_no_budget_and_no_right_to_the_slots_it_asks_once() {
    let mut script = Script::starting(config(), json!({}));
    script.grant_one();
    script.reply(Reply::Slots(Err(failure(FailureKind::Forbidden))));
    script.grant();
    assert_eq!(script.wait(200.0), 200.0);
}

#[test]
fn a_refused_hold_keeps_backing_off_while_others_take_turns_with_the_slot() {
    let mut script =
        Script::starting(Config { heartbeat: Duration::from_secs(9999), ..config() }, json!({"maxHeld": 1}));
    script.grant();
    script.wait(99.0);
    script.grant();
    script.probe(Status::False);
    let round = |script: &mut Script| {
        while script.open.front().is_some_and(|request| !matches!(request, Request::CreateSlot { .. })) {
            script.grant_one();
        }
        script.grant_one();
        // A hold that ends a deferral adds to the history, and so is tried once more without that.
        let is_hold = |request: &Request| matches!(request, Request::WriteNode { write, .. } if matches!(write.change, Change::Taints(_)));
        while script.open.front().is_some_and(is_hold) {
            script.reply(Reply::Node(Err(failure(FailureKind::Refused))));
        }
        script.grant();
        let pause = script.wait(99.0);
        script.reply(Reply::Slots(Ok(vec![lease("other")])));
        script.grant();
        script.tell(Input::Slots(Event::InitDone));
        script.wait(1.0);
        pause
    };
    let pauses = [(); 8].map(|()| round(&mut script));
    assert!(pauses[7] > 18.0, "{pauses:?}");
    assert_eq!(script.node.conditions[AGENT_READY].reason, "WriteRefused");
    assert!(!script.reports().iter().any(|said| said.starts_with("can update")));

    script.reply(Reply::Slots(Ok(vec![lease("other")])));
    script.tell(Input::Slots(Event::Apply("slot".into(), Some(lease("other")))));
    script.grant();
    let kept_for = script.wait(99.0);
    assert!(
        (58.0..=60.0).contains(&kept_for),
        "a refusal that is not tried again is forgotten, not after {kept_for}"
    );
    script.grant();
    assert_eq!(script.node.conditions[AGENT_READY].reason, "Running");
}

#[test]
fn a_host_agent_that_takes_the_node_back_looks_for_slots_that_the_other_left() {
    let mut script = Script::new(json!({"maxHeld": 1}));
    script.see(|node| node.annotations.agent.as_mut().unwrap().mode = Mode::DaemonSet);
    assert_eq!(script.grant(), ["conditions", "list"]);
}

#[test]
fn a_slot_that_is_no_longer_wanted_stops_failing() {
    let mut script = Script::new(json!({"maxHeld": 1}));
    script.probe(Status::False);
    script.grant_one();
    script.reply(Reply::Slots(Err(failure(FailureKind::Refused))));
    script.grant();
    script.probe(Status::True);
    script.grant();
    assert!(script.reports().contains(&"can use the slots of maxHeld".to_owned()));
}

#[test]
fn a_second_slot_is_freed_only_once_the_last_process_can_no_longer_delete_the_first() {
    let mut second = lease("n");
    (second.slot.index, second.slot.lease_uid) = (1, "second".into());
    let both = || Reply::Slots(Ok(vec![lease("n"), second.clone()]));
    let mut held = Script::new(json!({"maxHeld": 1}));
    held.probe(Status::False);
    held.grant();

    let mut script = Script::starting(config(), json!({"maxHeld": 2}));
    script.probe(Status::False);
    script.see(|node| *node = held.node);
    script.grant_one();
    script.reply(both());
    assert_eq!((script.grant(), script.wait(99.0)), (vec![], 70.0));
    assert!(matches!(script.open[0], Request::ListSlots), "the first may be gone by now");
    script.reply(both());
    assert!(matches!(&script.open[0], Request::DeleteSlot(slot) if slot.index == 1));
}

#[test]
fn a_slot_of_the_last_process_is_freed_after_a_heartbeat_and_taken_again() {
    let mut script = Script::new(json!({"maxHeld": 1}));
    script.tell(Input::Node(Event::Failed(failure(FailureKind::Expired))));
    script.wait(5.0);
    script.list_node();
    script.reply(Reply::Slots(Ok(vec![lease("n")])));
    script.probe(Status::False);
    assert_eq!(script.grant(), ["conditions", "delete", "list", "create", "taints", "conditions"]);
    assert_eq!(
        (script.wait(99.0), script.grant_one()),
        (65.0, Some("list")),
        "the audit after the start still comes"
    );
}

#[test]
fn a_taint_that_someone_removed_goes_back_only_once_its_slot_has_been_seen() {
    let mut script = Script::new(json!({"maxHeld": 1}));
    script.probe(Status::False);
    script.grant();
    script.wait(99.0);
    script.reply(Reply::Slots(Ok(vec![lease("n")])));
    script.see(|node| node.taints.clear());
    assert!(matches!(script.open.make_contiguous(), [Request::ListSlots]));
    script.reply(Reply::Slots(Ok(vec![lease("n")])));
    assert_eq!(script.grant(), ["taints"]);
}

/// Gives the script's rule another spec.
fn edit_rule(script: &mut Script, changes: Value) {
    script.rule = Script::starting(config(), changes).rule;
    script.tell(Input::Rules(Event::Apply("r".into(), Listing { generation: 2, ..script.listing() })));
    assert_eq!(script.grant_one(), Some("rule"));
}

#[test]
fn a_hold_from_before_the_budget_takes_an_extra_slot_at_once_and_backs_off_if_that_fails() {
    let mut script = Script::new(json!({}));
    script.probe(Status::False);
    script.grant();
    edit_rule(&mut script, json!({"maxHeld": 1}));
    script.reply(Reply::Slots(Ok(vec![lease("other")])));
    assert!(
        matches!(&script.open[0], Request::CreateSlot { index, .. } if *index > i32::MAX.cast_unsigned())
    );
    script.reply(Reply::Slots(Err(failure(FailureKind::Refused))));
    assert!(script.open.is_empty() && (0.15..0.25).contains(&script.wait(1.0)));
    assert_eq!((script.grant(), script.node.taints.len()), (vec!["list", "create"], 1));
}

#[test]
fn a_new_hold_leaves_a_new_budget_to_the_old_holds_for_a_moment() {
    let mut script = Script::new(json!({"suspend": true}));
    script.probe(Status::False);
    script.grant();
    edit_rule(&mut script, json!({"maxHeld": 1}));
    assert_eq!((script.grant(), script.wait(9.0)), (vec![], 3.0));
    assert_eq!(script.grant(), ["list", "create", "taints"]);
}
