//! node-problem-detector's monitors, as probes (docs/from-node-problem-detector.md).

mod checks;
mod monitor;

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, ensure};
use probe_config::ProbeSet;
use rules::duration;
use serde::Serialize;
use serde_json::{Value, json};

use self::{
    checks::{Translation, translate},
    monitor::{Lifetime, Monitor, Rule},
};

#[derive(Default)]
pub struct Import {
    drafts: Vec<Draft>,
    /// Those that the detector had in its image.
    pub programs: BTreeSet<String>,
    pub losses: Vec<String>,
}

/// The rules for one condition, or for one reason of Events from one source.
#[derive(Clone, Default)]
struct Draft {
    condition: Option<String>,
    event: Option<String>,
    pass_reason: Option<String>,
    interval: Option<String>,
    timeout: Option<String>,
    members: Vec<Member>,
}

#[derive(Clone)]
struct Member {
    reason: String,
    kind: &'static str,
    fields: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Probe {
    #[serde(flatten)]
    name: Value,
    #[serde(flatten)]
    settings: Value,
    #[serde(flatten)]
    check: Value,
}

#[derive(Serialize)]
struct ProbeFile {
    probes: Vec<Probe>,
}

impl Import {
    pub fn add(&mut self, file: &str, bytes: &[u8]) -> Result<()> {
        // As YAML, which allows the trailing commas that some monitors have.
        let options = serde_saphyr::options! { with_snippet: false };
        let monitor: Monitor = serde_saphyr::from_slice_with_options(bytes, options)?;
        if monitor.plugin.is_none() {
            ensure!(monitor.invoke_interval.is_some(), "it has no `plugin`, so it is no monitor");
            self.losses.push(format!("{file}: system statistics; Prometheus' node-exporter serves those"));
            return Ok(());
        }
        let rules = monitor.rules.as_deref().unwrap_or_default();
        for (index, rule) in rules.iter().enumerate() {
            let losses = self
                .add_rule(&monitor, rule)
                .unwrap_or_else(|error| vec![format!("the whole rule: {error:#}")]);
            self.losses.extend(
                losses.iter().map(|loss| format!("{file}: rules[{index}] ({}): {loss}", rule.reason)),
            );
        }
        for name in monitor.conditions.iter().flatten().map(|condition| &condition.r#type) {
            if !rules.iter().any(|rule| rule.condition.as_ref() == Some(name)) {
                self.losses.push(format!("{file}: the condition {name}, which no rule sets"));
            }
        }
        Ok(())
    }

    /// Returns what is lost of it. After an error nothing has changed.
    fn add_rule(&mut self, monitor: &Monitor, rule: &Rule) -> Result<Vec<String>> {
        let Translation { checks, interval, timeout, mut losses } = translate(monitor, rule)?;
        let members =
            checks.into_iter().map(|(kind, fields)| Member { reason: rule.reason.clone(), kind, fields });
        let members = Vec::from_iter(members);
        let mut draft = Draft::default();
        if rule.r#type == Lifetime::Permanent {
            let name = rule.condition.as_ref().context("`condition` is missing")?;
            let declared = monitor.conditions.iter().flatten().find(|condition| condition.r#type == *name);
            draft.pass_reason = declared.and_then(|it| it.reason.clone()).filter(|reason| !reason.is_empty());
            draft.condition = Some(name.clone());
        } else {
            draft.event = Some(rule.reason.clone());
        }
        let is_sibling = |other: &Draft| {
            (&other.condition, &other.event) == (&draft.condition, &draft.event)
                && (other.condition.is_some()
                    || members.iter().all(|member| other.members[0].takes_patterns_of(member)))
        };
        let place = self.drafts.iter().position(is_sibling);
        let mut draft = place.map_or(draft, |place| self.drafts[place].clone());
        let length = |span: &String| duration::parse(span).ok();
        draft.interval = draft.interval.into_iter().chain(interval).min_by_key(length);
        draft.timeout = draft.timeout.into_iter().chain(timeout).max_by_key(length);
        members.iter().for_each(|member| losses.extend(draft.merge(member.clone())));

        let file = json!({"probes": [draft.probe()]}).to_string();
        ProbeSet::default().with_file("".as_ref(), file.as_bytes()).map_err(|error| anyhow!(error.cause))?;
        self.programs
            .extend(members.iter().filter_map(|member| member.fields["command"][0].as_str().map(Into::into)));
        match place {
            Some(place) => self.drafts[place] = draft,
            None => self.drafts.push(draft),
        }
        Ok(losses)
    }

    pub fn to_yaml(&self) -> Result<String> {
        Ok(serde_saphyr::to_string(&ProbeFile { probes: self.drafts.iter().map(Draft::probe).collect() })?)
    }
}

impl Draft {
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

    fn probe(&self) -> Probe {
        let is_condition = self.condition.is_some();
        let polls = self.members.iter().any(|member| member.kind != "log");
        let settings = json!({
            "invert": is_condition.then_some(true),
            "passReason": self.pass_reason,
            "interval": self.interval,
            "retryInterval": self.interval.as_ref().filter(|_| is_condition),
            "timeout": self.timeout,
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
