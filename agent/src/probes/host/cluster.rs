//! What the probes that ask the cluster have in common: they are fed by watches, so a run makes no request,
//! and an API outage leaves their answer as it was.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use daemon::{Backoff, Event, FailureKind, FailureLog, Mirror};
use futures_util::stream::{self, BoxStream, StreamExt};
use kube::runtime::watcher;
use kube::{Api, Resource};
use rules::{Boot, NodeView};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::Instant;

use super::root::Host;
use crate::probes::outcome::Problem;

/// An API server that is starting answers 403 to everyone for a moment.
const REFUSAL_GRACE: Duration = Duration::from_secs(5);
/// kubelet says this in `Ready` until it has started its device manager.
const KUBELET_IS_STARTING: &str = "container runtime status check may not have completed yet";

#[derive(Clone)]
pub struct Cluster {
    pub client: kube::Client,
    pub node_name: String,
    pub host: Host,
    pub boot: Boot,
    pub kubelet: watch::Receiver<KubeletReport>,
}

/// What kubelet last wrote to the Node.
#[derive(Default)]
pub struct KubeletReport {
    pub boot_id: Option<String>,
    pub allocatable: BTreeMap<String, String>,
    /// It can report a new boot before it has taken back what the last boot's device plugins offered.
    pub is_starting: bool,
}

impl KubeletReport {
    /// Returns whether it changed.
    pub fn update(&mut self, node: &NodeView) -> bool {
        let is_starting =
            node.conditions.get("Ready").is_some_and(|it| it.message.contains(KUBELET_IS_STARTING));
        let changed = (&self.boot_id, &self.allocatable, self.is_starting)
            != (&node.kubelet_boot_id, &node.allocatable, is_starting);
        if changed {
            *self = Self {
                boot_id: node.kubelet_boot_id.clone(),
                allocatable: node.allocatable.clone(),
                is_starting,
            };
        }
        changed
    }
}

/// Watches those of `what` that `fields` selects, and yields `judge`'s view of those that `keep` accepts after
/// each change. `forbidden` says what to do if the agent may not.
pub fn outcomes<K, T: Send + 'static>(
    api: Api<K>,
    what: &str,
    fields: &str,
    keep: impl Fn(&K) -> bool + Send + 'static,
    judge: impl Fn(&BTreeMap<String, K>) -> Result<T, Problem> + Send + 'static,
    forbidden: String,
) -> BoxStream<'static, Result<T, Problem>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (mut objects, mut refused_since) = (Mirror::default(), None);
    let mut log = FailureLog::new(format!("watch {what} for a probe"));
    let not_served = format!("the API server does not serve {what}; is its Kubernetes too old?");
    let watch = daemon::watch(api, watcher::Config::default().fields(fields), Backoff::default());
    let events = stream::unfold(watch, |mut watch| async { Some((watch.next().await, watch)) });
    let outcomes = events.map(move |event| {
        let refusal = match &event {
            Event::Failed(failure) if failure.kind == FailureKind::Forbidden => {
                Some(("Forbidden", &forbidden))
            }
            Event::Failed(failure)
                if matches!(failure.kind, FailureKind::NotServed | FailureKind::NotFound) =>
            {
                Some(("NotServed", &not_served))
            }
            _ => None,
        };
        if let Some((reason, message)) = refusal {
            let lasted = refused_since.get_or_insert_with(Instant::now).elapsed();
            return (lasted >= REFUSAL_GRACE).then(|| Err(Problem::unknown(reason, message)));
        }
        log.observe(&event);
        if !matches!(event, Event::Init | Event::InitApply(..)) {
            refused_since = None;
        }
        objects.apply(event, |object, _| keep(&object).then_some(object));
        objects.is_current().then(|| judge(&objects.items))
    });
    outcomes.filter_map(std::future::ready).boxed()
}
