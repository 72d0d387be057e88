//! From paths to YAML documents that know their lines.

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{MessageFormatter, Spanned, UserMessageFormatter};
use walkdir::{DirEntry, WalkDir};

use super::Finding;
use crate::output::clean;

const MAX_MEBIBYTES: u64 = 16;

pub struct Source {
    pub name: String,
    pub bytes: Vec<u8>,
    pub found: Found,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Found {
    ByName,
    InFolder,
    InSubfolder,
}

#[derive(Clone, Copy)]
pub enum Depth {
    /// As with kubectl, a folder is its own YAML and JSON files.
    Top,
    All,
}

/// The files at these paths; `-` is stdin.
pub fn sources(paths: &[PathBuf], depth: Depth) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for path in paths {
        for (file, found) in files(path, depth).with_context(|| format!("cannot read {}", path.display()))? {
            sources
                .push(Source::read(&file, found).with_context(|| format!("cannot read {}", file.display()))?);
        }
    }
    Ok(sources)
}

fn files(path: &Path, depth: Depth) -> Result<Vec<(PathBuf, Found)>> {
    if !path.is_dir() {
        return Ok(vec![(path.into(), Found::ByName)]);
    }
    let name = |entry: &DirEntry| entry.file_name().to_string_lossy().to_lowercase();
    // A chart's templates are not YAML until Helm has rendered them.
    let is_templates =
        |entry: &DirEntry| name(entry) == "templates" && entry.path().with_file_name("Chart.yaml").exists();
    let walk = WalkDir::new(path).min_depth(1).max_depth(if let Depth::Top = depth { 1 } else { usize::MAX });
    let mut files = Vec::new();
    for entry in walk
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|it| !name(it).starts_with('.') && !is_templates(it))
    {
        let entry = entry?;
        if entry.path().is_file()
            && [".yaml", ".yml", ".json"].iter().any(|ending| name(&entry).ends_with(ending))
        {
            let found = if entry.depth() == 1 { Found::InFolder } else { Found::InSubfolder };
            files.push((entry.into_path(), found));
        }
    }
    Ok(files)
}

impl Source {
    fn read(path: &Path, found: Found) -> Result<Self> {
        let (name, input): (_, Box<dyn Read>) = match path.to_string_lossy() {
            name if name == "-" => ("stdin".into(), Box::new(io::stdin())),
            name => (name.into_owned(), Box::new(File::open(path)?)),
        };
        let mut bytes = Vec::new();
        let limit = MAX_MEBIBYTES << 20;
        input.take(limit + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= limit, "it is larger than the limit of {MAX_MEBIBYTES}Mi");
        Ok(Self { name, bytes, found })
    }

    /// The objects in the file; those of a `List` count one by one.
    pub fn documents(&self) -> Result<Vec<Document>, Finding> {
        let values = match self.parse::<Value>() {
            Err(_) if self.found == Found::InSubfolder && !self.may_be_ours() => return Ok(Vec::new()),
            values => values?,
        };
        let mut documents = Vec::new();
        for (mut value, tree) in values.into_iter().zip(self.parse::<Spanned<Lines>>()?) {
            let mut lines = Lines { line: tree.referenced.line(), ..tree.value };
            let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
            let document = |value, lines| Document { file: self.name.clone(), value, lines };
            match (value.get_mut("items"), lines.inner.get_mut("items")) {
                (Some(Value::Array(items)), Some(Lines { inner, .. })) if is_list => {
                    let lines =
                        (0..).map(|index: usize| inner.remove(&index.to_string()).unwrap_or_default());
                    documents.extend(items.drain(..).zip(lines).map(|(item, lines)| document(item, lines)));
                }
                _ => documents.push(document(value, lines)),
            }
        }
        Ok(documents)
    }

    /// A repository has all kinds of YAML in it, and some of that is a template.
    fn may_be_ours(&self) -> bool {
        let text = String::from_utf8_lossy(&self.bytes);
        ["NodeReadinessRule", "probes", "probeSets", "presets"].iter().any(|word| text.contains(word))
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<Vec<T>, Finding> {
        let options = serde_saphyr::options! {
            with_snippet: false,
            budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
        };
        serde_saphyr::read_with_options(&mut self.bytes.as_slice(), options)
            .collect::<Result<_, _>>()
            .map_err(|error| {
                let cause = match &error {
                    serde_saphyr::Error::IOError { cause } => format!("{cause}; save the file as UTF-8"),
                    other => UserMessageFormatter.format_message(other).into_owned(),
                };
                Finding::error(&self.name, error.location().map(|at| at.line()), cause)
            })
    }
}

#[derive(Clone)]
pub struct Document {
    pub file: String,
    pub value: Value,
    lines: Lines,
}

impl Document {
    pub fn line(&self) -> u64 {
        self.lines.line
    }

    /// What is under these keys or indexes, even if that is null.
    pub fn part(&self, path: &[&str]) -> Option<Self> {
        let (mut value, mut lines) = (&self.value, &self.lines);
        for step in path {
            value = value.get(step).or_else(|| value.get(step.parse::<usize>().ok()?))?;
            lines = lines.inner.get(*step).unwrap_or(lines);
        }
        Some(Self { file: self.file.clone(), value: value.clone(), lines: lines.clone() })
    }

    /// The items of a list.
    pub fn items(&self) -> impl Iterator<Item = Self> {
        (0..self.value.as_array().map_or(0, Vec::len)).filter_map(|index| self.part(&[&index.to_string()]))
    }

    /// A string as a file of its own, with the lines that it has here if it is a block.
    pub fn text(&self) -> Option<Source> {
        let above = "\n".repeat(self.line().try_into().ok()?);
        Some(Source {
            name: self.file.clone(),
            bytes: (above + self.value.as_str()?).into(),
            found: Found::ByName,
        })
    }

    /// An error at a field such as `spec.conditions[0].type`, on the line of as much of it as exists.
    pub fn error(&self, field: &str, message: impl fmt::Display) -> Finding {
        let mut at = &self.lines;
        for step in field.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
            let Some(inner) = at.inner.get(step) else { break };
            at = inner;
        }
        let field = Some(clean(field)).filter(|field| !field.is_empty());
        Finding { field, ..Finding::error(&self.file, Some(at.line), message) }
    }
}

/// The shape of a document with no values: the line of each key and item.
#[derive(Clone, Default)]
struct Lines {
    line: u64,
    inner: BTreeMap<String, Lines>,
}

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $kind)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Lines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Self>()? {
            self.inner.insert(key.value, Self { line: key.referenced.line(), ..value });
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.inner
                .insert(self.inner.len().to_string(), Self { line: item.referenced.line(), ..item.value });
        }
        Ok(self)
    }

    scalars!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );
}
