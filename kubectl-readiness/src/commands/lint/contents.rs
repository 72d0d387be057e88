//! Tells rules, probe files and the chart's values apart, and loads the probes as an agent would get them.

use std::{collections::BTreeMap, path::Path};

use probe_spec::{Probe, ProbeSet, unquoted};
use serde_json::Value;

use super::{
    gitops,
    values::{self, Values},
};
use crate::{
    manifest::{Document, Finding, Found, Source},
    output::note,
};

/// What the files hold.
#[derive(Default)]
pub struct Contents {
    pub rules: Vec<Document>,
    pub probes: Vec<Probe>,
    pub has_probe_files: bool,
    /// What could not be read may hold the very probe that a rule seems to lack.
    pub is_partial: bool,
    /// So may values that are kept elsewhere.
    pub lacks_values: bool,
    /// As in [`Values::dropped`].
    pub dropped: BTreeMap<String, String>,
    pub findings: Vec<Finding>,
}

impl Contents {
    /// `values` are the chart's, whatever they look like.
    pub fn of(sources: &[Source], values: &[Source]) -> Self {
        let mut contents = Self::default();
        let mut parse =
            |source: &Source| source.documents().map_err(|it| contents.refuse(it)).unwrap_or_default();
        let (files, given) =
            (Vec::from_iter(sources.iter().map(&mut parse)), Vec::from_iter(values.iter().flat_map(parse)));
        let all = Vec::from_iter(files.iter().flatten().chain(&given));

        let mut taken = Vec::from_iter(values.iter().map(|source| source.name.clone()));
        for release in all.iter().flat_map(|object| gitops::releases(object, &all)) {
            for name in &release.missing {
                note(format!(
                    "the values in {name} are not among these files, so a probe that is missing is only a warning"
                ));
                contents.lacks_values = true;
            }
            release.findings.into_iter().for_each(|finding| contents.refuse(finding));
            contents.load_values(&release.layers);
            taken.extend(release.files);
        }

        // Files that are named are one installation's values, and so are those of each folder.
        let mut installations = BTreeMap::<Option<&Path>, Vec<Document>>::new();
        for (source, documents) in
            sources.iter().zip(&files).filter(|(source, _)| !taken.contains(&source.name))
        {
            let path = Path::new(&source.name);
            let layers = contents.take(source, documents);
            let folder = path.parent().filter(|_| source.found != Found::ByName);
            let all = installations.entry(folder).or_default();
            let is_base = folder.is_some() && path.file_stem().is_some_and(|stem| stem == "values");
            all.splice(if is_base { 0..0 } else { all.len()..all.len() }, layers);
        }
        installations.entry(None).or_default().extend(given.iter().cloned());
        installations
            .values()
            .filter(|layers| !layers.is_empty())
            .for_each(|layers| contents.load_values(layers));
        contents
    }

    /// Returns the documents that are the chart's values.
    fn take(&mut self, source: &Source, documents: &[Document]) -> Vec<Document> {
        let has = |document: &Document, key| document.value.get(key).is_some();
        let name = Path::new(&source.name).file_name().unwrap_or_default();
        let is_named_values = name.to_string_lossy().to_lowercase().contains("values");
        let is_values = |document: &Document| is_named_values || values::has_chart_keys(document);
        // A repository has all kinds of YAML in it, so further down only what is plainly ours counts.
        let is_meant =
            |document: &&Document| source.found != Found::InSubfolder || values::has_our_probes(document);
        let plain =
            Vec::from_iter(documents.iter().filter(|document| !has(document, "kind")).filter(is_meant));
        if plain.iter().any(|it| (has(it, "probes") || has(it, "presets")) && !is_values(it)) {
            self.load_files([(source.name.as_str(), None, source.bytes.clone())]);
            return Vec::new();
        }
        for document in documents {
            let rendered = gitops::rendered(document);
            if !rendered.is_empty() {
                self.load_files(rendered.into_iter().map(|file| (source.name.as_str(), None, file.bytes)));
            }
            self.rules.extend(document.is_meant_as_rule().then(|| document.clone()));
        }
        let (values, strays): (Vec<_>, Vec<_>) =
            plain.into_iter().filter(|it| !it.is_meant_as_rule()).partition(|it| is_values(it));
        for stray in strays {
            self.refuse(stray.error(
                "",
                "neither a Kubernetes object, which has `kind`, nor a probe file, which has `probes`",
            ));
        }
        values.into_iter().cloned().collect()
    }

    /// As the chart does: `presets` go into the file of `probes`, and each set is a file of its own.
    fn load_values(&mut self, layers: &[Document]) {
        let mut values = Values::default();
        layers.iter().for_each(|layer| values.merge(layer));
        self.dropped.append(&mut values.dropped);
        let presets = values.lists.remove("presets");
        let mut files = Vec::new();
        if let Some(presets) = presets.as_ref().filter(|_| !values.lists.contains_key("probes")) {
            files.push((
                presets.file.as_str(),
                Some("presets"),
                values::probe_file(None, &presets.value).into(),
            ));
        }
        for (field, list) in &values.lists {
            let presets = presets.as_ref().filter(|_| field == "probes").map_or(&Value::Null, |it| &it.value);
            files.push((
                list.file.as_str(),
                Some(field.as_str()),
                values::probe_file(Some(list), presets).into(),
            ));
        }
        // A field that is wrong in any case need not be quoted too.
        if self.load_files(files) {
            values.lists.iter().for_each(|(field, list)| self.require_quotes(field, list));
        }
    }

    /// Takes the name, field and text of files that one agent loads together. Its own parser has the last word.
    fn load_files<'a>(
        &mut self,
        files: impl IntoIterator<Item = (&'a str, Option<&'a str>, Vec<u8>)>,
    ) -> bool {
        self.has_probe_files = true;
        let loaded = files.into_iter().try_fold(ProbeSet::default(), |set, (name, field, bytes)| {
            set.with_file(name.as_ref(), &bytes).map_err(|error| Finding {
                field: field.map(Into::into),
                ..Finding::error(name, error.line, error.cause)
            })
        });
        loaded
            .map(|set| self.probes.extend(set.into_probes()))
            .map_err(|finding| self.refuse(finding))
            .is_ok()
    }

    fn require_quotes(&mut self, field: &str, list: &Document) {
        let allowed = unquoted::fields();
        for (index, probe) in list.value.as_array().into_iter().flatten().enumerate() {
            for place in
                unquoted::offences(probe, &allowed).into_iter().map(|place| format!("[{index}]{place}"))
            {
                let finding =
                    list.error(&place, "this is text, and Helm might not keep it as typed; quote it");
                self.findings
                    .push(Finding { field: finding.field.map(|place| format!("{field}{place}")), ..finding });
            }
        }
    }

    fn refuse(&mut self, finding: Finding) {
        self.is_partial = true;
        self.findings.push(finding);
    }
}
