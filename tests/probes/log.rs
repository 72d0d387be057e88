//! Log probes on files and saved logs. The journal's are among the tests on a cluster, and the kernel's in the VM.

mod presets;
mod saved;

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use harness::Output;
use serde_json::{Value, json};

use crate::rig::Rig;
use crate::support::{Folder, agent, check_in, rows};

/// A probe of `/app.log`, in which `bad` fails and `good` clears.
struct Followed(Rig);

impl Followed {
    async fn start(mut log: Value) -> Self {
        let root = Folder::new();
        root.write("app.log", "");
        (log["from"], log["clearedBy"]) = (json!("/app.log"), json!("^good$"));
        log["patterns"] = json!([{"matches": r"^bad \d", "reason": "Bad"}]);
        root.write(
            "probes.d/a.yaml",
            json!({"probes": [{"condition": "p0", "log": log, "interval": "100ms"}]}).to_string(),
        );
        let mut followed = Self(Rig::start(root));
        followed.says("True").await;
        followed
    }

    fn path(&self) -> PathBuf {
        self.0.root.at("app.log")
    }

    fn append(&self, bytes: impl AsRef<[u8]>) {
        File::options()
            .append(true)
            .create(true)
            .open(self.path())
            .unwrap()
            .write_all(bytes.as_ref())
            .unwrap();
    }

    /// The matched line, or else the status.
    async fn says(&mut self, wanted: &str) {
        let look = |rig: &Rig| match rig.probes().verdicts().remove("p0").flatten() {
            Some(verdict) if verdict.reason == "Bad" => verdict.message,
            verdict => verdict.map(|it| it.status.to_string()).unwrap_or_default(),
        };
        self.0.until(look, |said| said == wanted).await;
    }
}

#[tokio::test]
async fn a_file_is_followed_through_rename_truncation_and_deletion() {
    let mut log = Followed::start(json!({})).await;
    let mut writer = File::options().append(true).open(log.path()).unwrap();
    fs::rename(log.path(), log.0.root.at("app.log.1")).unwrap();
    log.append("");
    writer.write_all(b"bad 1\n").unwrap();
    log.says("bad 1").await;
    log.append("good\n");
    log.says("True").await;

    // Longer than before and with the same first line, so neither shows the truncation.
    log.append("filler\nbad 2\n");
    log.says("bad 2").await;
    fs::write(log.path(), "good\nbad 3\nfiller, and more filler\n").unwrap();
    log.says("bad 3").await;
    fs::write(log.path(), "good\n").unwrap();
    log.says("True").await;

    fs::remove_file(log.path()).unwrap();
    log.says("Unknown").await;
    log.append("bad 4\n");
    log.says("bad 4").await;
}

#[tokio::test]
async fn odd_lines_are_read_as_far_as_they_can_be_and_losses_are_counted() {
    let mut log = Followed::start(json!({})).await;
    log.append("bad 1\nba");
    log.says("bad 1").await;
    log.append(b"d 2 \xff\x1b[2J\r\n");
    log.says("bad 2 \u{fffd} [2J").await;
    log.append("x".repeat(9 << 20) + "\ngood\n");
    log.says("True").await;
    assert_eq!(log.0.probes().problems().lost_lines, [("p0".to_owned(), 1)]);
}

#[tokio::test]
async fn a_failure_takes_its_count_and_ends_when_the_window_has_slid_past() {
    let mut log = Followed::start(json!({"count": 3, "within": "5s"})).await;
    log.append("bad 1\nbad 2\ngood\nbad 3\nbad 4\nbad 5\n");
    log.says("bad 5").await;
    log.says("True").await;
    assert_eq!(log.0.probes().problems().counts["Bad"], 1);
}

#[tokio::test]
async fn check_reads_what_is_there_and_a_log_that_it_cannot_read_is_never_healthy() {
    let root = Folder::new();
    root.write("a.log", "one\ntwo\nhost node-readiness-agent[7]: three\nfour\n");
    let probe = |from, matches| json!({"log": {"from": from, "patterns": [{"matches": matches}]}});
    let [spanning, apart, own, missing, folder, kernel] = check_in(
        &root,
        [
            probe("/a.log", r"one\ntw"),
            probe("/a.log", r"one\nfour"),
            probe("/a.log", "three"),
            probe("/b.log", "x"),
            probe("/", "x"),
            probe("kernel", "x"),
        ],
    )
    .await;
    spanning.fails("LogMatched", "one two");
    [apart, own].iter().for_each(|row| row.passes("nothing in /a.log"));
    missing.cannot_tell("NotFound", "/b.log does not exist");
    folder.cannot_tell("Unreadable", "not a regular file");
    kernel.cannot_tell("NoJournal", "the host has no journalctl; ");
}

async fn replay(probes: &str, saved: impl AsRef<[u8]>) -> Output {
    let folder = Folder::new();
    let check = agent().args(["check", "-o", "json", "--probes"]).arg(folder.write("probes.yaml", probes));
    check.arg("--replay").arg(folder.write("saved", saved)).await
}

#[tokio::test]
async fn components_with_long_or_unprintable_names_stay_apart() {
    let log = json!({
        "from": "/a.log",
        "patterns": [{"matches": "^bad (?P<component>.*)"}],
        "clearedBy": "^good (?P<component>.*)",
    });
    let (root, long) = (Folder::new(), "x".repeat(600));
    for (failed, cleared) in
        [(format!("{long}1"), format!("{long}2")), ("a\tb".into(), "a b".into()), ("a".into(), "".into())]
    {
        root.write("a.log", format!("bad {failed}\nbad {cleared}\ngood {cleared}\n"));
        check_in(&root, [json!({"log": log})]).await[0].fails("LogMatched", &format!("bad {}", &failed[..1]));
        root.write("a.log", format!("bad {failed}\ngood {failed}\n"));
        check_in(&root, [json!({"log": log})]).await[0].passes("");
    }
}

#[tokio::test]
async fn a_probe_that_cannot_work_is_refused_with_its_line() {
    for (probe, complaint) in [
        (
            "condition: a, log: {from: kernel, patterns: [{matches: 'Xid 79', examples: ['Xid: 79']}]}",
            "does not match its example `Xid: 79`",
        ),
        ("condition: a, log: {from: kernel, patterns: [{matches: 'a|'}]}", "matches every line"),
        ("condition: a, log: {from: kernel, patterns: [{matches: '(a'}]}", "unclosed group"),
        ("condition: a, log: {from: kernel, patterns: []}", "`patterns` must list 1 to 100"),
        ("condition: a, log: {from: dmesg, patterns: [{matches: a}]}", "`dmesg` is no log"),
        ("condition: a, log: {from: kernel, unit: a, patterns: [{matches: a}]}", "need `from: journal`"),
        (
            "condition: a, log: {from: kernel, clearedBy: '(?P<component>a)', patterns: [{matches: b}]}",
            "ends nothing unless a pattern has one too",
        ),
        ("condition: a, event: B, file: {path: /a}", "has `event` too"),
        ("event: B, invert: true, file: {path: /a}", "has no `invert`"),
        ("condition: a, all: [{csi: {driver: a}}]", "`csi` cannot be one of its checks"),
    ] {
        let output = replay(&format!("probes:\n- {{{probe}}}"), "").await;
        let says = |words| output.stderr.contains(words);
        assert!(output.code == Some(2) && says("probes.yaml:2") && says(complaint), "{output:?}");
    }
}
