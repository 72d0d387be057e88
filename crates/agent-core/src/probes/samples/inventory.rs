//! Judges devices by what the node has had, and by their like in the same machine.
//!
//! Names and addresses change, so what counts is how many devices of a model work, and at which levels.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use rules::bookmark::{Hardware, Measure, Model};

use crate::probes::Fault;

/// What the Node keeps is bounded. Further models are still compared with their like.
const MAX_MODELS: usize = 32;
const MAX_NAMES: usize = 64;
/// Fewer devices than this make no majority.
const FEWEST_ALIKE: usize = 3;

#[derive(Debug)]
pub struct Devices {
    /// The firmware's name for the machine.
    pub product: Option<String>,
    pub list: Vec<Device>,
}

#[derive(Clone, Debug)]
pub struct Device {
    /// With its PCI address, if it has one.
    pub name: String,
    pub model: String,
    /// Devices of one model are compared only if this is the same too.
    pub variant: String,
    pub measure: Measure,
    pub tracking: Tracking,
    pub state: DeviceState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tracking {
    /// It must stay as good as it was.
    Remembered,
    /// It may go, but belongs in the node's inventory.
    Listed,
    /// It is only compared with its like.
    Compared,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DeviceState {
    /// `is_at_limit` if its slot allows no more.
    Up { level: u32, is_at_limit: bool },
    /// It is there, but has no level to judge.
    Unmeasured,
    /// It is there, but cannot be measured just now. If it fell short before, it still does.
    Asleep,
    /// In these words. That is no fault in a port that was never cabled.
    Down(String),
    /// It is listed but does not answer, which is never by design.
    Dead,
    /// A card whose ports cannot be seen, as when a virtual machine has it. Its name is its address.
    Away,
}

impl Device {
    fn level(&self) -> Option<u32> {
        if let DeviceState::Up { level, .. } = self.state { Some(level) } else { None }
    }

    fn works(&self) -> bool {
        matches!(self.state, DeviceState::Up { .. } | DeviceState::Unmeasured)
    }

    fn fault(&self, wanted: &str) -> Fault {
        let (reason, seen) = match (&self.state, self.measure) {
            (DeviceState::Up { level, .. }, Measure::Lanes) => ("LinkNarrow", self.measure.show(*level)),
            (DeviceState::Up { level, .. }, Measure::Megabits) => ("LinkSlow", self.measure.show(*level)),
            (DeviceState::Down(how), _) => {
                return Fault::new("PortDown", &self.name, format!("is {how}{wanted}"));
            }
            _ => return Fault::new("DeviceLost", &self.name, format!("does not answer{wanted}")),
        };
        Fault::new(reason, &self.name, format!("has {seen}{wanted}"))
    }
}

/// Starts afresh on another type of machine. A type that is not known is no other.
pub fn identify(hardware: &mut Hardware, instance_type: Option<String>, product: Option<String>) {
    for (known, now) in [(&mut hardware.instance_type, instance_type), (&mut hardware.product, product)] {
        if now.is_some_and(|now| known.replace(now.clone()).is_some_and(|before| before != now)) {
            hardware.models.clear();
        }
    }
}

/// Takes the devices as they are for the new normal, unless their faults have changed after `position`.
pub fn accept(hardware: &mut Hardware, position: u64) -> bool {
    let is_seen = hardware.position <= position;
    for model in hardware.models.iter_mut().filter(|model| is_seen && has_fault(model)) {
        model.had.clear();
        model.names.clear();
        model.measured.clear();
        model.accepted.clone_from(&model.odd);
    }
    is_seen
}

fn has_fault(model: &Model) -> bool {
    !model.had.is_empty() || !is_accepted(model)
}

fn is_accepted(Model { odd, accepted, .. }: &Model) -> bool {
    odd.len() <= accepted.len()
        && odd.iter().rev().zip(accepted.iter().rev()).all(|(now, least)| now >= least)
}

/// Brings the models of one check up to date, and returns their faults.
pub fn compare(hardware: &mut Hardware, check: u32, devices: &[Device], position: u64) -> Vec<Fault> {
    let faulty = |hardware: &Hardware| {
        let models = hardware.models.iter().filter(|model| has_fault(model));
        BTreeSet::from_iter(models.map(|it| (it.check, it.name.clone(), it.levels.clone(), it.odd.clone())))
    };
    let before = faulty(hardware);
    let mut models = BTreeMap::<String, (Model, Vec<&Device>)>::new();
    for model in hardware.models.extract_if(.., |model| model.check == check) {
        models.insert(model.name.clone(), (model, Vec::new()));
    }
    for device in devices {
        let new = || (Model { check, name: device.model.clone(), ..Model::default() }, Vec::new());
        models.entry(device.model.clone()).or_insert_with(new).1.push(device);
    }
    let mut faults = Vec::new();
    for (mut model, devices) in models.into_values() {
        let devices = Vec::from_iter(devices.into_iter().map(|device| as_last_measured(&model, device)));
        let devices = Vec::from_iter(&devices);
        let present = devices.iter().find(|device| device.state != DeviceState::Away);
        if let Some(device) = present {
            (model.measure, model.remembered) = (device.measure, device.tracking == Tracking::Remembered);
        }
        let lost = compare_with_past(&mut model, &devices);
        let mut odd = compare_with_like(&mut model, &devices);
        odd.retain(|odd| lost.iter().all(|lost| lost.subject != odd.subject));
        faults.extend(lost.into_iter().chain(odd));
        model.measured = if has_fault(&model) { measurements(&devices) } else { BTreeMap::new() };
        if present.is_some_and(|device| device.tracking == Tracking::Compared) {
            model.levels.clear();
        }
        if [&model.levels, &model.had, &model.odd, &model.accepted].iter().any(|it| !it.is_empty()) {
            hardware.models.push(model);
        }
    }
    hardware.models.sort_by_key(|model| (!model.remembered, model.check));
    hardware.models.truncate(MAX_MODELS);
    if faulty(hardware) != before {
        hardware.position = position;
    }
    faults
}

/// Without the devices in narrow slots, which would later look as if they fell short.
fn measurements(devices: &[&Device]) -> BTreeMap<String, u32> {
    let best = devices.iter().filter_map(|device| device.level()).max();
    let measurement = |device: &&Device| match device.state {
        DeviceState::Up { level, is_at_limit } if !is_at_limit || Some(level) == best => {
            Some((device.name.clone(), level))
        }
        _ => None,
    };
    devices.iter().filter_map(measurement).take(MAX_NAMES).collect()
}

/// A hold is what lets a GPU sleep, so sleep must not pass for a repair.
fn as_last_measured(model: &Model, device: &Device) -> Device {
    let state = match (&device.state, model.measured.get(&device.name)) {
        (DeviceState::Asleep, Some(&level)) => DeviceState::Up { level, is_at_limit: false },
        (DeviceState::Asleep, None) => DeviceState::Unmeasured,
        (state, _) => state.clone(),
    };
    Device { state, ..device.clone() }
}

fn compare_with_past(model: &mut Model, devices: &[&Device]) -> Vec<Fault> {
    let wanted = match model.had.is_empty() {
        _ if !model.remembered => Vec::new(),
        true => std::mem::take(&mut model.levels),
        false => std::mem::take(&mut model.had),
    };
    let (away, present): (Vec<&Device>, Vec<_>) =
        devices.iter().partition(|it| it.state == DeviceState::Away);
    let was_idle =
        |card: &&Device| wanted.is_empty() || model.idle.iter().any(|idle| idle.contains(&card.name));
    let (idle, excused): (Vec<&Device>, Vec<_>) = away.into_iter().partition(was_idle);
    let excused = excused.len();

    // The best device takes the place of the best that there was. One that cannot be measured may take any.
    let mut measured = Vec::from_iter(present.iter().filter_map(|device| Some((device.level()?, *device))));
    measured.sort_by_key(|(level, _)| *level);
    let mut unmeasured =
        present.iter().filter(|device| device.state == DeviceState::Unmeasured).count() + excused;
    let (mut levels, mut unfilled) = (Vec::new(), Vec::new());
    for wanted in wanted {
        match measured.pop_if(|(level, _)| *level >= wanted) {
            Some((level, _)) => levels.push(level),
            None if unmeasured > 0 => {
                unmeasured -= 1;
                levels.push(wanted);
            }
            None => unfilled.push(wanted),
        }
    }
    let mut had = if unfilled.is_empty() { Vec::new() } else { [&levels[..], &unfilled].concat() };
    // While a card is away, a device without a place may be no new one, but one that the card stands in for.
    levels.extend(measured.iter().map(|(level, _)| *level).filter(|_| excused == 0 || !unfilled.is_empty()));
    levels.extend(std::iter::repeat_n(0, unmeasured.saturating_sub(excused)));
    [&mut levels, &mut had].into_iter().for_each(|levels| levels.sort_by_key(|level| Reverse(*level)));
    (model.levels, model.had) = (levels, had);

    if !unfilled.is_empty() {
        return name_losses(model, devices, &measured, &unfilled);
    }
    let idle =
        idle.iter().chain(present.iter().filter(|device| !device.works())).filter(|_| model.remembered);
    model.idle = idle.map(|device| device.name.clone()).take(MAX_NAMES).collect();
    let working = present.iter().filter(|device| model.remembered && device.works()).take(MAX_NAMES);
    let level = |device: &Device| device.level().or(model.names.get(&device.name).copied()).unwrap_or(0);
    model.names = working.map(|device| (device.name.clone(), level(device))).collect();
    Vec::new()
}

/// `unfilled` are the levels that no device reaches any more, and `unplaced` the devices that reach none.
fn name_losses(
    model: &Model,
    devices: &[&Device],
    unplaced: &[(u32, &Device)],
    unfilled: &[u32],
) -> Vec<Fault> {
    let had =
        |level| if level == 0 { String::new() } else { format!(", and had {}", model.measure.show(level)) };
    let is_away =
        |name: &str| devices.iter().any(|it| it.state == DeviceState::Away && name.contains(&it.name));
    let by_name = |(name, &level): (&String, &u32)| match devices.iter().find(|device| device.name == *name) {
        _ if is_away(name) => None,
        None => Some(Fault::new("DeviceLost", name, format!("is gone{}", had(level)))),
        Some(device) if device.works() && device.level().is_none_or(|now| now >= level) => None,
        Some(device) => Some(device.fault(&had(level))),
    };
    let named = Vec::from_iter(model.names.iter().filter_map(by_name));
    if named.len() >= unfilled.len() {
        return named;
    }
    // After a reboot only the counts are known.
    let is_fewer = model.levels.len() < model.had.len();
    let is_idle = |device: &&&Device| is_fewer && !device.works() && device.state != DeviceState::Away;
    let suspects = unplaced.iter().map(|(_, device)| device).chain(devices.iter().filter(is_idle));
    let mut faults = Vec::from_iter(suspects.map(|device| device.fault("")));
    let [now, before] = [&model.levels, &model.had].map(|levels| model.measure.summary(levels));
    let reason = faults.first().map_or("DeviceLost".into(), |fault| fault.reason.clone());
    let counts = Fault::new("", &model.name, format!("counts {now}, and the node had {before}"));
    faults.insert(0, Fault { reason, ..counts });
    faults
}

fn compare_with_like(model: &mut Model, devices: &[&Device]) -> Vec<Fault> {
    let mut counts = BTreeMap::<&str, BTreeMap<u32, usize>>::new();
    for (device, level) in devices.iter().filter_map(|device| Some((device, device.level()?))) {
        *counts.entry(&device.variant).or_default().entry(level).or_default() += 1;
    }
    let usual = |variant: &str| {
        let levels = counts.get(variant)?;
        let all: usize = levels.values().sum();
        levels.iter().find(|(_, count)| all >= FEWEST_ALIKE && 3 * **count >= 2 * all)
    };
    let odd = |device: &&Device| match device.state {
        DeviceState::Dead => Some((0, device.fault(""))),
        DeviceState::Up { level, is_at_limit: false } => {
            let (usual, count) = usual(&device.variant).filter(|(usual, _)| level < **usual)?;
            let like = format!(", and {count} of its like have {}", device.measure.show(*usual));
            Some((level, device.fault(&like)))
        }
        _ => None,
    };
    let mut odd = Vec::from_iter(devices.iter().filter_map(odd));
    odd.sort_by_key(|(level, _)| Reverse(*level));
    model.odd = odd.iter().map(|(level, _)| *level).collect();
    if !is_accepted(model) {
        return odd.into_iter().map(|(_, fault)| fault).collect();
    }
    // After a repair, the acknowledgement must not cover the next fault. A device that is not seen may be the odd one.
    let is_seen = |it: &&Device| {
        it.tracking != Tracking::Listed && (it.level().is_some() || it.state == DeviceState::Dead)
    };
    if model.had.is_empty() && devices.iter().all(is_seen) {
        model.accepted.clone_from(&model.odd);
    }
    Vec::new()
}
