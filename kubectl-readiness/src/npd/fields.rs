//! A monitor's fields, taken one by one, so that those which are left can be named.

use std::fmt;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;

use crate::manifest::Document;

/// A value that knows its place. It is displayed as that place.
#[derive(Clone)]
pub struct Field {
    pub document: Document,
    /// The monitor's key in a ConfigMap or in Helm values; empty if it is a file of its own.
    pub monitor: String,
    /// Within the monitor, such as `rules[0].timeout`.
    pub path: String,
}

impl Field {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let plain = |cause: String| cause.replace("expected usize", "expected a whole number");
        T::deserialize(&self.document.value).map_err(|error| anyhow!("{self}: {}", plain(error.to_string())))
    }

    pub fn fields(&self) -> Result<Fields> {
        let object = self.document.value.as_object().ok_or_else(|| anyhow!("{self}: expected an object"))?;
        let dot = if self.path.is_empty() { "" } else { "." };
        let field = |key: &String| {
            let document = self.document.part(&[key]).filter(|it| !it.value.is_null())?;
            Some((key.clone(), self.inner(document, &format!("{dot}{key}"))))
        };
        Ok(Fields(object.keys().filter_map(field).collect()))
    }

    fn inner(&self, document: Document, step: &str) -> Self {
        Self { document, monitor: self.monitor.clone(), path: format!("{}{step}", self.path) }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.document.file, self.document.line())?;
        [&self.monitor, &self.path].iter().filter(|it| !it.is_empty()).try_for_each(|it| write!(f, ": {it}"))
    }
}

/// The fields of an object that have not been taken yet.
#[derive(Default)]
pub struct Fields(Vec<(String, Field)>);

impl Fields {
    /// Go's JSON decoder ignores the case of a name, and published monitors rely on that.
    pub fn take(&mut self, name: &str) -> Option<Field> {
        let index = self.0.iter().position(|(key, _)| key.eq_ignore_ascii_case(name))?;
        Some(self.0.remove(index).1)
    }

    pub fn read<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        self.take(name).map(|field| field.read()).transpose()
    }

    /// To the detector an empty string is the same as none.
    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.read::<String>(name)?.filter(|text| !text.is_empty()))
    }

    pub fn items(&mut self, name: &str) -> Result<Vec<Field>> {
        let Some(list) = self.take(name) else { return Ok(Vec::new()) };
        list.document.value.as_array().ok_or_else(|| anyhow!("{list}: expected a list"))?;
        Ok(list
            .document
            .items()
            .zip(0..)
            .map(|(item, index)| list.inner(item, &format!("[{index}]")))
            .collect())
    }

    pub fn rest(self) -> impl Iterator<Item = Field> {
        self.0.into_iter().map(|(_, field)| field)
    }
}
