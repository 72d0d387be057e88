//! One rule of a monitor, as checks.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use rules::duration;
use serde_json::{Value, json};

use super::monitor::{Monitor, Rule};

/// The detector's own defaults.
const BUFFER_LINES: u32 = 10;
const INTERVAL: &str = "30s";
const TIMEOUT: &str = "5s";
const JOURNAL_FOLDERS: [&str; 2] = ["/var/log/journal", "/run/log/journal"];

#[derive(Default)]
pub struct Translation {
    /// Each is a kind with its fields.
    pub checks: Vec<(&'static str, Value)>,
    pub interval: Option<String>,
    pub timeout: Option<String>,
    /// What the checks do differently.
    pub losses: Vec<String>,
}

pub fn translate(monitor: &Monitor, rule: &Rule) -> Result<Translation> {
    let (config, mut translation) =
        (monitor.plugin_config.clone().unwrap_or_default(), Translation::default());
    let mut log = match monitor.plugin.as_deref().unwrap_or_default() {
        "kmsg" => json!({"from": "kernel"}),
        "journald" => {
            let source = config.source.context("`pluginConfig.source` is missing")?;
            translation.journal(&source, monitor.log_path.as_deref())
        }
        "filelog" => {
            json!({"from": monitor.log_path.as_ref().context("`logPath` is missing")?, "extract": config.message})
        }
        "custom" => {
            translation.interval = config.invoke_interval.or(Some(INTERVAL.into()));
            translation.timeout = rule.timeout.clone().or(config.timeout).or(Some(TIMEOUT.into()));
            translation.plugin(rule)?;
            return Ok(translation);
        }
        other => bail!("there is no plugin {other:?}"),
    };
    let skipped = Vec::from_iter(monitor.skip_list.iter().flatten().map(|text| regex_lite::escape(text)));
    log["ignore"] = json!((!skipped.is_empty()).then(|| skipped.join("|")));
    let text = rule.pattern.as_ref().context("`pattern` is missing")?;
    log["patterns"] = json!([pattern(text, &rule.reason, monitor.buffer_size.unwrap_or(BUFFER_LINES))]);
    translation.checks.push(("log", log));
    Ok(translation)
}

/// The detector's pattern must reach the end of the newest line, which it has trimmed.
fn pattern(text: &str, reason: &str, buffer_lines: u32) -> Value {
    let end = if text.ends_with(".*") && !text.ends_with("\\.*") { "" } else { " *$" };
    let text = text.strip_suffix('$').filter(|rest| !rest.ends_with('\\')).unwrap_or(text);
    let spans = ["\\n", "\n", "(?s"].iter().any(|sign| text.replace("[^\\n]", "").contains(sign));
    json!({"matches": format!("{text}{end}"), "reason": reason, "lines": spans.then_some(buffer_lines.max(1))})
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
    fn journal(&mut self, source: &str, folder: Option<&str>) -> Value {
        if let Some(folder) =
            folder.filter(|it| !it.is_empty() && !JOURNAL_FOLDERS.contains(&it.trim_end_matches('/')))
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
        let (path, args) =
            (rule.path.as_ref().context("`path` is missing")?, rule.args.as_deref().unwrap_or_default());
        let mut flags = Flags::of(args);
        match path.rsplit(['/', '\\']).next().unwrap_or_default() {
            "log-counter" => self.log_counter(&mut flags, &rule.reason)?,
            "health-checker" => self.health_checker(&mut flags, &rule.reason)?,
            name if name.ends_with(".exe") || name.ends_with(".ps1") => {
                bail!("there is no agent for Windows")
            }
            _ => {
                // The detector's image runs in /, as a command does.
                let path =
                    path.strip_prefix("./").map_or_else(|| path.clone(), |relative| format!("/{relative}"));
                self.checks.push(("exec", json!({"command": ([&[path], args].concat())})));
                return Ok(());
            }
        }
        self.losses
            .extend(flags.0.into_keys().filter(|flag| flag != "v").map(|flag| format!("the flag --{flag}")));
        Ok(())
    }

    fn log_counter(&mut self, flags: &mut Flags, reason: &str) -> Result<()> {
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
            fields["patterns"] = json!([pattern(&text, reason, BUFFER_LINES)]);
            if let Some(revert) = revert {
                fields["clearedBy"] = pattern(&revert, reason, 1)["matches"].take();
                self.losses.push("--revert-pattern took back one match; `clearedBy` takes back all".into());
            }
            self.interval = None;
        } else {
            self.interval = Some(INTERVAL.into());
        }
        self.timeout = None;
        fields["count"] = json!(count);
        (fields["within"], fields["ignoreFirst"]) =
            (json!(flags.span("lookback")), json!(flags.span("delay")));
        self.checks.push((kind, fields));
        Ok(())
    }

    fn health_checker(&mut self, flags: &mut Flags, reason: &str) -> Result<()> {
        let component = flags.take("component").unwrap_or("kubelet".into());
        let socket = flags.take("cri-socket-path").unwrap_or("/var/run/containerd/containerd.sock".into());
        self.checks.push(match &*component {
            "kubelet" => ("http", json!({"url": "http://localhost:10248/healthz"})),
            "kube-proxy" => ("http", json!({"url": "http://localhost:10256/healthz"})),
            "docker" => (
                "http",
                json!({"url": "http://docker/containers/json?limit=1", "socket": "/var/run/docker.sock"}),
            ),
            "cri" => ("cri", json!({"socket": socket.trim_start_matches("unix://")})),
            other => bail!("health-checker has no component {other:?}"),
        });
        self.timeout = flags.span("health-check-timeout").or(Some("10s".into()));
        let service = flags.take("service").or(flags.take("systemd-service"));
        let unit = service.unwrap_or(if component == "cri" { "containerd".into() } else { component });
        let within = flags.span("loopback-time");
        for given in flags.0.remove("log-pattern").unwrap_or_default().iter().flat_map(|all| all.split(',')) {
            let (count, text) = given.split_once(':').context("--log-pattern is not COUNT:PATTERN")?;
            let (count, patterns) = (
                count.parse::<u32>().context("--log-pattern")?,
                [json!({"matches": from_grep(text), "reason": reason})],
            );
            let mut log = json!({"from": "journal", "unit": unit, "patterns": patterns, "count": count, "within": within});
            // It counts from the unit's last start.
            log["clearedBy"] = json!("^Started ");
            self.checks.push(("log", log));
        }
        if flags
            .take("enable-repair")
            .is_none_or(|repair| !["false", "f", "0"].contains(&&*repair.to_lowercase()))
        {
            self.losses.push(format!(
                "repair (--enable-repair): the agent never restarts {unit}; leave that to systemd"
            ));
        }
        flags.0.retain(|flag, _| !["cooldown-time", "crictl-path", "cri-timeout"].contains(&&**flag));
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
    fn span(&mut self, flag: &str) -> Option<String> {
        self.take(flag).filter(|text| !duration::parse(text).is_ok_and(|span| span.is_zero()))
    }
}
