//! Reads one monitor, and names each of its fields that has no counterpart in a probe.

use std::time::Duration;

use anyhow::{Context, Result};
use probe_config::{matcher::MAX_LINES, values::Reason};
use rules::duration::{self, ParseError};
use serde::Deserialize;

use super::fields::{Field, Fields};

/// The detector's own defaults.
pub const BUFFER_LINES: usize = 10;
const CONCURRENCY: usize = 3;
const INTERVAL_SECONDS: u64 = 30;
const TIMEOUT_SECONDS: u64 = 5;

#[derive(Default)]
pub struct Monitor {
    pub plugin: String,
    pub log: Log,
    /// How many of its plugins may run at once.
    pub concurrency: usize,
    pub conditions: Vec<Condition>,
    pub rules: Vec<Rule>,
    pub losses: Vec<String>,
    /// The paths of the fields that are lost but change no verdict. They are named together.
    cosmetic: Vec<String>,
}

#[derive(Default)]
pub struct Log {
    pub path: Option<String>,
    pub journal_source: Option<String>,
    pub message: Option<String>,
    pub skip_list: Vec<String>,
    pub buffer_lines: usize,
    pub delay: Option<Span>,
}

pub struct Condition {
    pub place: String,
    pub name: String,
    pub reason: Option<String>,
}

#[derive(Default)]
pub struct Rule {
    pub place: String,
    pub is_permanent: bool,
    pub condition: Option<String>,
    pub reason: Option<String>,
    pub pattern: Option<String>,
    pub path: Option<String>,
    pub args: Vec<String>,
    /// Those in force, whether its own or the monitor's. A log's rule has neither.
    pub interval: Option<Span>,
    pub timeout: Option<Span>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RuleType {
    Temporary,
    Permanent,
}

/// A duration that remembers how it was written.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Span {
    pub length: Duration,
    pub text: String,
}

impl Span {
    pub fn seconds(seconds: u64) -> Self {
        Self { length: Duration::from_secs(seconds), text: format!("{seconds}s") }
    }
}

impl TryFrom<String> for Span {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        Ok(Self { length: duration::parse(&text)?, text })
    }
}

impl Monitor {
    pub fn read(root: &Field) -> Result<Self> {
        let (mut fields, mut monitor) = (root.fields()?, Self::default());
        let Some(plugin) = fields.text("plugin")? else {
            fields.take("invokeInterval").with_context(|| format!("{root}: `plugin` is missing"))?;
            monitor.losses.push(format!("{root}: system statistics; Prometheus' node-exporter serves those"));
            return Ok(monitor);
        };
        monitor.plugin = plugin;
        let mut config = fields.take("pluginConfig").map(|it| it.fields()).transpose()?.unwrap_or_default();
        let defaults = match &*monitor.plugin {
            "custom" => Some(monitor.read_custom(&mut config)?),
            "kmsg" | "journald" | "filelog" => monitor.read_log(&mut fields, &mut config).map(|()| None)?,
            other => {
                let known = "the plugins are kmsg, journald, filelog and custom";
                monitor.losses.push(format!("{root}: the whole monitor: its plugin is {other:?}; {known}"));
                return Ok(monitor);
            }
        };
        monitor.lose_cosmetic(fields.take("source"));
        monitor.lose_cosmetic(fields.take("metricsReporting").filter(|it| it.document.value != true));
        for condition in fields.items("conditions")? {
            monitor.read_condition(&condition)?;
        }
        for rule in fields.items("rules")? {
            monitor.read_rule(&rule, defaults.as_ref())?;
        }
        monitor.lose_rest(config);
        monitor.lose_rest(fields);
        if !monitor.cosmetic.is_empty() {
            let paths = monitor.cosmetic.join(", ");
            monitor
                .losses
                .push(format!("{root}: {paths}: the agent reports in its own way; no verdict changes"));
        }
        Ok(monitor)
    }

    /// Returns the interval and the timeout of its rules.
    fn read_custom(&mut self, config: &mut Fields) -> Result<(Span, Span)> {
        self.concurrency = config.read("concurrency")?.unwrap_or(CONCURRENCY);
        self.lose_cosmetic(config.take("max_output_length"));
        // The agent always does as if these were true.
        for name in ["enable_message_change_based_condition_update", "skip_initial_status"] {
            self.lose_cosmetic(config.take(name).filter(|it| it.document.value != true));
        }
        Ok((
            config.read("invoke_interval")?.unwrap_or(Span::seconds(INTERVAL_SECONDS)),
            config.read("timeout")?.unwrap_or(Span::seconds(TIMEOUT_SECONDS)),
        ))
    }

    fn read_log(&mut self, fields: &mut Fields, config: &mut Fields) -> Result<()> {
        self.log.path = fields.text("logPath")?;
        self.log.skip_list = fields.read("skipList")?.unwrap_or_default();
        let delay = fields.take("delay").filter(|it| it.document.value != "");
        self.log.delay = delay.map(|it| it.read::<Span>()).transpose()?.filter(|it| !it.length.is_zero());
        self.log.buffer_lines = BUFFER_LINES;
        if let Some(field) = fields.take("bufferSize").filter(|it| it.document.value != 0) {
            let lines: usize = field.read()?;
            self.log.buffer_lines = lines.min(MAX_LINES);
            self.lose(
                (lines > MAX_LINES).then_some(field),
                &format!("a match spans at most {MAX_LINES} lines"),
            );
        }
        self.lose(fields.take("lookback"), "the probe may read back to the boot, so older lines can count");
        if self.plugin == "journald" {
            self.log.journal_source = config.text("source")?;
        } else if self.plugin == "filelog" {
            self.log.message = config.text("message")?;
            for name in ["timestamp", "timestampFormat"] {
                self.lose(config.take(name), "the probe does not read a line's time, and needs none");
            }
        }
        Ok(())
    }

    fn read_condition(&mut self, field: &Field) -> Result<()> {
        let mut fields = field.fields()?;
        let name = fields.text("type")?.with_context(|| format!("{field}: `type` is missing"))?;
        let reason = self.read_reason(&mut fields)?;
        self.conditions.push(Condition { place: field.to_string(), name, reason });
        self.lose_cosmetic(fields.take("message").filter(|it| it.document.value != ""));
        self.lose_rest(fields);
        Ok(())
    }

    fn read_rule(&mut self, field: &Field, defaults: Option<&(Span, Span)>) -> Result<()> {
        let (mut fields, mut rule) = (field.fields()?, Rule::default());
        rule.reason = self.read_reason(&mut fields)?;
        rule.place = rule.reason.as_ref().map_or(field.to_string(), |reason| format!("{field} ({reason})"));
        rule.is_permanent = fields.read("type")? != Some(RuleType::Temporary);
        if rule.is_permanent {
            rule.condition = fields.text("condition")?;
        }
        self.lose(
            fields.take("condition").filter(|it| it.document.value != ""),
            "a temporary rule sets none",
        );
        if let Some((interval, longest)) = defaults.cloned() {
            (rule.path, rule.args) = (fields.text("path")?, fields.read("args")?.unwrap_or_default());
            rule.interval = fields.read("invoke_interval")?.or(Some(interval));
            rule.timeout = fields.read("timeout")?.into_iter().chain([longest]).min();
        } else {
            rule.pattern = fields.text("pattern")?;
        }
        self.rules.push(rule);
        self.lose_rest(fields);
        Ok(())
    }

    /// The detector takes any text for a reason, and a probe only one word.
    fn read_reason(&mut self, fields: &mut Fields) -> Result<Option<String>> {
        let Some(field) = fields.take("reason") else { return Ok(None) };
        let text: String = field.read()?;
        let reason = one_word(&text);
        if reason.as_deref().unwrap_or_default() != text {
            let now = reason.as_deref().unwrap_or("the probe's own");
            self.lose(Some(field), &format!("a reason is one word, so {text:?} is now {now}"));
        }
        Ok(reason)
    }

    fn lose(&mut self, field: Option<Field>, why: &str) {
        self.losses.extend(field.map(|field| format!("{field}: {why}")));
    }

    fn lose_cosmetic(&mut self, field: Option<Field>) {
        self.cosmetic.extend(field.map(|field| field.path));
    }

    fn lose_rest(&mut self, fields: Fields) {
        let why = format!("unknown field for the plugin {}", self.plugin);
        fields.rest().for_each(|field| self.lose(Some(field), &why));
    }
}

/// `GPU is lost` becomes `GPUIsLost`.
fn one_word(text: &str) -> Option<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(|word| word.split_at_checked(1));
    let joined = String::from_iter(words.map(|(first, rest)| first.to_uppercase() + rest));
    let candidates = [text.to_owned(), joined.clone(), format!("Reason{joined}")];
    let valid = candidates.iter().find_map(|it| it.parse::<Reason>().ok());
    valid.filter(|_| !joined.is_empty()).map(|Reason(word)| word)
}
