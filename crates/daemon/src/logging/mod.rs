//! Where log entries go: the journal, stderr or both. Logging never waits for either.

mod journal;
mod sink;
mod stderr;

use std::{panic, time::Instant};

use clap::ValueEnum;
use tracing::{error, level_filters::LevelFilter, warn};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

pub(crate) use self::sink::LOST_ENTRIES;
use self::sink::Sink;
use crate::queue::FLUSH_LIMIT;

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

/// Dropping it waits briefly for the entries that are still queued.
#[must_use = "keep it until the program ends, or its last entries are lost"]
pub struct Flush(Vec<Sink>);

impl Drop for Flush {
    fn drop(&mut self) {
        let deadline = Instant::now() + FLUSH_LIMIT;
        self.0.iter().for_each(|sink| sink.flush(deadline));
    }
}

/// Starts logging as `program`. Every structured entry gets the field `node`, if there is one.
pub fn start(args: &Args, program: &str, node: Option<&str>) -> Flush {
    let wanted = matches!(args.log, Destination::Auto | Destination::Journald);
    let (journal, missing) = match wanted.then(|| journal::sink(program, node)).transpose() {
        Ok(sink) => (sink, None),
        Err(error) => (None, Some(error)),
    };
    let stderr = (journal.is_none() || (args.log == Destination::Auto && !stderr::is_journal()))
        .then(|| stderr::sink(args.log == Destination::Json, node));
    let sinks = Vec::from_iter(journal.iter().chain(&stderr).cloned());
    // Libraries log each failed attempt; we say once what keeps failing.
    let ours = Targets::new()
        .with_targets(["agent", "daemon", "node_readiness"].map(|target| (target, args.log_level)));
    tracing_subscriber::registry().with(ours).with(journal).with(stderr).init();
    if let Some(error) = missing.filter(|_| args.log == Destination::Journald) {
        warn!("cannot reach the journal, so logging to stderr: {error}");
    }
    // The standard hook would wait for stderr, and the abort after it would lose what is queued.
    let at_panic = sinks.clone();
    panic::set_hook(Box::new(move |panic| {
        error!("{panic}");
        drop(Flush(at_panic.clone()));
    }));
    Flush(sinks)
}
