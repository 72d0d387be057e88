//! Entries for journald, with their fields.

use std::{io, os::unix::net::UnixDatagram, sync::OnceLock};

use tracing::{Event, Subscriber, Value};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::Layer;

use super::sink::{Entry, Sink};

const SOCKET: &str = "/run/systemd/journal/socket";

pub fn sink(program: &str, node: Option<&str>) -> io::Result<Sink> {
    // Making the layer sends a datagram, which can block, so that is left to the sink's thread.
    UnixDatagram::unbound()?.connect(SOCKET)?;
    let (program, node, journal) = (program.to_owned(), node.map(str::to_owned), OnceLock::new());
    Ok(Sink::new("journald", move |Entry { metadata, values, .. }| {
        let journal = match journal.get() {
            Some(journal) => journal,
            None => open(&program, node.as_deref()).map(|opened| journal.get_or_init(|| opened))?,
        };
        let values = Vec::from_iter(values.iter().map(|value| value.as_ref().map(|text| text as &dyn Value)));
        journal.event(&Event::new(metadata, &metadata.fields().value_set_all(&values)));
        Ok(())
    }))
}

fn open(program: &str, node: Option<&str>) -> io::Result<impl Subscriber + use<>> {
    let priorities =
        PriorityMappings { info: Priority::Informational, debug: Priority::Debug, ..PriorityMappings::new() };
    Ok(tracing_journald::layer()?
        .with_syslog_identifier(program.to_owned())
        .with_field_prefix(None)
        .with_priority_mappings(priorities)
        .with_custom_fields(node.map(|node| ("NODE", node)))
        .with_subscriber(tracing_subscriber::registry()))
}
