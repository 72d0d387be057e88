//! Where log entries go: the journal, stderr or both.

use std::{env, fmt, io};

use clap::ValueEnum;
use jiff::Timestamp;
use rules::text::printable;
use serde_json::{Map, Value};
use tracing::{
    Event, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
    warn,
};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Destination {
    /// The journal if its socket is there, and stderr unless that is the journal too
    Auto,
    /// The journal alone
    Journald,
    /// A JSON object a line, on stderr
    Json,
    /// Lines for people, on stderr
    Text,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "logging")]
pub struct Args {
    /// Where to log
    #[arg(long, env = "NODE_READINESS_LOG", value_enum, default_value = "auto")]
    pub log: Destination,
    /// The least severe entries to log: error, warn, info or debug
    #[arg(long, env = "NODE_READINESS_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    pub log_level: LevelFilter,
}

/// Starts logging as `program`. Every structured entry gets the field `node`, if there is one.
pub fn start(args: &Args, program: &str, node: Option<&str>) {
    let wanted = matches!(args.log, Destination::Auto | Destination::Journald);
    let (journal, missing) = match wanted.then(tracing_journald::layer).transpose() {
        Ok(layer) => (layer, None),
        Err(error) => (None, Some(error)),
    };
    let journal = journal.map(|layer| {
        let priorities = PriorityMappings {
            info: Priority::Informational,
            debug: Priority::Debug,
            ..PriorityMappings::new()
        };
        layer
            .with_syslog_identifier(program.to_owned())
            .with_field_prefix(None)
            .with_priority_mappings(priorities)
            .with_custom_fields(node.map(|node| ("NODE", node)))
    });
    let stderr = (journal.is_none() || (args.log == Destination::Auto && !stderr_is_journal()))
        .then(|| Stderr { json: args.log == Destination::Json, node: node.map(str::to_owned) });
    // Libraries log each failed attempt; we say once what keeps failing.
    let ours = Targets::new()
        .with_targets(["agent", "plumbing", "node_readiness"].map(|target| (target, args.log_level)));
    tracing_subscriber::registry().with(ours).with(journal).with(stderr).init();
    if let Some(error) = missing.filter(|_| args.log == Destination::Journald) {
        warn!("cannot reach the journal, so logging to stderr: {error}");
    }
}

/// Children inherit `JOURNAL_STREAM` whatever their stderr is, so systemd says to compare the file.
fn stderr_is_journal() -> bool {
    let stderr = rustix::fs::fstat(io::stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    env::var("JOURNAL_STREAM").is_ok_and(|stream| stderr == Ok(stream))
}

/// The same entries and field names as the journal gets, a line each.
struct Stderr {
    json: bool,
    node: Option<String>,
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().to_owned(), printable(value, 4096).into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

impl<S: Subscriber> Layer<S> for Stderr {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut visitor = Fields::default();
        event.record(&mut visitor);
        let Fields(mut fields) = visitor;
        let (time, level) = (format!("{:.3}", Timestamp::now()), event.metadata().level().as_str());
        let line = if self.json {
            fields.extend([("timestamp".into(), time.into()), ("level".into(), level.into())]);
            fields.extend(self.node.as_deref().map(|node| ("node".into(), node.into())));
            format!("{}\n", Value::Object(fields))
        } else {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let message = fields.remove("message").as_ref().map(text).unwrap_or_default();
            let fields: String =
                fields.iter().map(|(name, value)| format!(" {name}={}", text(value))).collect();
            format!("{time} {level:5} {message}{fields}\n")
        };
        // A closed stderr is no reason to stop guarding the node.
        drop(io::Write::write_all(&mut io::stderr(), line.as_bytes()));
    }
}
