//! The shim's writes. Each target is written, fails and backs off on its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::{Duration, Instant},
};

use daemon::{Backoff, Failure, FailureKind, FailureLog, request};
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use rules::api::{NRC_FINALIZER, TAINTS_CONFIG_MAP, status::RuleStatus};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tracing::info;

use crate::{
    rule::{Tracked, WholeRule},
    slots::{EscalationSlot, NODE_GONE_SINCE},
};

/// How long the watch gets to show a write, or what got in before it.
const WATCH_LAG: Duration = Duration::from_secs(1);

type Rules = BTreeMap<String, Tracked>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    ConfigMap,
    Finalizer(String),
    Status(String),
    /// By the name of its Lease.
    Slot(String),
}

struct Attempts {
    failures: FailureLog,
    backoff: Backoff,
    /// `None` while a request is in flight.
    next_at: Option<Instant>,
}

#[derive(Default)]
pub struct Writes {
    attempts: BTreeMap<Object, Attempts>,
    in_flight: JoinSet<(Object, Result<(), Failure>)>,
}

impl Writes {
    /// Makes the ConfigMap from which the auto-tolerate policy reads the rules' taints hold exactly those.
    pub fn config_map(&mut self, api: Api<ConfigMap>, found: Option<&ConfigMap>, rules: &Rules) {
        let taints = rules.values().filter_map(|tracked| tracked.tolerated.as_ref());
        let (keys, taints): (BTreeSet<_>, BTreeSet<_>) =
            taints.map(|taint| (taint.key.clone(), taint.to_string())).unzip();
        let lists = [("taint-keys", keys), ("taints", taints)];
        let data = Some(lists.map(|(name, list)| (name.to_owned(), Vec::from_iter(list).join(","))).into());
        let is_right = found.is_some_and(|found| found.data == data && found.binary_data.is_none());
        if self.is_due(&Object::ConfigMap, !is_right) {
            let mut metadata = found.map(|found| found.metadata.clone()).unwrap_or_default();
            let exists = metadata.name.replace(TAINTS_CONFIG_MAP.to_owned()).is_some();
            let (wanted, params) =
                (ConfigMap { metadata, data, ..ConfigMap::default() }, PostParams::default());
            self.start(Object::ConfigMap, async move {
                match exists {
                    true => api.replace(TAINTS_CONFIG_MAP, &params, &wanted).await,
                    false => api.create(&params, &wanted).await,
                }
                .map(|_| info!("wrote the ConfigMap {TAINTS_CONFIG_MAP}"))
            });
        }
    }

    /// Agents release a deleted rule's taints by themselves, so NRC's finalizer would only hang the deletion.
    pub fn finalizer(&mut self, client: &Client, tracked: &Tracked) {
        let Tracked { rule, resource_version: version, finalizers, .. } = tracked;
        let others = Vec::from_iter(finalizers.iter().filter(|name| *name != NRC_FINALIZER));
        let target = Object::Finalizer(rule.name.clone());
        if self.is_due(&target, rule.terminating && others.len() < finalizers.len()) {
            let patch = json!({"metadata": {"resourceVersion": version, "finalizers": others}});
            let (api, name) = (Api::<WholeRule>::all(client.clone()), rule.name.clone());
            self.start(
                target,
                async move { api.patch(&name, &params(), &Patch::Merge(patch)).await.map(drop) },
            );
        }
    }

    pub fn status(&mut self, client: &Client, tracked: &mut Tracked, status: RuleStatus) {
        let mut patch = json!({"metadata": {"resourceVersion": tracked.resource_version}, "status": status});
        // A merge patch keeps what it does not mention, so the parts that may be empty are named as null.
        for name in ["appliedNodes", "nodeEvaluations", "failedNodes", "dryRunResults"] {
            patch["status"][name] = Value::take(&mut patch["status"][name]);
        }
        for name in ["nodesToHold", "nodesToRelease"].into_iter().filter(|_| status.dry_run_results.is_some())
        {
            let results = &mut patch["status"]["dryRunResults"];
            results[name] = Value::take(&mut results[name]);
        }
        (tracked.sent, tracked.tried_at) = (Some(Rc::new(status)), Some(Instant::now()));
        let (api, name) = (Api::<WholeRule>::all(client.clone()), tracked.rule.name.clone());
        self.start(Object::Status(name.clone()), async move {
            api.patch_status(&name, &params(), &Patch::Merge(patch)).await.map(drop)
        });
    }

    /// Notes on the slot since when its Node is gone, or that it is not.
    pub fn date_slot(
        &mut self,
        api: &Api<Lease>,
        name: &str,
        taken: &EscalationSlot,
        since: Option<Timestamp>,
    ) {
        if self.is_due(&Object::Slot(name.to_owned()), true) {
            let patch =
                json!({"metadata": {"uid": taken.slot.lease_uid, "annotations": {NODE_GONE_SINCE: since}}});
            let (api, name) = (api.clone(), name.to_owned());
            self.start(Object::Slot(name.clone()), async move {
                api.patch(&name, &params(), &Patch::Merge(patch)).await.map(drop)
            });
        }
    }

    pub fn free_slot(&mut self, api: &Api<Lease>, name: &str, taken: &EscalationSlot, is_over: bool) {
        if self.is_due(&Object::Slot(name.to_owned()), is_over) {
            let same = Preconditions { uid: Some(taken.slot.lease_uid.clone()), resource_version: None };
            let (api, name, holder) = (api.clone(), name.to_owned(), taken.holder.clone());
            self.start(Object::Slot(name.clone()), async move {
                let freed = api.delete(&name, &DeleteParams::default().preconditions(same)).await;
                freed.map(|_| {
                    info!("freed the slot {name}, which the deleted Node {holder:?} had for its escalation")
                })
            });
        }
    }

    /// Whether to write `target` now. One that needs no write is no longer failing.
    pub fn is_due(&mut self, target: &Object, is_needed: bool) -> bool {
        let Some(attempts) = self.attempts.get(target) else { return is_needed };
        let Some(next_at) = attempts.next_at else { return false };
        if !is_needed && let Some(mut attempts) = self.attempts.remove(target) {
            attempts.failures.clear();
        }
        is_needed && Instant::now() >= next_at
    }

    /// A rule that is being deleted gets no more status.
    pub fn forget_the_deleted(&mut self, rules: &Rules, slots: &BTreeMap<String, EscalationSlot>) {
        self.attempts.retain(|target, _| match target {
            Object::ConfigMap => true,
            Object::Finalizer(name) => rules.contains_key(name),
            Object::Slot(name) => slots.contains_key(name),
            Object::Status(name) => rules.get(name).is_some_and(|tracked| !tracked.rule.terminating),
        });
    }

    pub fn problem(&self) -> Option<String> {
        self.attempts.values().find_map(|attempts| attempts.failures.problem())
    }

    /// The next write to end, and whether it landed. Cancel-safe.
    pub async fn next(&mut self) -> Option<(Object, bool)> {
        let (target, outcome) = self.in_flight.join_next().await?.ok()?;
        if let Some(Attempts { failures, backoff, next_at }) = self.attempts.get_mut(&target) {
            let pause = match &outcome {
                Err(failure) if !matches!(failure.kind, FailureKind::Conflict | FailureKind::NotFound) => {
                    failures.report(failure);
                    backoff.after(failure)
                }
                _ => {
                    failures.clear();
                    backoff.reset();
                    WATCH_LAG
                }
            };
            *next_at = Some(Instant::now() + pause);
        }
        Some((target, outcome.is_ok()))
    }

    fn start(&mut self, target: Object, write: impl Future<Output = kube::Result<()>> + Send + 'static) {
        let failures = FailureLog::new(match &target {
            Object::ConfigMap => format!("write the ConfigMap {TAINTS_CONFIG_MAP}"),
            Object::Finalizer(name) => format!("remove NRC's finalizer from the rule {name}"),
            Object::Status(name) => format!("write the status of the rule {name}"),
            Object::Slot(name) => format!("update the slot {name}"),
        });
        let first = Attempts { failures, backoff: Backoff::default(), next_at: None };
        self.attempts.entry(target.clone()).or_insert(first).next_at = None;
        self.in_flight.spawn(async move { (target, request(write).await) });
    }
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some(crate::PROGRAM.to_owned()), ..PatchParams::default() }
}
