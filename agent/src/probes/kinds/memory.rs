use futures_util::future::BoxFuture;
use probe_config::kinds::memory::Memory;
use probe_config::values::Size;
use rules::duration::Human;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::timeouts;
use crate::probes::outcome::{Outcome, Problem};

impl Local for Memory {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(cx.check_on_host(self, |memory, _| check(memory)))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown("the kernel", limit)
    }
}

/// /proc/meminfo is the whole machine's, in a pod too.
fn check(wanted: &Memory) -> Outcome {
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(ram).ok().filter(|system| system.total_memory() > 0);
    let system = system.ok_or_else(|| {
        Problem::unknown("Obscured", "cannot read /proc/meminfo; run the agent without ProcSubset=pid")
    })?;
    let (total, available) = (Size(system.total_memory()), Size(system.available_memory()));

    if let Some(needed) = wanted.min_total.filter(|needed| total < *needed) {
        return Err(Problem::fail(
            "LowTotal",
            format!("the machine has {total} of memory, and needs {needed}"),
        ));
    }
    let memory = format!("the machine has {available} of {total} memory available");
    match wanted.min_available.filter(|needed| available.0 < needed.of(total.0)) {
        Some(needed) => Err(Problem::fail("LowAvailable", format!("{memory}, and needs {needed}"))),
        None => Ok(memory),
    }
}
