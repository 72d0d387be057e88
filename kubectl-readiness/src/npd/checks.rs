//! One rule of a monitor, as checks.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::{
    draft::Member,
    file_name, go_regex,
    monitor::{BUFFER_LINES, Monitor, Rule, Span},
};

const HEALTH_CHECK_SECONDS: u64 = 10;
const JOURNAL_FOLDERS: [&str; 2] = ["/var/log/journal", "/run/log/journal"];

#[derive(Default)]
pub struct Translation {
    pub members: Vec<Member>,
    pub interval: Option<Span>,
    pub timeout: Option<Span>,
    /// What the checks do differently.
    pub losses: Vec<String>,
}

pub fn translate(monitor: &Monitor, rule: &Rule) -> Result<Translation> {
    let (source, (interval, timeout)) = (&monitor.log, (rule.interval.clone(), rule.timeout.clone()));
    let mut translation = Translation { interval, timeout, ..Translation::default() };
    let mut log = match &*monitor.plugin {
        "kmsg" => json!({"from": "kernel"}),
        "journald" => {
            let identifier = source.journal_source.as_ref().context("`pluginConfig.source` is missing")?;
            translation.journal(identifier, source.path.as_deref())
        }
        "filelog" => json!({
            "from": on_host(source.path.as_ref().context("`logPath` is missing")?),
            "extract": source.message.as_deref().map(go_regex::translate).transpose()?,
        }),
        _ => return translation.plugin(rule).map(|()| translation),
    };
    let skipped = Vec::from_iter(source.skip_list.iter().map(|text| regex_lite::escape(text)));
    log["ignore"] = json!((!skipped.is_empty()).then(|| skipped.join("|")));
    log["ignoreFirst"] = json!(source.delay.as_ref().map(|delay| &delay.text));
    let text = rule.pattern.as_ref().context("`pattern` is missing")?;
    log["patterns"] = json!([pattern(text, rule, source.buffer_lines)?]);
    translation.push(rule, "log", log);
    Ok(translation)
}

/// The detector's pod has the node under /host and runs in /. A probe's paths are the node's own.
fn on_host(path: &str) -> String {
    let below_root = path.strip_prefix("/host/").or(path.strip_prefix("./"));
    below_root.map_or(path.into(), |rest| format!("/{rest}"))
}

/// The detector's pattern must reach the end of the newest line, which it has trimmed.
fn pattern(text: &str, rule: &Rule, buffer_lines: usize) -> Result<Value> {
    let text = go_regex::translate(text)?;
    let end = if text.ends_with(".*") && !text.ends_with("\\.*") { "" } else { " *$" };
    let text = text.strip_suffix('$').filter(|rest| !rest.ends_with('\\')).unwrap_or(text.as_str());
    let line_break = regex_lite::Regex::new(r"\\n|\(\?[imU]*s|\[\\s\\S\]|\[\\S\\s\]")?;
    let spans = line_break.is_match(&text.replace("[^\\n]", ""));
    Ok(
        json!({"matches": format!("{text}{end}"), "reason": rule.reason, "lines": spans.then_some(buffer_lines)}),
    )
}

/// health-checker uses `grep -i`, to which these signs are operators only after a backslash.
fn from_grep(text: &str) -> String {
    let swap = |text: String, sign: char| {
        let escaped = format!("\\{sign}");
        let parts = text.split(&escaped).map(|part| part.replace(sign, &escaped));
        Vec::from_iter(parts).join(&sign.to_string())
    };
    format!("(?i){}", "(){}|+?".chars().fold(text.to_owned(), swap))
}

impl Translation {
    fn push(&mut self, rule: &Rule, kind: &'static str, fields: Value) {
        self.members.push(Member { reason: rule.reason.clone(), kind, fields });
    }

    fn journal(&mut self, source: &str, folder: Option<&str>) -> Value {
        if let Some(folder) = folder
            .filter(|it| !it.is_empty() && !JOURNAL_FOLDERS.contains(&on_host(it).trim_end_matches('/')))
        {
            self.losses.push(format!("the journal in {folder}; the probe reads the host's own"));
        }
        if source == "kernel" {
            json!({"from": "kernel"})
        } else {
            json!({"from": "journal", "identifier": source})
        }
    }

    fn plugin(&mut self, rule: &Rule) -> Result<()> {
        let (path, mut flags) = (rule.path.as_ref().context("`path` is missing")?, Flags::of(&rule.args));
        match file_name(path) {
            "log-counter" => self.log_counter(&mut flags, rule)?,
            "health-checker" => self.health_checker(&mut flags, rule)?,
            name if [".exe", ".ps1", ".cmd", ".bat"].iter().any(|ending| name.ends_with(ending)) => {
                bail!("there is no agent for Windows")
            }
            _ => {
                self.push(rule, "exec", json!({"command": ([&[on_host(path)], &rule.args[..]].concat())}));
                return Ok(());
            }
        }
        self.losses.extend(flags.0.into_keys().map(|flag| format!("the flag --{flag}")));
        Ok(())
    }

    fn log_counter(&mut self, flags: &mut Flags, rule: &Rule) -> Result<()> {
        let source = flags.take("journald-source").context("--journald-source is missing")?;
        let (text, revert) =
            (flags.take("pattern").context("--pattern is missing")?, flags.take("revert-pattern"));
        let count: u32 = flags.take("count").map_or(Ok(1), |count| count.parse()).context("--count")?;
        let log = self.journal(&source, flags.take("log-path").as_deref());
        // The detector counts starts minus deliberate stops, which is what systemd's own restart counter has.
        let unit = ["kubelet", "containerd", "docker", "crio"]
            .into_iter()
            .find(|unit| text.to_lowercase().contains(unit));
        let (kind, mut fields) =
            match unit.filter(|_| source == "systemd" && text.starts_with("Start") && revert.is_some()) {
                Some(unit) => ("restarts", json!({"units": [unit]})),
                None => ("log", log),
            };
        if kind == "log" {
            fields["patterns"] = json!([pattern(&text, rule, BUFFER_LINES)?]);
            if let Some(revert) = revert {
                fields["clearedBy"] = pattern(&revert, rule, 1)?["matches"].take();
                self.losses.push("--revert-pattern took back one match; `clearedBy` takes back all".into());
            }
            // The log is followed, so there is no run to repeat or to limit.
            (self.interval, self.timeout) = (None, None);
        }
        fields["count"] = json!(count);
        (fields["within"], fields["ignoreFirst"]) =
            (json!(flags.span("lookback")?.map(|it| it.text)), json!(flags.span("delay")?.map(|it| it.text)));
        self.push(rule, kind, fields);
        Ok(())
    }

    fn health_checker(&mut self, flags: &mut Flags, rule: &Rule) -> Result<()> {
        let component = flags.take("component").unwrap_or("kubelet".into());
        let socket = flags.take("cri-socket-path").unwrap_or("/var/run/containerd/containerd.sock".into());
        let (kind, fields) = match &*component {
            "kubelet" => ("http", json!({"url": "http://localhost:10248/healthz"})),
            // Its /healthz fails on purpose while an autoscaler drains the node.
            "kube-proxy" => ("http", json!({"url": "http://localhost:10256/livez"})),
            "docker" => (
                "http",
                json!({"url": "http://docker/containers/json?limit=1", "socket": "/var/run/docker.sock"}),
            ),
            "cri" => ("cri", json!({"socket": on_host(socket.trim_start_matches("unix://"))})),
            other => bail!("health-checker has no component {other:?}"),
        };
        self.push(rule, kind, fields);
        let own_timeout = flags.span("health-check-timeout")?.unwrap_or(Span::seconds(HEALTH_CHECK_SECONDS));
        self.timeout = self.timeout.take().map(|timeout| timeout.min(own_timeout));
        let service = flags.take("service").or(flags.take("systemd-service"));
        let unit = service.unwrap_or(if component == "cri" { "containerd".into() } else { component });
        let within = flags.span("loopback-time")?.map(|it| it.text);
        for given in flags.0.remove("log-pattern").unwrap_or_default().iter().flat_map(|all| all.split(',')) {
            let (count, text) = given.split_once(':').context("--log-pattern is not COUNT:PATTERN")?;
            let (count, patterns) = (
                count.parse::<u32>().context("--log-pattern")?,
                [json!({"matches": from_grep(text), "reason": rule.reason})],
            );
            let mut log = json!({"from": "journal", "unit": unit, "patterns": patterns, "count": count, "within": within});
            // It counts from the unit's last start.
            log["clearedBy"] = json!("^Started ");
            self.push(rule, "log", log);
        }
        if flags
            .take("enable-repair")
            .is_none_or(|repair| !["false", "f", "0"].contains(&&*repair.to_lowercase()))
        {
            self.losses.push(format!(
                "repair (--enable-repair): the agent never restarts {unit}; leave that to systemd"
            ));
        } else {
            // It only delays a repair.
            flags.take("cooldown-time");
        }
        Ok(())
    }
}

/// The values of each `--flag=value` or `--flag value`.
struct Flags(BTreeMap<String, Vec<String>>);

impl Flags {
    fn of(args: &[String]) -> Self {
        let (mut flags, mut args) = (BTreeMap::<_, Vec<_>>::new(), args.iter().peekable());
        while let Some(arg) = args.next() {
            let separate = || {
                (arg.as_str(), args.next_if(|next| !next.starts_with("--")).map_or("true", String::as_str))
            };
            let (flag, value) = arg.split_once('=').unwrap_or_else(separate);
            flags.entry(flag.trim_start_matches('-').to_owned()).or_default().push(value.to_owned());
        }
        Self(flags)
    }

    fn take(&mut self, flag: &str) -> Option<String> {
        self.0.remove(flag)?.pop().filter(|value| !value.is_empty())
    }

    /// Zero means none.
    fn span(&mut self, flag: &str) -> Result<Option<Span>> {
        let span = self.take(flag).map(Span::try_from).transpose().with_context(|| format!("--{flag}"))?;
        Ok(span.filter(|span| !span.length.is_zero()))
    }
}
