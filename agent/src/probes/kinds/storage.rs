use futures_util::future::BoxFuture;
use probe_config::kinds::storage::Storage;
use rules::duration::Human;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::ownership::{looks_like_the_nodes, node_devices};
use crate::probes::host::root::Host;
use crate::probes::host::sysfs::Sysfs;
use crate::probes::host::timeouts;
use crate::probes::outcome::{Fault, Outcome, Problem};

/// Of a SCSI device or an NVMe controller. The other states, such as `resetting`, end by themselves.
const OUT_OF_SERVICE: [&str; 5] = ["offline", "transport-offline", "dead", "deleting", "deleting (no IO)"];

impl Local for Storage {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(cx.on_host(check))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown("the kernel", limit)
    }
}

fn check(host: &Host) -> Outcome {
    let sysfs = Sysfs::of(host)?;
    let (disks, mut faults) = (sysfs.list("block")?, Vec::new());
    let own = node_devices(host);
    let is_own = |name: &&String| own.as_ref().map_or(looks_like_the_nodes(name), |own| own.contains(*name));
    let present = Vec::from_iter(disks.iter().filter(is_own).map(String::as_str));
    for name in &present {
        faults.extend(array_fault(&sysfs, name)?);
        let state = sysfs.read_if_supported(&format!("block/{name}/device/state"))?;
        let state = state.filter(|state| OUT_OF_SERVICE.contains(&state.as_str()));
        faults.extend(state.map(|state| Fault::new("DiskOffline", name, format!("is {state}, not running"))));
    }
    let is_gone = |name: &&String| is_a_disk(name) && !disks.is_empty() && !disks.contains(name);
    let gone = own.iter().flatten().filter(is_gone);
    faults.extend(gone.map(|name| Fault::new("DiskLost", name, "is gone, and the node's files are on it")));
    match Fault::failure(&faults) {
        Some(failure) => Err(failure),
        None if present.is_empty() => Ok("the node's files are on no disk that sysfs shows".into()),
        None => Ok(format!("the node's own disks work: {}", present.join(", "))),
    }
}

/// Such as `sda` or `nvme0n1`, but no partition, no path to a disk, and nothing else that a mount may name.
fn is_a_disk(name: &str) -> bool {
    let lettered = ["sd", "vd", "xvd"].iter().find_map(|kind| name.strip_prefix(kind));
    lettered.is_some_and(|letters| letters.chars().all(|c| c.is_ascii_lowercase()))
        || name.strip_prefix("nvme").is_some_and(|numbers| !numbers.contains(['c', 'p']))
}

fn array_fault(sysfs: &Sysfs, name: &str) -> Result<Option<Fault>, Problem> {
    let read = |attribute: &str| sysfs.read(&format!("block/{name}/md/{attribute}"));
    // RAID 0 has no `degraded`.
    let missing = read("degraded")?.filter(|missing| missing != "0");
    let (reason, complaint) = match (read("array_state")?.as_deref(), missing) {
        (Some("broken"), _) => ("ArrayFailed", "is broken".to_owned()),
        (_, Some(missing)) => {
            ("ArrayDegraded", format!("lacks {missing} of its members, and should lack none"))
        }
        _ => return Ok(None),
    };
    let mut faulty = Vec::new();
    for entry in sysfs.list(&format!("block/{name}/md"))? {
        let Some(member) = entry.strip_prefix("dev-") else { continue };
        let is_faulty = read(&format!("{entry}/state"))?.is_some_and(|state| state.contains("faulty"));
        faulty.extend(is_faulty.then(|| member.to_owned()));
    }
    let which = if faulty.is_empty() { String::new() } else { format!(" (faulty: {})", faulty.join(", ")) };
    Ok(Some(Fault::new(reason, name, complaint + &which)))
}
