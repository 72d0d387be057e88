//! Outages, throttling and clocks.

use super::*;

#[test]
fn retry_after_pauses_reads_too() {
    let mut script = Script::new(json!({}));
    script.probe(Status::False);
    let busy = Failure { retry_after: Some(Duration::from_secs(3)), ..failure(FailureKind::Unavailable) };
    script.reply(Reply::Node(Err(busy)));
    assert!(script.open.is_empty() && (3.0..3.1).contains(&script.wait(9.0)));
    assert_eq!(script.grant(), ["read", "taints", "conditions"]);
}

#[test]
fn only_a_break_of_over_ten_seconds_is_an_outage() {
    for (kind, away, settles) in [
        (FailureKind::Unavailable, 10.0, false),
        (FailureKind::Unavailable, 11.0, true),
        (FailureKind::TimedOut, 1.0, true),
        (FailureKind::Expired, 11.0, false),
    ] {
        let mut script = Script::new(json!({}));
        script.wait(20.0);
        script.tell(Input::Node(Event::Failed(failure(kind))));
        script.wait(away);
        script.list_node();
        assert_eq!(
            script.reports().iter().any(|said| said.starts_with("Settling")),
            settles,
            "{kind:?} {away}"
        );
        script.probe(Status::False);
        script.grant();
        assert_eq!(script.node.taints.is_empty(), settles);
        assert!(!settles || script.wait(99.0) == 30.0);
    }
}

#[test]
fn an_agent_that_starts_in_an_outage_settles_only_if_one_ran_before_it() {
    for (node, settles) in [(Script::new(json!({})).node, true), (NodeView::default(), false)] {
        let mut script =
            Script { core: Core::new(config(), moment(Duration::ZERO)), node, ..Script::new(json!({})) };
        script.wait(11.0);
        script.list_node();
        assert_eq!(script.reports().iter().any(|said| said.starts_with("Settling")), settles);
    }
}

#[test]
fn before_it_holds_for_a_stale_condition_it_checks_that_the_server_answers_promptly() {
    for (took, is_held) in [(1.0, true), (1.5, false)] {
        let mut script =
            Script::new(json!({"conditions": [{"type": "F", "requiredStatus": "True", "maxAge": "9s"}]}));
        let pass = Condition {
            status: Status::True,
            heartbeat: Some(moment(script.now).wall),
            ..Condition::default()
        };
        script.see(|node| drop(node.conditions.insert("F".into(), pass)));
        script.grant();
        assert_eq!(script.wait(99.0), 9.0);
        script.wait(took);
        assert_eq!((script.grant()[0], !script.node.taints.is_empty()), ("read", is_held));
    }
}

#[test]
fn a_timeout_of_a_watch_takes_ten_seconds_off_a_timer() {
    let mut script = Script::new(json!({"holdAfter": "20s"}));
    script.probe(Status::False);
    script.grant();
    script.wait(15.0);
    script.tell(Input::Slots(Event::Failed(Failure::timed_out())));
    for event in
        [Event::Failed(Failure::timed_out()), Event::InitApply("r".into(), script.listing()), Event::InitDone]
    {
        script.tell(Input::Rules(event));
    }
    assert_eq!(script.wait(99.0), 15.0);
}

#[test]
fn being_throttled_for_long_is_no_outage_and_needs_no_read() {
    let busy = Failure {
        retry_after: Some(Duration::from_secs(8)),
        is_throttled: true,
        ..failure(FailureKind::Unavailable)
    };
    let mut script = Script::new(json!({}));
    for (away, settles) in [(11.0, true), (10.0, false)] {
        script = Script::new(json!({}));
        for (failure, time) in [(failure(FailureKind::Unavailable), away), (busy.clone(), 20.0)] {
            script.tell(Input::Node(Event::Failed(failure)));
            script.wait(time);
        }
        script.list_node();
        assert_eq!(script.reports().iter().any(|said| said.starts_with("Settling")), settles);
    }
    script.probe(Status::False);
    for _ in 0..3 {
        script.reply(Reply::Node(Err(busy.clone())));
        assert!(script.open.is_empty() && (8.0..8.5).contains(&script.wait(99.0)));
    }
    assert_eq!((script.grant(), script.node.taints.len()), (vec!["taints", "conditions"], 1));
}

#[test]
fn a_heartbeat_that_it_sees_arrive_is_fresh_whatever_its_date() {
    let mut script =
        Script::new(json!({"conditions": [{"type": "F", "requiredStatus": "True", "maxAge": "9s"}]}));
    for (second, is_held) in [(1, true), (2, false)] {
        script.wait(1.0);
        let pass = Condition {
            status: Status::True,
            heartbeat: Timestamp::from_second(second).ok(),
            ..Condition::default()
        };
        script.see(|node| drop(node.conditions.insert("F".into(), pass)));
        script.grant();
        assert_eq!(!script.node.taints.is_empty(), is_held);
    }
}
