//! `lint` on a repository: several teams' values, subfolders, and whatever installs the chart.

use std::fs;

use harness::{Output, Run, repo, rule, scratch, tools};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_says, exits, offline};

/// A folder with a rule that needs the condition `A`.
struct Repository(TempDir);

impl Repository {
    fn with(files: &[(&str, String)]) -> Self {
        let folder = scratch();
        for (name, text) in files.iter().chain([&("rule.yaml", rule("r", "A", json!({})).to_string())]) {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Self(folder)
    }

    fn paths(&self, args: &[&str]) -> Vec<String> {
        let resolve = |arg: &&str| {
            if arg.starts_with('-') { arg.to_string() } else { self.0.path().join(arg).display().to_string() }
        };
        args.iter().map(resolve).collect()
    }

    async fn lint(&self, args: &[&str]) -> Output {
        offline(["lint"]).args(self.paths(args)).await
    }

    async fn render(&self, files: &[&str]) -> Output {
        let helm = Run::new(tools::find("helm").unwrap()).args(["template", "r"]).arg(repo("deploy/chart"));
        helm.args(self.paths(files).iter().map(|path| format!("--values={path}"))).await
    }
}

fn probes(condition: &str) -> Value {
    json!([{"condition": condition, "file": {"path": "/run/ready"}}])
}

#[tokio::test]
async fn it_finds_the_probe_exactly_where_helm_keeps_it() {
    let (a, b) = (probes("A"), probes("B"));
    for (first, second, survives) in [
        (json!({"probes": a}), json!({"probes": b}), false),
        (json!({"probes": a}), json!({"probes": null}), false),
        (json!({"probes": a}), json!({"image": {"tag": "v1"}, "presets": ["kernel"]}), true),
        (json!({"probes": a}), json!({"probeSets": {"b": b}}), true),
        (json!({"probeSets": {"a": a}}), json!({"probeSets": {"b": b}}), true),
        (json!({"probeSets": {"a": a}}), json!({"probeSets": {}}), true),
        (json!({"probeSets": {"a": a}}), json!({"probeSets": {"a": b}}), false),
        (json!({"probeSets": {"a": a}}), json!({"probeSets": {"a": null}}), false),
        (json!({"probeSets": {"a": a}}), json!({"probeSets": null}), false),
    ] {
        let files =
            Repository::with(&[("values.yaml", first.to_string()), ("values-b.yaml", second.to_string())]);
        let rendered = files.render(&["values.yaml", "values-b.yaml"]).await.ok();
        assert_eq!(rendered.contains("condition: A"), survives, "{first} {second}");
        let code = i32::from(!survives);
        exits(code, offline(["lint", "-"]).args(files.paths(&["rule.yaml"])).stdin(rendered).await);
        for args in [&["."][..], &["rule.yaml", "values.yaml", "values-b.yaml"]] {
            let said = exits(code, files.lint(args).await);
            assert_eq!(said.contains("values.yaml:1 is dropped, because"), !survives, "{said}");
        }
    }
}

#[tokio::test]
async fn files_with_nothing_but_probes_add_up_unless_they_are_given_as_values() {
    let file = |condition| json!({"probes": probes(condition)}).to_string();
    let files = Repository::with(&[("a.yaml", file("A")), ("b.yaml", file("B"))]);
    assert_says(&files.lint(&["."]).await.ok(), &["2 probes: 0 errors"]);
    let said = exits(1, files.lint(&["rule.yaml", "--values", "a.yaml", "--values", "b.yaml"]).await);
    assert_says(&said, &["b.yaml:1 replaces `probes`", "under probeSets"]);

    // After values, such a file is the next of them. Two that a folder has side by side may be alternatives.
    let files = Repository::with(&[
        ("values-a.yaml", file("A")),
        ("values-b.yaml", file("B")),
        ("team/b.yaml", file("B")),
        ("probes.d/b.yaml", file("B")),
    ]);
    exits(1, files.lint(&["rule.yaml", "values-a.yaml", "team/b.yaml"]).await);
    files.lint(&["rule.yaml", "values-a.yaml", "probes.d/b.yaml"]).await.ok();
    assert_says(&files.lint(&["."]).await.ok(), &["is dropped", "0 errors, 1 warning"]);
}

#[tokio::test]
async fn two_sets_may_share_a_condition_only_on_different_nodes() {
    let set = |name: &str, pool: &str| {
        format!(
            "probeSets:\n  {name}:\n    - condition: A\n      file: {{path: /{name}}}\n      nodeSelector: {{matchLabels: {{test: {pool}}}}}\n"
        )
    };
    let files = Repository::with(&[
        ("a.yaml", set("a", "r")),
        ("b.yaml", set("b", "other")),
        ("c.yaml", set("c", "r")),
    ]);
    files.lint(&["--strict", "rule.yaml", "a.yaml", "b.yaml"]).await.ok();
    files.render(&["a.yaml", "b.yaml"]).await.ok();
    let pools = json!({"nodeSelector": {"matchExpressions": [{"key": "test", "operator": "In", "values": ["r", "other"]}]}});
    for (sets, code) in [(&["a.yaml", "b.yaml"][..], 0), (&["a.yaml"], 1)] {
        exits(
            code,
            offline(["lint", "--strict", "-"])
                .args(files.paths(sets))
                .stdin(rule("both", "A", pools.clone()))
                .await,
        );
    }
    assert_says(
        &exits(1, files.lint(&["a.yaml", "c.yaml"]).await),
        &["c.yaml:3: error: probeSets.c: A already has a probe at", "a.yaml:3"],
    );
    assert_says(
        &files.render(&["a.yaml", "c.yaml"]).await.err(),
        &["probeSets.c[0]: A already has a probe in probeSets.a"],
    );
}

#[tokio::test]
async fn it_reads_subfolders_and_passes_over_what_is_not_ours() {
    let mut files = vec![
        ("teams/a/probes.yaml", json!({"probes": probes("A")}).to_string()),
        ("teams/a/kustomization.yaml", "patches: [{path: patch.yaml}]".into()),
        ("teams/a/patch.yaml", "{kind: NodeReadinessRule, metadata: {name: r}, spec: {maxHeld: 2}}".into()),
        ("ansible/play.yaml", "{% if a %}: [".into()),
        ("apps/web/values.yaml", "{image: web, probes: {liveness: true}}".into()),
        ("apps/web/Chart.yaml", "name: web".into()),
        ("apps/web/templates/pod.yaml", "{{- if }}: [".into()),
        (".git/junk.yaml", "[".into()),
    ];
    assert_eq!(Repository::with(&files).lint(&["."]).await.ok(), "1 rule, 1 probe: 0 errors, 0 warnings\n");
    files.push(("teams/b/rules/bad.yaml", rule("bad", "A", json!({"maxHeld": 0})).to_string()));
    assert_says(
        &exits(1, Repository::with(&files).lint(&["."]).await),
        &["teams/b/rules/bad.yaml:1: error: spec.maxHeld"],
    );
}

#[tokio::test]
async fn it_finds_the_probes_in_a_helm_release_and_an_application() {
    let flux = |mut spec: Value| {
        spec["chart"] = json!({"spec": {"chart": "node-readiness"}});
        json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "spec": spec})
    };
    let argo =
        |spec: Value| json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "spec": spec});
    for (condition, code) in [("A", 0), ("Other", 1)] {
        let values = json!({"probeSets": {"team": probes(condition)}});
        let shadowed = json!({"probeSets": {"team": probes("A")}}).to_string();
        let map = json!({"kind": "ConfigMap", "metadata": {"name": "m"}, "data": {"values.yaml": values.to_string(), "old": shadowed}});
        for object in [
            flux(json!({"values": values})),
            flux(json!({"valuesFrom": [{"kind": "ConfigMap", "name": "m"}]})),
            flux(
                json!({"valuesFrom": [{"kind": "ConfigMap", "name": "m", "valuesKey": "old"}], "values": values}),
            ),
            argo(json!({"source": {"helm": {"values": values.to_string()}}})),
            argo(json!({"source": {"helm": {"values": shadowed, "valuesObject": values}}})),
            argo(
                json!({"sources": [{"ref": "git"}, {"helm": {"valueFiles": ["$git/env/values.yaml"], "valuesObject": values}}]}),
            ),
        ] {
            let mut files = vec![("release.yaml", format!("{object}\n---\n{map}"))];
            files.extend(object["spec"].get("sources").map(|_| ("env/values.yaml", shadowed.clone())));
            let said = exits(code, Repository::with(&files).lint(&[".", "--strict"]).await);
            assert_says(&said, &[&format!("1 rule, 1 probe: {code} error")]);
        }
    }
    let elsewhere = flux(json!({"valuesFrom": [{"kind": "Secret", "name": "kept-elsewhere"}]})).to_string();
    let said = exits(0, Repository::with(&[("release.yaml", elsewhere)]).lint(&["."]).await);
    assert_says(&said, &["the values in kept-elsewhere are not among these files", "1 warning"]);

    let application =
        argo(json!({"source": {"path": "ours", "helm": {"valueFiles": ["values.yaml"]}}})).to_string();
    let ours = json!({"probes": probes("Other")}).to_string();
    let files = [
        ("app.yaml", application),
        ("another/values.yaml", "replicas: 1".into()),
        ("ours/values.yaml", ours),
    ];
    exits(1, Repository::with(&files).lint(&["."]).await);

    let block = "apiVersion: argoproj.io/v1alpha1\nkind: Application\nspec:\n  source:\n    helm:\n      values: |\n        probes:\n          - {condition: A, fiel: {}}\n";
    assert_says(&exits(1, offline(["lint", "-"]).stdin(block).await), &["stdin:8: error", "`file`"]);
}
