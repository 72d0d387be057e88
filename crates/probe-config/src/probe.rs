//! A probe, and the entry in a probe file that describes it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rules::Selector;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::kinds::{self, Check};
use crate::values::{Count, Interval, Reason, Span, scalar};

const MAX_AFTER: usize = 32;

#[derive(Clone, PartialEq)]
pub struct Probe {
    /// The type of the Node condition that it writes, or the reason of its Events.
    pub name: String,
    /// A digest of its fields as written. It is the same in every release, however the file is laid out.
    pub revision: u32,
    pub makes_events: bool,
    pub pass_reason: Option<Reason>,
    pub fail_reason: Option<Reason>,
    pub node_selector: Option<Selector>,
    pub check: Check,
    pub invert: bool,
    /// The conditions that must be met before it starts.
    pub after: Vec<String>,
    /// It is a *test*: it runs once, on a node with no workload, and its verdict stands.
    pub once: bool,
    pub interval: Duration,
    pub retry_interval: Duration,
    pub timeout: Duration,
    pub success_threshold: u32,
    pub failure_threshold: u32,
}

/// Only its name: headers, URLs and commands may hold secrets.
impl fmt::Debug for Probe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Probe").field(&self.name).finish()
    }
}

impl Probe {
    /// Whether it asks the API server rather than the host.
    pub fn needs_cluster(&self) -> bool {
        self.check.needs_cluster()
    }

    pub fn condition(&self) -> Option<&str> {
        (!self.makes_events).then_some(&self.name)
    }

    pub fn log(&self) -> Option<&kinds::log::Log> {
        self.check
            .parts()
            .into_iter()
            .find_map(|part| if let Check::Log(log) = part { Some(&**log) } else { None })
    }

    /// Those that the probe itself names.
    pub fn fail_reasons(&self) -> Vec<&str> {
        let members = if let Check::All(all) = &self.check { &all.0[..] } else { &[] };
        let patterns = self.log().into_iter().flat_map(|log| &log.patterns).map(|pattern| &pattern.reason);
        let named = patterns.chain(members.iter().map(|member| &member.fail_reason)).flatten();
        self.fail_reason.as_ref().map_or_else(|| named.map(|it| &*it.0).collect(), |only| vec![&*only.0])
    }

    /// The kind, as a probe file spells it.
    pub fn kind(&self) -> &'static str {
        self.check.name()
    }
}

macro_rules! entry {
    ($($name:ident: $kind:ident,)*) => {
        /// One probe: a condition or an event, and exactly one kind of check.
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        #[schemars(rename = "Probe", extend("anyOf" = [{"required": ["condition"]}, {"required": ["event"]}]))]
        pub struct Entry {
            /// The type of the Node condition to write.
            condition: Option<Condition>,
            /// Instead of a condition: make Events with this reason, and count them.
            event: Option<Reason>,
            /// The condition's reason for a pass; ProbePassed if omitted.
            pass_reason: Option<Reason>,
            /// Its reason for a failure; the kind's own if omitted.
            fail_reason: Option<Reason>,
            /// Run only on nodes with these labels. Of several probes for one condition, the first that matches runs.
            node_selector: Option<Selector>,
            /// Write False for a pass and True for a failure, for a condition that names a problem.
            #[serde(default)]
            invert: bool,
            /// Start only when these conditions are met: the agent's own by passing, any other by being True.
            #[schemars(length(max = MAX_AFTER))]
            after: Option<Vec<ConditionName>>,
            /// Run once, on a held node that has no workload, and let the verdict stand. Anywhere else it is skipped.
            #[serde(default)]
            once: bool,
            /// The pause between runs while passing; 10s if omitted.
            interval: Option<Interval>,
            /// The pause between runs while not passing; 1s if omitted, or `interval` if that is shorter.
            retry_interval: Option<Interval>,
            /// The longest that one run may take; 5s if omitted, 2m for the first reading of a log, and 1h with `once`.
            timeout: Option<Span>,
            /// Passes in a row that it takes to pass; 1 if omitted.
            success_threshold: Option<Count>,
            /// Failures in a row that it takes to stop passing; 3 if omitted.
            failure_threshold: Option<Count>,
            $($name: Option<kinds::$name::$kind>,)*
        }

        impl Entry {
            fn take_checks(&mut self) -> Vec<Check> {
                [$(self.$name.take().map(|kind| Check::$kind(kind.into())),)*].into_iter().flatten().collect()
            }
        }
    };
}
crate::with_kinds!(entry);

impl TryFrom<Entry> for Probe {
    type Error = String;

    fn try_from(mut entry: Entry) -> Result<Self, String> {
        let mut checks = entry.take_checks().into_iter();
        let shapes_a_condition = entry.invert || entry.pass_reason.is_some() || entry.fail_reason.is_some();
        let (condition, makes_events) = match (entry.condition, entry.event) {
            (Some(Condition(condition)), None) => (condition, false),
            (None, Some(Reason(event))) if shapes_a_condition => {
                return Err(format!(
                    "{event} is an event, which has no `invert`, `passReason` or `failReason`"
                ));
            }
            (None, Some(Reason(event))) => (event, true),
            (None, None) => return Err("the field `condition` is missing; add it".into()),
            (Some(Condition(condition)), Some(_)) => {
                return Err(format!("{condition} has `event` too; make two probes, or keep one of them"));
            }
        };
        let check = checks.next().ok_or_else(|| {
            format!("{condition} checks nothing; give it one kind, such as `http: {{url: ...}}` or `file: {{path: ...}}`")
        })?;
        let kind = check.name();
        if let Some(second) = checks.next() {
            return Err(format!(
                "{condition} has two kinds, `{kind}` and `{}`; make two probes with a condition each, \
                 and list both in the rule",
                second.name()
            ));
        }
        check.validate().map_err(|error| format!("`{kind}` of {condition}: {error}"))?;
        if let Some(selector) = &entry.node_selector {
            selector.validate().map_err(|error| format!("`nodeSelector` of {condition}: {error}"))?;
        }
        let after = Vec::from_iter(entry.after.into_iter().flatten().map(|it| it.0));
        if after.len() > MAX_AFTER {
            return Err(format!("`after` of {condition} has more than the limit of {MAX_AFTER} conditions"));
        }
        let repeats = entry.interval.or(entry.retry_interval).is_some()
            || entry.success_threshold.or(entry.failure_threshold).is_some();
        let has_past =
            check.counts_occurrences() || check.parts().iter().any(|part| part.tracked().is_some());
        let queues =
            check.parts().iter().any(|part| matches!(part, Check::Exec(exec) if exec.queue.is_some()));
        let refusal = [
            (makes_events, "an event has no verdict to keep; give it a `condition`"),
            (queues, "a long run would keep a whole `queue` waiting; order tests with `after`"),
            (repeats, "one run has no interval or threshold; remove those"),
            (
                has_past,
                "its check watches over time, which one run cannot; make that a probe of its own, and name it in `after`",
            ),
        ];
        if let Some((_, why)) = refusal.into_iter().find(|(applies, _)| entry.once && *applies) {
            return Err(format!("{condition} has `once`, but {why}"));
        }
        let has = |kind| check.parts().iter().any(|part| part.name() == kind);
        // nvidia-smi takes seconds on a healthy machine, and more if it must first wake the GPUs.
        let [interval, retry_interval, timeout] =
            if has("nvidia") { [60, 10, 60] } else { [10, 1, 5] }.map(Duration::from_secs);
        let interval = entry.interval.map_or(interval, |it| it.0);
        // Nothing waits for an event's probe to pass.
        let retry_interval = if makes_events { interval } else { interval.min(retry_interval) };
        let timeout = if has("log") { Duration::from_secs(120) } else { timeout };
        let timeout = if entry.once { Duration::from_hours(1) } else { timeout };
        Ok(Self {
            name: condition,
            revision: 0,
            makes_events,
            pass_reason: entry.pass_reason,
            fail_reason: entry.fail_reason,
            node_selector: entry.node_selector,
            check,
            invert: entry.invert,
            after,
            once: entry.once,
            interval,
            retry_interval: entry.retry_interval.map_or(retry_interval, |it| it.0),
            timeout: entry.timeout.map_or(timeout, |it| it.0),
            success_threshold: entry.success_threshold.map_or(1, |it| it.0),
            failure_threshold: entry.failure_threshold.map_or(3, |it| it.0),
        })
    }
}

struct Condition(String);
scalar!(Condition, {"type": "string", "pattern": "^[A-Za-z0-9._/-]{1,316}$", "examples": ["example.com/CNIReady"]});

/// Anyone's condition, as opposed to one that a probe may write.
struct ConditionName(String);
scalar!(ConditionName, {"type": "string", "pattern": "^[A-Za-z0-9._/-]{1,316}$"});

impl FromStr for ConditionName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._/-".contains(c);
        if !(1..=316).contains(&text.len()) || !text.chars().all(allowed) {
            return Err(format!(
                "a condition is 1 to 316 letters, digits and `._/-`, such as example.com/CNIReady; this is `{text}`"
            ));
        }
        Ok(Self(text.into()))
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ConditionName(text) = text.parse()?;
        if rules::is_kubernetes_condition(&text) {
            Err(format!(
                "`{text}` is Kubernetes' own condition; use a name of yours, such as example.com/{text}"
            ))
        } else if text == rules::AGENT_READY {
            Err(format!("`{text}` is the agent's own condition; use a name of yours"))
        } else {
            Ok(Self(text))
        }
    }
}
