//! The loop. It follows four watches, and every so often makes a pass: it evaluates the rules for which
//! something has changed, and writes their status. Evaluation and writes run beside the watches and the health server.

use std::{error::Error, mem::take, rc::Rc, time::Instant};

use daemon::{
    Backoff, Event, FailureKind, FailureLog, Mirror, Shutdown, Watch,
    client::Connector,
    metrics::Activity,
    protobuf,
    server::{self, Answer, Route},
    watch,
};
use futures_util::future::{FutureExt, LocalBoxFuture, OptionFuture};
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{Api, Client, runtime::watcher::Config};
use rules::{NodeView, Rule, SlimNode, api::TAINTS_CONFIG_MAP, duration::whole_seconds, slots::RULE_LABEL};
use tokio::time::sleep_until;

use crate::{
    Args, PROGRAM, metrics, pace,
    packed::{Dictionary, PackedNode},
    rule::{Tracked, WholeRule},
    slots::EscalationSlot,
    status::{Evaluation, Evaluations, evaluate},
    writes::{Object, Writes},
};

/// A smaller page keeps the first list of a large fleet from setting the peak of memory.
const NODES_PER_PAGE: u32 = 100;

#[derive(Default)]
struct Shim {
    nodes: Mirror<Rc<PackedNode>>,
    rules: Mirror<Tracked>,
    config_maps: Mirror<ConfigMap>,
    slots: Mirror<EscalationSlot>,
    dictionary: Dictionary,
    /// The rules that are not being deleted.
    live: Vec<Rule>,
    readings: Vec<(Rule, Evaluation)>,
    writes: Writes,
}

pub async fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let mut shutdown = Shutdown::listen()?;
    let mut connector = Connector::new(args.kubeconfig.clone(), Vec::new(), PROGRAM)?;
    let mut queries = server::listen(args.listen).await?;
    let mut registry = daemon::metrics::registry();
    let (mut shim, mut activity) = (Shim::default(), Activity::register(&mut registry));
    let mut client: Option<Client> = None;
    let (mut nodes, mut rules, mut config_maps) = (Watch::silent(), Watch::silent(), Watch::silent());
    let mut slots = Watch::silent();
    let mut watch_logs =
        ["watch the Nodes", "watch the rules", "watch the ConfigMap", "watch the slots"].map(FailureLog::new);
    let mut evaluating: Option<LocalBoxFuture<Evaluations>> = None;
    let (mut paused_at, mut has_news) = (Instant::now(), false);
    loop {
        let pause = pace::between_passes(shim.nodes.items.len(), has_news);
        let [node_log, rule_log, config_map_log, slot_log] = &mut watch_logs;
        tokio::select! {
            () = shutdown.requested() => return Ok(()),
            connection = connector.try_next() => {
                let (client, all) = (client.insert(connection?.client), Config::default);
                let by_name = all().fields(&format!("metadata.name={TAINTS_CONFIG_MAP}"));
                nodes = watch(protobuf::nodes(client.clone()), all().page_size(NODES_PER_PAGE), Backoff::default());
                rules = watch(Api::<WholeRule>::all(client.clone()), all(), Backoff::default());
                config_maps = watch(Api::namespaced(client.clone(), &args.namespace), by_name, Backoff::default());
                slots = watch(Api::<Lease>::namespaced(client.clone(), &args.namespace), all().labels(RULE_LABEL), Backoff::default());
            }
            event = nodes.next() => {
                node_log.observe(&event);
                shim.take_node_event(event, &args, &mut activity);
                has_news = true;
            }
            event = rules.next() => {
                rule_log.observe(&event);
                connector.note_unauthorized(matches!(&event, Event::Failed(f) if f.kind == FailureKind::Unauthorized));
                shim.take_rule_event(event);
                has_news = true;
            }
            event = config_maps.next() => {
                config_map_log.observe(&event);
                shim.config_maps.apply(event, |config_map, _| Some(config_map));
                has_news = true;
            }
            event = slots.next() => {
                slot_log.observe(&event);
                shim.slots.apply(event, |lease, _| EscalationSlot::of(lease));
            }
            () = sleep_until((paused_at + pause).into()), if evaluating.is_none() => {
                (paused_at, has_news) = (Instant::now(), false);
                evaluating = client.as_ref().and_then(|client| shim.begin_pass(client, &args));
            }
            Some(evaluations) = OptionFuture::from(evaluating.as_mut()) => {
                (paused_at, evaluating) = (Instant::now(), None);
                if let Some(client) = &client {
                    shim.end_pass(client, evaluations, &args, &mut activity);
                }
            }
            Some((target, landed)) = shim.writes.next() => {
                if let Object::Status(name) = target {
                    paused_at = Instant::now();
                    shim.rules.items.entry(name).and_modify(|tracked| tracked.note_reply(landed));
                }
            }
            Some(query) = queries.recv() => {
                let problem = connector.problem().or(watch_logs.iter().find_map(FailureLog::problem)).or(shim.problem());
                let answer = match query.route {
                    Route::Health => Answer::Ok,
                    Route::Ready => problem.map_or(Answer::Ok, Answer::NotReady),
                    Route::Metrics => {
                        let nodes = shim.nodes.items.values().map(|node| node.unpack());
                        Answer::Metrics(metrics::scrape(&shim.readings, nodes, problem.is_none()).render(&registry))
                    }
                    Route::Status => Answer::NotFound,
                };
                query.answer(answer);
            }
        }
    }
}

impl Shim {
    fn take_rule_event(&mut self, event: Event<WholeRule>) {
        self.rules.apply(event, |rule, last| Some(Tracked::new(rule, last)));
        self.live =
            self.rules.items.values().map(|it| &it.rule).filter(|it| !it.terminating).cloned().collect();
        // What a dry run would release depends on the other rules.
        let dry_runs =
            self.rules.items.values_mut().filter(|it| it.rule.spec().is_some_and(|spec| spec.dry_run));
        dry_runs.for_each(|tracked| tracked.valid_until = None);
    }

    fn take_node_event(&mut self, event: Event<SlimNode>, args: &Args, activity: &mut Activity) {
        let event = event.map(NodeView::from);
        match &event {
            Event::Apply(name, node) | Event::InitApply(name, node) => {
                self.note_change(name, Some(node), args, activity)
            }
            Event::Delete(name, _) => self.note_change(name, None, args, activity),
            _ => self.rules.items.values_mut().for_each(|tracked| tracked.valid_until = None),
        }
        self.nodes.apply(event, |node, _| Some(Rc::new(PackedNode::new(node, &mut self.dictionary))));
    }

    /// Counts what the rules have done to a Node, and voids the evaluations that its new revision changes.
    fn note_change(&mut self, name: &str, node: Option<&NodeView>, args: &Args, activity: &mut Activity) {
        let (packed, now) = (self.nodes.items.get(name), whole_seconds(Timestamp::now()));
        let last = packed.map(|last| last.unpack());
        if let Some(((packed, last), node)) =
            packed.zip(last.as_ref()).zip(node).filter(|((_, it), node)| it.uid == node.uid)
        {
            let startups = node.annotations.ledger.history.startups.iter();
            startups.skip(packed.startups).for_each(|startup| activity.started(startup));
            self.live.iter().for_each(|rule| metrics::count_change(activity, rule, last, node));
        }
        for tracked in self.rules.items.values_mut().filter(|tracked| tracked.valid_until.is_some()) {
            let [was, is] =
                [last.as_ref(), node].map(|node| Evaluation::of_one(tracked, &self.live, node, args, now));
            let valid_until = tracked.valid_until.min(Some(is.changes_at.unwrap_or(Timestamp::MAX)));
            tracked.valid_until = valid_until.filter(|_| was.says_the_same(&is));
        }
    }

    fn problem(&self) -> Option<String> {
        let is_current = self.nodes.is_current() && self.rules.is_current() && self.config_maps.is_current();
        self.writes.problem().or((!is_current).then(|| "reading the cluster".to_owned()))
    }

    /// Starts the writes that need no Nodes, and returns the evaluation of the cluster as it is now.
    fn begin_pass<'a>(&mut self, client: &Client, args: &'a Args) -> Option<LocalBoxFuture<'a, Evaluations>> {
        self.dictionary.sweep();
        let rules = self.rules.is_current().then_some(&self.rules.items)?;
        self.writes.forget_the_deleted(rules, &self.slots.items);
        if self.config_maps.is_current() {
            let api = Api::namespaced(client.clone(), &args.namespace);
            self.writes.config_map(api, self.config_maps.items.get(TAINTS_CONFIG_MAP), rules);
        }
        rules.values().for_each(|tracked| self.writes.finalizer(client, tracked));
        self.nodes.is_current().then_some(())?;
        let leases = Api::namespaced(client.clone(), &args.namespace);
        for (name, taken) in &self.slots.items {
            let has_node =
                self.nodes.items.get(&taken.holder).is_some_and(|node| node.uid() == taken.slot.node_uid);
            let has_served = taken.has_served(rules.values().map(|tracked| &tracked.rule), Timestamp::now());
            // A Node comes back if etcd is restored, or if it was only missing from a watch that lagged.
            match has_node == taken.node_gone_since.is_some() {
                true => self.writes.date_slot(&leases, name, taken, (!has_node).then(Timestamp::now)),
                false => self.writes.free_slot(&leases, name, taken, has_served),
            }
        }
        let now = Some(Timestamp::now());
        let mut outdated = Vec::new();
        for tracked in
            self.rules.items.values_mut().filter(|it| !it.rule.terminating && it.valid_until <= now)
        {
            // A change during the pass takes this back.
            tracked.valid_until = Some(Timestamp::MAX);
            outdated.push(tracked.clone());
        }
        let nodes = self.nodes.items.values().filter(|_| !outdated.is_empty()).cloned().collect();
        Some(evaluate(outdated, self.live.clone(), nodes, args).boxed_local())
    }

    /// Writes the outdated status that has waited longest.
    fn end_pass(&mut self, client: &Client, all: Evaluations, args: &Args, activity: &mut Activity) {
        let mut due = Vec::new();
        let stands = |rule: &Rule| {
            self.live.iter().any(|live| live.uid == rule.uid)
                && all.iter().all(|(seen, _)| seen.rule.uid != rule.uid)
        };
        self.readings.retain(|(rule, _)| stands(rule));
        self.readings.iter_mut().for_each(|(_, evaluation)| evaluation.now = whole_seconds(Timestamp::now()));
        for (seen, mut evaluation) in all {
            let name = seen.rule.name.clone();
            let Some(tracked) = self.rules.items.get_mut(&name) else { continue };
            let status = evaluation.take_status(&seen, args.max_entries);
            let is_edited = status.observed_generation != seen.stored.observed_generation;
            let wait = pace::between_writes(self.nodes.items.len(), is_edited);
            // A rule that changed during the pass is left to the next one.
            if tracked.resource_version == seen.resource_version {
                tracked.disagreeing = take(&mut evaluation.disagreeing);
                let override_ends = seen.rule.overridden(evaluation.now).map(|order| order.until);
                let ends = [evaluation.changes_at, override_ends].into_iter().flatten().map(Some);
                let is_settled = status == *tracked.stored && tracked.disagreeing.is_empty();
                tracked.valid_until = ends.fold(tracked.valid_until, Ord::min).filter(|_| is_settled);
                if self.writes.is_due(&Object::Status(name.clone()), status != *tracked.stored)
                    && tracked.written_at.is_none_or(|at| at.elapsed() >= wait)
                {
                    due.push((tracked.tried_at, name, status));
                }
            }
            activity.evaluated(&seen.rule, evaluation.took);
            self.readings.push((seen.rule, evaluation));
        }
        activity.retain(|name| self.readings.iter().any(|(rule, _)| rule.name == name));
        if let Some((_, name, status)) = due.into_iter().min_by_key(|(tried_at, ..)| *tried_at) {
            self.rules.items.entry(name).and_modify(|tracked| self.writes.status(client, tracked, status));
        }
    }
}
