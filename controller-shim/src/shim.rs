//! The loop. It follows four watches, and every so often makes a pass: it evaluates all rules and writes
//! what has changed. Evaluation and writes run beside the watches and the health server.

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
use rules::{NodeView, Rule, SlimNode, api::TAINTS_CONFIG_MAP, slots::RULE_LABEL};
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
    readings: Vec<(Rule, Evaluation)>,
    writes: Writes,
}

pub async fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let mut shutdown = Shutdown::listen()?;
    let mut connector = Connector::new(args.kubeconfig.clone(), PROGRAM)?;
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
                shim.take_node_event(event, &mut activity);
                has_news = true;
            }
            event = rules.next() => {
                rule_log.observe(&event);
                connector.note_unauthorized(matches!(&event, Event::Failed(f) if f.kind == FailureKind::Unauthorized));
                shim.rules.apply(event, |rule, last| Some(Tracked::new(rule, last)));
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
    fn take_node_event(&mut self, event: Event<SlimNode>, activity: &mut Activity) {
        self.nodes.apply(event, |node, last| {
            let node = NodeView::from(node);
            if let Some(last) = last.filter(|last| last.uid() == node.uid) {
                let startups = node.annotations.ledger.history.startups.iter();
                startups.skip(last.startups).for_each(|startup| activity.started(startup));
                let last = last.unpack();
                for Tracked { rule, .. } in self.rules.items.values().filter(|t| !t.rule.terminating) {
                    metrics::count_change(activity, rule, &last, &node);
                }
            }
            Some(Rc::new(PackedNode::new(node, &mut self.dictionary)))
        });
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
        let nodes = self.nodes.is_current().then(|| self.nodes.items.values().cloned().collect())?;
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
        let live = rules.values().filter(|tracked| !tracked.rule.terminating).cloned().collect();
        Some(evaluate(live, nodes, args).boxed_local())
    }

    /// Writes the outdated status that has waited longest.
    fn end_pass(&mut self, client: &Client, all: Evaluations, args: &Args, activity: &mut Activity) {
        let mut due = Vec::new();
        self.readings.clear();
        for (seen, mut evaluation) in all {
            let name = seen.rule.name.clone();
            let Some(tracked) = self.rules.items.get_mut(&name) else { continue };
            let status = evaluation.take_status(&seen, args.max_entries);
            let is_edited = status.observed_generation != seen.stored.observed_generation;
            let wait = pace::between_writes(self.nodes.items.len(), is_edited);
            // A rule that changed during the pass is left to the next one.
            if tracked.resource_version == seen.resource_version {
                tracked.disagreeing = take(&mut evaluation.disagreeing);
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
