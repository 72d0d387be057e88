//! Probes as the agent's loop drives them: events, thresholds, reload and metrics.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::Duration;

use harness::PATIENCE;
use rules::NodeView;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::rig::{Rig, text};
use crate::support::{Folder, Web};

/// A file probe that never polls again, so that only an event can change its verdict.
fn on_events(condition: &str, file: Value) -> Value {
    json!({"condition": condition, "file": file, "interval": "1h", "retryInterval": "1h", "failureThreshold": 1, "timeout": 60})
}

fn exists(condition: &str, path: &str) -> Value {
    on_events(condition, json!({"path": path}))
}

fn with(mut probe: Value, field: &str, value: Value) -> Value {
    probe[field] = value;
    probe
}

#[tokio::test]
async fn a_file_probe_reacts_to_new_folders_writes_swapped_links_and_removal() {
    let mut rig = Rig::with(&[
        exists("deep", "/run/app/v1/ready"),
        exists("glob", "/run/*/v?/read[xy]"),
        on_events("text", json!({"path": "/current/ready", "content": {"equals": "yes"}})),
    ]);
    symlink("/run/app/v1", rig.root.at("current")).unwrap();
    rig.reaches("deep=False glob=False text=False").await;

    rig.root.write("run/app/v1/ready", "no");
    rig.reaches("deep=True glob=True text=False").await;
    rig.root.write("run/app/v1/ready", "yes");
    rig.reaches("deep=True glob=True text=True").await;
    rig.root.write("run/app/v2/ready", "no");
    symlink("/run/app/v2", rig.root.at("next")).unwrap();
    fs::rename(rig.root.at("next"), rig.root.at("current")).unwrap();
    rig.reaches("deep=True glob=True text=False").await;
    fs::rename(rig.root.at("run"), rig.root.at("gone")).unwrap();
    rig.reaches("deep=False glob=False text=False").await;
}

#[tokio::test]
async fn a_burst_of_events_does_not_use_up_the_failure_threshold_but_time_does() {
    let probe = with(
        on_events("slow", json!({"path": "/state", "content": {"equals": "up"}})),
        "failureThreshold",
        json!(3),
    );
    let quick = with(with(probe.clone(), "condition", json!("quick")), "interval", json!("100ms"));
    let mut rig = Rig::with(&[probe, quick]);
    rig.root.write("state", "up");
    rig.reaches("quick=True slow=True").await;

    for _ in 0..4 {
        let runs = rig.runs("slow", "fail");
        rig.root.write("state", "down");
        rig.wait_runs("slow", "fail", runs + 1).await;
    }
    rig.reaches("quick=False slow=True").await;
}

#[tokio::test]
async fn a_silent_server_delays_no_other_probe_and_is_asked_once_at_a_time() {
    let web = Web::default();
    let url = format!("http://{}/silent", web.listen("127.0.0.1:0").await);
    let stuck = json!({"condition": "stuck", "http": {"url": url}, "interval": "100ms", "timeout": "1h"});
    let mut rig = Rig::with(&[stuck, with(exists("brisk", "/"), "interval", json!("100ms"))]);
    rig.until(|_| web.requests().len(), |count| *count == 1).await;
    rig.wait_runs("brisk", "pass", rig.runs("brisk", "pass") + 4).await;
    assert_eq!((rig.state(), web.requests().len()), ("brisk=True stuck=-".into(), 1));
}

#[tokio::test]
async fn a_run_that_times_out_closes_its_connection() {
    for kind in ["http", "https", "grpc"] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let probe = json!({"condition": "a", "timeout": "200ms"});
        let mut rig = Rig::with(&[match kind {
            "grpc" => with(probe, "grpc", json!({"address": address})),
            _ => {
                with(probe, "http", json!({"url": format!("{kind}://{address}"), "insecureSkipVerify": true}))
            }
        }]);
        rig.reaches("a=False").await;
        let (mut silent, _) = listener.accept().await.unwrap();
        let _ended = timeout(PATIENCE, silent.read_to_end(&mut Vec::new())).await.expect(kind);
    }
}

#[tokio::test]
async fn a_reload_leaves_an_unchanged_probe_alone_and_drops_a_removed_one_with_its_series() {
    let mut rig = Rig::with(&[exists("kept", "/"), exists("removed", "/")]);
    rig.reaches("kept=True removed=True").await;
    assert!(rig.metrics().contains(r#"probe_duration_seconds_count{condition="removed"} 1"#));

    rig.root.write("probes.d/a.yaml", text(&[exists("added", "/"), exists("kept", "/")]));
    let seen = rig.reaches("added=True kept=True").await;
    assert!(seen.iter().all(|state| state.contains("kept=True")), "{seen:?}");
    assert_eq!(rig.runs("kept", "pass"), 1);
    assert!(!rig.metrics().contains("removed"));
}

#[tokio::test]
async fn a_broken_edit_keeps_the_last_good_set_until_it_is_mended() {
    let mut rig = Rig::with(&[exists("a", "/ready")]);
    rig.reaches("a=False").await;
    rig.root.write("probes.d/b.yaml", "probes:\n- oops");
    rig.reaches("a=False !").await;
    assert!(rig.probes().config_error().unwrap().contains("b.yaml:2"));
    assert!(rig.metrics().contains("config_valid 0"));
    rig.root.write("ready", "");
    rig.reaches("a=True !").await;

    fs::remove_file(rig.root.at("probes.d/b.yaml")).unwrap();
    rig.reaches("a=True").await;
    assert!(rig.metrics().contains("config_valid 1"));
}

#[tokio::test]
async fn a_file_that_is_being_saved_is_not_loaded_half_way() {
    let mut rig = Rig::with(&[exists("a", "/")]);
    rig.reaches("a=True").await;
    // For over a second the file is valid, and empty.
    for _ in 0..25 {
        rig.root.write("probes.d/a.yaml", "# saving");
        let _nothing = timeout(Duration::from_millis(50), rig.until(Rig::state, |it| it != "a=True")).await;
        assert_eq!(rig.state(), "a=True");
    }
    rig.root.write("probes.d/a.yaml", text(&[exists("a", "/"), exists("b", "/")]));
    let seen = rig.reaches("a=True b=True").await;
    assert!(seen.iter().all(|state| state.contains("a=True")), "{seen:?}");
}

#[tokio::test]
async fn the_folder_may_come_late_and_be_a_config_map() {
    let mut rig = Rig::start(Folder::new());
    assert_eq!(rig.state(), "");
    for version in ["v1", "v2", "v3"] {
        // As kubelet updates a volume.
        rig.root.write(&format!("probes.d/..{version}/a.yaml"), text(&[exists(version, "/")]));
        symlink(format!("..{version}"), rig.root.at("probes.d/..data_tmp")).unwrap();
        fs::rename(rig.root.at("probes.d/..data_tmp"), rig.root.at("probes.d/..data")).unwrap();
        let _there_already = symlink("..data/a.yaml", rig.root.at("probes.d/a.yaml"));
        rig.reaches(&format!("{version}=True")).await;
    }
    fs::remove_dir_all(rig.root.at("probes.d")).unwrap();
    rig.reaches("").await;
}

#[tokio::test]
async fn a_probe_with_a_selector_runs_only_while_the_node_has_the_labels() {
    let selective = with(exists("gpu", "/"), "nodeSelector", json!({"matchLabels": {"pool": "gpu"}}));
    let mut rig = Rig::with(&[exists("all", "/"), selective]);
    rig.reaches("all=True").await;
    let node = |pool: &str| {
        Arc::new(NodeView { labels: [("pool".into(), pool.into())].into(), ..NodeView::default() })
    };

    rig.observe(&node("gpu"));
    assert_eq!(rig.state(), "all=True gpu=-");
    rig.reaches("all=True gpu=True").await;
    rig.observe(&node("cpu"));
    assert_eq!(rig.state(), "all=True");
    assert!(!rig.metrics().contains("gpu"));
}
