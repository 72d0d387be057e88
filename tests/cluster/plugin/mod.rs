//! `kubectl readiness`, command by command.

mod enroll;

use harness::{Cluster, Output, RULES};
use serde_json::json;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

/// The second cluster of these tests, which signs certificates and runs DaemonSets.
async fn with_controllers() -> Cluster {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    let options =
        || Cluster::private().controllers().mutating_policies().values(json!({"agent": {"enabled": false}}));
    CLUSTER.get_or_init(|| options().start()).await.reconnect().await
}

/// That cluster with no nodes or rules, for a command that looks at all of them.
async fn alone() -> (Cluster, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    let cluster = with_controllers().await;
    for everything in ["/api/v1/nodes", RULES] {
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
