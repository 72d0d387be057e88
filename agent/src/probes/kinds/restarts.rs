//! Asks systemd about the units. The core counts their restarts.

use std::time::Duration;

use agent_core::probes::Unit;
use probe_config::kinds::restarts::Restarts;

use crate::probes::host::clock::uptime_at;
use crate::probes::host::context::Context;
use crate::probes::host::systemd::{self, Bus};
use crate::probes::outcome::Problem;

/// Those that are installed.
pub async fn units(restarts: &Restarts, cx: &mut Context) -> Result<Vec<Unit>, Problem> {
    let (bus, mut units) = (Bus::connect(cx).await?, Vec::new());
    for listed in bus.units(restarts.names()).await?.into_iter().filter(|unit| unit.load == "loaded") {
        units.push(describe(&bus, listed).await?);
    }
    Ok(units)
}

/// Each property is a call of its own, so they are read again if a restart has come in between.
async fn describe(bus: &Bus, mut listed: systemd::Unit) -> Result<Unit, Problem> {
    let time = |micros| if micros == 0 { Duration::ZERO } else { uptime_at(micros) };
    let mut unit = Unit::default();
    loop {
        let restarts = bus.number(&listed, "Service", "NRestarts").await?;
        if restarts == std::mem::replace(&mut unit.restarts, restarts) {
            let systemd::Unit { name, active, sub, has_job, .. } = listed;
            return Ok(Unit { name, active_state: active, sub_state: sub, has_job, ..unit });
        }
        listed = bus.units(vec![listed.name.clone()]).await?.pop().unwrap_or(listed);
        unit.started = time(bus.number(&listed, "Service", "ExecMainStartTimestampMonotonic").await?);
        unit.ended = time(bus.number(&listed, "Unit", "ActiveExitTimestampMonotonic").await?);
        unit.restart_delay = Duration::from_micros(bus.number(&listed, "Service", "RestartUSec").await?);
    }
}
