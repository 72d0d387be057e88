//! Starting, observing, and two agents on one node.

use super::*;

#[test]
fn it_knows_no_rules_and_has_decided_nothing_until_it_has_read_and_written() {
    let mut script = Script::starting(config(), json!({}));
    assert!(script.core.rules().is_none() && !script.core.has_decided() && !script.core.has_no_node());
    assert_eq!(script.grant_one(), Some("rule"));
    assert!(script.core.rules().is_some() && !script.core.has_decided());
    assert_eq!(script.grant(), ["list", "conditions"]);
    assert!(script.core.has_decided());
    assert!((300.0..=330.0).contains(&script.wait(1000.0)), "the heartbeat has up to a tenth of jitter");
    assert_eq!(script.grant(), ["conditions"]);

    script.tell(Input::Node(Event::Delete("n".into(), Arc::new(script.node.clone()))));
    assert!(script.core.has_no_node());
    script.tell(Input::Node(Event::Failed(failure(FailureKind::Unavailable))));
    assert!(!script.core.has_no_node());
}

#[test]
fn an_observer_writes_nothing_and_wakes_when_a_timer_ends() {
    let mut script = Script::starting(Config { observe: true, ..config() }, json!({"holdAfter": "500ms"}));
    script.probe(Status::False);
    assert_eq!((script.grant(), script.core.role()), (vec!["rule"], Role::Observing));
    assert!(script.core.has_decided() && script.core.has_closed_the_gate());
    assert_eq!(script.core.next_deadline(), Some(Duration::from_millis(500)));
}

#[test]
fn a_daemonset_agent_says_once_that_it_stands_by_and_once_that_it_takes_over() {
    let record = Script::new(json!({})).node.annotations.agent;
    let mut script = Script::starting(Config { mode: Mode::DaemonSet, ..config() }, json!({}));
    script.grant();
    script.reports();
    for (record, role) in [(record, "RoleChanged(StandingBy)"), (None, "RoleChanged(Enforcing)")] {
        script.see(|node| node.annotations.agent = record);
        script.see(|_| {});
        script.grant();
        assert_eq!(script.reports(), [role]);
    }
}

#[test]
fn broken_probe_files_show_in_its_own_condition() {
    let mut script = Script::new(json!({}));
    script.tell(Input::Probes(Observation::Files(broken_file())));
    script.grant();
    let Condition { status, reason, message, .. } = &script.node.conditions[AGENT_READY];
    assert_eq!((*status, reason.as_str()), (Status::True, "ConfigInvalid"));
    assert_eq!(message, "agent cannot load a probe file: a:3: a typo");
    assert_eq!(script.core.probes().config_error(), Some("a:3: a typo"));
}

#[test]
fn a_daemonset_agent_takes_over_from_a_host_agent_that_could_not_start() {
    let last_boot = Script::new(json!({})).node;
    let boot = Boot { id: "next".into(), ..Boot::default() };
    let broken = Config { boot: boot.clone(), start_error: Some("line 3".into()), ..config() };
    let mut host = Script::starting(broken, json!({}));
    host.see(|node| *node = last_boot);
    host.grant();
    assert_eq!(host.node.conditions[AGENT_READY].message, "agent cannot start: line 3");
    assert!(host.core.has_closed_the_gate() && host.node.taints.len() == 1);

    let mut pod = Script::starting(Config { boot, mode: Mode::DaemonSet, ..config() }, json!({}));
    pod.see(|node| *node = host.node);
    pod.grant();
    assert_eq!((pod.core.role(), pod.node.taints.len()), (Role::Enforcing, 0));
}
