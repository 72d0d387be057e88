use std::collections::{BTreeMap, BTreeSet};

use agent_core::probes::{Count, Sample};
use futures_util::future::BoxFuture;
use probe_config::kinds::metric::{Metric, MetricName};
use prom_text_format_parser::{Label, Scrape};
use rules::duration::Human;

use super::{Sampled, http};
use crate::probes::host::context::Context;
use crate::probes::host::{content, timeouts};
use crate::probes::outcome::{Fault, Problem};

const MAX_PAGE_BYTES: usize = 8 << 20;
const MAX_SERIES: usize = 4096;
/// A longer value, such as a UUID, stays out of a message if the series can be told apart without it.
const SHORT_LABEL: usize = 24;
/// Exporters of devices add these while a pod has the device. A fault often ends that pod.
const POD_LABELS: [&str; 5] = ["pod", "pod_uid", "namespace", "container", "hpc_job"];

impl Sampled for Metric {
    fn sample<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Result<Sample, Problem>> {
        Box::pin(async {
            // An exporter that is down says nothing about what it measures.
            let reply = http::get(&self.request(), MAX_PAGE_BYTES + 1, cx).await;
            let (_, page) = reply.map_err(|problem| Problem { certain: false, ..problem })?;
            let metric = self.clone();
            cx.worker.run(move || judge(&metric, select(&metric, &page)?)).await
        })
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown(&self.url.to_string(), limit)
    }
}

struct Series {
    /// With their values still escaped.
    labels: Vec<Label>,
    value: f64,
}

/// Only the metric's own lines are parsed, so a large page is cheap, and a fault elsewhere on it does no harm.
fn select(metric: &Metric, page: &[u8]) -> Result<Vec<Series>, Problem> {
    let url = &metric.url;
    if page.len() > MAX_PAGE_BYTES {
        return Err(Problem::unknown("TooLarge", format!("the page at {url} is over the limit of 8Mi")));
    }
    let is_own = |line: &str| {
        line.strip_prefix(&metric.name.0).is_some_and(|it| !it.starts_with(MetricName::may_have))
    };
    let (page, mut found) = (String::from_utf8_lossy(page), Vec::new());
    for (line, number) in page.lines().map(str::trim).zip(1..).filter(|(line, _)| is_own(line)) {
        let series = parse(line).ok_or_else(|| {
            Problem::unknown(
                "BadResponse",
                format!("line {number} of {url} is not in Prometheus' text format"),
            )
        })?;
        let has = |(key, value): (&String, &String)| {
            let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            series.labels.iter().find(|label| label.key == *key).map_or("", |label| &label.value) == escaped
        };
        // Exporters give NaN for a sensor that is not fitted.
        if metric.labels.iter().all(has) && !series.value.is_nan() {
            found.push(series);
        }
        if found.len() > MAX_SERIES {
            let message = format!("{metric} has more than {MAX_SERIES} series; narrow it with `labels`");
            return Err(Problem::unknown("TooMany", message));
        }
    }
    Ok(found)
}

fn parse(line: &str) -> Option<Series> {
    // The format allows a comma after the last label, and braces around none. The parser takes neither.
    let line = match line.rsplit_once('}').map(|(head, value)| (head.trim_end_matches([',', ' ']), value)) {
        Some((head, value)) => {
            head.strip_suffix('{').map_or(format!("{head}}}{value}"), |it| format!("{it} {value}"))
        }
        None => line.to_owned(),
    };
    let sample = Scrape::parse(&line).ok()?.metrics.pop()?.samples.pop()?;
    Some(Series { labels: sample.labels.to_vec(), value: sample.value.value.parse().ok()? })
}

fn judge(metric: &Metric, all: Vec<Series>) -> Result<Sample, Problem> {
    let Some(first) = all.first() else {
        return Err(Problem::unknown("NoSeries", format!("{} has no value for {metric}", metric.url)));
    };
    let name = |series: &Series, is_shown: &dyn Fn(&Label) -> bool| {
        let shown = series.labels.iter().filter(|label| is_shown(label));
        match Vec::from_iter(shown.map(|Label { key, value }| format!("{key}=\"{value}\""))).join(",") {
            labels if labels.is_empty() => metric.name.0.clone(),
            labels => format!("{}{{{labels}}}", metric.name.0),
        }
    };
    let is_shared = |label: &&Label| all.len() > 1 && all.iter().all(|series| series.labels.contains(label));
    let shared = Vec::from_iter(first.labels.iter().filter(is_shared));
    let is_telling = |label: &Label| !shared.contains(&label);
    let is_short = |label: &Label| is_telling(label) && (1..=SHORT_LABEL).contains(&label.value.len());
    let short_will_do = BTreeSet::from_iter(all.iter().map(|it| name(it, &is_short))).len() == all.len();

    let is_lasting = |label: &Label| !POD_LABELS.contains(&&*label.key);
    let mut alike = BTreeMap::<String, usize>::new();
    all.iter().for_each(|series| *alike.entry(name(series, &is_lasting)).or_default() += 1);

    let (mut faults, mut counts) = (Vec::new(), Vec::new());
    for series in &all {
        let shown = if short_will_do { name(series, &is_short) } else { name(series, &is_telling) };
        faults.extend(content::out_of_range(&shown, series.value, metric.at_least, metric.at_most));
        let count = |limit| Count {
            id: Some(name(series, &is_lasting))
                .filter(|id| alike.get(id) == Some(&1))
                .unwrap_or_else(|| name(series, &|_| true)),
            ..content::count("Rising", shown, series.value, limit)
        };
        counts.extend(metric.rises.map(count));
    }
    let pass = || match (all.len(), metric.min_series.map_or(1, |count| count.0 as usize)) {
        (found, needed) if found < needed => Err(Problem::unknown(
            "NoSeries",
            format!("{} has a value for {found} of the {needed} series of {metric}", metric.url),
        )),
        (found, _) => Ok(format!("{metric} is within its limits in {found} series")),
    };
    Ok(Sample { counts, ..Fault::failure(&faults).map_or_else(pass, Err).into() })
}
