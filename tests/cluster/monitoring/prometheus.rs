//! A real Prometheus on loopback.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use harness::{Port, Process, eventually, http_get, scratch, tools};
use jiff::{SignedDuration, Timestamp};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::shipped::Catalogue;

#[derive(Debug)]
pub struct Sample {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

pub struct Prometheus {
    _process: Process,
    _folder: TempDir,
    port: Port,
}

impl Prometheus {
    /// All targets share one job, so that no query can lean on a job's name.
    pub async fn scraping(targets: &[SocketAddr]) -> Self {
        let (folder, port) = (scratch(), Port::free());
        let job =
            json!({"job_name": "any", "scrape_interval": "1s", "static_configs": [{"targets": targets}]});
        fs::write(folder.path().join("prometheus.yml"), json!({"scrape_configs": [job]}).to_string())
            .unwrap();
        let mut command = Command::new(tools::find("prometheus").unwrap());
        command.current_dir(&folder).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg("--query.lookback-delta=2h").arg(format!("--web.listen-address={}", port.loopback()));
        let process = Process::spawn("prometheus", command).unwrap();
        let ready = async || http_get(port.loopback(), "/-/ready").await.ok().map(|(status, _)| status);
        eventually("Prometheus to be ready", ready, |status| *status == Some(200)).await;

        let prometheus = Self { _process: process, _folder: folder, port };
        prometheus.wait_value("sum(up)", targets.len() as f64).await;
        prometheus
    }

    async fn get(&self, path: &str, query: &[(&str, &str)]) -> Value {
        let pair =
            |(key, value): &(&str, &str)| format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
        let query = query.iter().map(pair).collect::<Vec<_>>().join("&");
        let (status, body) =
            http_get(self.port.loopback(), &format!("/api/v1/{path}?{query}")).await.unwrap();
        assert_eq!(status, 200, "{query}: {body}");
        serde_json::from_str::<Value>(&body).unwrap()["data"].take()
    }

    async fn query_at(&self, query: &str, time: Timestamp) -> Vec<Sample> {
        let data = self.get("query", &[("query", query), ("time", &time.to_string())]).await;
        let sample = |sample: &Value| Sample {
            labels: serde_json::from_value(sample["metric"].clone()).unwrap(),
            value: sample["value"][1].as_str().unwrap().parse().unwrap(),
        };
        data["result"].as_array().unwrap().iter().map(sample).collect()
    }

    pub async fn query(&self, query: &str) -> Vec<Sample> {
        self.query_at(query, Timestamp::now()).await
    }

    /// The answer if nothing changed for an hour, which the long lookback allows.
    pub async fn query_in_an_hour(&self, query: &str) -> Vec<Sample> {
        self.query_at(query, Timestamp::now() + SignedDuration::from_hours(1)).await
    }

    pub async fn wait(&self, query: &str, accept: impl Fn(&[Sample]) -> bool) -> Vec<Sample> {
        eventually(query, async || self.query(query).await, |samples| accept(samples)).await
    }

    /// Waits for exactly one sample, of this value.
    pub async fn wait_value(&self, query: &str, expected: f64) {
        self.wait(query, |samples| matches!(samples, [sample] if sample.value == expected)).await;
    }

    /// The metrics that `target` serves, as Prometheus has understood them.
    pub async fn served_by(&self, target: SocketAddr) -> Catalogue {
        let selector = format!(r#"{{instance="{target}"}}"#);
        let metadata = self.get("targets/metadata", &[("match_target", &selector)]).await;
        let mut served = Catalogue::new();
        for family in metadata.as_array().unwrap() {
            let (family, kind) = (family["metric"].as_str().unwrap(), family["type"].as_str().unwrap());
            let (name, series) = match kind {
                "counter" => (format!("{family}_total"), format!("{family}_total")),
                "histogram" => (family.to_owned(), format!("{family}_count")),
                _ => (family.to_owned(), family.to_owned()),
            };
            for sample in self.query(&format!("{series}{selector}")).await {
                let own = sample
                    .labels
                    .into_keys()
                    .filter(|key| !["__name__", "job", "instance"].contains(&&**key));
                served.entry(name.clone()).or_insert((kind.to_owned(), [].into())).1.extend(own);
            }
        }
        served
    }
}
