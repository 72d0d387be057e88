//! Gauges, computed for one scrape and then dropped, so that no series can outlive its subject.

use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::{
    encoding::text::{encode_eof, encode_registry},
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use rules::{EnforcementMode, Freeze, Requirement, Rule, Spared, Tally, Wait, duration::between};

use super::{Labels, labels, registry};
use crate::logging::LOST_ENTRIES;

/// As in the alert NodeReadinessHeldTooLong.
const LONG_HOLD: Duration = Duration::from_secs(30 * 60);

/// With our prefix, and without.
pub struct Scrape(Registry, Registry);

/// One rule, over the nodes that the program sees.
pub struct RuleReading<'a> {
    pub rule: &'a Rule,
    pub tally: Tally,
    pub evaluated: Option<Timestamp>,
}

impl RuleReading<'_> {
    /// NRC counts no nodes for a dry run or a bad selector. We do while such a rule still holds one.
    fn counts_nodes(&self) -> bool {
        self.tally.held > 0 || self.rule.spec().is_some_and(|spec| !spec.dry_run)
    }
}

pub fn count(number: usize) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

fn gauges(series: impl IntoIterator<Item = (Labels, i64)>) -> Family<Labels, Gauge> {
    let family = Family::<Labels, Gauge>::default();
    for (labels, value) in series {
        family.get_or_create(&labels).set(value);
    }
    family
}

impl Scrape {
    pub fn of<'a>(rules: impl Iterator<Item = &'a Rule> + Clone, readings: &[RuleReading]) -> Self {
        let mut scrape = Self(registry(), Registry::default());
        let version = labels([("version", env!("CARGO_PKG_VERSION"))]);
        scrape.gauge("build_info", "Always 1; the label is the version", [(version, 1)]);
        scrape.0.register("log_entries_lost", "Log entries that a sink did not take", LOST_ENTRIES.clone());
        scrape.single("rules_total", "Rules that exist", Some(count(rules.clone().count())));
        let kinds =
            [("bootstrap-only", EnforcementMode::BootstrapOnly), ("continuous", EnforcementMode::Continuous)];
        let kinds = kinds.into_iter().flat_map(|mode| [(mode, false), (mode, true)]).map(
            |((name, mode), dry_run)| {
                let specs = rules.clone().filter_map(Rule::spec);
                let those = specs.filter(|spec| (spec.enforcement_mode, spec.dry_run) == (mode, dry_run));
                (
                    labels([("enforcement_mode", name), ("dry_run", &dry_run.to_string())]),
                    count(those.count()),
                )
            },
        );
        scrape.gauge("rules", "Rules by their mode", kinds);
        let blocked = readings.iter().filter(|reading| reading.counts_nodes()).flat_map(
            |RuleReading { rule, tally, .. }| {
                rule.spec().into_iter().flat_map(|spec| &spec.conditions).map(
                    |Requirement { condition, .. }| {
                        let nodes = tally.blocked.get(condition).copied().unwrap_or(0);
                        (labels([("rule", &rule.name), ("condition", condition)]), count(nodes))
                    },
                )
            },
        );
        scrape.gauge("blocked_nodes", "Held nodes that wait for the condition", blocked);

        let mut by_state =
            |name: &str, help: &str, label, values: fn(&RuleReading) -> Vec<(&'static str, usize)>| {
                let series = readings.iter().filter(|reading| reading.counts_nodes()).flat_map(|reading| {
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
                let (ready, not_ready) = (tally.matched() - tally.held, tally.held - bootstrapping);
                vec![("ready", ready), ("not_ready", not_ready), ("bootstrapping", bootstrapping)]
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
        by_state(
            "rule_released_failing_nodes",
            "Released nodes that fail the rule now, by why it does not hold them",
            "reason",
            |RuleReading { tally, .. }| {
                Spared::ALL.map(|why| (why.as_str(), tally.spared.get(&why).copied().unwrap_or(0))).into()
            },
        );

        let mut by_rule = |name: &str, help: &str, value: fn(&RuleReading) -> Option<i64>| {
            let series = readings.iter().filter_map(|r| Some((labels([("rule", &r.rule.name)]), value(r)?)));
            scrape.gauge(name, help, series);
        };
        by_rule("rule_valid", "Whether the rule can be applied", |r| Some(r.rule.defect().is_none().into()));
        by_rule("rule_matched_nodes", "Nodes that the rule selects", |r| Some(count(r.tally.matched())));
        by_rule("rule_overridden_nodes", "Matched nodes on which a person has overridden the rule", |r| {
            Some(count(r.tally.overridden))
        });
        by_rule("rule_escalated_nodes", "Held nodes that the rule has escalated", |r| {
            Some(count(r.tally.escalated))
        });
        by_rule(
            "rule_quarantined_nodes",
            "Nodes that stay held until a person acknowledges their quarantine",
            |r| r.rule.quarantine().map(|_| count(r.tally.quarantined)),
        );
        by_rule("rule_oldest_hold_timestamp_seconds", "When the rule's longest current hold began", |r| {
            r.tally.hold_starts.first().map(|since| since.as_second())
        });
        by_rule("rule_latest_long_hold_timestamp_seconds", "When its latest hold of over 30m began", |r| {
            let is_long = |since: &&Timestamp| between(**since, Timestamp::now()) > LONG_HOLD;
            r.tally.hold_starts.iter().rfind(is_long).map(|since| since.as_second())
        });
        by_rule("rule_suspended", "Whether the rule is suspended", |r| {
            Some((r.rule.freeze() == Some(Freeze::Suspended)).into())
        });
        by_rule("rule_override_end_timestamp_seconds", "When the override on all its nodes ends", |r| {
            r.rule.overridden(Timestamp::now()).map(|order| order.until.as_second())
        });
        by_rule("rule_last_reconciliation_timestamp_seconds", "When the rule was last evaluated", |r| {
            r.evaluated.map(Timestamp::as_second)
        });
        scrape
    }

    pub fn unclaimed(&mut self, nodes: usize) {
        self.single(
            "unclaimed_taint_nodes",
            "Nodes with a readiness taint that no rule claims",
            Some(count(nodes)),
        );
    }

    pub fn gauge(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, i64)>) {
        self.0.register(name, help, gauges(series));
    }

    /// Under another program's name. Only a gauge can have one that does not end in `_total`.
    pub fn unprefixed(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, i64)>) {
        self.1.register(name, help, gauges(series));
    }

    pub fn counter(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Counter>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).inc_by(value);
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
            .and_then(|()| encode_registry(&mut text, &self.1))
            .and_then(|()| encode_registry(&mut text, accumulated))
            .and_then(|()| encode_eof(&mut text));
        written.map(|()| text).unwrap_or_default()
    }
}
