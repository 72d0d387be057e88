//! One small fleet goes from healthy to every kind of trouble, under the eyes of a real Prometheus.

use std::fs;

use harness::{Agent, Cluster, Daemon, eventually, eventually_eq, rule, scratch};
use jiff::{Span, Zoned};
use serde_json::json;
use tempfile::TempDir;

use super::prometheus::{Prometheus, Sample};
use super::shipped::{self, alert_query, panel_query};

/// Written by someone else, and named so that it needs escaping.
const GPU: &str = r#"example.com/"GPU"\Ready"#;
const CNI: &str = "example.com/CNIReady";
const POOL: [(&str, &str); 1] = [("pool", "main")];
const SHIM_DOWN: &str = "NodeReadinessShimDown";

/// Everything that could count a node twice is there: two shims, an agent that stands by and one that observes.
struct Fleet {
    cluster: Cluster,
    prometheus: Prometheus,
    shims: [Daemon; 2],
    /// Under systemd on node-a, in the DaemonSet on node-b. Both probe a file in `folder`.
    agents: [Agent; 2],
    bystanders: [Agent; 2],
    folder: TempDir,
}

#[tokio::test]
async fn alerts_dashboard_and_manual_agree_with_a_scraped_fleet() {
    let mut fleet = Fleet::start().await;
    fleet.bootstrap_raises_no_alert().await;
    fleet.a_failure_counts_once_from_either_side().await;
    let _unscraped = fleet.unscraped_agents_in_trouble_raise_every_alert().await;
    fleet.a_refused_write_counts_as_a_failure().await;
    fleet.every_dashboard_query_has_data().await;
    fleet.the_manual_lists_what_is_served().await;
    fleet.series_go_with_their_rule_or_probe().await;

    fleet.shims.iter_mut().for_each(|shim| shim.kill());
    fleet.prometheus.wait_value(&alert_query(SHIM_DOWN), 1.0).await;
}

impl Fleet {
    async fn start() -> Self {
        let cluster = Cluster::private().start().await;
        let pool = json!({"matchLabels": {"pool": "main"}});
        for manifest in [
            rule(
                "gpu",
                GPU,
                json!({"nodeSelector": pool, "maxHeld": 1, "escalate": {"after": "1s"}, "quarantine": {"holds": 1, "within": "1h"}}),
            ),
            rule("cni", CNI, json!({"nodeSelector": pool, "enforcementMode": "bootstrap-only"})),
            rule("trial", GPU, json!({"nodeSelector": pool, "dryRun": true})),
            rule("elsewhere", GPU, json!({})),
        ] {
            cluster.create_rule(manifest).await;
        }
        for node in ["node-a", "node-b"] {
            cluster.create_node(node, &POOL, &["readiness.k8s.io/cni"]).await;
            cluster.set_condition(node, GPU, "True").await;
        }
        let folder = scratch();
        let log = json!({"from": folder.path().join("log"), "patterns": [{"matches": "dropped"}]});
        let probes = json!({"probes": [{"condition": CNI, "file": {"path": folder.path().join("cni")}}, {"event": "Dropped", "log": log}]});
        let shims = [cluster.shim().start().await, cluster.shim().start().await];
        let agents = [
            cluster.agent("node-a").probes(&probes).args(["--all-metrics"]).start().await,
            cluster.agent("node-b").probes(&probes).daemonset().start().await,
        ];
        let bystanders = [
            cluster.agent("node-a").daemonset().start().await,
            cluster.agent("node-b").args(["--observe"]).start().await,
        ];
        let mut targets = Vec::new();
        for daemon in shims.iter().chain(agents.iter().chain(&bystanders).map(|agent| &**agent)) {
            targets.push(daemon.address().await);
        }
        let prometheus = Prometheus::scraping(&targets).await;
        Self { cluster, prometheus, shims, agents, bystanders, folder }
    }

    /// Each shim shows `value`, and all agents together do.
    async fn both_sides_show(&self, selector: &str, value: f64) {
        let side = |marker| format!("node_readiness_{selector} and on (instance) node_readiness_{marker}");
        let each =
            |samples: &[Sample]| samples.len() == 2 && samples.iter().all(|sample| sample.value == value);
        self.prometheus.wait(&side("shim_ready"), each).await;
        self.prometheus.wait_value(&format!("sum({})", side("agent_ready")), value).await;
    }

    async fn bootstrap_raises_no_alert(&self) {
        self.both_sides_show(r#"nodes_by_state{rule="cni", state="bootstrapping"}"#, 2.0).await;
        self.both_sides_show(r#"bootstrap_completed_total{rule="cni"}"#, 0.0).await;
        self.prometheus.wait_value(&panel_query("Holds"), 2.0).await;

        fs::write(self.folder.path().join("cni"), "").unwrap();
        for selector in [
            r#"nodes_by_state{rule="cni", state="ready"}"#,
            r#"taint_operations_total{rule="cni", operation="remove"}"#,
            r#"reconciliation_latency_seconds_count{rule="cni", operation="remove_taint"}"#,
            r#"bootstrap_completed_total{rule="cni"}"#,
            r#"bootstrap_duration_seconds_count{rule="cni"}"#,
            r#"bootstrap_hold_duration_seconds_count{rule="cni", taint_origin="adopted"}"#,
            r#"enforcement_latency_seconds_count{rule="cni", operation="remove"}"#,
            r#"startup_duration_seconds_count{rule="cni", condition="example.com/CNIReady"}"#,
            r#"rule_matched_nodes{rule="cni"}"#,
        ] {
            self.both_sides_show(selector, 2.0).await;
        }
        self.both_sides_show(r#"taint_operations_total{rule="cni", operation="add"}"#, 0.0).await;
        for name in shipped::alerts().keys() {
            let look = async || self.prometheus.query_in_an_hour(&alert_query(name)).await;
            eventually(&format!("{name} to be quiet"), look, Vec::is_empty).await;
        }
    }

    async fn a_failure_counts_once_from_either_side(&self) {
        self.cluster.set_condition("node-a", GPU, "False").await;
        self.cluster.wait_held("node-a", "readiness.k8s.io/gpu").await;
        self.cluster.set_condition("node-b", GPU, "False").await;
        for (selector, value) in [
            (r#"rule_deferred_nodes{rule="gpu", reason="budget"}"#, 1.0),
            (r#"rule_nodes{rule="gpu", state="held"}"#, 1.0),
            (r#"rule_escalated_nodes{rule="gpu"}"#, 1.0),
            (&format!(r#"blocked_nodes{{rule="gpu", condition={GPU:?}}}"#), 1.0),
            (r#"rule_nodes{rule="gpu", state="released"}"#, 1.0),
            (r#"nodes_by_state{rule="gpu", state="not_ready"}"#, 1.0),
            (r#"nodes_by_state{rule="gpu", state="ready"}"#, 1.0),
            (r#"taint_operations_total{rule="gpu", operation="add"}"#, 1.0),
            (r#"reconciliation_latency_seconds_count{rule="gpu", operation="add_taint"}"#, 1.0),
            (&format!(r#"condition_failures_total{{rule="gpu", condition={GPU:?}}}"#), 2.0),
        ] {
            self.both_sides_show(selector, value).await;
        }
        for (title, value) in
            [("Rules", 4.0), ("Holds", 1.0), ("Over budget", 1.0), ("Scraped agents by version", 4.0)]
        {
            self.prometheus.wait_value(&panel_query(title), value).await;
        }
        for (labels, rules) in
            [(r#""continuous", dry_run="false""#, 2.0), (r#""continuous", dry_run="true""#, 1.0)]
        {
            self.prometheus
                .wait_value(&format!("max(node_readiness_rules{{enforcement_mode={labels}}})"), rules)
                .await;
        }
        self.cluster.plugin(["release", "node-a", "--rule=cni", "--for=1h", "--reason=a test"]).await.ok();
        self.both_sides_show(r#"rule_overridden_nodes{rule="cni"}"#, 1.0).await;
        self.cluster.add_taint("node-b", "readiness.k8s.io/stray").await;
        self.both_sides_show("unclaimed_taint_nodes", 1.0).await;
        let examples = shipped::manual_queries();
        assert_eq!(examples.len(), 2);
        for query in examples {
            self.prometheus.wait_value(&format!("sum({query})"), 1.0).await;
        }
        for absent in [
            r#"{__name__=~"node_readiness_(rule_nodes|nodes_by_state|condition_failures_total)", rule="trial"}"#,
            r#"count by (instance) ({rule="elsewhere"}) and on (instance) node_readiness_agent_ready"#,
        ] {
            self.prometheus.wait(absent, <[_]>::is_empty).await;
        }
    }

    async fn unscraped_agents_in_trouble_raise_every_alert(&self) -> Agent {
        let cluster = &self.cluster;
        cluster.create_node("node-silent", &[], &[]).await;
        let silent = cluster.agent("node-silent").args(["--heartbeat", "1s"]).start().await;
        cluster.wait_condition("node-silent", rules::AGENT_READY, "True").await;
        drop(silent);

        cluster.create_node("node-without-agent", &POOL, &[]).await;
        cluster.create_node("node-neglected", &[], &[]).await;
        let next_week = Zoned::now().date() + Span::new().weeks(1);
        let identity = cluster.expiring_host_identity("node-neglected", next_week);
        let neglected = cluster.agent("node-neglected").identity(identity).start().await;
        neglected.write_probes("probes: [{condition: example.com/Typo, flie: {path: /}}]");

        let taint =
            json!({"key": "readiness.k8s.io/old", "value": "not a label value", "effect": "NoSchedule"});
        let old =
            rule("old", CNI, json!({"nodeSelector": {"matchLabels": {"pool": "main"}}, "taint": taint}));
        crate::crd::without_checks(cluster, async || drop(cluster.create_rule(old).await)).await;

        // These leave `gpu` as it is. The two holds are older than any that an agent here could have made.
        let spared = json!({"nodeSelector": {"matchLabels": {"pool": "main"}}, "suspend": true});
        let uid = cluster.create_rule(rule("paused", GPU, spared)).await;
        for (node, hours) in [("node-a", 2), ("node-b", 1)] {
            let since = jiff::Timestamp::now() - Span::new().hours(hours);
            let held = json!({"rule-name": "paused", "key": "readiness.k8s.io/paused", "effect": "NoSchedule", "since": since});
            cluster.add_taint(node, "readiness.k8s.io/paused").await;
            cluster
                .set_annotation(node, &format!("readiness.k8s.io/held-{uid}"), Some(&held.to_string()))
                .await;
        }
        cluster.plugin(["release", "--all", "--rule=trial", "--for=80m", "--reason=a test"]).await.ok();
        fs::remove_file(self.folder.path().join("cni")).unwrap();

        for name in shipped::alerts().keys().filter(|name| *name != SHIM_DOWN) {
            let look = async || self.prometheus.query_in_an_hour(&alert_query(name)).await;
            eventually(&format!("{name} to have data"), look, |samples| !samples.is_empty()).await;
        }
        for name in ["NodeReadinessBudgetExhausted", "NodeReadinessAgentSilent"] {
            self.prometheus.wait_value(&alert_query(name), 1.0).await;
        }
        let failing = r#"count(node_readiness_failures_total{rule="old", reason="EvaluationError"} > 0)"#;
        self.prometheus.wait(failing, |samples| samples.iter().any(|sample| sample.value >= 4.0)).await;
        neglected
    }

    /// The fence refuses this agent, which was given another node's certificate.
    async fn a_refused_write_counts_as_a_failure(&self) {
        let identity = self.cluster.host_identity("node-a");
        let agent = self.cluster.agent("node-without-agent").identity(identity).spawn().await;
        let labels = [("rule", "cni"), ("reason", "AddTaintError")];
        let failures = async || agent.metric("node_readiness_failures_total", &labels).await;
        eventually("a failure to be counted", failures, |count| *count >= Some(1.0)).await;
    }

    async fn every_dashboard_query_has_data(&self) {
        let queries = shipped::panel_queries().into_iter().map(|(_, query)| query);
        let queries: Vec<_> = queries.chain(shipped::variable_queries()).collect();
        assert!(queries.len() > 20, "{queries:?}");
        for query in queries {
            self.prometheus
                .wait(&query, |samples| samples.iter().any(|sample| sample.value.is_finite()))
                .await;
        }
    }

    async fn the_manual_lists_what_is_served(&self) {
        for (program, daemon) in [("agent", &*self.agents[0]), ("shim", &self.shims[0])] {
            let served = async || self.prometheus.served_by(daemon.address().await).await;
            eventually_eq(&format!("the {program}'s metrics"), served, shipped::documented(program)).await;
        }
        let is_word = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "_.+".contains(c));
        for sample in self.prometheus.query(r#"{__name__=~"node_readiness_.+"}"#).await {
            for (label, value) in &sample.labels {
                let is_declared =
                    label == "condition" && [GPU, CNI, "event:Dropped"].contains(&value.as_str());
                let is_ours = !["instance", "version", "enforcement_mode"].contains(&label.as_str());
                assert!(
                    !is_ours || is_declared || is_word(value),
                    "a node's name or free text in {sample:?}"
                );
            }
        }
    }

    async fn series_go_with_their_rule_or_probe(&self) {
        for name in ["gpu", "cni", "old", "paused"] {
            self.cluster.delete_rule(name).await;
        }
        self.agents.iter().for_each(|agent| agent.write_probes("probes: []"));
        // Read directly, because a scrape that failed would look the same in Prometheus.
        for daemon in
            self.shims.iter().chain(self.agents.iter().chain(&self.bystanders).map(|agent| &**agent))
        {
            let leftovers = async || {
                let (_, page) = daemon.get("/metrics").await;
                assert!(page.contains("node_readiness_rules_total"), "{page}");
                let is_left =
                    |line: &&str| [r#""gpu""#, r#""cni""#, r#""old""#, CNI].iter().any(|s| line.contains(s));
                page.lines().filter(is_left).map(str::to_owned).collect::<Vec<_>>()
            };
            eventually(&format!("{} to drop the series", daemon.name()), leftovers, Vec::is_empty).await;
        }
        self.prometheus.wait_value(&panel_query("Rules"), 2.0).await;
    }
}
