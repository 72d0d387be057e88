//! From paths to YAML documents that know their lines.

use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File},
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

use super::Finding;
use crate::output::clean;

const MAX_MEBIBYTES: u64 = 16;

pub struct Source {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// The files at these paths. As with kubectl, `-` is stdin and a folder is its YAML and JSON files.
pub fn sources(paths: &[PathBuf]) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for path in paths {
        for file in files(path).with_context(|| format!("cannot read {}", path.display()))? {
            sources.push(Source::read(&file).with_context(|| format!("cannot read {}", file.display()))?);
        }
    }
    Ok(sources)
}

fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        file.is_file()
            && !name.starts_with('.')
            && [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending))
    });
    files.sort();
    Ok(files)
}

impl Source {
    fn read(path: &Path) -> Result<Self> {
        let (name, input): (_, Box<dyn Read>) = match path.to_string_lossy() {
            name if name == "-" => ("stdin".into(), Box::new(io::stdin())),
            name => (name.into_owned(), Box::new(File::open(path)?)),
        };
        let mut bytes = Vec::new();
        let limit = MAX_MEBIBYTES << 20;
        input.take(limit + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= limit, "it is larger than the limit of {MAX_MEBIBYTES}Mi");
        Ok(Self { name, bytes })
    }

    /// The objects in the file; those of a `List` count one by one.
    pub fn documents(&self) -> Result<Vec<Document>, Finding> {
        let mut documents = Vec::new();
        for (mut value, tree) in self.parse::<Value>()?.into_iter().zip(self.parse::<Spanned<Lines>>()?) {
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

pub struct Document {
    pub file: String,
    pub value: Value,
    lines: Lines,
}

impl Document {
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
#[derive(Default)]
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
