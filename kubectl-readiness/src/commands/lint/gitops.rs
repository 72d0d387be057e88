//! Where a Flux HelmRelease, an Argo CD Application and a rendered chart keep their probes.

use std::path::Path;

use super::values::has_our_probes;
use crate::manifest::{Document, Finding, Source};

const CHART: &str = "node-readiness";

/// The values of one installation of a chart.
#[derive(Default)]
pub struct Release {
    /// The last wins.
    pub layers: Vec<Document>,
    /// The values files among them.
    pub files: Vec<String>,
    /// The values that it refers to and that are not among the files.
    pub missing: Vec<String>,
    pub findings: Vec<Finding>,
}

/// The installations of our chart that `object` asks for. `all` is searched for the values that they refer to.
pub fn releases(object: &Document, all: &[&Document]) -> Vec<Release> {
    let is = |kind: &str, group: &str| {
        object.value["kind"] == kind
            && object.value["apiVersion"].as_str().is_some_and(|it| it.starts_with(group))
    };
    let spec = object.part(&["spec"]);
    let mut found = Vec::new();
    if is("HelmRelease", "helm.toolkit.fluxcd.io/") {
        found.extend(spec.map(|spec| {
            let charts = [&spec.value["chart"]["spec"]["chart"], &spec.value["chartRef"]["name"]];
            (charts.iter().any(|chart| chart.to_string().contains(CHART)), flux(&spec, all))
        }));
    } else if is("Application", "argoproj.io/") {
        let several = object.part(&["spec", "sources"]);
        let sources = several.iter().flat_map(Document::items).chain(object.part(&["spec", "source"]));
        found.extend(sources.map(|source| (source.value["chart"] == CHART, argo(&source, all))));
    }
    found.retain(|(is_our_chart, release)| *is_our_chart || release.layers.iter().any(has_our_probes));
    found.into_iter().map(|(_, release)| release).collect()
}

fn flux(spec: &Document, all: &[&Document]) -> Release {
    let mut release = Release::default();
    for from in
        spec.value["valuesFrom"].as_array().into_iter().flatten().filter(|it| it["targetPath"].is_null())
    {
        let is_named = |it: &&&Document| {
            it.value["kind"] == from["kind"] && it.value["metadata"]["name"] == from["name"]
        };
        let field = if from["kind"] == "Secret" { "stringData" } else { "data" };
        let key = from["valuesKey"].as_str().unwrap_or("values.yaml");
        match all.iter().find(is_named).and_then(|object| object.part(&[field, key])) {
            Some(text) => release.add_text(&text),
            None if from["optional"] == true => {}
            None => release.missing.extend(from["name"].as_str().map(Into::into)),
        }
    }
    release.layers.extend(spec.part(&["values"]));
    release
}

fn argo(source: &Document, all: &[&Document]) -> Release {
    let mut release = Release::default();
    for path in
        source.value["helm"]["valueFiles"].as_array().into_iter().flatten().filter_map(|it| it.as_str())
    {
        // Only its end is known here: `$values/` stands for a repository, and `../` leads out of the chart.
        let end = Vec::from_iter(
            path.split('/').skip_while(|step| step.is_empty() || step.starts_with(['$', '.'])),
        );
        let (end, chart) = (end.join("/"), source.value["path"].as_str().unwrap_or_default());
        let only =
            |end: &Path| match all.iter().filter(|it| Path::new(&it.file).ends_with(end)).collect::<Vec<_>>()
                [..]
            {
                [&values] => Some(values),
                _ => None,
            };
        match only(&Path::new(chart.trim_start_matches("./")).join(&end)).or_else(|| only(end.as_ref())) {
            Some(values) => {
                release.layers.push(values.clone());
                release.files.push(values.file.clone());
            }
            None => release.missing.push(path.to_owned()),
        }
    }
    // Argo CD ignores `values` if there is a `valuesObject`.
    match (source.part(&["helm", "valuesObject"]), source.part(&["helm", "values"])) {
        (Some(values), _) => release.layers.push(values),
        (None, Some(text)) => release.add_text(&text),
        (None, None) => {}
    }
    release
}

impl Release {
    fn add_text(&mut self, text: &Document) {
        match text.text().map(|source| source.documents()) {
            Some(Ok(documents)) => self.layers.extend(documents),
            Some(Err(finding)) => self.findings.push(finding),
            None => {}
        }
    }
}

/// The probe files in the pod template of the chart's DaemonSet.
pub fn rendered(object: &Document) -> Vec<Source> {
    let annotations = object.part(&["spec", "template", "metadata", "annotations"]);
    let Some(annotations) = annotations.filter(|_| object.value["kind"] == "DaemonSet") else {
        return Vec::new();
    };
    let keys = annotations.value.as_object().into_iter().flat_map(|all| all.keys());
    let ours =
        keys.filter(|key| *key == "readiness.k8s.io/probes" || key.starts_with("readiness.k8s.io/probes."));
    ours.filter_map(|key| annotations.part(&[key])?.text()).collect()
}
