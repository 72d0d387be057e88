//! New rules, with what the CRD must say to each.

use harness::rule;
use serde_json::{Value, json};

pub struct Case {
    pub manifest: Value,
    /// Words that the API server's refusal must contain; `None` if the rule is valid.
    pub refusal: Option<&'static str>,
}

pub fn all() -> Vec<Case> {
    let taint =
        |key: &str, value: Value| json!({"taint": {"key": key, "value": value, "effect": "NoSchedule"}});
    let value = |value: &str| taint("readiness.k8s.io/a", value.into());
    let key = |key: &str| taint(key, Value::Null);
    let conditions = |conditions: Value| json!({"conditions": conditions});
    let many = |count: usize| {
        conditions((0..count).map(|n| json!({"type": format!("C{n}"), "requiredStatus": "True"})).collect())
    };
    let any_of = |required: &str, default: Value| {
        let second = json!({"type": "B", "requiredStatus": required, "defaultStatus": default});
        json!({"conditionPolicy": "anyOf", "conditions": [{"type": "A", "requiredStatus": "True"}, second]})
    };
    let labels = |labels: Value| json!({"nodeSelector": {"matchLabels": labels}});
    let expression = |expression: Value| json!({"nodeSelector": {"matchExpressions": [expression]}});
    let max_age = |age: &str| conditions(json!([{"type": "A", "requiredStatus": "True", "maxAge": age}]));
    let successor = |of: &str, mode: &str| json!({"enforcementMode": mode, "nodeSelector": {"matchLabels": {"a": "b"}, "unlessBootstrappedBy": of}});
    let escalate = |mut fields: Value| {
        fields.as_object_mut().unwrap().entry("after").or_insert("30m".into());
        json!({"escalate": fields})
    };
    let quarantine = |most: Value, holds: u32, within: &str| json!({"maxHeld": most, "quarantine": {"holds": holds, "within": within}});
    let defaulted = json!([{"type": "A", "requiredStatus": "True", "defaultStatus": "False"}]);

    let valid = [
        json!({}),
        json!({"enforcementMode": "bootstrap-only", "conditionPolicy": "allOf", "dryRun": true}),
        json!({"taint": {"key": "readiness.k8s.io/a", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}}),
        value(""),
        value("a-B_c.9"),
        value(&"v".repeat(63)),
        key("readiness.k8s.io/A_b.c-9"),
        key(&format!("readiness.k8s.io/{}", "k".repeat(63))),
        key("startup-taint.cluster-autoscaler.kubernetes.io/readiness-a"),
        key(&format!("status-taint.cluster-autoscaler.kubernetes.io/readiness-{}", "k".repeat(53))),
        many(32),
        conditions(json!([{"type": "t".repeat(316), "requiredStatus": "Unknown"}])),
        conditions(json!([{"type": "A", "requiredStatus": "False", "defaultStatus": "False"}])),
        any_of("True", "False".into()),
        any_of("Unknown", "False".into()),
        labels(json!({"node-role.kubernetes.io/worker": ""})),
        labels((0..1024).map(|n| (format!("example.com/l{n}"), json!("v"))).collect()),
        expression(json!({"key": "a", "operator": "NotIn", "values": ["x", ""]})),
        expression(json!({"key": "a", "operator": "DoesNotExist", "values": []})),
        json!({"suspend": true, "holdAfter": "0s", "releaseAfter": "1h30m", "recheckOnReboot": true, "maxHeld": 1}),
        max_age("5s"),
        json!({"maxHeld": "1%"}),
        json!({"maxHeld": "100%"}),
        successor("old.v1", "bootstrap-only"),
        escalate(json!({})),
        quarantine(2.into(), 3, "24h"),
        quarantine("99%".into(), 100, "1s"),
        escalate(json!({"condition": "KernelReady", "status": "False", "maxNodes": 3, "per": "1h"})),
    ];
    let refused = [
        (value("has space"), "no Node would accept this taint"),
        (value("bad!"), "no Node would accept this taint"),
        (value("a=b:c"), "no Node would accept this taint"),
        (value("-leading"), "no Node would accept this taint"),
        (value("trailing."), "no Node would accept this taint"),
        (value("newline\n"), "no Node would accept this taint"),
        (value(&"v".repeat(64)), "63"),
        (key("startup-taint.cluster-autoscaler.kubernetes.io/provider"), "/readiness- followed by"),
        (key("status-taint.cluster-autoscaler.kubernetes.io/readiness-"), "/readiness- followed by"),
        (key("status-taint.cluster-autoscaler.kubernetes.io/readiness--a"), "/readiness- followed by"),
        (key("ignore-taint.cluster-autoscaler.kubernetes.io/readiness-a"), "/readiness- followed by"),
        (
            key(&format!("status-taint.cluster-autoscaler.kubernetes.io/readiness-{}", "k".repeat(54))),
            "1 to 53",
        ),
        (key("example.com/a"), "use readiness.k8s.io/ followed by"),
        (key("readinessXk8s.io/a"), "use readiness.k8s.io/ followed by"),
        (key("readiness.k8s.io/"), "use readiness.k8s.io/ followed by"),
        (key("readiness.k8s.io/a/b"), "use readiness.k8s.io/ followed by"),
        (key(&format!("readiness.k8s.io/{}", "k".repeat(64))), "use readiness.k8s.io/ followed by"),
        (json!({"taint": {"key": "readiness.k8s.io/a", "effect": "NoRun"}}), "supported values"),
        (any_of("True", "True".into()), "a node that reports nothing satisfies the rule"),
        (any_of("False", "False".into()), "a node that reports nothing satisfies the rule"),
        (any_of("Unknown", Value::Null), "a node that reports nothing satisfies the rule"),
        (json!({"enforcementMode": "bootstrap-only", "conditionPolicy": "anyOf"}), "anyOf cannot be used"),
        (
            json!({"enforcementMode": "bootstrap-only", "conditions": defaulted}),
            "defaultStatus cannot be used",
        ),
        (json!({"enforcementMode": null}), "enforcementMode: Required"),
        (json!({"enforcementMode": "sometimes"}), "supported values"),
        (many(0), "at least 1"),
        (many(33), "at most 32"),
        (conditions(json!([{"type": "", "requiredStatus": "True"}])), "at least 1"),
        (conditions(json!([{"type": "t".repeat(317), "requiredStatus": "True"}])), "316"),
        (conditions(json!([{"type": "A", "requiredStatus": "Yes"}])), "supported values"),
        (
            conditions(
                json!([{"type": "A", "requiredStatus": "True"}, {"type": "A", "requiredStatus": "False"}]),
            ),
            "Duplicate",
        ),
        (json!({"nodeSelector": null}), "nodeSelector: Required"),
        (json!({"nodeSelector": {}}), "would match every node"),
        (json!({"nodeSelector": {"matchLabels": {}, "matchExpressions": []}}), "would match every node"),
        (labels(json!({"bad key": "a"})), "use label keys"),
        (labels(json!({"Example.com/a": "a"})), "use label keys"),
        (labels(json!({format!("{}/a", "d".repeat(254)): "a"})), "use label keys"),
        (labels(json!({"a": "bad value"})), "use label values"),
        (labels((0..1025).map(|n| (format!("l{n}"), json!("v"))).collect()), "1024"),
        (expression(json!({"key": "a/b/c", "operator": "Exists"})), "use label keys"),
        (expression(json!({"key": "a", "operator": "In", "values": ["-x"]})), "use label values"),
        (expression(json!({"key": "a", "operator": "In"})), "at least one value"),
        (expression(json!({"key": "a", "operator": "Exists", "values": ["x"]})), "DoesNotExist none"),
        (expression(json!({"key": "a", "operator": "Near", "values": ["x"]})), "supported values"),
        (json!({"holdAfter": "-1s"}), "not negative"),
        (json!({"releaseAfter": "-5m"}), "not negative"),
        (json!({"holdAfter": "soon"}), "such as 30s"),
        (json!({"releaseAfter": "1d"}), "such as 30s"),
        (json!({"maxHeld": 0}), "greater than or equal to 1"),
        (json!({"maxHeld": -1}), "greater than or equal to 1"),
        (json!({"maxHeld": 2_147_483_648_u32}), "less than or equal to"),
        (json!({"maxHeld": "0%"}), "from 1% to 100%"),
        (json!({"maxHeld": "101%"}), "from 1% to 100%"),
        (json!({"maxHeld": "2.5%"}), "from 1% to 100%"),
        (json!({"maxHeld": "3"}), "from 1% to 100%"),
        (successor("old", "continuous"), "only a bootstrap-only rule"),
        (successor("Old", "bootstrap-only"), "the name of the rule"),
        (
            json!({"enforcementMode": "bootstrap-only", "nodeSelector": {"unlessBootstrappedBy": "old"}}),
            "would match every node",
        ),
        (json!({"escalate": {}}), "after: Required"),
        (escalate(json!({"after": "0s"})), "at least 1s"),
        (escalate(json!({"after": "30"})), "at least 1s"),
        (escalate(json!({"per": "-1h"})), "at least 1s"),
        (escalate(json!({"maxNodes": 0})), "greater than or equal to 1"),
        (escalate(json!({"status": "False"})), "name the condition"),
        (escalate(json!({"condition": "Ready", "status": "False"})), "neither Kubernetes' own"),
        (escalate(json!({"condition": "readiness.k8s.io/AgentReady"})), "neither Kubernetes' own"),
        (escalate(json!({"condition": "has space"})), "use letters"),
        (escalate(json!({"condition": "A"})), "could never release"),
        (quarantine(Value::Null, 3, "24h"), "quarantine needs a maxHeld"),
        (quarantine("100%".into(), 3, "24h"), "quarantine needs a maxHeld"),
        (quarantine(2.into(), 0, "24h"), "greater than or equal to 1"),
        (quarantine(2.into(), 101, "24h"), "less than or equal to 100"),
        (quarantine(2.into(), 3, "0s"), "at least 1s"),
        (quarantine(2.into(), 3, "1d"), "at least 1s"),
        (json!({"maxHeld": 2, "quarantine": {"holds": 3}}), "within: Required"),
        (max_age("4999ms"), "at least 5s"),
        (max_age("60"), "at least 5s"),
    ];
    let case = |spec, refusal| Case { manifest: rule("case", "A", spec), refusal };
    valid
        .into_iter()
        .map(|spec| case(spec, None))
        .chain(refused.map(|(spec, words)| case(spec, Some(words))))
        .collect()
}
