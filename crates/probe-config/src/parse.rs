//! The text of one probe file, to probes or to an error that says what to change.

use std::fmt;
use std::path::{Path, PathBuf};

use rules::bookmark::digest;
use serde::de::{self, IgnoredAny, MapAccess};
use serde::{Deserialize, Deserializer};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, MessageFormatter, Spanned, UserMessageFormatter};

use crate::presets::Preset;
use crate::probe::{Entry, Probe};

const MAX_DEPTH: usize = 32;
const MAX_DOCUMENTS: usize = 5000;
/// Of the file with its aliases expanded.
const MAX_VALUES: usize = 100_000;
const MAX_MERGES: usize = 5000;
const MAX_TEXT: usize = 4 << 20;

/// It never quotes the line at fault, which may hold a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct LoadError {
    pub path: PathBuf,
    pub line: Option<u64>,
    pub cause: String,
}

impl LoadError {
    pub fn new(path: &Path, line: Option<u64>, cause: impl fmt::Display) -> Self {
        Self { path: path.into(), line, cause: rules::text::printable(&cause.to_string(), 1024) }
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let path = rules::text::printable(&self.path.to_string_lossy(), 1024);
        match self.line {
            Some(line) => write!(f, "{path}:{line}: {}", self.cause),
            None => write!(f, "{path}: {}", self.cause),
        }
    }
}

/// What a file has, each with its line.
#[derive(Default)]
pub struct Parsed {
    pub probes: Vec<(u64, Probe)>,
    pub presets: Vec<(u64, Preset)>,
}

/// A document's probes as they are written.
#[derive(Deserialize)]
struct Untyped {
    probes: Option<Vec<serde_json::Value>>,
}

/// JSON is read as the YAML that it is.
pub fn parse(path: &Path, bytes: &[u8]) -> Result<Parsed, LoadError> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        LoadError::new(path, Some(line as u64), "this is not UTF-8 text; save the file as UTF-8")
    })?;
    let options = || {
        serde_saphyr::options! {
            with_snippet: false,
            emit_comments: false,
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_VALUES },
            budget: serde_saphyr::budget! {
                max_depth: MAX_DEPTH,
                max_documents: MAX_DOCUMENTS,
                max_nodes: MAX_VALUES,
                max_merge_keys: MAX_MERGES,
                max_total_scalar_bytes: MAX_TEXT,
                // One block of defaults merged into every probe is normal here.
                enforce_alias_anchor_ratio: false,
            },
        }
    };
    let documents: Vec<Document> =
        serde_saphyr::from_str_multiple_with_options(text, options()).map_err(|error| {
            let line = innermost(&error).location().or(error.location()).map(|location| location.line());
            let source = line.and_then(|line| text.lines().nth(line.checked_sub(1)?.try_into().ok()?));
            let cause =
                source.and_then(common_mistake).map_or_else(|| explain(innermost(&error)), Into::into);
            LoadError::new(path, line, cause)
        })?;
    let untyped: Vec<Untyped> =
        serde_saphyr::from_str_multiple_with_options(text, options()).unwrap_or_default();
    let mut revisions = untyped.into_iter().flat_map(|it| it.probes).flatten().map(|mut probe| {
        probe.sort_all_objects();
        digest(probe.to_string())
    });
    let mut parsed = Parsed::default();
    for Document { probes, presets } in documents {
        parsed.presets.extend(presets.into_iter().map(|preset| (preset.referenced.line(), preset.value)));
        for entry in probes {
            let line = entry.referenced.line();
            let probe =
                Probe::try_from(*entry.value).map_err(|cause| LoadError::new(path, Some(line), cause))?;
            // JSON has no place for some of YAML's values, such as `.inf`.
            let revision = revisions.next().unwrap_or_else(|| digest(format!("{line} {text}")));
            parsed.probes.push((line, Probe { revision, ..probe }));
        }
    }
    Ok(parsed)
}

/// Mistakes in a refused line that the parser's complaint would not lead anyone to.
fn common_mistake(line: &str) -> Option<&'static str> {
    if line.contains('\u{a0}') {
        Some("this line has a non-breaking space, as text from a web page may; retype its spaces")
    } else if line.trim_start().starts_with("//") {
        Some("`//` does not begin a comment; use `#`, or remove the line")
    } else {
        None
    }
}

fn innermost(error: &Error) -> &Error {
    match error {
        Error::AliasError { error, .. } => innermost(error),
        other => other,
    }
}

fn explain(error: &Error) -> String {
    match error {
        Error::SerdeUnknownField { field, expected, .. } => unknown_field(field, expected),
        Error::SerdeMissingField { field, .. } => format!("the field `{field}` is missing; add it"),
        Error::Unexpected { expected: "mapping start", .. } => {
            "expected fields here, as in `probes: [...]` or `file: {path: /run/ready}`".into()
        }
        Error::Unexpected { expected: "sequence start", .. } => {
            "expected a list here: begin each item with `- `, or write [a, b]".into()
        }
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("nested deeper than the limit of {MAX_DEPTH} levels")
        }
        Error::Budget { breach: BudgetBreach::Documents { .. }, .. } => {
            format!("over the limit of {MAX_DOCUMENTS} documents")
        }
        Error::Budget { breach: BudgetBreach::MergeKeys { .. }, .. } => {
            format!("over the limit of {MAX_MERGES} merge keys, with aliases expanded")
        }
        Error::Budget { breach: BudgetBreach::ScalarBytes { .. }, .. } => {
            format!("its aliases expand past the limit of {}Mi of text", MAX_TEXT >> 20)
        }
        Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } | Error::AliasReplayLimitExceeded { .. } => {
            format!("over the limit of {MAX_VALUES} values, with aliases expanded")
        }
        other => UserMessageFormatter.format_message(other).into_owned(),
    }
}

/// Names that people bring along from pod probes and elsewhere, and ours for them.
const SYNONYMS: &[(&str, &str)] = &[
    ("args", "command"),
    ("cmd", "command"),
    ("httpGet", "http"),
    ("httpHeaders", "headers"),
    ("name", "condition"),
    ("pattern", "matches"),
    ("periodSeconds", "interval"),
    ("selector", "nodeSelector"),
    ("service", "unit"),
    ("tcpSocket", "tcp"),
    ("timeoutSeconds", "timeout"),
    ("type", "condition"),
];

fn unknown_field(field: &str, expected: &[&str]) -> String {
    let known = expected.join(", ");
    // Wrong punctuation can turn a value, and so a secret, into a key.
    if field.len() > 64 || !field.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)) {
        return format!("not a field; is a `: ` or a pair of quotes missing? The fields here are {known}");
    }
    let synonym = SYNONYMS.iter().find(|(theirs, ours)| *theirs == field && expected.contains(ours));
    let lower = field.to_lowercase();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&lower, &name.to_lowercase());
    let closest = expected.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match synonym.map(|(_, ours)| ours).or(closest.filter(|name| likeness(name) > 0.6)) {
        Some(name) => format!("unknown field `{field}`; did you mean `{name}`?"),
        None if expected == TOP_LEVEL => format!(
            "unknown field `{field}`; a probe file has a list under `probes`, and `x-` keys to hold anchors"
        ),
        None => format!("unknown field `{field}`; the fields here are {known}"),
    }
}

const TOP_LEVEL: &[&str] = &["probes", "presets"];

/// Written by hand to let `$schema` and `x-` keys through, and no others.
#[derive(Default)]
struct Document {
    probes: Vec<Spanned<Box<Entry>>>,
    presets: Vec<Spanned<Preset>>,
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Document {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list under `probes`")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "probes" {
                self.probes = map.next_value::<Option<_>>()?.unwrap_or_default();
            } else if key == "presets" {
                self.presets = map.next_value::<Option<_>>()?.unwrap_or_default();
            } else if key == "$schema" || key.starts_with("x-") {
                map.next_value::<IgnoredAny>()?;
            } else {
                return Err(de::Error::unknown_field(&key, TOP_LEVEL));
            }
        }
        Ok(self)
    }
}

/// The JSON schema of a probe file, for editors.
pub fn schema() -> serde_json::Value {
    let mut generator = schemars::generate::SchemaSettings::draft07().into_generator();
    let probes = generator.subschema_for::<Option<Vec<Entry>>>();
    let presets = generator.subschema_for::<Option<Vec<Preset>>>();
    serde_json::json!({
        "$schema": generator.settings().meta_schema,
        "title": "node-readiness probe file",
        "type": ["object", "null"],
        "properties": {"$schema": {"type": "string"}, "presets": presets, "probes": probes},
        "patternProperties": {"^x-": {"description": "Ignored; a place for YAML anchors."}},
        "additionalProperties": false,
        "definitions": generator.take_definitions(true),
    })
}
