use schemars::JsonSchema;
use serde::Deserialize;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::probes::outcome::{Outcome, Problem};
use crate::probes::values::{Amount, Size};

/// Passes when the machine has enough memory.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Memory {
    /// The least MemTotal, which is a few percent below what is fitted.
    min_total: Option<Size>,
    /// The least MemAvailable, such as 2Gi or 10%.
    min_available: Option<Amount>,
}

impl Memory {
    pub fn validate(&self) -> Result<(), String> {
        match (self.min_total, self.min_available) {
            (None, None) => Err("give `minTotal`, `minAvailable` or both".into()),
            _ => Ok(()),
        }
    }

    /// /proc/meminfo is the whole machine's, in a pod too.
    pub fn look(&self) -> Outcome {
        let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(ram).ok().filter(|system| system.total_memory() > 0);
        let system = system.ok_or_else(|| {
            Problem::unknown("Obscured", "cannot read /proc/meminfo; run the agent without ProcSubset=pid")
        })?;
        let (total, available) = (Size(system.total_memory()), Size(system.available_memory()));

        if let Some(needed) = self.min_total.filter(|needed| total < *needed) {
            return Err(Problem::fail(
                "LowTotal",
                format!("the machine has {total} of memory, and needs {needed}"),
            ));
        }
        let memory = format!("the machine has {available} of {total} memory available");
        match self.min_available.filter(|needed| available.0 < needed.of(total.0)) {
            Some(needed) => Err(Problem::fail("LowAvailable", format!("{memory}, and needs {needed}"))),
            None => Ok(memory),
        }
    }
}
