//! Rules in files, checked as the API server would check them for `kubectl apply`.

mod document;
mod schema;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use kube::Resource;
use rules::{
    NodeReadinessRule, Spec,
    names::{is_dns_subdomain, is_label_value, is_qualified_name},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::document::{Depth, Document, Found, Source, sources};
use crate::output::{clean, note};

#[derive(Clone)]
pub struct NamedSpec {
    pub name: String,
    pub spec: Spec,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub file: String,
    pub line: Option<u64>,
    pub field: Option<String>,
    pub message: String,
}

impl Finding {
    pub fn error(file: &str, line: Option<u64>, message: impl fmt::Display) -> Self {
        Self { severity: Severity::Error, file: clean(file), line, field: None, message: clean(message) }
    }

    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }
}

/// As a compiler would put it, so that editors and CI can link to the line.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        let field = self.field.as_ref().map(|field| format!("{field}: ")).unwrap_or_default();
        write!(f, "{}{line}: {severity}: {field}{}", self.file, self.message)
    }
}

/// The names of the files in subfolders that a kustomization uses as patches. A part of a rule is no rule.
pub fn kustomize_patches(sources: &[Source]) -> Vec<String> {
    let mut names = Vec::new();
    for source in sources.iter().filter(|source| source.found == Found::InSubfolder) {
        let path = Path::new(&source.name);
        let is_kustomization = path.file_stem().is_some_and(|stem| stem == "kustomization");
        for Document { value, .. } in
            is_kustomization.then(|| source.documents()).into_iter().flatten().flatten()
        {
            let patches =
                ["patches", "patchesStrategicMerge"].into_iter().filter_map(|key| value[key].as_array());
            let files = patches.flatten().filter_map(|patch| patch["path"].as_str().or(patch.as_str()));
            names.extend(
                files.map(|file| path.with_file_name(file.trim_start_matches("./")).display().to_string()),
            );
        }
    }
    names
}

/// The rules in these files, for a command that cannot go on with a bad one. Other objects are passed over.
pub fn valid_rules(paths: &[PathBuf], depth: Depth) -> Result<Vec<NamedSpec>> {
    let (mut rules, mut findings) = (Vec::new(), Vec::new());
    let sources = sources(paths, depth)?;
    let patches = kustomize_patches(&sources);
    for source in sources.iter().filter(|source| !patches.contains(&source.name)) {
        let documents = source.documents().map_err(|finding| findings.push(finding)).unwrap_or_default();
        for document in documents.iter().filter(|document| document.is_meant_as_rule()) {
            rules.extend(document.rule().map_err(|found| findings.extend(found)));
        }
    }
    if !findings.is_empty() {
        findings.iter().for_each(note);
        bail!("the API server would refuse these files");
    }
    ensure!(!rules.is_empty(), "there is no NodeReadinessRule in these files");
    Ok(rules)
}

impl Document {
    /// Either `kind` or `apiVersion` is enough, so that a typo in the other is reported and not skipped.
    pub fn is_meant_as_rule(&self) -> bool {
        let text = |field| self.value[field].as_str().unwrap_or_default();
        text("kind").eq_ignore_ascii_case(&NodeReadinessRule::kind(&()))
            || text("apiVersion").starts_with(&*NodeReadinessRule::group(&()))
    }

    pub fn rule(&self) -> Result<NamedSpec, Vec<Finding>> {
        let mut value = self.value.clone();
        let misshapen = schema::check(&mut value);
        if !misshapen.is_empty() {
            return Err(misshapen.iter().map(|(field, message)| self.error(field, message)).collect());
        }
        let unreadable = |error| vec![self.error("spec", error)];
        let spec = Spec::deserialize(&value["spec"]).map_err(unreadable)?;

        let metadata = &value["metadata"];
        let mut findings = self.check_metadata(metadata);
        let problems = spec.problems();
        findings.extend(problems.iter().map(|problem| self.error(problem.field, &problem.message)));
        let name =
            metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or_default().to_owned();
        if findings.is_empty() { Ok(NamedSpec { name, spec }) } else { Err(findings) }
    }

    fn check_metadata(&self, metadata: &Value) -> Vec<Finding> {
        let mut findings = Vec::new();
        let text = |field| metadata[field].as_str().filter(|text| !text.is_empty());
        let name = text("name").map(str::to_owned).or(text("generateName").map(|start| format!("{start}x")));
        if !name.is_some_and(|name| is_dns_subdomain(&name)) {
            let advice =
                "use up to 253 lower-case letters, digits, '-' or '.', with a letter or digit at each end";
            findings.push(self.error("metadata.name", advice));
        }
        for (key, value) in metadata["labels"].as_object().into_iter().flatten() {
            if !is_qualified_name(key) || !value.as_str().is_some_and(is_label_value) {
                findings
                    .push(self.error("metadata.labels", format!("{key:?}: {value} is not a valid label")));
            }
        }
        for (key, _) in metadata["annotations"].as_object().into_iter().flatten() {
            if !is_qualified_name(&key.to_lowercase()) {
                findings.push(self.error("metadata.annotations", format!("{key:?} is not a valid key")));
            }
        }
        findings
    }
}
