use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::probes::outcome::{Outcome, Problem};
use crate::probes::values::{Name, Quantity};

/// Passes when the Node's allocatable has enough of a resource.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Resource {
    /// The resource, such as nvidia.com/gpu.
    name: Name,
    /// The least amount; 1 if omitted.
    min: Option<Quantity>,
}

impl Resource {
    pub fn judge(&self, allocatable: &BTreeMap<String, String>) -> Outcome {
        let (name, needed) = (&self.name, self.min.unwrap_or(Quantity(1.0)));
        let Some(amount) = allocatable.get(&name.0) else {
            return Err(Problem::fail("NotFound", format!("the node has no allocatable {name}")));
        };
        let has = format!("the node has {amount} allocatable {name}");
        match amount.parse::<Quantity>().map_err(|error| Problem::unknown("Unreadable", error))? {
            amount if amount >= needed => Ok(has),
            _ => Err(Problem::fail("TooFew", format!("{has}, and needs {}", needed.0))),
        }
    }
}
