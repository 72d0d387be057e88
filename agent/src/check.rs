//! `check`: runs each probe once, with no cluster.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use agent_core::probes::{Outcome, ProbeReport, Problem, result_name, verdict, waiting_for};
use comfy_table::Table;
use daemon::Shutdown;
use futures_util::{StreamExt, stream};
use probe_config::{for_node, stages};
use serde::Serialize;

use crate::probes::{
    self, DEFAULT_FOLDER, DEFAULT_SECRETS, Host, LoadError, Probe, Secrets, Shared, Standalone,
};

/// Enough to hide a few slow probes, and few enough for the usual limit of 1,024 descriptors.
const AT_ONCE: usize = 128;

/// The exit status for a fault in the probe files or the arguments, as clap has it.
pub(crate) const BAD_INPUT: u8 = 2;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Give a saved log, such as the output of dmesg, to every log probe, and run no other
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    /// Also run the probes that have `once`, which are meant for a node with no workload
    #[arg(long, conflicts_with = "replay")]
    once: bool,
    /// How to print the results
    #[arg(short, long, env = "NODE_READINESS_OUTPUT", value_enum, default_value = "table")]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Output {
    Table,
    Json,
}

/// The flags that `check` and `wait` share.
#[derive(clap::Args)]
pub(crate) struct Source {
    /// A probe file, or a folder of them; may be repeated
    #[arg(long, env = "NODE_READINESS_PROBES", value_name = "DIR|FILE", default_value = DEFAULT_FOLDER)]
    probes: Vec<PathBuf>,
    /// The folder of the files that `secretHeaders` and `secretEnv` name
    #[arg(long, env = "NODE_READINESS_SECRETS", value_name = "DIR", default_value = DEFAULT_SECRETS)]
    secrets: PathBuf,
    /// Run only the probes that a node with these labels would
    #[arg(long, env = "NODE_READINESS_NODE_LABELS", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    node_labels: Vec<(String, String)>,
    /// Where the host's root folder is mounted
    #[arg(long, env = "NODE_READINESS_HOST_ROOT", value_name = "DIR", default_value = "/")]
    host_root: PathBuf,
    /// What commands get as NODE_NAME [default: the host name in lower case]
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as pool=gpu")
}

impl Source {
    /// A path that was typed must exist, or a typo would pass.
    pub fn load(&self) -> Result<Vec<Probe>, LoadError> {
        let probes = probes::load_all(&self.probes, |path| path.as_os_str() == DEFAULT_FOLDER)?;
        if self.node_labels.is_empty() {
            return Ok(probes);
        }
        let labels = self.node_labels.iter().cloned().collect();
        Ok(for_node(&probes, Some(&labels)).cloned().collect())
    }

    pub fn paths(&self) -> String {
        Vec::from_iter(self.probes.iter().map(|path| path.display().to_string())).join(", ")
    }

    pub fn shared(&self) -> Arc<Shared> {
        let (host, secrets) = (Host::new(self.host_root.clone()), Secrets(self.secrets.clone()));
        Shared::new(host, secrets, crate::node_name(self.node_name.as_deref()))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    /// Or the reason of an event.
    condition: String,
    kind: &'static str,
    /// pass, fail, unknown or skipped.
    result: &'static str,
    status: Option<rules::Status>,
    reason: String,
    message: String,
    needs_cluster: bool,
    has_node_selector: bool,
    is_event: bool,
}

pub async fn run(args: Args) -> ExitCode {
    let rows = match (args.source.load(), &args.replay) {
        (Err(error), _) => Err(error.to_string()),
        (Ok(probes), Some(saved)) => replay(&probes, saved),
        (Ok(probes), None) => {
            match unless_interrupted(probe_all(&probes, args.once, args.source.shared())).await {
                Some(rows) => Ok(rows),
                None => return ExitCode::FAILURE,
            }
        }
    };
    let Ok(rows) = rows.inspect_err(|error| eprintln!("error: {error}")) else { return BAD_INPUT.into() };

    let passed = rows.iter().all(|row| row.is_event || row.is_met());
    let report = match args.output {
        Output::Json => format!("{:#}", serde_json::json!({"passed": passed, "probes": rows})),
        Output::Table if rows.is_empty() => format!("no probes in {}", args.source.paths()),
        Output::Table => format!("{}\n\n{}", table(&rows), summary(&rows, &args.source)),
    };
    let _reader_has_left = writeln!(std::io::stdout(), "{report}");
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn probe_all(probes: &[Probe], with_tests: bool, shared: Arc<Shared>) -> Vec<Row> {
    let mut rows = BTreeMap::new();
    for stage in stages(probes) {
        let run = async |place: usize| (place, probe_one(&probes[place], &rows, with_tests, &shared).await);
        let done: Vec<_> = stream::iter(stage).map(run).buffer_unordered(AT_ONCE).collect().await;
        rows.extend(done);
    }
    rows.into_values().collect()
}

/// Of its `after`, only the conditions among the `earlier` rows can be known here.
async fn probe_one(
    probe: &Probe,
    earlier: &BTreeMap<usize, Row>,
    with_tests: bool,
    shared: &Arc<Shared>,
) -> Row {
    let skipped = |reason, why| Row::of(probe, &Err(Problem::unknown(reason, why)), true);
    if probe.needs_cluster() {
        return skipped("NoCluster", "needs the cluster, so only `run` can probe it");
    }
    if probe.once && !with_tests {
        return skipped(rules::SKIPPED, "has `once`, so it runs only with --once");
    }
    let is_unmet = |name: &&str| {
        let mut rows = earlier.values().filter(|row| row.condition == *name && !row.is_event).peekable();
        rows.peek().is_some() && !rows.any(Row::is_met)
    };
    let unmet = Vec::from_iter(probe.after.iter().map(String::as_str).filter(is_unmet));
    if !unmet.is_empty() {
        return Row::of(
            probe,
            &Err(Problem::unknown(rules::WAITING, waiting_for(&unmet.join(", ")).message)),
            false,
        );
    }
    let mut running = Standalone::of(probe.clone(), shared.clone());
    loop {
        if let ProbeReport::Ran { outcome, .. } = running.next_report().await {
            return Row::of(probe, &outcome, false);
        }
    }
}

fn replay(probes: &[Probe], saved: &Path) -> Result<Vec<Row>, String> {
    if probes.iter().all(|probe| probe.log().is_none()) {
        return Err("there is no log probe to give the saved log to".into());
    }
    let outcomes = File::open(saved).and_then(|file| probes::replay(probes, file));
    let outcomes =
        outcomes.map_err(|error| format!("cannot read {}: {}", saved.display(), probes::cause(&error)))?;
    let mut outcomes = outcomes.into_iter();
    let row = |probe: &Probe| match probe.log().and_then(|_| outcomes.next()) {
        Some(outcome) => Row::of(probe, &outcome, false),
        None => Row { reason: "NoLog".into(), ..Row::of(probe, &Ok("reads no log".into()), true) },
    };
    Ok(probes.iter().map(row).collect())
}

impl Row {
    fn of(probe: &Probe, outcome: &Outcome, is_skipped: bool) -> Self {
        let verdict = verdict(probe, outcome);
        Self {
            condition: probe.name.clone(),
            kind: probe.kind(),
            result: if is_skipped { "skipped" } else { result_name(outcome) },
            status: (!is_skipped && !probe.makes_events).then_some(verdict.status),
            reason: if probe.makes_events && result_name(outcome) == "fail" {
                probe.name.clone()
            } else {
                verdict.reason
            },
            message: verdict.message,
            needs_cluster: probe.needs_cluster(),
            has_node_selector: probe.node_selector.is_some(),
            is_event: probe.makes_events,
        }
    }

    fn is_met(&self) -> bool {
        ["pass", "skipped"].contains(&self.result)
    }

    fn is_seen_event(&self) -> bool {
        self.is_event && self.result == "fail"
    }
}

fn table(rows: &[Row]) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.set_header(["CONDITION", "KIND", "RESULT", "STATUS", "MESSAGE"]);
    for row in rows {
        let condition = format!("{}{}", row.condition, if row.has_node_selector { " *" } else { "" });
        let status =
            row.status.map_or(if row.is_event { "event" } else { "-" }.into(), |status| status.to_string());
        table.add_row([&condition, row.kind, row.result, &status, &row.message]);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

fn summary(rows: &[Row], source: &Source) -> String {
    let words =
        [("pass", "passed"), ("fail", "failed"), ("unknown", "could not tell"), ("skipped", "skipped")];
    let counts = words.iter().filter_map(|(result, word)| {
        let count = rows.iter().filter(|row| row.result == *result && !row.is_seen_event()).count();
        (count > 0).then(|| format!("{count} {word}"))
    });
    let events = rows.iter().filter(|row| row.is_seen_event()).count();
    let events = (events > 0).then(|| format!("{events} would make an Event"));
    let mut summary = counts.chain(events).collect::<Vec<_>>().join(", ");
    if rows.iter().any(|row| row.has_node_selector) {
        summary += match source.node_labels.is_empty() {
            true => {
                "\n* has a nodeSelector, which takes the cluster to apply: the agent may not run it on this node"
            }
            false => "\n* has a nodeSelector, which matches --node-labels",
        };
    }
    summary
}

/// Drops `work` on SIGINT or SIGTERM. That kills its commands, which a terminal's Ctrl-C does not reach.
pub(crate) async fn unless_interrupted<T>(work: impl Future<Output = T>) -> Option<T> {
    let Ok(mut shutdown) = Shutdown::listen() else { return Some(work.await) };
    tokio::select! {
        done = work => Some(done),
        () = shutdown.requested() => None,
    }
}
