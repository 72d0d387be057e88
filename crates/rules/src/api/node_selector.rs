//! A rule's `nodeSelector`: a label selector with one more field.

use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Map, Value};

use super::selector::Selector;

pub(super) const PREDECESSOR: &str = "unlessBootstrappedBy";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct NodeSelector {
    #[serde(flatten)]
    pub labels: Selector,
    /// The rule whose completed bootstraps count as this one's.
    #[serde(rename = "unlessBootstrappedBy", skip_serializing_if = "Option::is_none")]
    pub predecessor: Option<String>,
}

impl Deref for NodeSelector {
    type Target = Selector;

    fn deref(&self) -> &Selector {
        &self.labels
    }
}

/// Not derived, because `flatten` would let unknown fields through, and a mistyped one selects too many nodes.
impl<'de> Deserialize<'de> for NodeSelector {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut fields = Map::deserialize(from)?;
        let predecessor = fields.remove(PREDECESSOR).unwrap_or_default();
        Ok(Self {
            labels: Selector::deserialize(&Value::Object(fields)).map_err(Error::custom)?,
            predecessor: Deserialize::deserialize(&predecessor).map_err(Error::custom)?,
        })
    }
}
