use std::collections::BTreeMap;

use probe_config::kinds::resource::Resource;
use probe_config::values::Quantity;

use super::Reported;
use crate::probes::outcome::{Outcome, Problem};

impl Reported for Resource {
    fn judge(&self, allocatable: &BTreeMap<String, String>) -> Outcome {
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
