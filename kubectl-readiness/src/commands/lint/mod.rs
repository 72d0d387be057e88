//! `lint`: rules and probes, checked against the CRD and each other with no cluster.

mod contents;
mod gitops;
mod proving;
mod values;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use probe_config::Probe;
use rules::{
    AGENT_READY, ConditionPolicy, Effect, Requirement, Selector, Spec, api::Operator, is_kubernetes_condition,
};
use serde::Serialize;

use self::contents::{Contents, Dropped};
use super::Answer;
use crate::{
    autoscaler,
    manifest::{self, Depth, Document, Finding, NamedSpec, Severity},
    output::{Output, Page, Report, count},
};

/// Check rule and probe files without a cluster, for CI
///
/// Reports what the API server or the agent would refuse, and conditions that a rule needs but no probe writes.
#[derive(Args)]
pub struct Lint {
    /// Rules, probe files, the chart's values or what installs it; a folder, with its subfolders; or - for stdin
    #[arg(value_name = "FILE", required_unless_present_any = ["more_files", "values"])]
    files: Vec<PathBuf>,
    #[arg(long = "filename", short = 'f', hide = true)]
    more_files: Vec<PathBuf>,
    /// The chart's values, merged in this order as Helm does; may be repeated
    #[arg(long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// A condition that something other than a probe writes; may be repeated
    #[arg(long, value_name = "CONDITION", value_delimiter = ',')]
    external: Vec<String>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Review {
    rules: usize,
    probes: usize,
    findings: Vec<Finding>,
}

impl Lint {
    pub fn run(self) -> Result<Answer> {
        let sources = manifest::sources(&[&self.files[..], &self.more_files].concat(), Depth::All)?;
        let mut contents = Contents::of(&sources, &manifest::sources(&self.values, Depth::Top)?);
        let found_nothing =
            contents.rules.is_empty() && !contents.has_probe_files && contents.findings.is_empty();
        ensure!(!found_nothing, "there is no rule and no probe in these files");

        let mut findings = std::mem::take(&mut contents.findings);
        let mut files_by_name = BTreeMap::new();
        for document in &contents.rules {
            let Ok(NamedSpec { name, spec }) = document.rule().map_err(|found| findings.extend(found)) else {
                continue;
            };
            if let Some(other) = files_by_name.insert(name, &document.file) {
                findings.push(
                    document
                        .error("metadata.name", format!("a rule in {other} has this name too"))
                        .into_warning(),
                );
            }
            if spec.taint.effect == Effect::NoExecute {
                let advice = "NoExecute evicts running pods; see how many with `kubectl readiness preview`";
                findings.push(document.error("spec.taint.effect", advice).into_warning());
            }
            findings.extend(
                autoscaler::warning(&spec).map(|why| document.error("spec.taint.key", why).into_warning()),
            );
            let is_probed = |name: &&str| contents.probes.iter().any(|probe| probe.condition() == Some(name));
            if let Some(condition) = spec.escalate.as_ref().map(|it| it.condition()).filter(is_probed) {
                let why = format!("a probe writes {condition}, so no node that runs it is escalated");
                findings.push(document.error("spec.escalate", why).into_warning());
            }
            let warnings = proving::warnings(&spec, &contents.probes).into_iter();
            findings.extend(warnings.map(|(field, why)| document.error(field, why).into_warning()));
            if !contents.is_partial {
                findings.extend(self.unwritten_conditions(document, &spec, &contents));
            }
        }
        findings.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));

        let passes = !findings.iter().any(|finding| self.strict || finding.severity == Severity::Error);
        self.output.show(&Review { rules: contents.rules.len(), probes: contents.probes.len(), findings })?;
        Ok(passes.into())
    }

    fn unwritten_conditions(&self, document: &Document, spec: &Spec, contents: &Contents) -> Vec<Finding> {
        let has_other_writer = |name: &String| {
            name == AGENT_READY || is_kubernetes_condition(name) || self.external.contains(name)
        };
        let probes_of = |name: &String| -> Vec<&Probe> {
            contents.probes.iter().filter(|probe| probe.condition() == Some(name)).collect()
        };
        let can_be_met = |needed: &Requirement| {
            has_other_writer(&needed.condition)
                || !probes_of(&needed.condition).is_empty()
                || needed.is_met_when_missing()
        };
        let one_is_enough =
            spec.condition_policy == Some(ConditionPolicy::AnyOf) && spec.conditions.iter().any(can_be_met);
        let (own, samples) = (&spec.node_selector.labels, sample_nodes(&spec.node_selector));
        let cover_the_rule = |probes: &[&Probe]| {
            let runs_on = |probe: &Probe, labels| {
                probe.node_selector.as_ref().is_none_or(|it| it == own || it.matches(labels))
            };
            samples.iter().all(|labels| probes.iter().any(|probe| runs_on(probe, labels)))
        };

        let check = |(index, needed): (usize, &Requirement)| {
            let (name, field) = (&needed.condition, format!("spec.conditions[{index}].type"));
            let probes = probes_of(name);
            if has_other_writer(name) || cover_the_rule(&probes) {
                return None;
            }
            if !probes.is_empty() {
                let message = format!(
                    "the probe for {name} has a nodeSelector that may leave out some of this rule's nodes"
                );
                return Some(document.error(&field, message).into_warning());
            }
            let dropped = contents.dropped.get(name);
            let cure = match dropped {
                Some(Dropped { fate, .. }) => {
                    format!("{fate}. Give each team's probes a name of their own under probeSets")
                }
                None => "give its file too, or name it with --external".to_owned(),
            };
            let message = format!("no probe in these files writes {name}; {cure}");
            let holds_for_ever = contents.has_probe_files
                && !contents.lacks_values
                && dropped.is_none_or(|it| it.is_certain)
                && !one_is_enough
                && !can_be_met(needed);
            let finding = document.error(&field, message);
            Some(if holds_for_ever { finding } else { finding.into_warning() })
        };
        let mut findings = Vec::from_iter(spec.conditions.iter().enumerate().filter_map(check));
        for (index, Requirement { condition, .. }) in spec.conditions.iter().enumerate() {
            let awaited = probes_of(condition).into_iter().flat_map(|probe| &probe.after);
            for name in awaited.filter(|name| !has_other_writer(name) && probes_of(name).is_empty()) {
                let message = format!(
                    "{condition} waits for {name}, which no probe in these files writes; give its file too, or name it with --external"
                );
                findings
                    .push(document.error(&format!("spec.conditions[{index}].type"), message).into_warning());
            }
        }
        findings
    }
}

/// The labels of each kind of node that `selector` names, up to a few thousand kinds.
fn sample_nodes(selector: &Selector) -> Vec<BTreeMap<String, String>> {
    let mut samples = vec![selector.match_labels.clone()];
    for choice in selector.match_expressions.iter().filter(|it| it.operator == Operator::In) {
        let with = |labels: &BTreeMap<_, _>, value: &String| {
            labels.clone().into_iter().chain([(choice.key.clone(), value.clone())]).collect()
        };
        samples = samples
            .iter()
            .flat_map(|labels| choice.values.iter().map(|value| with(labels, value)))
            .take(4096)
            .collect();
    }
    samples
}

impl Report for Review {
    fn write(&self, page: &mut Page) {
        self.findings.iter().for_each(|finding| page.line(finding));
        let errors = self.findings.iter().filter(|finding| finding.severity == Severity::Error).count();
        let (rules, probes) = (count(self.rules, "rule"), count(self.probes, "probe"));
        page.line(format!(
            "{rules}, {probes}: {}, {}",
            count(errors, "error"),
            count(self.findings.len() - errors, "warning")
        ));
    }
}
