//! Reads the PCI bus. The core compares its devices with their past and with their like.

use agent_core::probes::{Count, Device, DeviceState, Devices, Sample, Tracking};
use futures_util::future::BoxFuture;
use probe_config::expected::Rises;
use probe_config::kinds::pci::{Pci, PciId};
use rules::bookmark::Measure;
use rules::duration::Human;

use super::Sampled;
use crate::probes::host::context::Context;
use crate::probes::host::pci_bus::{Function, Ids};
use crate::probes::host::sysfs::Sysfs;
use crate::probes::host::{content, timeouts};
use crate::probes::outcome::{Fault, Problem};

/// The registers of a device that has fallen off the bus read as all ones.
const ALL_ONES: u64 = 0x3f;

impl Sampled for Pci {
    fn sample<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Result<Sample, Problem>> {
        let pci = self.clone();
        Box::pin(cx.on_host(move |host| look(&pci, &Sysfs::of(host)?)))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown("the PCI bus", limit)
    }
}

fn look(pci: &Pci, sysfs: &Sysfs) -> Result<Sample, Problem> {
    let (mut list, mut counts, mut unknown) = (Vec::new(), Vec::new(), None);
    for function in Function::all(sysfs)? {
        let function = function?;
        if pci.class.as_ref().is_some_and(|class| !class.includes(function.class)) {
            continue;
        }
        // Most functions are bridges and parts of the processor, of which only the errors matter.
        if !pci.selects_all() || function.is_network() || function.may_be_a_part() {
            let is = |wanted: Option<PciId>, id| wanted.is_none_or(|PciId(wanted)| wanted == id);
            let ids = function.ids()?.filter(|ids| is(pci.vendor, ids.vendor) && is(pci.device, ids.device));
            let Some(ids) = ids.filter(|_| !function.is_virtual()) else { continue };
            if let Some(mut device) = device(pci, &function, ids)? {
                // One device that cannot be read must not hide the faults of the others.
                match state(pci, sysfs, &function) {
                    Ok(state) => device.state = state,
                    Err(problem) => unknown = unknown.or(Some(problem)),
                }
                list.push(device);
            }
        }
        if let Some(limit) = pci.errors {
            counts.extend(errors(sysfs, &function, limit)?);
        }
    }
    let faults = demands(pci, &mut list);
    let outcome = Fault::failure(&faults).or(unknown).map_or_else(|| Ok(describe(pci, &list)), Err);
    Ok(Sample { outcome, counts, devices: Some(Devices { product: sysfs.product(), list }) })
}

fn device(pci: &Pci, function: &Function, ids: Ids) -> Result<Option<Device>, Problem> {
    let part = function.part(ids);
    let tracking = match part {
        Some(_) if pci.count.is_none() && !(function.is_network() && ids.is_a_clouds()) => {
            Tracking::Remembered
        }
        Some(_) => Tracking::Listed,
        None if function.is_network() || !pci.selects_all() => Tracking::Compared,
        None => return Ok(None),
    };
    let kind = part.unwrap_or(if function.is_network() { "network card" } else { "device" });
    Ok(Some(Device {
        name: format!("{kind} {}", function.address),
        model: format!("{kind} {ids}"),
        // Cards with one chip differ in their lanes, and in how many functions they have.
        variant: function.board_ids()?.map(|ids| ids.to_string()).unwrap_or_default(),
        measure: Measure::Lanes,
        tracking,
        state: DeviceState::Asleep,
    }))
}

/// An idle device lowers its link's speed, so only the width is judged.
fn state(pci: &Pci, sysfs: &Sysfs, function: &Function) -> Result<DeviceState, Problem> {
    let power = sysfs.read(&function.path("power/runtime_status"))?;
    // Asking would wake it, or find its link off. A bridge's link is as wide as whatever is plugged into it.
    let is_asleep = power.is_some_and(|it| ["suspended", "suspending", "resuming"].contains(&it.as_str()));
    if is_asleep || function.is_handed_over() {
        return Ok(DeviceState::Asleep);
    } else if function.class >> 8 == 0x0604 {
        return Ok(DeviceState::Unmeasured);
    }
    let width = |attribute| sysfs.number(&function.path(attribute));
    // The kernel refuses this read for a device that it has given up.
    let path = function.path("current_link_width");
    Ok(match sysfs.read(&path)?.and_then(|text| text.parse().ok()) {
        Some(ALL_ONES) => DeviceState::Dead,
        Some(level @ 1..=32) => {
            let is_at_limit = [width("max_link_width")?, width("../max_link_width")?].contains(&Some(level));
            DeviceState::Up { level: level as u32, is_at_limit }
        }
        _ if pci.min_width.is_some() => {
            return Err(Problem::unknown("Unreadable", format!("/sys/{path} shows no width")));
        }
        _ => DeviceState::Unmeasured,
    })
}

fn errors(sysfs: &Sysfs, function: &Function, limit: Rises) -> Result<Option<Count>, Problem> {
    let total = |file| {
        let text = sysfs.read_if_supported(&function.path(file))?.unwrap_or_default();
        let line = text.lines().find(|line| line.starts_with("TOTAL_ERR_"));
        Ok::<_, Problem>(line.and_then(|line| line.split_whitespace().nth(1)?.parse::<f64>().ok()))
    };
    let Some(fatal) = total("aer_dev_fatal")? else { return Ok(None) };
    let Some(errors) = total("aer_dev_nonfatal")?.map(|nonfatal| fatal + nonfatal) else { return Ok(None) };
    // A virtual machine's driver can cause them at will. Nearly every device has none, and need not be asked.
    if errors > 0.0 && (function.is_handed_over() || function.is_virtual()) {
        return Ok(None);
    }
    let name = format!("the count of uncorrected errors of {}", function.address);
    Ok(Some(content::count("PCIeErrors", name, errors, limit)))
}

/// How the devices fall short of `count` and `minWidth`. The latter leaves the core no width to judge.
fn demands(pci: &Pci, devices: &mut [Device]) -> Vec<Fault> {
    let mut faults = Vec::new();
    let there = Vec::from_iter(devices.iter().filter(|it| it.state != DeviceState::Dead).map(|it| &*it.name));
    if let Some(count) = pci.count.filter(|count| there.len() < count.0 as usize) {
        let names = if there.is_empty() { String::new() } else { format!(" (there: {})", there.join(", ")) };
        let complaint = format!("{} of the {} needed{names}", there.len(), count.0);
        faults.push(Fault::new("TooFew", format!("{pci}:"), complaint));
    }
    for device in devices {
        let (Some(least), DeviceState::Up { level, .. }) = (pci.min_width, &device.state) else { continue };
        let complaint = format!("has {}, and needs {}", Measure::Lanes.show(*level), least.0);
        faults.extend((*level < least.0).then(|| Fault::new("LinkNarrow", &device.name, complaint)));
        device.state = DeviceState::Unmeasured;
    }
    faults
}

fn describe(pci: &Pci, devices: &[Device]) -> String {
    match pci.selects_all() {
        true => format!("GPUs, accelerators and network cards: {}", devices.len()),
        false => format!("{pci}: {}", devices.len()),
    }
}
