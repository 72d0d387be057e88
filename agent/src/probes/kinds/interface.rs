use std::ffi::OsStr;

use futures_util::future::BoxFuture;
use probe_config::kinds::interface::Interface;
use rules::duration::Human;
use sysinfo::Networks;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::root::Host;
use crate::probes::host::sysfs::Sysfs;
use crate::probes::host::{links, timeouts};
use crate::probes::outcome::{Outcome, Problem};

impl Local for Interface {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(cx.check_on_host(self, check))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown("the kernel", limit)
    }
}

/// The agent's pod is on the host's network, so the kernel tells it the host's altnames and addresses.
fn check(interface: &Interface, host: &Host) -> Outcome {
    let (name, sysfs) = (&interface.name, Sysfs::of(host)?);
    let names = sysfs.list("class/net")?;
    if names.is_empty() {
        return Err(Problem::unknown("Obscured", "cannot list /sys/class/net; mount /sys"));
    }
    let no_netlink =
        || Problem::unknown("Obscured", "cannot ask the kernel; let the agent open AF_NETLINK sockets");
    let own_name = match names.contains(&name.0) {
        true => Some(name.0.clone()),
        false => links::by_altname(&name.0).map_err(|_| no_netlink())?,
    };
    let not_found = || Problem::fail("NotFound", format!("there is no interface {name}"));
    let own_name = own_name.ok_or_else(not_found)?;
    match &*sysfs.read(&format!("class/net/{own_name}/operstate"))?.ok_or_else(not_found)? {
        // Loopback and tunnels say "unknown" while they are up. So does any link for its first moment.
        "unknown" if sysfs.number(&format!("class/net/{own_name}/carrier"))? == Some(0) => {
            return Err(Problem::fail("LinkDown", format!("{name} is without a carrier")));
        }
        "up" | "unknown" => {}
        state => return Err(Problem::fail("LinkDown", format!("{name} is {state}"))),
    }
    let Some(wanted) = &interface.address else { return Ok(format!("{name} is up")) };
    let links = Networks::new_with_refreshed_list().map_err(|_| no_netlink())?;
    let link = links.get(OsStr::new(&own_name)).ok_or_else(|| {
        Problem::unknown(
            "Obscured",
            format!("cannot see the addresses of {name}; run the agent on the host's network"),
        )
    })?;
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
