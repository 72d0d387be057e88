//! Taints on the devices of Dynamic Resource Allocation, and the DeviceTaintRules by which people add them.

use std::time::Duration;

use daemon::{Backoff, Event, FailureKind, FailureLog, Mirror};
use futures_util::stream::{self, BoxStream, StreamExt};
use kube::Api;
use kube::core::{ApiResource, GroupVersionKind, NotUsed, Object};
use kube::runtime::watcher;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// Kubernetes serves the rules from 1.37, and before that only if it is asked to.
const VERSIONS: [&str; 3] = ["v1", "v1beta2", "v1alpha3"];
/// How long to wait before asking again for rules that are not served, or may not be read.
const PAUSE: Duration = Duration::from_secs(600);
/// An API server that is starting refuses everyone for a moment, so a watch that has worked gets more tries.
const REFUSALS_BORNE: u32 = 5;

type TaintRule = Object<RuleSpec, NotUsed>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuleSpec {
    /// Without one, the rule selects nothing.
    device_selector: Option<Selector>,
    taint: Taint,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Taint {
    effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    driver: Option<String>,
    pool: Option<String>,
    device: Option<String>,
    /// These two went with Kubernetes 1.35. They take CEL to evaluate, so a rule that has one is passed over.
    device_class_name: Option<IgnoredAny>,
    selectors: Option<IgnoredAny>,
}

impl Taint {
    /// The API asks that any other effect be taken as `None`.
    pub fn keeps_pods_off(&self) -> bool {
        matches!(&*self.effect, "NoSchedule" | "NoExecute")
    }
}

impl Selector {
    pub fn selects(&self, pool: &str, device: &str) -> bool {
        self.pool.as_deref().is_none_or(|it| it == pool)
            && self.device.as_deref().is_none_or(|it| it == device)
    }
}

/// After each change, the selectors of the rules that keep pods off devices of `driver`.
pub fn follow(client: kube::Client, driver: &str) -> BoxStream<'static, Vec<Selector>> {
    let driver = driver.to_owned();
    let round = move |()| {
        let watches = VERSIONS.map(|version| watch(client.clone(), version, driver.clone()));
        let pause = stream::once(async { tokio::time::sleep(PAUSE).await }).filter_map(|()| async { None });
        stream::iter(watches).flatten().chain(stream::iter([Vec::new()])).chain(pause)
    };
    stream::repeat(()).flat_map(round).boxed()
}

/// It ends if the API server refuses this version.
fn watch(client: kube::Client, version: &str, driver: String) -> BoxStream<'static, Vec<Selector>> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", version, "DeviceTaintRule"));
    let api = Api::<TaintRule>::all_with(client, &kind);
    let watch = daemon::watch(api, watcher::Config::default(), Backoff::default());
    let events = stream::unfold(watch, |mut watch| async { Some((watch.next().await, watch)) });
    let (mut tries_left, mut rules) = (0, Mirror::default());
    let mut log = FailureLog::new("watch devicetaintrules for a probe".to_owned());
    let goes_on = move |event: &Event<TaintRule>| {
        let kind = if let Event::Failed(failure) = event { Some(failure.kind) } else { None };
        let is_absent = matches!(kind, Some(FailureKind::NotServed | FailureKind::NotFound));
        if !is_absent {
            log.observe(event);
        }
        let is_refused = is_absent || kind == Some(FailureKind::Forbidden);
        let goes_on = !is_refused || tries_left > 0;
        if matches!(event, Event::InitDone) {
            tries_left = REFUSALS_BORNE;
        } else if is_refused && goes_on {
            tries_left -= 1;
        }
        std::future::ready(goes_on)
    };
    let selectors = move |event| {
        rules.apply(event, |rule: TaintRule, _| selector_for(rule.spec, &driver));
        std::future::ready(rules.is_current().then(|| rules.items.values().cloned().collect()))
    };
    events.take_while(goes_on).filter_map(selectors).boxed()
}

fn selector_for(RuleSpec { device_selector, taint }: RuleSpec, driver: &str) -> Option<Selector> {
    device_selector.filter(|it| {
        taint.keeps_pods_off()
            && it.driver.as_deref().is_none_or(|it| it == driver)
            && it.device_class_name.is_none()
            && it.selectors.is_none()
    })
}
