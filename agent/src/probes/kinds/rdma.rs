//! Reads the RDMA ports. The core compares them with their past and with their like.

use std::collections::BTreeMap;

use agent_core::probes::{Device, DeviceState, Devices, Sample, Tracking};
use futures_util::future::BoxFuture;
use probe_config::kinds::rdma::{Rate, Rdma};
use rules::bookmark::Measure;
use rules::duration::Human;

use super::Sampled;
use crate::probes::host::context::Context;
use crate::probes::host::pci_bus::Function;
use crate::probes::host::sysfs::Sysfs;
use crate::probes::host::{content, timeouts};
use crate::probes::outcome::{Fault, Problem};

const MOST_SOCKETS: usize = 4;

impl Sampled for Rdma {
    fn sample<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Result<Sample, Problem>> {
        let rdma = self.clone();
        Box::pin(cx.on_host(move |host| look(&rdma, &Sysfs::of(host)?)))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown("the RDMA driver", limit)
    }
}

/// What the ports of one RDMA device have in common.
struct Card {
    address: Option<String>,
    model: String,
    board: String,
    tracking: Tracking,
}

fn look(rdma: &Rdma, sysfs: &Sysfs) -> Result<Sample, Problem> {
    let (mut list, mut counts, mut with_ports, mut unknown) = (Vec::new(), Vec::new(), BTreeMap::new(), None);
    for name in sysfs.list("class/infiniband")? {
        let folder = format!("class/infiniband/{name}");
        let Some(card) = card(rdma, sysfs, &folder, &name)? else { continue };
        let (numbers, is_switch) = uplinks(sysfs, &folder)?;
        with_ports.extend(card.address.clone().map(|address| (address, is_switch)));
        if rdma.name.as_ref().is_some_and(|wanted| !wanted.0.matches(&name)) {
            continue;
        }
        for number in numbers {
            let port = format!("{folder}/ports/{number}");
            let layer = sysfs.read(&format!("{port}/link_layer"))?.unwrap_or_default();
            if rdma.link_layer.is_some_and(|wanted| wanted.name() != layer) {
                continue;
            }
            let at = card.address.as_ref().map(|address| format!(" ({address})")).unwrap_or_default();
            let name = format!("{name} port {number}{at}");
            if let Some(limit) = rdma.flaps {
                let (downed, name) = (sysfs.number(&format!("{port}/counters/link_downed"))?, &name);
                let name = format!("link_downed of {name}");
                counts
                    .extend(downed.map(|downed| content::count("LinkFlapping", name, downed as f64, limit)));
            }
            // One port that cannot be read must not hide the faults of the others.
            let state = state(rdma, sysfs, &port).unwrap_or_else(|problem| {
                unknown.get_or_insert(problem);
                DeviceState::Away
            });
            let (model, variant) = (card.model.clone(), format!("{} {layer}", card.board));
            list.push(Device {
                name,
                model,
                variant,
                measure: Measure::Megabits,
                tracking: card.tracking,
                state,
            });
        }
    }
    let outcome = match (Fault::failure(&demands(rdma, &mut list)), unknown) {
        (Some(failure), _) => Err(failure),
        (_, Some(unknown)) => Err(unknown),
        _ => {
            Ok(format!("{rdma}: {} of {} active", list.iter().filter(|it| is_active(it)).count(), list.len()))
        }
    };
    if rdma.count.is_none() {
        list.extend(cards_away(sysfs, &with_ports)?);
    }
    Ok(Sample { outcome, counts, devices: Some(Devices { product: sysfs.product(), list }) })
}

/// `None` for a virtual function or a subfunction of this host's, which is down until it is given to someone.
fn card(rdma: &Rdma, sysfs: &Sysfs, folder: &str, name: &str) -> Result<Option<Card>, Problem> {
    if ["physfn", "sfnum"].iter().any(|mark| sysfs.has(&format!("{folder}/device/{mark}"))) {
        return Ok(None);
    }
    let function = Function::behind(sysfs, folder)?;
    let attribute = |name| Ok::<_, Problem>(sysfs.read(&format!("{folder}/{name}"))?.unwrap_or_default());
    let board = format!("{} {}", attribute("hca_type")?, attribute("board_id")?).trim().to_owned();
    let is_a_clouds =
        function.as_ref().map(Function::ids).transpose()?.flatten().is_some_and(|it| it.is_a_clouds());
    let model = match function.as_ref().map(model_of).transpose()?.flatten() {
        Some(model) => model,
        None if board.is_empty() => {
            format!("port of {}", name.trim_end_matches(|c: char| c.is_ascii_digit()))
        }
        None => format!("port of {board}"),
    };
    // Anyone may make and delete those of the drivers rxe and siw.
    let is_software =
        function.is_none() && ["rxe", "Software iWARP stack"].contains(&&*attribute("node_desc")?);
    let tracking = if is_a_clouds || is_software || rdma.count.is_some() {
        Tracking::Listed
    } else {
        Tracking::Remembered
    };
    Ok(Some(Card { address: function.map(|function| function.address), model, board, tracking }))
}

/// The numbers of a device's ports that lead out of the machine, and whether it is a switch. In switchdev mode all ports
/// but the first stand for virtual functions, and go up and down with them.
fn uplinks(sysfs: &Sysfs, folder: &str) -> Result<(Vec<String>, bool), Problem> {
    let mut numbers = sysfs.list(&format!("{folder}/ports"))?;
    let is_switch = numbers.len() > MOST_SOCKETS
        || sysfs.has(&format!("{folder}/ports/2/hw_counters/vport_out_of_buffer"));
    numbers.retain(|number| !is_switch || number == "1");
    Ok((numbers, is_switch))
}

/// From what the bus shows, which is all that is left of a card that is away.
fn model_of(function: &Function) -> Result<Option<String>, Problem> {
    let board = function.board_ids()?.map(|ids| format!("/{ids}")).unwrap_or_default();
    Ok(function.ids()?.map(|ids| format!("port of {ids}{board}")))
}

/// The files read as `4: ACTIVE`, `2: Polling` and `400 Gb/sec (4X NDR)`.
fn state(rdma: &Rdma, sysfs: &Sysfs, port: &str) -> Result<DeviceState, Problem> {
    let word = |text: String| text.split_once(": ").map(|(_, word)| word.to_owned());
    let garbled = || Problem::unknown("Unreadable", format!("/sys/{port}/state shows no state"));
    let state = sysfs.read(&format!("{port}/state"))?.and_then(word).ok_or_else(garbled)?;
    if !state.starts_with("ACTIVE") {
        let physical = sysfs.read_if_supported(&format!("{port}/phys_state"))?.and_then(word);
        return Ok(DeviceState::Down(
            physical.map_or(state.clone(), |physical| format!("{state} ({physical})")),
        ));
    }
    let rate = sysfs.read_if_supported(&format!("{port}/rate"))?.and_then(|rate| rate.parse().ok());
    if rate.is_none() && rdma.min_rate.is_some() {
        return Err(Problem::unknown("Unreadable", format!("/sys/{port}/rate shows no rate")));
    }
    Ok(rate.map_or(DeviceState::Unmeasured, |Rate(level)| DeviceState::Up { level, is_at_limit: false }))
}

fn is_active(port: &Device) -> bool {
    matches!(port.state, DeviceState::Up { .. } | DeviceState::Unmeasured)
}

/// The cards that show no port for a good reason: vfio has them, their RDMA device is in a pod's network namespace,
/// or it is merged with that of another function of the card, by a bond or as a switch.
///
/// `with_ports` says for each address that has an RDMA device whether that is a switch.
fn cards_away(sysfs: &Sysfs, with_ports: &BTreeMap<String, bool>) -> Result<Vec<Device>, Problem> {
    let mut away = Vec::new();
    for function in Function::all(sysfs)?.flatten() {
        if !function.is_network() || with_ports.contains_key(&function.address) || function.is_virtual() {
            continue;
        }
        let is_bonded = |link: &String| sysfs.has(&function.path(&format!("net/{link}/bonding_slave")));
        let card = function.address.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_merged = match with_ports.iter().find(|(address, _)| address.starts_with(card)) {
            Some((_, is_switch)) => *is_switch || sysfs.list(&function.path("net"))?.iter().any(is_bonded),
            None => false,
        };
        let is_away = is_merged
            || function.is_handed_over()
            || !sysfs.list(&function.path("infiniband_verbs"))?.is_empty();
        let Some(model) = is_away.then(|| model_of(&function)).transpose()?.flatten() else { continue };
        let (name, variant, tracking) = (function.address, String::new(), Tracking::Remembered);
        away.push(Device {
            name,
            model,
            variant,
            measure: Measure::Megabits,
            tracking,
            state: DeviceState::Away,
        });
    }
    Ok(away)
}

/// How the ports fall short of `count` and `minRate`. The latter leaves the core no rate to judge.
fn demands(rdma: &Rdma, ports: &mut [Device]) -> Vec<Fault> {
    let (mut faults, mut good, total) = (Vec::new(), 0, ports.len());
    for port in ports {
        match (&port.state, rdma.min_rate) {
            (DeviceState::Down(how), _) if rdma.count.is_some() => {
                faults.push(Fault::new("PortDown", &port.name, format!("is {how}, not ACTIVE")));
            }
            (DeviceState::Up { level, .. }, Some(Rate(least))) if *level < least => {
                let [seen, least] = [*level, least].map(|rate| Measure::Megabits.show(rate));
                faults.push(Fault::new("LinkSlow", &port.name, format!("has {seen}, and needs {least}")));
            }
            _ => good += 1,
        }
        if rdma.min_rate.is_some() && is_active(port) {
            port.state = DeviceState::Unmeasured;
        }
    }
    match rdma.count.map(|count| count.0 as usize) {
        Some(needed) if good >= needed => faults.clear(),
        Some(needed) => {
            let too_few = Fault::new("TooFew", format!("{rdma}:"), format!("{good} of the {needed} needed"));
            let reason = faults.first().filter(|_| total >= needed).unwrap_or(&too_few).reason.clone();
            faults.insert(0, Fault { reason, ..too_few });
        }
        None => {}
    }
    faults
}
