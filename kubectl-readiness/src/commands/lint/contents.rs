//! Tells rules, probe files and the chart's values apart, and loads the probes as an agent would get them.

use std::{collections::BTreeMap, path::Path};

use probe_config::{Probe, ProbeSet, credentials, unquoted};
use serde_json::Value;

use super::{
    gitops,
    values::{self, Replaced, Values},
};
use crate::{
    manifest::{self, Document, Finding, Found, Source},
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
    /// The values refer to others that are not among the files, and those may have more probes.
    pub lacks_values: bool,
    /// By condition.
    pub dropped: BTreeMap<String, Dropped>,
    pub findings: Vec<Finding>,
}

/// A probe that later values have replaced.
pub struct Dropped {
    /// As a clause.
    pub fate: String,
    pub is_certain: bool,
}

/// The name, field and text of a probe file.
type ProbeFile<'a> = (&'a str, Option<&'a str>, Vec<u8>);

/// Loads files as one agent would, with the agent's own parser.
fn load<'a>(files: impl IntoIterator<Item = ProbeFile<'a>>) -> Result<ProbeSet, Finding> {
    files.into_iter().try_fold(ProbeSet::default(), |set, (name, field, bytes)| {
        set.with_file(name.as_ref(), &bytes).map_err(|error| Finding {
            field: field.map(Into::into),
            ..Finding::error(name, error.line, error.cause)
        })
    })
}

fn is_base(file: &str) -> bool {
    Path::new(file).file_stem().is_some_and(|stem| stem == "values")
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

        let mut taken = manifest::kustomize_patches(sources);
        taken.extend(values.iter().map(|source| source.name.clone()));
        for release in all.iter().flat_map(|object| gitops::releases(object, &all)) {
            for name in &release.missing {
                note(format!(
                    "the values in {name} are not among these files, so a probe that is missing is only a warning"
                ));
                contents.lacks_values = true;
            }
            release.findings.into_iter().for_each(|finding| contents.refuse(finding));
            contents.load_values(&release.layers, &[]);
            taken.extend(release.files);
        }

        // Files that are named are one installation's values, and so are those of each folder.
        let (mut named, mut folders) = (Vec::new(), BTreeMap::<Option<&Path>, Vec<Document>>::new());
        for (source, documents) in sources.iter().zip(&files).filter(|(it, _)| !taken.contains(&it.name)) {
            let (path, is_named) = (Path::new(&source.name), source.found == Found::ByName);
            let layers = contents.take(source, documents, is_named && !named.is_empty());
            if is_named {
                named.extend(layers);
            } else if !layers.is_empty() {
                let all = folders.entry(path.parent()).or_default();
                all.splice(if is_base(&source.name) { 0..0 } else { all.len()..all.len() }, layers);
            }
        }
        named.extend(given.iter().cloned());
        let is_one_installation = folders.len() == 1;
        for mut layers in folders.into_values() {
            // They may as well be alternatives, such as values-prod and values-staging.
            let unordered = Vec::from_iter(layers.iter().map(|it| it.file.clone()).filter(|it| !is_base(it)));
            layers.extend(named.extract_if(.., |_| is_one_installation));
            contents.load_values(&layers, &unordered);
        }
        if !named.is_empty() {
            contents.load_values(&named, &[]);
        }
        contents
    }

    /// Returns the documents that are the chart's values.
    fn take(&mut self, source: &Source, documents: &[Document], follows_values: bool) -> Vec<Document> {
        let has = |document: &Document, key| document.value.get(key).is_some();
        let path = Path::new(&source.name);
        let is_called_values =
            path.file_name().unwrap_or_default().to_string_lossy().to_lowercase().contains("values");
        let is_next_layer =
            follows_values && !path.parent().is_some_and(|folder| folder.ends_with("probes.d"));
        let is_values = |document: &Document| {
            is_called_values
                || values::has_chart_keys(document)
                || (is_next_layer && values::has_our_probes(document))
        };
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
    fn load_values(&mut self, layers: &[Document], unordered: &[String]) {
        let mut values = Values::default();
        layers.iter().for_each(|layer| values.merge(layer));
        for Replaced { field, list, by } in values.replaced.iter().filter(|it| it.field != "presets") {
            for probe in list.items() {
                let fate = format!(
                    "its probe at {}:{} is dropped, because {by} replaces `{field}`",
                    probe.file,
                    probe.line()
                );
                let dropped = Dropped { fate, is_certain: !unordered.contains(&probe.file) };
                self.dropped.extend(probe.value["condition"].as_str().map(|name| (name.to_owned(), dropped)));
            }
            let text = values::probe_file(Some(list), &Value::Null);
            self.findings.extend(load([(&*list.file, Some(&**field), text.into())]).err());
        }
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
            values.lists.iter().for_each(|(field, list)| self.refuse_as_the_chart(field, list, &values));
        }
    }

    fn load_files<'a>(&mut self, files: impl IntoIterator<Item = ProbeFile<'a>>) -> bool {
        self.has_probe_files = true;
        load(files).map(|set| self.probes.extend(set.into_probes())).map_err(|it| self.refuse(it)).is_ok()
    }

    /// What an agent would load, but must not travel through Helm and a pod annotation.
    fn refuse_as_the_chart(&mut self, field: &str, list: &Document, values: &Values) {
        let (allowed, searches) = (unquoted::fields(), credentials::searches());
        for (index, probe) in list.value.as_array().into_iter().flatten().enumerate() {
            let is_exempt =
                ["condition", "event"].iter().any(|name| values.not_secret.contains(&probe[name]));
            let credentials = credentials::offences(probe, if is_exempt { &[] } else { &searches });
            let unquoted = unquoted::offences(probe, &allowed).into_iter();
            let unquoted =
                unquoted.map(|place| (place, "this is text, and Helm might not keep it as typed; quote it"));
            for (place, complaint) in credentials.into_iter().chain(unquoted) {
                let finding = list.error(&format!("[{index}]{place}"), complaint);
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
