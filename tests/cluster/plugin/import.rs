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
        program("health-checker", "E", "--component=kube-proxy;--enable-repair=false;--cooldown-time=1m"),
    ]);
    let probes = yaml(&import(monitor).await.ok())["probes"].take();
    let patterns = json!([{"matches": "link=down *$", "reason": "Why"}]);
    assert_eq!(probes[0]["log"], json!({"from": "kernel", "count": 2, "within": "9m", "patterns": patterns}));
    assert_eq!(probes[1]["restarts"], json!({"units": ["kubelet"], "count": 4, "ignoreFirst": "1m"}));
    assert_eq!(probes[4]["http"]["url"], "http://localhost:10256/livez");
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
        &["stdin:2: rules[0].type", "lasting"],
    );
}

fn fan_monitor() -> Value {
    json!({"plugin": "kmsg", "rules": [permanent("Fan", "Stopped", json!({"pattern": "fan stopped"}))]})
}

/// A YAML block under `key`, which is indented as its text is to be.
fn block(key: &str, text: &str) -> String {
    let indent = " ".repeat(key.len() - key.trim_start().len() + 2);
    format!("{key}: |\n{indent}{}\n", text.replace('\n', &format!("\n{indent}")))
}

/// What is not carried over, one for each line.
fn losses(output: Output) -> Vec<String> {
    exits(1, output)
        .lines()
        .filter_map(|line| line.strip_prefix("not carried over: "))
        .map(Into::into)
        .collect()
}

#[tokio::test]
async fn a_monitor_is_found_once_in_whatever_holds_it() {
    let (text, expected) = (format!("{:#}", fan_monitor()), import(fan_monitor()).await.ok());
    assert_eq!(check(&expected, Some("fan stopped")).await, ["Fan True Stopped"]);
    let config_map =
        format!("kind: ConfigMap\ndata:\n  other.json: '{{ not json'\n{}", block("  fan.json", &text));
    let values = format!("settings:\n  custom_monitor_definitions:\n{}", block("    fan.json", &text));
    let applied =
        json!({"data": {"fan.json": text.replace("Fan", "OldFan")}, "x": "custom_monitor_definitions:"});
    let stored =
        json!({"metadata": {"annotations": {"applied": applied.to_string()}}, "data": {"fan.json": text}});
    for file in [
        format!("kind: Role\nrules: [{{verbs: [get]}}]\n---\n{config_map}---\n{config_map}"),
        json!({"kind": "List", "items": [{"kind": "Secret"}, stored]}).to_string(),
        format!("kind: Application\nspec:\n  helm:\n{}", block("    values", &values)),
        json!({"spec": {"values": {"custom_monitor_definitions": {"fan.json": fan_monitor()}}}}).to_string(),
        format!("\u{feff}{}", values.replace('\n', "\r\n")),
        text.replace("plugin", "Plugin").replace("reason", "REASON"),
    ] {
        assert_eq!(import(&file).await.ok(), expected, "{file}");
    }
}

#[tokio::test]
async fn a_monitor_that_the_detector_runs_but_the_files_lack_is_named() {
    let definitions = json!({"fan.json": fan_monitor().to_string()});
    let values =
        json!({"custom_monitor_definitions": definitions, "log_monitors": ["/a/fan.json", "/b/oom.json"]});
    assert_eq!(
        losses(import(values).await),
        ["/b/oom.json: the detector runs it, but it is not in these files; give it too"]
    );
    let pod =
        json!({"command": ["sh", "-c", "exec /npd --config.system-log-monitor=/c/a.json,/c/b.json -v=2"]});
    assert_says(&exits(2, import(&pod).await), &["no monitor in stdin", "runs: /c/a.json, /c/b.json"]);
    let unlisted = exits(1, import(format!("{pod}\n---\n{definitions}")).await);
    assert_says(&unlisted, &["stdin:3: fan.json: nothing here tells the detector to run it"]);
}

#[tokio::test]
async fn a_mistake_is_named_with_the_line_that_it_has_in_the_outer_file() {
    let monitor = |rule: &str| format!("{{\"plugin\": \"custom\",\n\"rules\": [\n{rule}\n]}}");
    let in_block = |rule| format!("data:\n{}", block("  a.json", &monitor(rule)));
    for (file, error) in [
        (
            in_block(r#"{"timeout": "soon"}"#),
            r#"stdin:5: a.json: rules[0].timeout: "soon" is not a duration"#,
        ),
        (in_block(r#"{"args": "-v"}"#), "stdin:5: a.json: rules[0].args: invalid type"),
        (in_block(r#"{"path": "\d"}"#), "stdin:5: a.json: "),
        (
            format!("data:\n  a.json: {}", json!(monitor("7"))),
            "stdin:2: a.json: rules[0]: expected an object",
        ),
        (r#"{"rules": [{"type": "temporary"}]}"#.into(), "stdin:1: `plugin` is missing"),
        ("kind: ConfigMap".into(), "there is no monitor in stdin"),
    ] {
        assert_says(&exits(2, import(file).await), &[error]);
    }
}

#[tokio::test]
async fn a_rule_keeps_its_own_interval_and_the_shorter_timeout_and_a_log_its_delay() {
    let rule = |condition, interval: Option<&str>, timeout| {
        permanent(condition, "Why", json!({"path": "/x", "invoke_interval": interval, "timeout": timeout}))
    };
    let probes = yaml(&import(custom([rule("A", Some("7m"), "2s"), rule("B", None, "1m")])).await.ok());
    let timing =
        |index: usize| ["interval", "retryInterval", "timeout"].map(|it| &probes["probes"][index][it]);
    assert_eq!([timing(0), timing(1)], [["7m", "7m", "2s"], ["20s", "20s", "5s"]]);

    let rules = [rule("A", Some("7m"), "2s"), rule("A", None, "3s"), rule("B", Some("48h"), "1s")];
    assert_eq!(
        losses(import(custom(rules)).await),
        [
            "stdin:1: rules[1] (Why): invoke_interval: the checks of one condition share it, so all have 20s",
            "stdin:1: rules[1] (Why): timeout: the checks of one condition share it, so all have 3s",
            "stdin:1: rules[2] (Why): invoke_interval: a probe runs at least once a day",
        ]
    );
    let mut delayed = fan_monitor();
    delayed["delay"] = json!("3m");
    assert_eq!(yaml(&import(delayed).await.ok())["probes"][0]["log"]["ignoreFirst"], "3m");
}

#[tokio::test]
async fn plugins_run_no_more_at_once_than_concurrency_allows_and_do_not_time_out_while_they_wait() {
    let folder = scratch();
    // It fails if another has the lock. Six of them take longer than the timeout of one.
    let script = format!("cd {}; mkdir lock || exit 1; sleep 1; rmdir lock", folder.path().display());
    let names = ["A", "B", "C", "D", "E", "F"];
    let plugin = |name| permanent(name, "Overlap", json!({"path": "/bin/sh", "args": ["-c", script]}));
    let mut monitor = custom(names.map(plugin));
    monitor["pluginConfig"]["concurrency"] = json!(1);
    let probes = import(&monitor).await.ok();
    assert_eq!(check(&probes, None).await, names.map(|name| format!("{name} False ProbePassed")));

    monitor["pluginConfig"]["concurrency"] = json!(6);
    assert!(!import(monitor).await.ok().contains("queue"));
}

#[tokio::test]
async fn every_field_that_is_lost_is_named() {
    let monitor = json!({
        "plugin": "kmsg", "source": "fans", "lookback": "5m", "metricsReporting": true, "colour": "red",
        "pluginConfig": {"timeout": "1s"},
        "conditions": [{"type": "Fan", "message": "fans turn", "status": "True"}],
        "rules": [permanent("Fan", "Stopped", json!({"pattern": "stopped", "path": "/x"}))],
    });
    let losses = losses(import(monitor).await);
    assert_eq!(
        Vec::from_iter(losses.iter().filter_map(|loss| loss.split(": ").nth(1))),
        [
            "lookback",
            "conditions[0].status",
            "rules[0].path",
            "pluginConfig.timeout",
            "colour",
            "source, conditions[0].message"
        ]
    );
}

#[tokio::test]
async fn a_rule_still_fires_with_spaces_in_its_reason_with_none_or_with_gos_syntax() {
    let output = import(json!({
        "plugin": "kmsg",
        "conditions": [{"type": "A", "reason": "all is well"}],
        "rules": [
            permanent("A", "GPU is lost", json!({"pattern": r"\Qgpu[0]\E \<lost\>"})),
            {"type": "permanent", "condition": "B", "pattern": "state {down}"},
            {"type": "temporary", "pattern": r"smoke[\s\S]*fire"},
        ],
    }))
    .await;
    let probes = output.stdout.clone();
    assert_says(&exits(1, output), &[r#""GPU is lost" is now GPUIsLost"#, "rules[2]: it has no reason"]);
    assert_eq!(
        check(&probes, Some("gpu[0] <lost>\nstate {down}\nsmoke\nfire")).await,
        ["A True GPUIsLost", "B True LogMatched", "LogMatched null LogMatched"]
    );
    assert_eq!(
        check(&probes, Some("gpu0 lost\nstate down\nfire")).await,
        ["A False AllIsWell", "B False ProbePassed", "LogMatched null ProbePassed"]
    );
}

#[tokio::test]
async fn a_path_under_host_becomes_the_nodes_and_a_plugin_that_looks_there_is_named() {
    let plugin = |name, path, args: &[&str]| permanent(name, "Why", json!({"path": path, "args": args}));
    let probes = import(custom([plugin("A", "/host/bin/false", &["/etc/host"])])).await.ok();
    assert_eq!(check(&probes, None).await, ["A True Why"]);
    let mut file = fan_monitor();
    (file["plugin"], file["logPath"]) = (json!("filelog"), json!("/host/var/log/fans"));
    assert_eq!(yaml(&import(file).await.ok())["probes"][0]["log"]["from"], "/var/log/fans");

    let monitor = custom([
        plugin("A", "/bin/sh", &["/config/a.sh"]),
        plugin("B", "/config/b.sh", &[]),
        plugin("C", "/bin/du", &["--of=/host/var"]),
    ]);
    let data = json!({"m.json": monitor.to_string(), "a.sh": "chroot /host true", "b.sh": "cat /etc/hosts"});
    let losses = losses(import(json!({"data": data})).await);
    assert_eq!(
        Vec::from_iter(losses.iter().filter_map(|loss| loss.split(": ").next())),
        ["/host, under which a.sh looks", "/host, under which an argument of /bin/du looks"]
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
    assert_eq!(rows, check("presets: [kernel, runtime, nvidia, hardware, host]", saved).await);
    assert_says(&offline(["lint", "-"]).stdin("presets: [nvidia]").await.ok(), &["3 probes"]);
    assert_says(
        &exits(1, offline(["lint", "-"]).stdin("presets: [amd]\nagent: {}").await),
        &["no preset `amd`"],
    );
}
