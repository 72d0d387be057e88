use std::ffi::OsStr;
use std::fs;

use futures_util::future::BoxFuture;
use probe_config::kinds::interface::Interface;
use rules::duration::Human;
use sysinfo::{InterfaceOperationalState as State, Networks};

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::{links, timeouts};
use crate::probes::outcome::{Outcome, Problem};

impl Local for Interface {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(cx.check_on_host(self, |interface, _| check(interface)))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown("the kernel", limit)
    }
}

/// The agent's pod is on the host's network, so it has the same links.
fn check(interface: &Interface) -> Outcome {
    let name = &interface.name;
    let links = Networks::new_with_refreshed_list().ok().filter(|links| !links.is_empty());
    let links =
        links.ok_or_else(|| Problem::unknown("Obscured", "cannot list /sys/class/net; mount /sys"))?;
    let no_netlink =
        || Problem::unknown("Obscured", "cannot ask the kernel; let the agent open AF_NETLINK sockets");
    let own_name = match links.contains_key(OsStr::new(&name.0)) {
        true => name.0.clone(),
        false => links::by_altname(&name.0).map_err(|_| no_netlink())?.unwrap_or_default(),
    };
    let link = links.get(OsStr::new(&own_name));
    let link = link.ok_or_else(|| Problem::fail("NotFound", format!("there is no interface {name}")))?;
    // Loopback and tunnels say "unknown" while they are up. So does any link for its first moment.
    let no_carrier = || fs::read(format!("/sys/class/net/{own_name}/carrier")).is_ok_and(|it| it == b"0\n");
    match link.operational_state() {
        State::Unknown if no_carrier() => {
            return Err(Problem::fail("LinkDown", format!("{name} is without a carrier")));
        }
        State::Up | State::Unknown => {}
        state => return Err(Problem::fail("LinkDown", format!("{name} is {state}"))),
    }
    let Some(wanted) = &interface.address else { return Ok(format!("{name} is up")) };
    let unusable = links::unusable_addresses(&own_name);
    let fitting = link.ip_networks().iter().filter(|network| wanted.accepts(network.addr));
    match fitting.min_by_key(|network| unusable.contains(&network.addr)) {
        Some(network) if unusable.contains(&network.addr) => Err(Problem::fail(
            "NoAddress",
            format!("{name} is up, but its address {network} is tentative or a duplicate"),
        )),
        Some(network) => Ok(format!("{name} is up with {network}")),
        // sysinfo keeps quiet about errors, but even loopback has an address.
        None if links.values().all(|link| link.ip_networks().is_empty()) => Err(no_netlink()),
        None => Err(Problem::fail("NoAddress", format!("{name} is up, but has no {wanted}"))),
    }
}
