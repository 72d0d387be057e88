//! `after` and `once` without a cluster: what is refused, and what `check` and `wait` make of them.

use std::fs;

use harness::{Output, Run, binary, scratch};
use serde_json::{Value, json};

async fn run(probes: Value, args: &[&str]) -> Output {
    let folder = scratch();
    fs::write(folder.path().join("probes.json"), json!({"probes": probes}).to_string()).unwrap();
    Run::new(binary("node-readiness-agent")).args(args).arg("--probes").arg(folder.path()).await
}

async fn results(probes: Value, args: &[&str]) -> Vec<String> {
    let report: Value =
        serde_json::from_str(&run(probes, &[&["check", "-o", "json"], args].concat()).await.stdout).unwrap();
    let row = |row: &Value| format!("{} {}", row["result"], row["message"]).replace('"', "");
    report["probes"].as_array().unwrap().iter().map(row).collect()
}

fn chain(path: &str) -> Value {
    json!([
        {"condition": "Test", "after": ["Second"], "once": true, "exec": {"command": ["sh", "-c", "echo a; echo b >&2; echo c; exit 1"]}},
        {"condition": "Second", "after": ["First"], "file": {"path": "/"}},
        {"condition": "First", "file": {"path": path}},
    ])
}

#[tokio::test]
async fn check_keeps_the_order_and_runs_a_test_only_when_told() {
    assert_eq!(results(chain("/"), &[]).await[0], "skipped has `once`, so it runs only with --once");
    assert_eq!(results(chain("/"), &["--once"]).await[0], "fail sh exited with 1: a b c");
    assert_eq!(
        results(chain("/nowhere"), &["--once"]).await[..2],
        ["unknown waits for Second", "unknown waits for First"]
    );
}

#[tokio::test]
async fn wait_keeps_the_order_and_refuses_a_test() {
    run(chain("/"), &["wait", "--for=Second"]).await.ok();
    let said = run(chain("/nowhere"), &["wait", "--for=Second", "--timeout=300ms"]).await.err();
    assert!(said.contains("First did not pass") && !said.contains("Second"), "{said}");
    assert!(run(chain("/"), &["wait", "--for=Test"]).await.err().contains("only the agent runs it"));
}

#[tokio::test]
async fn what_makes_no_sense_is_refused() {
    let (file, pool) = (json!({"path": "/"}), |pool| json!({"matchLabels": {"pool": pool}}));
    let many =
        Value::from_iter((0..17).map(|n| json!({"condition": format!("T{n}"), "once": true, "file": file})));
    for (probes, why) in [
        (json!([{"condition": "A", "after": ["A"], "file": file}]), "could start: A waits for A"),
        (json!([{"condition": "A", "after": ["a b"], "file": file}]), "this is `a b`"),
        (
            json!([{"condition": "A", "once": true, "interval": "1s", "file": file}]),
            "no interval or threshold",
        ),
        (
            json!([{"condition": "A", "once": true, "exec": {"command": ["a"], "queue": {"name": "a", "concurrency": 1}}}]),
            "keep a whole `queue` waiting",
        ),
        (json!([{"event": "A", "once": true, "file": file}]), "an event has no verdict"),
        (
            json!([{"condition": "A", "once": true, "restarts": {"units": ["a"], "count": 2, "within": "1m"}}]),
            "watches over time",
        ),
        (many, "limit of 16 conditions"),
    ] {
        let said = run(probes, &["check"]).await.err();
        assert!(said.contains("probes.json:1") && said.contains(why), "{said}");
    }
    // No node has both, so this is no circle.
    let apart = json!([
        {"condition": "A", "after": ["B", "Ready"], "nodeSelector": pool("a"), "file": file},
        {"condition": "B", "after": ["A"], "nodeSelector": pool("b"), "file": file},
    ]);
    run(apart, &["check"]).await.ok();
}
