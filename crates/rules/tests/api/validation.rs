//! Names and specs, at their limits. The cluster tests check that the CRD agrees.

use rules::{
    Rule, StoredRule,
    duration::{self, Human},
    names::*,
    slots,
};
use serde_json::{Value, json};

use crate::specs::{KEY, rule, spec};

#[test]
fn names_follow_the_grammar_of_kubernetes() {
    let (longest, too_long) = ("a".repeat(63), "a".repeat(64));
    for (text, is_valid) in [
        ("a-b_c.D", true),
        (&longest, true),
        (&too_long, false),
        ("-a", false),
        ("a-", false),
        ("a b", false),
    ] {
        let all = [
            is_label_value(text),
            is_qualified_name(text),
            is_qualified_name(&format!("x.io/{text}")),
            is_readiness_key(&format!("{PREFIX}{text}")),
        ];
        assert_eq!(all, [is_valid; 4], "{text}");
    }
    assert!(is_label_value("") && !is_qualified_name("X.io/a") && !is_readiness_key("a"));
    let domains = ["a-1.b", &"a".repeat(253), &"a".repeat(254), "a..b", "A"];
    assert_eq!(domains.map(is_dns_subdomain), [true, true, false, false, false]);
    assert_eq!(slots::parse_name(&slots::name("a-b", 12)), Some(("a-b", 12)));
    assert_eq!(slots::parse_name("a-b"), None);
}

#[test]
fn durations_are_read_up_to_the_limit_of_go_and_shown_rounded_down() {
    assert!(
        duration::parse("2562047h").is_ok()
            && duration::parse("2562048h").is_err()
            && duration::parse("-0s").is_ok()
    );
    let shown = ["1.099s", "1.1s", "10.5s", "1m1s", "1h1m59s", "2h30m", "25h59m"];
    let shown = shown.map(|text| Human(duration::parse(text).unwrap()).to_string());
    assert_eq!(shown, ["1s", "1.1s", "10s", "1m1s", "1h1m", "2h30m", "1d1h"]);
    let spec = json!(rule("r", json!({"holdAfter": "90s"})).spec());
    assert_eq!(spec["holdAfter"], "90s");
}

fn problems(changes: Value) -> Vec<String> {
    spec(changes).problems().iter().map(ToString::to_string).collect()
}

#[test]
fn each_problem_is_found_just_past_its_limit() {
    let wants = |name: String| json!({"type": name, "requiredStatus": "True"});
    let conditions =
        |count| json!({"conditions": Vec::from_iter((0..count).map(|n| wants(format!("C{n}"))))});
    let named = |length| json!({"conditions": [wants("é".repeat(length))]});
    let with = |field: &str, value: &str| json!([{"type": "C", "requiredStatus": "True", field: value}]);
    let labels = |count| json!({"nodeSelector": {"matchLabels": Value::from_iter((0..count).map(|n| (format!("k{n}"), "v")))}});
    let tests = |count, operator, values| json!({"nodeSelector": {"matchExpressions": vec![json!({"key": "k", "operator": operator, "values": vec!["v"; values]}); count]}});
    let taint =
        |key: &str, value: &str| json!({"taint": {"key": key, "value": value, "effect": "NoSchedule"}});
    let (bootstrap, any_of) =
        (json!({"enforcementMode": "bootstrap-only"}), json!({"conditionPolicy": "anyOf"}));
    let by_default = json!({"conditions": with("defaultStatus", "True")});
    let both = |one: &Value, other: &Value| {
        Value::from_iter([one, other].into_iter().flat_map(|part| part.as_object().unwrap().clone()))
    };
    for (good, bad, words) in [
        (conditions(1), conditions(0), "spec.conditions: list 1 to 32"),
        (conditions(32), conditions(33), "list 1 to 32"),
        (conditions(2), json!({"conditions": vec![wants("C".into()); 2]}), "each type once"),
        (named(316), named(317), "1 to 316"),
        (labels(1), labels(0), "empty selector"),
        (labels(1024), labels(1025), "at most"),
        (tests(32, "In", 1), tests(33, "In", 1), "at most"),
        (tests(1, "In", 512), tests(1, "In", 513), "at most"),
        (tests(1, "NotIn", 1), tests(1, "NotIn", 0), "at least one value"),
        (tests(1, "Exists", 0), tests(1, "Exists", 1), "takes no values"),
        (labels(1), json!({"nodeSelector": {"matchLabels": {"a b": "v"}}}), "not a label key"),
        (labels(1), json!({"nodeSelector": {"matchLabels": {"k": "a b"}}}), "not a label value"),
        (taint(KEY, ""), taint("a", ""), "spec.taint.key"),
        (taint(KEY, "v"), taint(KEY, "a b"), "spec.taint.value"),
        (
            json!({"conditions": with("maxAge", "5s")}),
            json!({"conditions": with("maxAge", "4s")}),
            "at least 5s",
        ),
        (json!({"maxHeld": 1}), json!({"maxHeld": 0}), "spec.maxHeld"),
        (json!({"maxHeld": i32::MAX}), json!({"maxHeld": 1u32 << 31}), "spec.maxHeld"),
        (any_of.clone(), both(&any_of, &by_default), "reports nothing"),
        (bootstrap.clone(), both(&bootstrap, &any_of), "anyOf cannot"),
        (by_default.clone(), both(&bootstrap, &by_default), "defaultStatus cannot"),
    ] {
        assert_eq!(problems(good), [""; 0], "{words}");
        let found = problems(bad);
        assert!(matches!(&found[..], [problem] if problem.contains(words)), "{words}: {found:?}");
    }
}

#[test]
fn a_stored_rule_is_read_whatever_its_spec() {
    let read = |spec: Value| {
        let time = "2026-01-01T00:00:00Z";
        let metadata = json!({"name": "r", "uid": "u", "generation": 7, "creationTimestamp": time, "deletionTimestamp": time});
        Rule::from(serde_json::from_value::<StoredRule>(json!({"metadata": metadata, "spec": spec})).unwrap())
    };
    for (rule, is_usable) in [(read(json!(spec(json!({})))), true), (read(json!({"conditions": 1})), false)] {
        assert_eq!(
            (&*rule.name, &*rule.uid, rule.generation, rule.terminating, rule.created.is_some()),
            ("r", "u", 7, true, true)
        );
        assert_eq!((rule.spec().is_some(), rule.defect().is_none()), (is_usable, is_usable));
        assert_eq!(rule.matching(&[("pool".into(), "x".into())].into()), None);
    }
    let selects = |operator| {
        let tests = json!([{"key": "pool", "operator": operator}]);
        let selector = json!({"matchLabels": {"pool": "x"}, "matchExpressions": tests});
        rule("r", json!({"nodeSelector": selector})).matching(&[("pool".into(), "x".into())].into()).is_some()
    };
    assert_eq!(["Exists", "DoesNotExist"].map(selects), [true, false]);
}
