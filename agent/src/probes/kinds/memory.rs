use std::fs;

use futures_util::future::BoxFuture;
use probe_config::kinds::memory::Memory;
use probe_config::values::Size;
use rules::duration::Human;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::root::Host;
use crate::probes::host::timeouts;
use crate::probes::outcome::{Outcome, Problem};

impl Local for Memory {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(cx.check_on_host(self, check))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown("the kernel", limit)
    }
}

fn check(wanted: &Memory, host: &Host) -> Outcome {
    let meminfo = fs::read_to_string(host.local("/proc/meminfo".as_ref())).unwrap_or_default();
    let size = |field: &str| {
        let line = meminfo.lines().find_map(|line| line.strip_prefix(field))?;
        Some(Size(line.trim_end_matches("kB").trim().parse::<u64>().ok()?.saturating_mul(1024)))
    };
    let (total, available) = size("MemTotal:").zip(size("MemAvailable:")).ok_or_else(|| {
        Problem::unknown("Obscured", "cannot read /proc/meminfo; run the agent without ProcSubset=pid")
    })?;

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
