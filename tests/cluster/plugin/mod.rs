//! `kubectl readiness`, command by command.

mod cleanup;
mod doctor;
mod enroll;
mod explain;
mod habits;
mod history;
mod import;
mod lint;
mod lint_values;
mod migration;
mod preview;
mod release;
mod startup_taints;
mod status;
mod wait;

pub use doctor::complaints;

use std::{env, path::Path};

use harness::{Cluster, Output, RULES, Run, Shared, binary, tools};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

/// The second cluster of these tests, which signs certificates and runs DaemonSets.
async fn with_controllers() -> Cluster {
    static CLUSTER: Shared = Shared::new();
    CLUSTER.get(Cluster::private().controllers().values(without_daemon_set()).start()).await
}

/// That cluster with no nodes or rules, for a command that looks at all of them.
async fn alone() -> (Cluster, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    let cluster = with_controllers().await;
    let slots = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", cluster.namespace());
    for everything in ["/api/v1/nodes", RULES, &slots] {
        cluster.rest().delete(everything).await.unwrap();
    }
    (cluster, turn)
}

/// What a command that must end with `code` has printed, on either stream.
#[track_caller]
fn exits(code: i32, output: Output) -> String {
    let text = format!("{}{}", output.stdout, output.stderr);
    assert_eq!(output.code, Some(code), "`{}` printed:\n{text}", output.command);
    text
}

/// Columns are aligned with spaces, so any run of them counts as one.
#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(squeezed.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

fn without_daemon_set() -> Value {
    json!({"agent": {"enabled": false}})
}

const CONDITION: &str = "example.com/Works";

/// The taint key of a [`harness::rule`].
fn key(rule: &str) -> String {
    format!("readiness.k8s.io/{rule}")
}

/// The plugin with no cluster to find.
fn offline<const N: usize>(args: [&str; N]) -> Run {
    Run::new(binary("kubectl-readiness")).env("KUBECONFIG", "/dev/null").args(args)
}

/// A shell as an operator has it: kubectl, helm and the plugin on the PATH.
fn shell(cluster: &Cluster, folder: &Path, script: &str) -> Run {
    let programs =
        [binary("kubectl-readiness"), tools::find("kubectl").unwrap(), tools::find("helm").unwrap()];
    let mut folders = Vec::from_iter(programs.iter().map(|program| program.parent().unwrap().to_owned()));
    folders.push(harness::repo("kubectl-readiness"));
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap()));
    Run::new("bash")
        .args(["-e", "-o", "pipefail", "-c", &format!("cd \"$0\"\n{script}")])
        .arg(folder)
        .env("PATH", env::join_paths(folders).unwrap())
        .env("KUBECONFIG", &cluster.admin().kubeconfig)
        .env("KUBECACHEDIR", folder.join("cache"))
        .env("NO_PROXY", cluster.address().ip().to_string())
}

/// The commands under one heading of a page in docs/tasks/.
fn documented(page: &str, heading: &str) -> String {
    let text = std::fs::read_to_string(harness::repo("docs/tasks").join(page)).unwrap();
    let (_, rest) =
        text.split_once(&format!("# {heading}\n")).unwrap_or_else(|| panic!("{page} has no {heading:?}"));
    let section = rest.split("\n##").next().unwrap();
    let commands: String =
        section.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    assert!(!commands.is_empty(), "no commands under {heading:?}");
    commands
}
