use std::fs;

use harness::{Cluster, rule, scratch};
use serde_json::{Value, json};

use super::{CONDITION, assert_says, exits, offline};
use crate::crd::cases;

const RULE: &str = "\
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: gpu
spec:
  nodeSelector:
    matchLabels: {pool: gpu}
  conditions:
    - type: example.com/Works
      requiredStatus: \"True\"
  enforcementMode: continuous
  taint:
    key: readiness.k8s.io/gpu
    effect: NoSchedule
";

const PROBES: &str = "probes:\n  - {condition: example.com/Works, file: {path: /run/ready}}\n";

/// [`RULE`] as people get it wrong, or write it in another way that is right.
fn spellings() -> Vec<String> {
    let edits = [
        ("\"True\"", "True"),
        ("\"True\"", "'True'"),
        ("\"True\"", "\"true\""),
        ("pool: gpu", "pool: yes"),
        ("pool: gpu", "pool: n"),
        ("pool: gpu", "pool: 1.10"),
        ("pool: gpu", "pool: 1.2.3"),
        ("pool: gpu", "pool: 010"),
        ("pool: gpu", "pool: 1_000"),
        ("pool: gpu", "pool: 2026-01-01"),
        ("pool: gpu", "pool: gpu, zone: "),
        ("matchLabels: {pool: gpu}", "pool: gpu"),
        ("matchLabels: {pool: gpu}", "<<: {matchLabels: {pool: gpu}}"),
        ("v1alpha1", "v1"),
        ("kind: NodeReadinessRule", "kind: NodeReadinesRule"),
        ("name: gpu", "name: GPU"),
        ("name: gpu", "name: 5"),
        ("name: gpu", "generateName: gpu-"),
        ("name: gpu", "name: gpu\n  namespace: default"),
        ("name: gpu", "name: gpu\n  label: {a: b}"),
        ("name: gpu", "name: gpu\n  labels: {a: b c}"),
        ("name: gpu", "name: gpu\n  annotations: {Example.com/a: b c}\n  creationTimestamp: null"),
        ("  name: gpu\n", ""),
        ("    - type", "    -\n    - type"),
        ("effect: NoSchedule", "effect: NoSchedule\n    value:"),
        ("effect: NoSchedule", "effect: NoSchedule\n    value: true"),
        ("effect: NoSchedule", "effect: NoSchedule\n    operator: Exists"),
        ("effect: NoSchedule", "effect: NoSchedule\n    timeAdded: yesterday"),
    ];
    let additions = [
        "  dryrun: true",
        "  dryrun:",
        "  dryRun: yes",
        "  dryRun: \"true\"",
        "  dryRun:",
        "  maxHeld: \"3\"",
        "  maxHeld: 10%",
        "  maxHeld: 3.0",
        "  maxHeld: 2.5",
        "  holdAfter: 30",
        "  holdAfter: \"0\"",
        "  holdAfter: \"\"",
        "  holdAfter: .5h",
        "  holdAfter: +10us",
        "  holdAfter: 1h 30m",
        "  holdAfter: 5M",
        "  holdAfter: 000000000000000000000000000000001s",
        "dryRun: true",
        "status: {}",
        "status: {summary: {held: 1}}",
        "status: {phase: Ready}",
    ];
    let edited = edits.iter().map(|(from, to)| RULE.replace(from, to));
    edited.chain(additions.iter().map(|line| format!("{RULE}{line}\n"))).collect()
}

#[tokio::test]
async fn it_refuses_exactly_what_kubectl_and_the_api_server_refuse() {
    let (cluster, folder) = (Cluster::shared().await, scratch());
    let manifests = cases::all().into_iter().map(|case| case.manifest.to_string()).chain(spellings());
    let mut files = Vec::new();
    for (index, text) in manifests.enumerate() {
        // A name of its own tells from kubectl's output which file was accepted.
        let name = format!("file-{index}-x");
        let text = text
            .replace("\"name\":\"case\"", &format!("\"name\":\"{name}\""))
            .replace("ame: gpu", &format!("ame: {name}"));
        fs::write(folder.path().join(format!("{name}.yaml")), &text).unwrap();
        files.push((name, text));
    }
    let server = cluster
        .kubectl(["create", "--dry-run=server", "--validate=strict", "-o", "name", "-f"])
        .arg(folder.path())
        .await;
    let review: Value =
        serde_json::from_str(&exits(1, offline(["lint", "-o", "json"]).arg(folder.path()).await)).unwrap();
    let errors = Vec::from_iter(
        review["findings"].as_array().unwrap().iter().filter(|found| found["severity"] == "error"),
    );

    let mut disagreements = String::new();
    for (name, text) in &files {
        let error = errors.iter().find(|error| error["file"].as_str().unwrap().contains(name));
        if server.stdout.contains(name) == error.is_some() {
            let said = server.stderr.lines().find(|line| line.contains(name));
            disagreements += &format!("{text:.600}\n  lint: {error:?}\n  server: {said:?}\n\n");
        }
    }
    assert!(disagreements.is_empty(), "{disagreements}");
    assert!(server.stdout.lines().count() > 20, "{}", server.stderr);
}

#[tokio::test]
async fn each_finding_names_its_line_and_field_and_what_to_change() {
    let first = RULE.replace("\"True\"", "True").replace("enforcementMode", "enforcementmode");
    let second = RULE.replace("key: readiness.k8s.io", "key: example.com");
    let text = format!("{first}---\nkind: Namespace\n---\n{second}");
    assert_says(
        &exits(1, offline(["lint", "-"]).stdin(text).await),
        &[
            "stdin:10: error: spec.conditions[0].requiredStatus: YAML reads this as a boolean; put it in quotes",
            "stdin:11: error: spec.enforcementmode: unknown field; did you mean enforcementMode?",
            "stdin:30: error: spec.taint.key: use readiness.k8s.io/ followed by",
        ],
    );
    let twice = format!("{RULE}  enforcementMode: continuous\n");
    assert_says(
        &exits(1, offline(["lint", "-"]).stdin(twice).await),
        &["stdin:15: error", "enforcementMode"],
    );
    assert_says(
        &exits(1, offline(["lint", "-"]).stdin("probes:\n  - {condition: A, fiel: {}}").await),
        &["stdin:2: error", "`file`"],
    );
    assert_says(&exits(2, offline(["lint", "-"]).stdin("# nothing\n").await), &["no rule and no probe"]);
    assert_says(&exits(2, offline(["lint", "typo.yaml"]).await), &["cannot read typo.yaml"]);
    assert_says(&exits(2, offline(["lint", "/dev/zero"]).await), &["larger than the limit of 16Mi"]);
}

#[tokio::test]
async fn a_condition_that_no_probe_writes_is_an_error_once_probes_are_given() {
    let folder = scratch();
    let rules = folder.path().join("rules.yaml");
    fs::write(&rules, RULE).unwrap();
    let lint = |probes: &str| offline(["lint", "-"]).arg(&rules).stdin(probes);
    let other = PROBES.replace("Works", "Other");

    assert_eq!(lint(PROBES).await.ok(), "1 rule, 1 probe: 0 errors, 0 warnings\n");
    assert_says(
        &lint(&format!("image: {{tag: v1}}\n{PROBES}")).await.ok(),
        &["1 probe: 0 errors, 0 warnings"],
    );
    let unwritten = "spec.conditions[0].type: no probe in these files writes example.com/Works";
    assert_says(&exits(1, lint(&other).await), &[&format!("rules.yaml:9: error: {unwritten}")]);
    assert_says(&lint(&other).args(["--external", CONDITION]).await.ok(), &["0 errors, 0 warnings"]);
    assert_says(&lint("").await.ok(), &[&format!("warning: {unwritten}")]);
    exits(1, lint("").arg("--strict").await);
    let narrower = PROBES.replace("file:", "nodeSelector: {matchLabels: {pool: cpu}}, file:");
    assert_says(&lint(&narrower).await.ok(), &["may leave out some of this rule's nodes"]);
    assert_says(
        &lint(&format!("{}\n---\n{}", rule("kubelets", "Ready", json!({})), "kind: Namespace")).await.ok(),
        &["2 rules", "1 warning"],
    );
}

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved_or_exported() {
    let folder = scratch();
    let utf16 = format!("\u{feff}{RULE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [harness::yaml(RULE)]});
    let forms: [Vec<u8>; 4] = [
        format!("\u{feff}{}", RULE.replace('\n', "\r\n")).into(),
        format!("---\n# Source: chart\n---\n{RULE}---\n").into(),
        format!("{list:#}").replace("  ", "\t").into(),
        utf16,
    ];
    for bytes in forms {
        let file = folder.path().join("rule");
        fs::write(&file, bytes).unwrap();
        let said = offline(["lint", "--external", CONDITION]).arg(file).await.ok();
        assert_eq!(said, "1 rule, 0 probes: 0 errors, 0 warnings\n");
    }
    let file = folder.path().join("latin-1");
    fs::write(&file, [RULE.as_bytes(), b"# caf\xe9\n"].concat()).unwrap();
    assert_says(&exits(1, offline(["lint"]).arg(file).await), &["save the file as UTF-8"]);
}

#[tokio::test]
async fn it_asks_for_the_quotes_that_the_chart_would() {
    let probes = "probes:\n- condition: a\n  timeout: 5\n  exec:\n    command: [chmod, 0755, 'yes']\n";
    offline(["lint", "-"]).stdin(probes).await.ok();
    let said = exits(1, offline(["lint", "-"]).stdin(format!("enabled: true\n{probes}")).await);
    assert_says(&said, &[":6: error: probes[0].exec.command[1]: this is text", "quote it", "1 error"]);
}

#[tokio::test]
async fn it_warns_of_a_bootstrap_that_would_not_test_a_repaired_node_again() {
    let folder = harness::scratch();
    let probes =
        serde_json::json!({"probes": [{"condition": super::CONDITION, "once": true, "file": {"path": "/"}}]});
    std::fs::write(folder.path().join("probes.json"), probes.to_string()).unwrap();
    for (rechecks, code) in [(false, 1), (true, 0)] {
        let spec = serde_json::json!({"enforcementMode": "bootstrap-only", "recheckOnReboot": rechecks});
        std::fs::write(
            folder.path().join("rule.json"),
            harness::rule("a", super::CONDITION, spec).to_string(),
        )
        .unwrap();
        let said = super::exits(code, super::offline(["lint", "--strict"]).arg(folder.path()).await);
        assert_eq!(said.contains("has `once`, and this rule has no recheckOnReboot"), !rechecks, "{said}");
    }
}

#[tokio::test]
async fn it_warns_of_a_wait_that_may_never_end_and_of_a_test_that_would_switch_its_rule_off() {
    let probe =
        serde_json::json!({"condition": "Test", "after": ["Chaep"], "once": true, "file": {"path": "/"}});
    let is_true = |name| serde_json::json!({"type": name, "requiredStatus": "True"});
    let spec =
        serde_json::json!({"conditionPolicy": "anyOf", "conditions": [is_true("Test"), is_true("Ready")]});
    let folder = harness::scratch();
    std::fs::write(folder.path().join("probes.json"), serde_json::json!({"probes": [probe]}).to_string())
        .unwrap();
    std::fs::write(folder.path().join("rule.json"), harness::rule("a", "", spec).to_string()).unwrap();
    let said = exits(1, offline(["lint", "--strict"]).arg(folder.path()).await);
    assert_says(&said, &["Test waits for Chaep, which no probe", "holds no node that has served"]);
    assert!(!offline(["lint", "--external=Chaep"]).arg(folder.path()).await.ok().contains("Chaep"));
}
