//! Label selectors.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::{is_label_value, is_qualified_name};

/// Picks nodes by their labels. Every label and expression must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Selector {
    /// Labels that the node must have, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Tests on the node's labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expression {
    /// The label to test.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: Operator,
    /// One or more values for In and NotIn; none for the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|expression| expression.matches(labels))
    }

    /// Whether some node could match both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let tests = Vec::from_iter(self.expressions().chain(other.expressions()));
        tests.iter().all(|Expression { key, .. }| {
            let on_key = || tests.iter().filter(|test| test.key == *key);
            // No label has the value `*`, so it stands for all that are not named.
            let values = on_key().flat_map(|test| &test.values).map(String::as_str).chain(["*"]);
            values.map(Some).chain([None]).any(|value| on_key().all(|test| test.admits(value)))
        })
    }

    fn expressions(&self) -> impl Iterator<Item = Expression> {
        let labels = self.match_labels.clone().into_iter();
        let labels =
            labels.map(|(key, value)| Expression { key, operator: Operator::In, values: vec![value] });
        labels.chain(self.match_expressions.clone())
    }

    /// Refuses what Kubernetes could not turn into a selector. An empty one is valid, and matches all.
    pub fn validate(&self) -> Result<(), String> {
        let expressions = &self.match_expressions;
        let mut keys = self.match_labels.keys().chain(expressions.iter().map(|e| &e.key));
        if let Some(key) = keys.find(|key| !is_qualified_name(key)) {
            return Err(format!("{key:?} is not a label key such as example.com/pool"));
        }
        let mut values = self.match_labels.values().chain(expressions.iter().flat_map(|e| &e.values));
        if let Some(value) = values.find(|value| !is_label_value(value)) {
            return Err(format!("{value:?} is not a label value"));
        }
        expressions.iter().try_for_each(|Expression { key, operator, values }| match operator {
            Operator::In | Operator::NotIn if values.is_empty() => {
                Err(format!("{operator:?} on {key} needs at least one value"))
            }
            Operator::Exists | Operator::DoesNotExist if !values.is_empty() => {
                Err(format!("{operator:?} on {key} takes no values"))
            }
            _ => Ok(()),
        })
    }
}

impl Expression {
    fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.admits(labels.get(&self.key).map(String::as_str))
    }

    fn admits(&self, value: Option<&str>) -> bool {
        let listed = self.values.iter().any(|listed| Some(listed.as_str()) == value);
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_overlap_unless_one_label_tells_them_apart() {
        let on = |key: &str, operator, values: &[&str]| Selector {
            match_expressions: vec![Expression {
                key: key.into(),
                operator,
                values: values.iter().map(|&v| v.into()).collect(),
            }],
            ..Selector::default()
        };
        let gpu = Selector { match_labels: [("pool".into(), "gpu".into())].into(), ..Selector::default() };
        for (one, other, overlap) in [
            (&gpu, Selector::default(), true),
            (&gpu, on("zone", Operator::In, &["a"]), true),
            (&gpu, on("pool", Operator::In, &["cpu", "gpu"]), true),
            (&gpu, on("pool", Operator::In, &["cpu"]), false),
            (&gpu, on("pool", Operator::NotIn, &["gpu"]), false),
            (&gpu, on("pool", Operator::DoesNotExist, &[]), false),
            (&on("pool", Operator::Exists, &[]), on("pool", Operator::NotIn, &["gpu"]), true),
            (&on("pool", Operator::DoesNotExist, &[]), on("pool", Operator::NotIn, &["gpu"]), true),
        ] {
            assert_eq!([one.overlaps(&other), other.overlaps(one)], [overlap; 2], "{one:?} {other:?}");
        }
    }

    #[test]
    fn operators_treat_a_missing_label_as_kubernetes_does() {
        let answers = |operator| {
            let expression = Expression { key: "pool".into(), operator, values: vec!["gpu".into()] };
            [Some("gpu"), Some("cpu"), None].map(|value| {
                expression.matches(&value.map(|v| ("pool".into(), v.into())).into_iter().collect())
            })
        };
        assert_eq!(answers(Operator::In), [true, false, false]);
        assert_eq!(answers(Operator::NotIn), [false, true, true]);
        assert_eq!(answers(Operator::Exists), [true, true, false]);
        assert_eq!(answers(Operator::DoesNotExist), [false, false, true]);
    }
}
