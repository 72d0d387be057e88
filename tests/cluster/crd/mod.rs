//! The CRD does all validation itself, with no webhook.

pub mod cases;

use harness::{Cluster, RULES, eventually_eq, rule, unique};
use rules::Spec;
use serde_json::{Value, json};

pub const CRD: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodereadinessrules.readiness.node.x-k8s.io";

/// The API server's refusal of a write, if it refuses.
fn refusal(answer: kube::Result<Value>) -> Option<String> {
    answer.err().map(|error| match error {
        kube::Error::Api(status) => status.message,
        other => panic!("{other}"),
    })
}

async fn try_create(cluster: &Cluster, manifest: &Value) -> Option<String> {
    refusal(cluster.rest().post(&format!("{RULES}?dryRun=All&fieldValidation=Strict"), manifest).await)
}

/// Runs `store` while the CRD accepts any spec, as an older one would have.
pub async fn without_checks(cluster: &Cluster, store: impl AsyncFnOnce()) {
    let set_schema = async |schema: Value, accepts_anything: bool| {
        let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
        cluster
            .rest()
            .json_patch(CRD, &json!([{"op": "replace", "path": path, "value": schema}]))
            .await
            .unwrap();
        let empty_selector = rule("any", "A", json!({"nodeSelector": {}}));
        let accepts = async || try_create(cluster, &empty_selector).await.is_none();
        eventually_eq("the new schema to apply", accepts, accepts_anything).await;
    };
    let ours =
        rules::api::crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].clone();
    let mut lax = ours.clone();
    lax.as_object_mut().unwrap().remove("x-kubernetes-validations");
    lax["properties"]["nodeSelector"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    lax["properties"]["taint"]["properties"]["value"] = json!({"type": "string"});
    set_schema(lax, true).await;
    store().await;
    set_schema(ours, false).await;
}

#[tokio::test]
async fn each_rule_is_admitted_or_refused_with_what_to_change_and_the_offline_checks_agree() {
    let cluster = Cluster::shared().await;
    let mut wrong = Vec::new();
    for cases::Case { manifest, refusal } in cases::all() {
        let said = try_create(&cluster, &manifest).await;
        let is_right = match (&said, refusal) {
            (Some(said), Some(words)) => said.contains(words),
            (said, words) => said.is_none() && words.is_none(),
        };
        let offline = serde_json::from_value::<Spec>(manifest["spec"].clone()).map(|spec| spec.problems());
        if !is_right || offline.as_ref().is_ok_and(Vec::is_empty) != refusal.is_none() {
            wrong.push(format!(
                "{:.300}\n  expected {refusal:?}\n  server: {said:?}\n  offline: {offline:?}",
                manifest["spec"].to_string()
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn what_defines_a_rule_is_immutable_and_the_rest_is_not() {
    let cluster = Cluster::shared().await;
    let (plain, valued) = (unique("plain"), unique("valued"));
    cluster.create_rule(rule(&plain, "A", json!({}))).await;
    let taint = json!({"key": "readiness.k8s.io/a", "value": "v", "effect": "NoSchedule"});
    cluster.create_rule(rule(&valued, "A", json!({"taint": taint, "conditionPolicy": "allOf"}))).await;
    let edit = async |name: &str, spec: &Value| {
        refusal(
            cluster.rest().merge_patch(&format!("{RULES}/{name}?dryRun=All"), &json!({"spec": spec})).await,
        )
    };

    for (name, field, spec) in [
        (&plain, "nodeSelector", json!({"nodeSelector": {"matchLabels": {"more": "x"}}})),
        (&plain, "conditions", json!({"conditions": [{"type": "A", "requiredStatus": "False"}]})),
        (
            &plain,
            "conditions",
            json!({"conditions": [{"type": "A", "requiredStatus": "True", "maxAge": "1m"}]}),
        ),
        (
            &plain,
            "conditions",
            json!({"conditions": [{"type": "A", "requiredStatus": "True", "defaultStatus": "True"}]}),
        ),
        (&plain, "conditionPolicy", json!({"conditionPolicy": "anyOf"})),
        (&plain, "enforcementMode", json!({"enforcementMode": "bootstrap-only"})),
        (&plain, "taint.key", json!({"taint": {"key": "readiness.k8s.io/other"}})),
        (&plain, "taint.effect", json!({"taint": {"effect": "NoExecute"}})),
        (&plain, "taint.value", json!({"taint": {"value": "new"}})),
        (&valued, "taint.value", json!({"taint": {"value": "other"}})),
        (&valued, "taint.value", json!({"taint": {"value": null}})),
    ] {
        let said = edit(name, &spec).await.unwrap_or_default();
        assert!(said.contains(&format!("{field} is immutable: create a successor")), "{spec}: {said:?}");
        let edited =
            cluster.kubectl(["patch", "nrr", name, "--type=merge", "--dry-run=client", "-o=json", "-p"]);
        let edited = edited.arg(json!({"spec": spec}).to_string()).await.ok();
        let preview = cluster.plugin(["preview", "-f", "-", "-l", "no=node", "--strict"]).stdin(edited).await;
        assert_eq!(preview.code, Some(1), "{}", preview.stderr);
        assert!(
            preview.stdout.contains(&format!("refuse this edit: spec.{field} cannot change")),
            "{}",
            preview.stdout
        );
    }
    for (name, spec) in [
        (&plain, json!({"conditionPolicy": "allOf"})),
        (&valued, json!({"conditionPolicy": null})),
        (&valued, json!({"maxHeld": "30%", "escalate": {"after": "30m"}})),
        (
            &plain,
            json!({"dryRun": true, "suspend": true, "holdAfter": "1m", "releaseAfter": "1m", "maxHeld": 2, "recheckOnReboot": true}),
        ),
    ] {
        assert_eq!(edit(name, &spec).await, None, "{spec}");
    }
    for spec in [json!({"maxHeld": 0}), json!({"holdAfter": "-1s"})] {
        assert!(edit(&plain, &spec).await.is_some(), "{spec}");
    }
}

#[tokio::test]
async fn rules_can_be_selected_by_field_and_list_their_columns() {
    let cluster = Cluster::shared().await;
    let (live, dry) = (unique("live"), unique("dry"));
    let taint = json!({"key": format!("readiness.k8s.io/{live}"), "effect": "NoSchedule"});
    cluster.create_rule(rule(&live, "A", json!({}))).await;
    cluster
        .create_rule(rule(
            &dry,
            "A",
            json!({"taint": taint, "dryRun": true, "enforcementMode": "bootstrap-only"}),
        ))
        .await;
    let summary = json!({"matched": 7, "held": 2, "released": 5, "deferred": 0, "failed": 0});
    cluster
        .rest()
        .merge_patch(&format!("{RULES}/{live}/status"), &json!({"status": {"summary": summary}}))
        .await
        .unwrap();

    let list = async |also: &str| {
        let selector = format!("--field-selector=spec.taint.key=readiness.k8s.io/{live},{also}");
        let table = cluster.kubectl(["get", "nrr", &selector]).await.ok();
        table
            .lines()
            .map(|row| row.split_whitespace().take(7).collect::<Vec<_>>().join(" "))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        list("spec.dryRun=false").await,
        [
            "NAME MODE TAINT EFFECT DRYRUN MATCHED HELD",
            &format!("{live} continuous readiness.k8s.io/{live} NoSchedule false 7 2")
        ]
    );
    let bootstrap = list("spec.enforcementMode=bootstrap-only").await;
    assert!(bootstrap.len() == 2 && bootstrap[1].starts_with(&dry), "{bootstrap:?}");
}

#[tokio::test]
async fn a_rule_stored_before_the_checks_can_still_be_edited_reported_on_and_deleted() {
    let cluster = Cluster::private().start().await;
    let taint = |value: String| json!({"taint": {"key": "readiness.k8s.io/a", "value": value, "effect": "NoSchedule"}});
    let stored = [
        taint("not valid!".into()),
        taint("v".repeat(100)),
        json!({"nodeSelector": {}}),
        json!({"nodeSelector": {"matchExpressions": [{"key": "a b", "operator": "Near"}]}}),
        json!({"enforcementMode": "bootstrap-only", "conditionPolicy": "anyOf", "conditions": [{"type": "A", "requiredStatus": "True", "defaultStatus": "True"}]}),
    ];
    without_checks(&cluster, async || {
        for (index, spec) in stored.iter().enumerate() {
            cluster.create_rule(rule(&format!("old-{index}"), "A", spec.clone())).await;
        }
    })
    .await;

    for (index, spec) in stored.iter().enumerate() {
        let (path, rest) = (format!("{RULES}/old-{index}"), cluster.rest());
        let status = json!({"status": {"observedGeneration": 1}});
        assert_eq!(refusal(rest.merge_patch(&format!("{path}/status"), &status).await), None, "{spec}");
        assert_eq!(
            refusal(rest.merge_patch(&path, &json!({"spec": {"dryRun": true}})).await),
            None,
            "{spec}"
        );
        assert_eq!(refusal(rest.delete(&path).await), None, "{spec}");
    }
}
