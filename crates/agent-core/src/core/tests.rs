//! Short scripts, for what the simulation cannot call wrong: how soon the core acts, what it spares the API
//! server, and what it reports.

use std::sync::Arc;

use jiff::Timestamp;
use probe_config::ProbeSet;
use rules::{
    AGENT_READY, Boot, Condition, Mode, Status,
    client::{Event, Failure, FailureKind},
    slots::Slot,
};

use serde_json::{Value, json};

use super::*;
use crate::{
    Change, Lease, Listing, Reply, RuleQuery,
    logs::{Found, Progress, Reading},
    probes::{Answer, Observation, ProbeId, Problem},
};

struct Script {
    core: Core,
    now: Duration,
    node: NodeView,
    rule: Rule,
    open: VecDeque<Request>,
    probe: Option<ProbeId>,
    passes: bool,
}

fn moment(uptime: Duration) -> Moment {
    Moment { wall: Timestamp::constant(1_800_000_000, 0) + uptime, uptime }
}

fn config() -> Config {
    Config {
        program: "agent".into(),
        node_name: "n".into(),
        mode: Mode::Host,
        boot: Boot { id: "boot".into(), time: moment(Duration::ZERO).wall },
        heartbeat: Duration::from_secs(300),
        outage: Duration::from_secs(10),
        settle: Duration::from_secs(30),
        rule_spread: Duration::ZERO,
        observe: false,
        start_error: None,
        seed: 1,
    }
}

fn failure(kind: FailureKind) -> Failure {
    Failure::new(kind, "no")
}

fn lease(holder: &str) -> Lease {
    let slot = Slot { rule_uid: "uid".into(), index: 0, node_uid: "node".into(), lease_uid: holder.into() };
    Lease { slot, holder: holder.into() }
}

impl Script {
    /// An agent at rest, whose probe of `C` passes. One rule wants that, with `changes` laid over it.
    fn new(changes: Value) -> Self {
        let mut script = Self::starting(config(), changes);
        script.grant();
        script.reports();
        script
    }

    fn starting(config: Config, changes: Value) -> Self {
        let mut spec = json!({
            "nodeSelector": {}, "enforcementMode": "continuous",
            "conditions": [{"type": "C", "requiredStatus": "True"}],
            "taint": {"key": "readiness.k8s.io/a", "effect": "NoSchedule"},
        });
        spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let mut script = Self {
            core: Core::new(config, moment(Duration::ZERO)),
            now: Duration::ZERO,
            node: NodeView {
                name: "n".into(),
                uid: "node".into(),
                resource_version: "1".into(),
                ..NodeView::default()
            },
            rule: Rule::new("r", "uid", serde_json::from_value(spec).unwrap()),
            open: VecDeque::new(),
            probe: None,
            passes: true,
        };
        script.load("file: {path: /a}");
        script.list_node();
        for event in [Event::InitApply("r".into(), script.listing()), Event::InitDone] {
            script.tell(Input::Rules(event));
        }
        script
    }

    fn listing(&self) -> Listing {
        Listing { uid: "uid".into(), resource_version: "1".into(), generation: 1, terminating: false }
    }

    fn list_node(&mut self) {
        for event in [Event::Init, Event::InitApply("n".into(), Arc::new(self.node.clone())), Event::InitDone]
        {
            self.tell(Input::Node(event));
        }
    }

    /// Gives `C` a probe of this kind, which runs only when something changes.
    fn load(&mut self, kind: &str) {
        let text = format!(
            "probes: [{{condition: C, interval: 24h, retryInterval: 24h, failureThreshold: 1, {kind}}}]"
        );
        let probes = ProbeSet::default().with_file("a".as_ref(), text.as_bytes()).unwrap().into_probes();
        self.tell(Input::Probes(Observation::Files(Ok(probes.into_iter().map(Arc::new).collect()))));
    }

    fn probe(&mut self, status: Status) {
        self.passes = status == Status::True;
        self.tell(Input::Probes(Observation::Changed(self.probe.unwrap())));
        // A run that a change brings on is followed by a short rest.
        if let Some(rested) =
            self.core.probes.next_deadline().filter(|at| *at < self.now + Duration::from_secs(1))
        {
            self.now = rested;
            self.ask();
        }
    }

    fn edit(&mut self, edit: impl FnOnce(&mut NodeView)) -> Arc<NodeView> {
        edit(&mut self.node);
        self.node.resource_version = (self.node.resource_version.parse::<u64>().unwrap() + 1).to_string();
        Arc::new(self.node.clone())
    }

    fn see(&mut self, edit: impl FnOnce(&mut NodeView)) {
        let node = self.edit(edit);
        self.tell(Input::Node(Event::Apply("n".into(), node)));
    }

    fn tell(&mut self, input: Input) {
        self.core.handle(input, moment(self.now));
        self.ask();
    }

    fn ask(&mut self) {
        while let Some(command) = self.core.next_command(moment(self.now)) {
            match command {
                Command::Start { id, .. } => self.probe = Some(id),
                Command::Run(id) => {
                    let outcome =
                        if self.passes { Ok(String::new()) } else { Err(Problem::fail("Probed", "")) };
                    let ran = Observation::Ran(id, vec![Answer::Outcome(outcome)]);
                    self.core.handle(Input::Probes(ran), moment(self.now));
                }
                Command::Stop(_) => {}
            }
        }
        self.open.extend(std::iter::from_fn(|| self.core.next_request(moment(self.now))));
    }

    /// Keeps every deadline until a request is made, or `seconds` have passed. Returns how many did.
    fn wait(&mut self, seconds: f64) -> f64 {
        let (start, open) = (self.now, self.open.len());
        let end = start + Duration::from_secs_f64(seconds);
        while self.now < end && self.open.len() == open {
            self.now = self.core.next_deadline().map_or(end, |deadline| deadline.min(end));
            self.ask();
        }
        (self.now - start).as_secs_f64()
    }

    fn reply(&mut self, reply: Reply) {
        self.open.pop_front().unwrap();
        self.tell(Input::Reply(reply));
    }

    /// Says yes to every request until there is none, and names them.
    fn grant(&mut self) -> Vec<&'static str> {
        std::iter::from_fn(|| self.grant_one()).collect()
    }

    fn grant_one(&mut self) -> Option<&'static str> {
        let (name, reply) = match self.open.front()?.clone() {
            Request::ReadNode => ("read", Reply::Node(Ok(Arc::new(self.node.clone())))),
            Request::WriteNode { write, .. } => match &write.change {
                Change::Taints(write) => ("taints", Reply::Node(Ok(self.edit(|node| write.apply(node))))),
                Change::Conditions(write) => {
                    ("conditions", Reply::Node(Ok(self.edit(|node| write.apply(node)))))
                }
            },
            Request::ReadRule(query) => ("rule", Reply::Rule(query, Ok(Box::new(self.rule.clone())))),
            Request::ListSlots => ("list", Reply::Slots(Ok(Vec::new()))),
            Request::CreateSlot { .. } => ("create", Reply::Slots(Ok(vec![lease("n")]))),
            Request::DeleteSlot(_) => ("delete", Reply::Slots(Ok(Vec::new()))),
        };
        self.reply(reply);
        Some(name)
    }

    /// Without the routine ones.
    fn reports(&mut self) -> Vec<String> {
        let name = |report| match report {
            Report::Evaluated | Report::Probe(_) | Report::NotWritten(_) | Report::Overtaken(_) => None,
            Report::Written { write, .. } => {
                matches!(write.change, Change::Taints(_)).then(|| "taints written".into())
            }
            Report::Failed(work, _) => Some(format!("cannot {work}")),
            Report::Recovered(work) => Some(format!("can {work}")),
            other => Some(format!("{other:?}")),
        };
        std::iter::from_fn(|| self.core.next_report()).filter_map(name).collect()
    }
}

const NOTHING: [&str; 0] = [];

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
    script.tell(Input::Probes(Observation::Files(Err("line 3".into()))));
    script.grant();
    let Condition { status, reason, message, .. } = &script.node.conditions[AGENT_READY];
    assert_eq!((*status, reason.as_str()), (Status::True, "ConfigInvalid"));
    assert_eq!(message, "agent is running with the last good probes: line 3");
    assert_eq!(script.core.probes().config_error(), Some("line 3"));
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
fn retry_after_pauses_reads_too() {
    let mut script = Script::new(json!({}));
    script.probe(Status::False);
    let busy = Failure { retry_after: Some(Duration::from_secs(3)), ..failure(FailureKind::Unavailable) };
    script.reply(Reply::Node(Err(busy)));
    assert!(script.open.is_empty() && (3.0..3.1).contains(&script.wait(9.0)));
    assert_eq!(script.grant(), ["read", "taints", "conditions"]);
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
        script.reply(Reply::Node(Err(failure(FailureKind::Refused))));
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

    for files in [Ok(Vec::new()), Err("line 3".into())] {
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
