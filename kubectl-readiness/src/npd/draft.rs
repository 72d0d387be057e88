//! Merges the checks of several rules into one probe.

use serde::Serialize;
use serde_json::{Value, json};

use super::{checks::Translation, monitor::Span};

const LONGEST_INTERVAL_SECONDS: u64 = 24 * 60 * 60;

/// The rules for one condition, or for one reason of Events from one source.
#[derive(Clone, Default)]
pub struct Draft {
    pub condition: Option<String>,
    pub event: Option<String>,
    pub pass_reason: Option<String>,
    interval: Option<Span>,
    timeout: Option<Span>,
    members: Vec<Member>,
}

#[derive(Clone)]
pub struct Member {
    pub reason: Option<String>,
    pub kind: &'static str,
    pub fields: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    #[serde(flatten)]
    name: Value,
    #[serde(flatten)]
    settings: Value,
    #[serde(flatten)]
    check: Value,
}

impl Draft {
    /// Whether these checks, which are for `new`, belong in this probe.
    pub fn takes(&self, new: &Self, members: &[Member]) -> bool {
        let is_same_log = |member| self.members.iter().any(|own| own.takes_patterns_of(member));
        (&self.condition, &self.event) == (&new.condition, &new.event)
            && (self.condition.is_some() || members.iter().all(is_same_log))
    }

    /// Adds a rule's checks, and returns what is lost of the rule.
    pub fn add(&mut self, rule: Translation) -> Vec<String> {
        let Translation { members, mut interval, timeout, mut losses } = rule;
        if interval.take_if(|it| it.length.as_secs_f64() > LONGEST_INTERVAL_SECONDS as f64).is_some() {
            interval = Some(Span::seconds(LONGEST_INTERVAL_SECONDS));
            losses.push("invoke_interval: a probe runs at least once a day".into());
        }
        let mut share = |field, own: &mut Option<Span>, new: Option<Span>, pick: fn(Span, Span) -> Span| {
            let differs = own.as_ref().zip(new.as_ref()).is_some_and(|(own, new)| own.length != new.length);
            *own = own.take().into_iter().chain(new).reduce(pick);
            if let Some(Span { text, .. }) = own.as_ref().filter(|_| differs) {
                losses.push(format!("{field}: the checks of one condition share it, so all have {text}"));
            }
        };
        share("invoke_interval", &mut self.interval, interval, Ord::min);
        share("timeout", &mut self.timeout, timeout, Ord::max);
        losses.extend(members.into_iter().filter_map(|member| self.merge(member)));
        losses
    }

    /// Returns what is lost by it.
    fn merge(&mut self, new: Member) -> Option<String> {
        if let Some(same) = self.members.iter_mut().find(|member| member.takes_patterns_of(&new)) {
            same.fields["patterns"].as_array_mut()?.push(new.fields["patterns"][0].clone());
            return (new.fields["count"].as_u64() > Some(1))
                .then(|| "its own count; its matches are added to another pattern's".into());
        }
        let counts = |member: &Member| ["log", "restarts"].contains(&member.kind);
        if counts(&new) && self.members.iter().any(counts) {
            return Some(
                "its pattern; a condition has one log, count and window, so give this one its own".into(),
            );
        }
        self.members.push(new);
        None
    }

    pub fn probe(&self) -> Probe {
        let is_condition = self.condition.is_some();
        let polls = self.members.iter().any(|member| member.kind != "log");
        let [interval, timeout] =
            [&self.interval, &self.timeout].map(|span| span.as_ref().map(|it| &it.text));
        let settings = json!({
            "invert": is_condition.then_some(true),
            "passReason": self.pass_reason,
            "interval": interval,
            "retryInterval": interval.filter(|_| is_condition),
            "timeout": timeout,
            // The detector believes the first failure.
            "failureThreshold": (is_condition && polls).then_some(1),
        });
        // A log's patterns have reasons of their own.
        let check = |Member { reason, kind, fields }: &Member| json!({*kind: fields, "failReason": (is_condition && *kind != "log").then_some(reason)});
        let check = match &self.members[..] {
            [only] => check(only),
            several => json!({"all": Vec::from_iter(several.iter().map(check))}),
        };
        let name = json!({"condition": self.condition, "event": self.event});
        let [name, settings, check] = [name, settings, check].map(without_nulls);
        Probe { name, settings, check }
    }
}

impl Member {
    /// Whether both are logs that differ in nothing else.
    fn takes_patterns_of(&self, other: &Self) -> bool {
        let rest = |member: &Self| {
            let mut fields = member.fields.clone();
            fields["patterns"].take();
            fields["count"] = json!(fields["count"].as_u64().unwrap_or(1));
            without_nulls(fields)
        };
        (self.kind, other.kind) == ("log", "log") && rest(self) == rest(other)
    }
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, it)| !it.is_null())
            .map(|(name, it)| (name, without_nulls(it)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        scalar => scalar,
    }
}
