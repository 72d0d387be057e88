//! node-problem-detector's monitors, as probes (docs/tasks/from-node-problem-detector.md).

mod checks;
mod draft;
mod fields;
mod find;
mod go_regex;
mod monitor;

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail};
use probe_config::ProbeSet;
use regex_lite::Regex;
use serde::Serialize;
use serde_json::{Value, json};

use self::{
    draft::{Draft, Probe},
    fields::Field,
    find::Contents,
    monitor::{Monitor, Rule},
};
use crate::manifest::{Found, Source};

#[derive(Default)]
pub struct Import {
    drafts: Vec<Draft>,
    /// The words of each plugin's command.
    commands: Vec<Vec<String>>,
    /// What the user should know, although nothing is lost.
    pub notes: BTreeSet<String>,
    pub losses: Vec<String>,
}

#[derive(Serialize)]
struct ProbeFile {
    probes: Vec<Probe>,
}

impl Import {
    pub fn of(sources: &[Source]) -> Result<Self> {
        let (mut import, mut contents) = (Self::default(), Contents::default());
        for source in sources {
            let before = contents.monitors.len();
            contents.add(source)?;
            if contents.monitors.len() == before && source.found == Found::ByName {
                import.notes.insert(format!("{} has no monitor", source.name));
            }
        }
        if contents.monitors.is_empty() {
            let names = Vec::from_iter(sources.iter().map(|source| &*source.name)).join(", ");
            let wanted = match Vec::from_iter(contents.listed).join(", ") {
                paths if paths.is_empty() => {
                    "a monitor's JSON, or the ConfigMap or Helm values that hold it".into()
                }
                paths => format!("the files that the detector runs: {paths}"),
            };
            bail!(
                "there is no monitor in {}; give {wanted}",
                if names.is_empty() { "that folder" } else { &names }
            );
        }
        let mut seen = Vec::<&Value>::new();
        for root in &contents.monitors {
            // A folder often has the same monitor as a file and in a ConfigMap.
            if !seen.contains(&&root.document.value) {
                seen.push(&root.document.value);
                import.add_monitor(root)?;
            }
        }
        import.check_commands(&contents)?;
        import.check_listed(&contents);
        Ok(import)
    }

    pub fn to_yaml(&self) -> Result<String> {
        probe_file(&self.drafts).context("the probes do not fit in one file; import fewer monitors at once")
    }

    fn add_monitor(&mut self, root: &Field) -> Result<()> {
        let mut monitor = Monitor::read(root)?;
        // The detector's own programs become kinds that start no process, so they do not count.
        let translations = monitor.rules.iter().flat_map(|rule| checks::translate(&monitor, rule));
        let plugins = translations.flat_map(|it| it.members).filter(|it| it.kind == "exec").count();
        let concurrency = monitor.concurrency.max(1);
        let queue =
            (plugins > concurrency).then(|| json!({"name": name_of(root), "concurrency": concurrency}));
        for rule in &monitor.rules {
            let losses = self
                .add_rule(&monitor, rule, queue.as_ref())
                .unwrap_or_else(|error| vec![format!("the whole rule: {error:#}")]);
            self.losses.extend(losses.iter().map(|loss| format!("{}: {loss}", rule.place)));
        }
        for condition in &monitor.conditions {
            if !monitor.rules.iter().any(|rule| rule.condition.as_ref() == Some(&condition.name)) {
                self.losses.push(format!("{}: no rule sets {}", condition.place, condition.name));
            }
        }
        self.losses.append(&mut monitor.losses);
        Ok(())
    }

    /// Returns what is lost of it. After an error nothing has changed.
    fn add_rule(&mut self, monitor: &Monitor, rule: &Rule, queue: Option<&Value>) -> Result<Vec<String>> {
        let (mut translation, mut draft) = (checks::translate(monitor, rule)?, Draft::default());
        for member in translation.members.iter_mut().filter(|member| member.kind == "exec") {
            member.fields["queue"] = json!(queue);
        }
        let stand_in = if rule.pattern.is_some() { "LogMatched" } else { "CommandFailed" };
        if rule.is_permanent {
            let name = rule.condition.as_ref().context("`condition` is missing")?;
            let declared = monitor.conditions.iter().find(|condition| condition.name == *name);
            (draft.condition, draft.pass_reason) =
                (Some(name.clone()), declared.and_then(|it| it.reason.clone()));
        } else {
            draft.event = Some(rule.reason.clone().unwrap_or(stand_in.into()));
        }
        let command = translation.members.iter().find_map(|member| member.fields.get("command").cloned());
        let index = self.drafts.iter().position(|other| other.takes(&draft, &translation.members));
        let mut draft = index.map_or(draft, |index| self.drafts[index].clone());
        let losses = draft.add(translation);
        probe_file(std::slice::from_ref(&draft))?;

        self.commands.extend(command.map(serde_json::from_value::<Vec<String>>).transpose()?);
        if rule.reason.is_none() {
            let reason = draft.event.as_deref().unwrap_or("the probe's own");
            self.notes.insert(format!("{}: it has no reason, so it gets {reason}", rule.place));
        }
        match index {
            Some(index) => self.drafts[index] = draft,
            None => self.drafts.push(draft),
        }
        Ok(losses)
    }

    /// A plugin now runs in the node's root, where there is no /host.
    fn check_commands(&mut self, contents: &Contents) -> Result<()> {
        let under_host = Regex::new(r"(^|[^\w/.]|(^|\s)-\w)/host\b")?;
        let mut users = BTreeSet::new();
        for command in &self.commands {
            let Some((program, args)) = command.split_first() else { continue };
            self.notes.insert(format!(
                "{program} must be on each host, at that path; it sees the node at /, and not under /host"
            ));
            if args.iter().any(|arg| under_host.is_match(arg)) {
                users.insert(format!("an argument of {program}"));
            }
            let words = Vec::from_iter(command.iter().flat_map(|arg| arg.split_whitespace()).map(file_name));
            let scripts = contents.scripts.iter().filter(|(name, _)| words.contains(&&**name));
            users.extend(scripts.filter(|(_, text)| under_host.is_match(text)).map(|(name, _)| name.clone()));
        }
        let advice = "a plugin now runs in the node's own root, so take /host out of it";
        self.losses.extend(users.iter().map(|user| format!("/host, under which {user} looks: {advice}")));
        Ok(())
    }

    /// Compares the monitors that were found with those that the detector is told to run.
    fn check_listed(&mut self, Contents { monitors, listed, .. }: &Contents) {
        let is_at = |root: &Field, path: &str| file_name(path) == name_of(root);
        for path in listed.iter().filter(|path| !monitors.iter().any(|root| is_at(root, path))) {
            self.losses
                .push(format!("{path}: the detector runs it, but it is not in these files; give it too"));
        }
        for root in
            monitors.iter().filter(|root| !listed.is_empty() && !listed.iter().any(|it| is_at(root, it)))
        {
            self.notes.insert(format!("{root}: nothing here tells the detector to run it; is it wanted?"));
        }
    }
}

/// The text of a file with these probes, if the agent would load it.
fn probe_file(drafts: &[Draft]) -> Result<String> {
    let text = serde_saphyr::to_string(&ProbeFile { probes: drafts.iter().map(Draft::probe).collect() })?;
    ProbeSet::default().with_file("".as_ref(), text.as_bytes()).map_err(|error| anyhow!(error.cause))?;
    Ok(text)
}

/// The name of the file in which the detector finds this monitor.
fn name_of(root: &Field) -> &str {
    if root.monitor.is_empty() { file_name(&root.document.file) } else { &root.monitor }
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or_default()
}
