//! The probe of a history, as its owner has last written it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use probe_config::{Probe, ProbeSet, kinds::log::Log};
use serde_json::{Value, json};

pub const CONDITION: &str = "C";
pub const WINDOW: Duration = Duration::from_secs(100);
pub const IGNORE_FIRST: Duration = Duration::from_secs(150);
/// The lines that a pattern may match begin with one of these.
pub const FAULTS: [char; 3] = ['a', 'b', 'c'];
pub const CLEARS: char = 'g';
pub const HARMLESS: char = 'h';

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    File,
    Journal,
    Restarts,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Settings {
    pub source: Source,
    /// How many of [`FAULTS`] have a pattern.
    pub patterns: usize,
    /// The first pattern says the same in other words.
    pub is_reworded: bool,
    pub count: usize,
    pub has_window: bool,
    pub ignores_first: bool,
    pub failure_threshold: u32,
    /// It is one of `all`, with a check that may hang.
    pub has_company: bool,
    /// Hundreds of other probes have failed with a long line.
    pub is_crowded: bool,
}

pub struct Files {
    pub probes: Vec<Arc<Probe>>,
    /// The probe's log with one more pattern, which matches any line, and with no `clearedBy`.
    pub spy: Log,
}

impl Settings {
    pub fn random(rng: &mut Rng) -> Self {
        let source = rng
            .choice([Source::File, Source::File, Source::File, Source::Journal, Source::Restarts])
            .unwrap();
        let is_log = source != Source::Restarts;
        Self {
            source,
            patterns: rng.usize(1..=3),
            is_reworded: false,
            count: if is_log { rng.choice([1, 1, 3]).unwrap() } else { 3 },
            has_window: is_log && rng.u8(..3) == 0,
            ignores_first: is_log && rng.u8(..4) == 0,
            failure_threshold: 1,
            has_company: is_log && rng.u8(..6) == 0,
            is_crowded: is_log && rng.u16(..2000) == 0,
        }
    }

    pub fn matches(&self, kind: char) -> bool {
        FAULTS[..self.patterns].contains(&kind)
    }

    /// The kinds of line whose patterns, as they are worded now, are among these.
    pub fn kinds_judged_by(&self, causes: &BTreeSet<u32>) -> Vec<char> {
        let log = &self.files().spy;
        let patterns = FAULTS.into_iter().zip(&log.patterns).take(self.patterns);
        let known = patterns.filter(|(_, it)| causes.contains(&log.threshold().cause(it.matches.0.as_str())));
        known.map(|(kind, _)| kind).collect()
    }

    /// Parsing would take most of a history's time.
    pub fn files(&self) -> Arc<Files> {
        thread_local!(static PARSED: RefCell<BTreeMap<Settings, Arc<Files>>> = RefCell::default());
        PARSED.with_borrow_mut(|parsed| {
            parsed.entry(self.clone()).or_insert_with(|| self.parse().into()).clone()
        })
    }

    fn parse(&self) -> Files {
        let pattern = |kind: &char| match kind {
            'a' if self.is_reworded => json!({"matches": r"^a \d"}),
            _ => json!({"matches": format!("^{kind} ")}),
        };
        let mut log = json!({
            "from": if self.source == Source::File { "/log" } else { "journal" },
            "patterns": Value::from_iter(FAULTS[..self.patterns].iter().map(pattern)),
            "clearedBy": format!("^{CLEARS} "),
            "count": self.count,
            "within": self.has_window.then_some(WINDOW.as_secs()),
            "ignoreFirst": self.ignores_first.then_some(IGNORE_FIRST.as_secs()),
        });
        let mut probe = json!({
            "condition": CONDITION,
            "nodeSelector": {"matchLabels": {"pool": "x"}},
            "failureThreshold": self.failure_threshold,
            "retryInterval": "5s",
        });
        match self.source {
            Source::Restarts => probe["restarts"] = json!({"units": ["kubelet"], "count": self.count}),
            _ if self.has_company => probe["all"] = json!([{"file": {"path": "/a"}}, {"log": log}]),
            _ => probe["log"] = log.clone(),
        }
        // Without a selector, it begins to read before the Node has been seen.
        if self.count == 1 && self.has_window {
            probe["nodeSelector"].take();
        }
        let other = |n| json!({"condition": format!("Other{n}"), "log": {"from": "kernel", "patterns": [{"matches": "x"}]}, "retryInterval": "24h"});
        let probes =
            Vec::from_iter([probe].into_iter().chain((0..if self.is_crowded { 400 } else { 0 }).map(other)));
        log["clearedBy"].take();
        log["patterns"].as_array_mut().unwrap().push(json!({"matches": r"^\w \d"}));
        let spy = parse(vec![json!({"condition": "Spy", "log": log})]).remove(0).log().unwrap().clone();
        Files { probes: parse(probes).into_iter().map(Arc::new).collect(), spy }
    }
}

fn parse(probes: Vec<Value>) -> Vec<Probe> {
    let text = json!({"probes": probes}).to_string();
    ProbeSet::default().with_file("a".as_ref(), text.as_bytes()).unwrap().into_probes()
}
