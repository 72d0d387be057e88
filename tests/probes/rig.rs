//! The core's probes with the real host side, in this process and with no cluster.

use std::fmt::Debug;
use std::sync::Arc;

use agent::probes::{Host, ProbeReporter, Prober, Secrets, Shared, Standalone, clock};
use agent_core::probes::Probes;
use harness::PATIENCE;
use prometheus_client::registry::Registry;
use rules::{NodeView, Status, Verdict};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::support::Folder;

/// On a scratch host root, with its files in `probes.d` there.
pub struct Rig {
    pub root: Folder,
    running: Standalone,
    reporter: ProbeReporter,
    registry: Registry,
}

pub fn text(probes: &[Value]) -> String {
    json!({"probes": probes}).to_string()
}

impl Rig {
    pub fn start(root: Folder) -> Self {
        let (host, secrets) = (Host::new(root.path().into()), Secrets(root.at("secrets")));
        let mut prober = Prober::new(Shared::new(host, secrets, String::new()));
        let (files, mut registry) = (prober.follow_files(&[root.at("probes.d")]), Registry::default());
        Self {
            running: Standalone::new(prober, files),
            reporter: ProbeReporter::register(&mut registry),
            root,
            registry,
        }
    }

    pub fn with(probes: &[Value]) -> Self {
        let root = Folder::new();
        root.write("probes.d/a.yaml", text(probes));
        Self::start(root)
    }

    pub fn probes(&self) -> &Probes {
        &self.running.probes
    }

    pub fn observe(&mut self, node: &Arc<NodeView>) {
        self.running.probes.observe(node, clock::uptime());
        self.take_reports();
    }

    fn take_reports(&mut self) {
        std::iter::from_fn(|| self.running.probes.next_report())
            .for_each(|report| self.reporter.take(&report));
    }

    /// Runs the probes until what `look` sees is accepted. Returns the rest that it saw.
    pub async fn until<T: Debug>(
        &mut self,
        look: impl Fn(&Self) -> T,
        accept: impl Fn(&T) -> bool,
    ) -> Vec<T> {
        let (mut seen, deadline) = (Vec::new(), Instant::now() + PATIENCE);
        loop {
            self.take_reports();
            match look(self) {
                now if accept(&now) => return seen,
                now => seen.push(now),
            }
            let report = timeout_at(deadline, self.running.next_report()).await;
            self.reporter.take(&report.unwrap_or_else(|_| panic!("nothing more after {seen:?}")));
        }
    }

    /// As in `a=True b=-`, and `!` if the files are broken.
    pub fn state(&self) -> String {
        let verdicts = self.probes().verdicts().into_iter();
        let verdicts =
            verdicts.map(|(name, it)| format!("{name}={}", it.map_or("-", |it| it.status.as_str())));
        verdicts.chain(self.probes().config_error().map(|_| "!".into())).collect::<Vec<_>>().join(" ")
    }

    pub async fn reaches(&mut self, wanted: &str) -> Vec<String> {
        self.until(Self::state, |state| state == wanted).await
    }

    /// Waits until the first condition has this status, and returns its reason and message.
    pub async fn says(&mut self, status: &str) -> String {
        let verdict = |rig: &Self| rig.probes().verdicts().into_values().next().flatten();
        self.until(verdict, |it| it.as_ref().is_some_and(|it| it.status.as_str() == status)).await;
        verdict(self).map(|it| format!("{}: {}", it.reason, it.message)).unwrap()
    }

    /// Lets the probe `a` look twice more, so that one look began after this call. It must pass all along.
    pub async fn keeps_passing(&mut self) {
        let runs = self.runs("a", "pass") + 2;
        let look = |rig: &Self| (rig.runs("a", "pass"), rig.probes().verdicts()["a"].clone().unwrap());
        let done = |(passes, verdict): &(u32, Verdict)| {
            assert_eq!(verdict.status, Status::True, "{verdict:?}");
            *passes >= runs
        };
        self.until(look, done).await;
    }

    /// With the one probe `a`, which runs often and believes each run. It has passed.
    pub async fn passing(root: Folder, mut probe: Value) -> Self {
        let pace = json!({"condition": "a", "interval": "100ms", "failureThreshold": 1, "timeout": "60s"});
        probe.as_object_mut().unwrap().extend(pace.as_object().unwrap().clone());
        root.write("probes.d/a.yaml", text(&[probe]));
        let mut rig = Self::start(root);
        rig.says("True").await;
        rig
    }

    pub fn metrics(&self) -> String {
        let mut page = String::new();
        prometheus_client::encoding::text::encode(&mut page, &self.registry).unwrap();
        page
    }

    pub fn runs(&self, condition: &str, result: &str) -> u32 {
        let series = format!(r#"probe_results_total{{condition="{condition}",result="{result}"}} "#);
        self.metrics().lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
    }

    pub async fn wait_runs(&mut self, condition: &str, result: &str, count: u32) {
        self.until(|rig| rig.runs(condition, result), |runs| *runs >= count).await;
    }
}
