//! Writes to the Node that fail, conflict or are undone.

use super::*;

#[test]
fn a_hold_and_a_release_take_no_request_that_they_do_not_need() {
    for (changes, hold, release) in [
        (json!({}), &["taints", "conditions"][..], &["conditions", "taints"][..]),
        (
            json!({"maxHeld": 1}),
            &["list", "create", "taints", "conditions"],
            &["conditions", "taints", "delete"],
        ),
    ] {
        let mut script = Script::new(changes);
        script.probe(Status::False);
        assert_eq!(script.grant(), hold);
        script.probe(Status::True);
        assert_eq!(script.grant(), release);
        assert_eq!(script.reports(), ["taints written"; 2]);
    }
}

#[test]
fn a_bookmark_that_keeps_moving_reaches_the_node_ever_less_often() {
    let mut script = Script::new(json!({}));
    script.load("log: {from: kernel, patterns: [{matches: bad}]}");
    let read = |script: &mut Script, position, matches: bool| {
        let line =
            Found::Match { pattern: 0, position, time: script.now, text: "bad".into(), component: None };
        let found = Vec::from_iter(matches.then_some(line));
        let reading = Reading { found, position, files: None, progress: Progress::CaughtUp };
        script.tell(Input::Probes(Observation::Read(script.probe.unwrap(), reading)));
    };
    read(&mut script, 1, true);
    script.grant();
    let mut pauses = Vec::new();
    for position in 2..10 {
        read(&mut script, position, true);
        pauses.push(script.wait(100.0));
        assert_eq!(script.grant(), ["conditions"]);
        assert_eq!(script.node.standing_failure("C").unwrap().1.position, position);
    }
    read(&mut script, 10, false);
    assert_eq!(pauses, [1.0, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0]);
    assert_eq!(script.wait(100.0), 100.0);
}

#[test]
fn a_write_whose_reply_is_lost_is_reported_once_a_read_shows_it() {
    let mut script = Script::new(json!({}));
    script.probe(Status::False);
    let Some(Request::WriteNode { write, .. }) = script.open.front().cloned() else { unreachable!() };
    let Change::Taints(write) = &write.change else { unreachable!() };
    script.edit(|node| write.apply(node));
    script.reply(Reply::Node(Err(failure(FailureKind::Unavailable))));
    assert_eq!(script.grant(), ["read", "conditions"]);
    let work = "update the Node's taint readiness.k8s.io/a:NoSchedule";
    assert_eq!(script.reports(), [format!("cannot {work}"), format!("can {work}"), "taints written".into()]);
}

#[test]
fn a_write_that_is_accepted_but_undone_backs_off() {
    let mut script = Script::new(json!({}));
    script.probe(Status::False);
    script.reply(Reply::Node(Ok(Arc::new(script.node.clone()))));
    assert!(script.open.is_empty() && (0.15..0.25).contains(&script.wait(1.0)));
}

#[test]
fn after_a_conflict_it_reads_only_if_the_watch_has_not_brought_the_news() {
    for (is_seen, expected) in [(true, "taints"), (false, "read")] {
        let mut script = Script::new(json!({}));
        script.probe(Status::False);
        if is_seen {
            script.see(|_| {});
        }
        script.reply(Reply::Node(Err(failure(FailureKind::Conflict))));
        assert_eq!(
            (script.grant_one(), script.reports().iter().any(|said| said.contains("cannot"))),
            (Some(expected), false)
        );
    }
}

#[test]
fn a_read_that_finds_no_node_is_no_failure() {
    let mut script = Script::new(json!({}));
    script.probe(Status::False);
    (0..2).for_each(|_| script.reply(Reply::Node(Err(failure(FailureKind::NotFound)))));
    assert!(script.core.has_no_node() && script.reports().is_empty());
}

#[test]
fn a_fight_is_reported_once_and_its_pauses_double_up_to_a_minute_unless_there_is_news() {
    let mut script = Script::starting(Config { heartbeat: Duration::from_secs(9999), ..config() }, json!({}));
    script.probe(Status::False);
    script.grant();
    let round = |script: &mut Script| {
        script.see(|node| node.taints.clear());
        let pause = if script.open.is_empty() { script.wait(99.0) } else { 0.0 };
        assert_eq!(script.grant(), ["taints"]);
        pause
    };
    assert_eq!([(); 10].map(|()| round(&mut script)), [0.0, 0.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 60.0, 60.0]);
    assert_eq!(script.reports().iter().filter(|said| said.starts_with("Contested")).count(), 1);
    script.probe(Status::True);
    assert_eq!(script.grant(), ["conditions", "taints"]);

    script.wait(600.0);
    script.probe(Status::False);
    script.grant();
    assert_eq!([(); 3].map(|()| round(&mut script)), [0.0, 0.0, 1.0]);
}

#[test]
fn a_narrow_guard_has_a_probed_condition_for_a_release_but_not_for_a_hold() {
    let mut script = Script::new(json!({}));
    let pins_it = |script: &Script| match &script.open[0] {
        Request::WriteNode { guard: crate::Guard::Only(dependencies), .. } => {
            dependencies.conditions.contains_key("C")
        }
        other => panic!("{other:?}"),
    };
    script.probe(Status::False);
    for _ in 0..3 {
        script.see(|_| {});
        script.reply(Reply::Node(Err(failure(FailureKind::Conflict))));
    }
    assert!(!pins_it(&script) && script.reports() == ["Conflicting"]);
    script.grant();
    script.probe(Status::True);
    script.grant_one();
    assert!(pins_it(&script));
}
