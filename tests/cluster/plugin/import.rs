//! `import npd` and `preset`, judged by what the agent does with their output.

use std::fs;

use harness::{Output, Run, binary, scratch, yaml};
use serde_json::{Value, json};

use super::{assert_says, exits, offline};

async fn import(monitor: impl ToString) -> Output {
    offline(["import", "npd", "-"]).stdin(monitor).await
}

/// The name, status and reason of each probe that has run. With a `saved` log, only log probes do.
async fn check(probes: &str, saved: Option<&str>) -> Vec<String> {
    let folder = scratch();
    let [file, log] = ["probes.yaml", "log"].map(|name| folder.path().join(name));
    fs::write(&file, probes).unwrap();
    fs::write(&log, saved.unwrap_or_default()).unwrap();
    let run = Run::new(binary("node-readiness-agent")).args(["check", "-o", "json", "--probes"]).arg(file);
    let output = run.args(saved.map(|_| format!("--replay={}", log.display()))).await;
    let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let line =
        |row: &Value| format!("{} {} {}", row["condition"], row["status"], row["reason"]).replace('"', "");
    report["probes"].as_array().unwrap().iter().map(line).collect()
}

fn permanent(condition: &str, reason: &str, mut rule: Value) -> Value {
    (rule["type"], rule["condition"], rule["reason"]) = (json!("permanent"), json!(condition), json!(reason));
    rule
}

fn custom(rules: impl IntoIterator<Item = Value>) -> Value {
    json!({"plugin": "custom", "pluginConfig": {"invoke_interval": "20s"}, "rules": Vec::from_iter(rules)})
}

#[tokio::test]
async fn a_log_monitor_keeps_its_names_polarity_reasons_and_the_meaning_of_its_patterns() {
    let monitor = json!({
        "plugin": "kmsg",
        "bufferSize": 2,
        "conditions": [{"type": "FanProblem", "reason": "FansTurn"}],
        "rules": [
            permanent("FanProblem", "FanStopped", json!({"pattern": r"fan \d stopped"})),
            permanent("FanProblem", "FanBurnt", json!({"pattern": r"smoke\n(.*\n)*fire"})),
            {"type": "temporary", "reason": "FanSlow", "pattern": r"fan \d slow.*"},
        ],
    });
    let probes = import(monitor).await.ok();
    for (saved, condition, event) in [
        ("acpi: fan 1 stopped", "True FanStopped", "ProbePassed"),
        ("fan 1 stopped briefly\nfan 2 slow again", "False FansTurn", "FanSlow"),
        ("smoke\nfire", "True FanBurnt", "ProbePassed"),
        ("smoke\nwait\nfire", "False FansTurn", "ProbePassed"),
    ] {
        assert_eq!(
            check(&probes, Some(saved)).await,
            [format!("FanProblem {condition}"), format!("FanSlow null {event}")]
        );
    }
}

#[tokio::test]
async fn a_file_monitor_sees_only_its_message_and_may_have_tabs_and_trailing_commas() {
    let monitor = "{\n\t\"plugin\": \"filelog\",\n\t\"logPath\": \"/var/log/raid\",\n\t\"skipList\": [\"drill[\"],\n\
        \t\"pluginConfig\": {\"message\": \"say=\\\"(.*)\\\"\"},\n\t\"rules\": [\n\
        \t\t{\"type\": \"permanent\", \"condition\": \"Raid\", \"reason\": \"Degraded\", \"pattern\": \"degraded\"},\n\t],\n}";
    let probes = import(monitor).await.ok();
    assert_eq!(check(&probes, Some("say=\"degraded\" at=9")).await, ["Raid True Degraded"]);
    assert_eq!(check(&probes, Some("degraded\ndrill[1] say=\"degraded\"")).await, ["Raid False ProbePassed"]);
}

#[tokio::test]
async fn plugins_that_share_a_condition_are_merged_and_keep_their_reasons() {
    let plugin =
        |reason, script| permanent("Disks", reason, json!({"path": "/bin/sh", "args": ["-c", script]}));
    let event = json!({"type": "temporary", "reason": "Slow", "path": "./bin/false"});
    let output =
        import(custom([plugin("Gone", "test -n \"$NODE_NAME\""), plugin("Full", "exit 1"), event])).await;
    assert_says(&output.stderr, &["/bin/false must be on each host"]);
    assert_eq!(check(&output.ok(), None).await, ["Disks True Full", "Slow null Slow"]);
}

#[tokio::test]
async fn the_detectors_own_programs_become_built_in_kinds() {
    let program = |name: &str, condition, args: &str| {
        permanent(
            condition,
            "Why",
            json!({"path": format!("/opt/bin/{name}"), "args": Vec::from_iter(args.split(';'))}),
        )
    };
    let monitor = custom([
        program("log-counter", "A", "--journald-source=kernel;--lookback=9m;--count;2;--pattern=link=down"),
        program(
            "log-counter",
            "B",
            "--journald-source=systemd;--delay=1m;--count=4;--pattern=Started kubelet;--revert-pattern=Stopping",
        ),
        program(
            "health-checker",
            "C",
            "--component=cri;--enable-repair=false;--cri-socket-path=unix:///run/crio.sock",
        ),
        program(
            "health-checker",
            "D",
            "--component=kubelet;--enable-repair=false;--log-pattern=3:PLEG (x)\\|y;--loopback-time=0",
        ),
    ]);
    let probes = yaml(&import(monitor).await.ok())["probes"].take();
    let patterns = json!([{"matches": "link=down *$", "reason": "Why"}]);
    assert_eq!(probes[0]["log"], json!({"from": "kernel", "count": 2, "within": "9m", "patterns": patterns}));
    assert_eq!(probes[1]["restarts"], json!({"units": ["kubelet"], "count": 4, "ignoreFirst": "1m"}));
    assert_eq!(
        (&probes[2]["cri"]["socket"], &probes[2]["interval"]),
        (&json!("/run/crio.sock"), &json!("20s"))
    );
    assert_eq!(probes[3]["all"][0]["http"]["url"], "http://localhost:10248/healthz");
    assert_eq!(probes[3]["all"][1]["log"]["unit"], "kubelet");
    assert_eq!(probes[3]["all"][1]["log"]["patterns"][0]["matches"], r"(?i)PLEG \(x\)|y");
}

#[tokio::test]
async fn what_cannot_carry_over_is_named_and_the_rest_is_printed() {
    let repairs = permanent("Kubelet", "Down", json!({"path": "/health-checker"}));
    let output = import(custom([repairs, permanent("Ready", "Mine", json!({"path": "/x"}))])).await;
    assert_eq!(yaml(&output.stdout)["probes"].as_array().unwrap().len(), 1);
    assert_says(
        &exits(1, output),
        &["rules[0] (Down): repair", "rules[1] (Mine): the whole rule: `Ready` is Kubernetes' own"],
    );
    assert_says(&exits(1, import(json!({"invokeInterval": "60s", "cpu": {}})).await), &["node-exporter"]);
    assert_says(
        &exits(2, import("{\"plugin\": \"kmsg\",\n\"rules\": [{\"type\": \"lasting\"}]}").await),
        &["line 2", "lasting"],
    );
}

#[tokio::test]
async fn a_printed_preset_does_what_the_preset_does() {
    let (printed, saved) =
        (offline(["preset"]).await.ok(), Some("EXT4-fs (sda1): Remounting filesystem read-only"));
    let rows = check(&printed, saved).await;
    assert!(
        rows.contains(&"readiness.k8s.io/FilesystemsHealthy False FilesystemReadOnly".to_owned()),
        "{rows:?}"
    );
    assert_eq!(rows, check("presets: [kernel, runtime, nvidia]", saved).await);
    assert_says(&offline(["lint", "-"]).stdin("presets: [nvidia]").await.ok(), &["3 probes"]);
    assert_says(
        &exits(1, offline(["lint", "-"]).stdin("presets: [amd]\nagent: {}").await),
        &["no preset `amd`"],
    );
}
