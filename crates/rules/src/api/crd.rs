//! The CustomResourceDefinition: the derived schema, plus the CEL that stands in for a webhook.

use kube::CustomResourceExt;

use serde_json::{Value, json};

use super::{
    condition::{AGENT_READY, KUBERNETES_CONDITIONS},
    escalate::STUCK,
    max_held::{BAD_PERCENT, PERCENT_PATTERN},
    node_selector::PREDECESSOR,
    spec::NodeReadinessRule,
    validate::*,
};
use crate::names::readiness_key_pattern;

const NAME: &str = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";
const DOMAIN: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*";

/// The CRD as the chart ships it.
pub fn crd() -> Value {
    let mut crd = json!(NodeReadinessRule::crd());
    // Deleting the CRD deletes every rule, which opens every gate.
    crd["metadata"]["annotations"] = json!({"argocd.argoproj.io/sync-options": "Prune=false,Delete=false"});
    let version = &mut crd["spec"]["versions"][0];
    version["selectableFields"] = [".spec.enforcementMode", ".spec.taint.key", ".spec.dryRun"]
        .map(|path| json!({"jsonPath": path}))
        .into();
    version["additionalPrinterColumns"] = [
        ("Mode", "string", ".spec.enforcementMode"),
        ("Taint", "string", ".spec.taint.key"),
        ("Effect", "string", ".spec.taint.effect"),
        ("DryRun", "boolean", ".spec.dryRun"),
        ("Matched", "integer", ".status.summary.matched"),
        ("Held", "integer", ".status.summary.held"),
        ("Age", "date", ".metadata.creationTimestamp"),
    ]
    .map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path}))
    .into();

    let schema = &mut version["schema"]["openAPIV3Schema"];
    add_underived(&mut schema["properties"]["spec"]["properties"]);
    forbid_nulls(schema);
    let spec = &mut schema["properties"]["spec"];
    bound_selector(&mut spec["properties"]["nodeSelector"]["properties"]);
    spec["properties"]["taint"]["properties"]["value"]["maxLength"] = 63.into();
    spec["x-kubernetes-validations"] = [always(), on_options(), on_create(), on_update()].concat().into();
    crd
}

/// For the two fields whose types are read by hand, and so derive no schema.
fn add_underived(spec: &mut Value) {
    spec["maxHeld"] = json!({
        "description": spec["maxHeld"]["description"],
        "x-kubernetes-int-or-string": true,
        "minimum": 1.0,
        "maximum": f64::from(i32::MAX),
        "maxLength": 16,
    });
    spec["nodeSelector"]["properties"][PREDECESSOR] = json!({
        "description": "For a bootstrap-only rule that replaces another: that rule's name. A node that has completed its bootstrap has completed this one's too.",
        "type": "string",
        "maxLength": 253,
    });
}

/// Without `nullable`, the API server drops a null (`value:` in YAML), so it means "omitted" to CEL too.
fn forbid_nulls(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.remove("nullable");
            fields.values_mut().for_each(forbid_nulls);
        }
        Value::Array(items) => items.retain(|item| !item.is_null()),
        _ => {}
    }
}

fn bound_selector(selector: &mut Value) {
    selector["matchLabels"]["maxProperties"] = MAX_LABELS.into();
    selector["matchLabels"]["additionalProperties"]["maxLength"] = 63.into();
    selector["matchExpressions"]["maxItems"] = MAX_EXPRESSIONS.into();
    let expression = &mut selector["matchExpressions"]["items"]["properties"];
    expression["key"]["maxLength"] = 317.into();
    expression["values"]["maxItems"] = MAX_VALUES.into();
    expression["values"]["items"]["maxLength"] = 63.into();
}

fn check(field: &str, rule: &str, message: &str) -> Value {
    json!({"fieldPath": field, "rule": rule, "message": message})
}

fn always() -> Vec<Value> {
    let timer = |field: &str| {
        let rule = format!("!has(self.{field}) || duration(self.{field}) >= duration('0s')");
        check(&format!(".{field}"), &rule, "use a duration that is not negative, such as 30s or 1h30m")
    };
    vec![
        check(".taint.key", &format!("self.taint.key.matches('^{}$')", readiness_key_pattern()), BAD_KEY),
        check(
            ".conditions",
            "self.conditions.all(c, !has(c.maxAge) || duration(c.maxAge) >= duration('5s'))",
            SHORT_MAX_AGE,
        ),
        timer("holdAfter"),
        timer("releaseAfter"),
    ]
}

fn on_options() -> Vec<Value> {
    let escalate = |field: &str, rule: &str, message: &str| {
        check(
            &format!(".escalate.{field}"),
            &format!("!has(self.escalate) || !has(self.escalate.{field}) || ({rule})"),
            message,
        )
    };
    let lasts = |field: &str| {
        escalate(field, &format!("duration(self.escalate.{field}) >= duration('1s')"), SHORT_DURATION)
    };
    let predecessor = |rule: &str, message: &str| {
        check(
            &format!(".nodeSelector.{PREDECESSOR}"),
            &format!("!has(self.nodeSelector.{PREDECESSOR}) || {rule}"),
            message,
        )
    };
    let reserved = json!([&KUBERNETES_CONDITIONS[..], &[AGENT_READY]].concat());
    vec![
        check(
            ".maxHeld",
            &format!(
                "!has(self.maxHeld) || type(self.maxHeld) == int || self.maxHeld.matches('{PERCENT_PATTERN}')"
            ),
            BAD_PERCENT,
        ),
        predecessor("self.enforcementMode == 'bootstrap-only'", CONTINUOUS_SUCCESSOR),
        predecessor(&format!("self.nodeSelector.{PREDECESSOR}.matches('^{DOMAIN}$')"), BAD_PREDECESSOR),
        lasts("after"),
        lasts("per"),
        escalate("status", "has(self.escalate.condition)", LONE_STATUS),
        escalate(
            "condition",
            &format!(
                "self.escalate.condition.matches('^[A-Za-z0-9._/-]+$') && !(self.escalate.condition in {reserved})"
            ),
            BAD_ESCALATION,
        ),
        check(
            ".escalate",
            &format!(
                "!has(self.escalate) || self.conditions.all(c, c.type != self.escalate.?condition.orValue('{STUCK}'))"
            ),
            CIRCULAR_ESCALATION,
        ),
        check(
            ".quarantine",
            "!has(self.quarantine) || has(self.maxHeld) && (type(self.maxHeld) == int || self.maxHeld != '100%')",
            UNBOUNDED_QUARANTINE,
        ),
        check(
            ".quarantine.within",
            "!has(self.quarantine) || duration(self.quarantine.within) >= duration('1s')",
            SHORT_DURATION,
        ),
    ]
}

/// A rule stored under a CRD without these checks must still take edits, status and deletion.
fn on_create() -> Vec<Value> {
    let check = |field: &str, rule: &str, message: &str| {
        let mut check = check(field, &format!("oldSelf.hasValue() || ({rule})"), message);
        check["optionalOldSelf"] = true.into();
        check
    };
    let each = |list: &str, test: &str| {
        format!("!has(self.nodeSelector.{list}) || self.nodeSelector.{list}.all(x, {test})")
    };
    let is_label_value = |value: &str| format!("{value}.matches('^({NAME})?$')");
    // Kubernetes 1.31 has no `format.qualifiedName()`.
    let is_label_key =
        |key: &str| format!("{key}.matches('^({DOMAIN}/)?{NAME}$') && !{key}.matches('^[^/]{{254}}')");
    let bad_label_key = "use label keys such as pool or example.com/pool";
    let bad_label_value =
        "use label values: letters, digits, '-', '_' or '.', with a letter or digit at each end";
    let any_of = "self.?conditionPolicy.orValue('allOf') == 'anyOf'";
    let bootstrap = "self.enforcementMode == 'bootstrap-only'";
    vec![
        check(
            ".taint.value",
            &format!("!has(self.taint.value) || {}", is_label_value("self.taint.value")),
            BAD_VALUE,
        ),
        check(
            ".conditions",
            &format!(
                "!({any_of}) || self.conditions.all(c, c.?defaultStatus.orValue('Unknown') != c.requiredStatus)"
            ),
            GATES_NOTHING,
        ),
        check(".conditionPolicy", &format!("!({bootstrap} && {any_of})"), ANY_OF_BOOTSTRAP),
        check(
            ".conditions",
            &format!("!({bootstrap}) || self.conditions.all(c, !has(c.defaultStatus))"),
            DEFAULT_BOOTSTRAP,
        ),
        check(
            ".nodeSelector",
            "(has(self.nodeSelector.matchLabels) && size(self.nodeSelector.matchLabels) > 0) \
             || (has(self.nodeSelector.matchExpressions) && size(self.nodeSelector.matchExpressions) > 0)",
            EMPTY_SELECTOR,
        ),
        check(".nodeSelector.matchLabels", &each("matchLabels", &is_label_key("x")), bad_label_key),
        check(
            ".nodeSelector.matchLabels",
            &each("matchLabels", &is_label_value("self.nodeSelector.matchLabels[x]")),
            bad_label_value,
        ),
        check(
            ".nodeSelector.matchExpressions",
            &each("matchExpressions", &is_label_key("x.key")),
            bad_label_key,
        ),
        check(
            ".nodeSelector.matchExpressions",
            &each("matchExpressions", &format!("!has(x.values) || x.values.all(v, {})", is_label_value("v"))),
            bad_label_value,
        ),
        check(
            ".nodeSelector.matchExpressions",
            &each(
                "matchExpressions",
                "(x.operator in ['In', 'NotIn']) == (has(x.values) && size(x.values) > 0)",
            ),
            "give In and NotIn at least one value, and Exists and DoesNotExist none",
        ),
    ]
}

fn on_update() -> Vec<Value> {
    let immutable = |field: &str, rule: &str| {
        let message = format!(
            "{field} is immutable: create a successor rule with the change and the same taint, then delete this one"
        );
        check(&format!(".{field}"), rule, &message)
    };
    let equal = |field: &str| immutable(field, &format!("self.{field} == oldSelf.{field}"));
    vec![
        equal("nodeSelector"),
        equal("conditions"),
        equal("enforcementMode"),
        equal("taint.key"),
        equal("taint.effect"),
        immutable(
            "conditionPolicy",
            "(self.?conditionPolicy.orValue('allOf') == 'anyOf') == (oldSelf.?conditionPolicy.orValue('allOf') == 'anyOf')",
        ),
        immutable(
            "taint.value",
            "has(self.taint.value) == has(oldSelf.taint.value) && (!has(self.taint.value) || self.taint.value == oldSelf.taint.value)",
        ),
    ]
}
