//! The same entries and field names as the journal gets, a line each.

use std::{
    collections::BTreeMap,
    env,
    io::{self, Write},
};

use rules::text::printable;

use super::sink::{Entry, Sink};

pub fn sink(json: bool, node: Option<&str>) -> Sink {
    let node = node.map(str::to_owned);
    Sink::new("stderr", move |Entry { metadata, time, values }| {
        let fields = metadata.fields().iter().zip(values);
        let mut fields: BTreeMap<&str, String> =
            fields.filter_map(|(field, value)| Some((field.name(), printable(&value?, 4096)))).collect();
        let (time, level) = (format!("{time:.3}"), metadata.level().as_str());
        let line = if json {
            fields.extend([("timestamp", time), ("level", level.to_owned())]);
            fields.extend(node.clone().map(|node| ("node", node)));
            serde_json::to_string(&fields)? + "\n"
        } else {
            let message = fields.remove("message").unwrap_or_default();
            let fields: String = fields.iter().map(|(name, value)| format!(" {name}={value}")).collect();
            format!("{time} {level:5} {message}{fields}\n")
        };
        io::stderr().write_all(line.as_bytes())
    })
}

/// Children inherit `JOURNAL_STREAM` whatever their stderr is, so systemd says to compare the file.
pub fn is_journal() -> bool {
    let stderr = rustix::fs::fstat(io::stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    env::var("JOURNAL_STREAM").is_ok_and(|stream| stderr == Ok(stream))
}
