//! The metrics that the agent serves for its node and the shim for the fleet.

use std::collections::HashSet;

use jiff::Timestamp;
use prometheus_client::{
    encoding::text::{encode_eof, encode_registry},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};
use rules::{EnforcementMode, Rule, Tally, Wait};

const PREFIX: &str = "node_readiness";

/// The first label of a per-rule series is `rule`.
pub type Labels = Vec<(&'static str, String)>;

pub fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

/// For the metrics that accumulate.
pub fn registry() -> Registry {
    Registry::with_prefix(PREFIX)
}

/// An accumulating metric whose series go when their rule does.
pub struct PerRule<M> {
    family: Family<Labels, M, fn() -> M>,
    series: HashSet<Labels>,
}

impl<M: Clone> PerRule<M>
where
    Family<Labels, M, fn() -> M>: Metric,
{
    fn register(registry: &mut Registry, name: &str, help: &str, new: fn() -> M) -> Self {
        let family = Family::new_with_constructor(new);
        registry.register(name, help, family.clone());
        Self { family, series: HashSet::new() }
    }

    pub fn with<const N: usize>(&mut self, pairs: [(&'static str, &str); N]) -> M {
        let labels = labels(pairs);
        let metric = self.family.get_or_create_owned(&labels);
        self.series.insert(labels);
        metric
    }

    /// Keeps the series of the rules whose name `exists`.
    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        for labels in self.series.extract_if(|labels| !labels.first().is_some_and(|(_, rule)| exists(rule))) {
            self.family.remove(&labels);
        }
    }
}

impl PerRule<Counter> {
    pub fn counter(registry: &mut Registry, name: &str, help: &str) -> Self {
        Self::register(registry, name, help, Counter::default)
    }
}

impl PerRule<Histogram> {
    /// From 100 µs to 26 s.
    pub fn of_moments(registry: &mut Registry, name: &str, help: &str) -> Self {
        Self::register(registry, name, help, || Histogram::new(exponential_buckets(0.0001, 4.0, 10)))
    }

    /// From 1 s to 68 min.
    pub fn of_minutes(registry: &mut Registry, name: &str, help: &str) -> Self {
        Self::register(registry, name, help, || Histogram::new(exponential_buckets(1.0, 2.0, 13)))
    }
}

/// Gauges, computed for one scrape and then dropped, so that no series can outlive its subject.
pub struct Scrape(Registry);

/// One rule, over the nodes that the program sees.
pub struct RuleReading<'a> {
    pub rule: &'a Rule,
    pub tally: Tally,
    pub evaluated: Option<Timestamp>,
}

pub fn count(number: usize) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

impl Scrape {
    pub fn of(readings: &[RuleReading]) -> Self {
        let mut scrape = Self(registry());
        let version = labels([("version", env!("CARGO_PKG_VERSION"))]);
        scrape.gauge("build_info", "Always 1; the label is the version", [(version, 1)]);
        scrape.single("rules_total", "Rules that exist", Some(count(readings.len())));

        let mut by_state =
            |name: &str, help: &str, label, values: fn(&RuleReading) -> Vec<(&'static str, usize)>| {
                let series = readings.iter().flat_map(|reading| {
                    let series = move |(state, nodes)| {
                        (labels([("rule", &reading.rule.name), (label, state)]), count(nodes))
                    };
                    values(reading).into_iter().map(series)
                });
                scrape.gauge(name, help, series);
            };
        by_state(
            "rule_nodes",
            "Matched nodes that the rule holds or does not",
            "state",
            |RuleReading { tally, .. }| {
                vec![("held", tally.held), ("released", tally.matched() - tally.held)]
            },
        );
        by_state(
            "nodes_by_state",
            "Matched nodes by readiness",
            "state",
            |RuleReading { rule, tally, .. }| {
                let bootstrap =
                    rule.spec().is_some_and(|spec| spec.enforcement_mode == EnforcementMode::BootstrapOnly);
                let bootstrapping = if bootstrap { tally.held } else { 0 };
                let not_ready = tally.matched() - tally.released - bootstrapping;
                vec![("ready", tally.released), ("not_ready", not_ready), ("bootstrapping", bootstrapping)]
            },
        );
        by_state(
            "rule_deferred_nodes",
            "Nodes that the rule would hold, by what it waits for",
            "reason",
            |reading| {
                let waits =
                    [("budget", Wait::Budget), ("hold_after", Wait::HoldAfter), ("settling", Wait::Settling)];
                waits
                    .map(|(name, wait)| (name, reading.tally.deferred.get(&wait).copied().unwrap_or(0)))
                    .into()
            },
        );

        let mut by_rule = |name: &str, help: &str, value: fn(&RuleReading) -> Option<i64>| {
            let series = readings.iter().filter_map(|r| Some((labels([("rule", &r.rule.name)]), value(r)?)));
            scrape.gauge(name, help, series);
        };
        by_rule("rule_valid", "Whether the rule can be applied", |r| Some(r.rule.defect().is_none().into()));
        by_rule("rule_oldest_hold_timestamp_seconds", "When the rule's longest current hold began", |r| {
            r.tally.oldest_hold.map(Timestamp::as_second)
        });
        by_rule("rule_last_reconciliation_timestamp_seconds", "When the rule was last evaluated", |r| {
            r.evaluated.map(Timestamp::as_second)
        });
        scrape
    }

    pub fn gauge(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, i64)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    /// A gauge without labels; left out if there is no value.
    pub fn single(&mut self, name: &str, help: &str, value: Option<i64>) {
        if let Some(value) = value {
            let gauge: Gauge = Gauge::default();
            gauge.set(value);
            self.0.register(name, help, gauge);
        }
    }

    /// These gauges and the `accumulated` metrics, as OpenMetrics text.
    pub fn render(&self, accumulated: &Registry) -> String {
        let mut text = String::new();
        let written = encode_registry(&mut text, &self.0)
            .and_then(|()| encode_registry(&mut text, accumulated))
            .and_then(|()| encode_eof(&mut text));
        written.map(|()| text).unwrap_or_default()
    }
}
