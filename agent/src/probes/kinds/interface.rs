use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::fs;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use sysinfo::{InterfaceOperationalState as State, Networks};

use crate::probes::outcome::{Outcome, Problem};
use crate::probes::values::{Name, scalar};

/// Passes when a network link is up.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Interface {
    /// The link's name, such as bond0.
    name: Name,
    /// It must have an address: `any`, `ipv4`, `ipv6`, a given one, or one in a given subnet.
    address: Option<WantedAddress>,
}

impl Interface {
    /// The agent's pod is on the host's network, so it has the same links.
    pub fn look(&self) -> Outcome {
        let name = &self.name;
        let links = Networks::new_with_refreshed_list().ok().filter(|links| !links.is_empty());
        let links =
            links.ok_or_else(|| Problem::unknown("Obscured", "cannot list /sys/class/net; mount /sys"))?;
        let link = links.get(OsStr::new(&name.0));
        let link = link.ok_or_else(|| Problem::fail("NotFound", format!("there is no interface {name}")))?;
        // Loopback and tunnels say "unknown" while they are up. So does any link for its first moment.
        let no_carrier = || fs::read(format!("/sys/class/net/{name}/carrier")).is_ok_and(|it| it == b"0\n");
        match link.operational_state() {
            State::Unknown if no_carrier() => {
                return Err(Problem::fail("LinkDown", format!("{name} is without a carrier")));
            }
            State::Up | State::Unknown => {}
            state => return Err(Problem::fail("LinkDown", format!("{name} is {state}"))),
        }
        let Some(wanted) = &self.address else { return Ok(format!("{name} is up")) };
        match link.ip_networks().iter().find(|network| wanted.accepts(network.addr)) {
            Some(network) => Ok(format!("{name} is up with {network}")),
            // sysinfo keeps quiet about errors, but even loopback has an address.
            None if links.values().all(|link| link.ip_networks().is_empty()) => Err(Problem::unknown(
                "Obscured",
                "cannot list addresses; let the agent open AF_NETLINK sockets",
            )),
            None => Err(Problem::fail("NoAddress", format!("{name} is up, but has no {wanted}"))),
        }
    }
}

#[derive(Clone, PartialEq)]
enum WantedAddress {
    Any,
    V4,
    V6,
    Within(IpNet),
}
scalar!(WantedAddress, {"type": "string", "examples": ["any", "ipv4", "ipv6", "10.0.0.0/8"]});

impl WantedAddress {
    fn accepts(&self, address: IpAddr) -> bool {
        // A link gives itself a link-local address when nothing else has.
        match (self, address) {
            (Self::Within(subnet), _) => subnet.contains(&address),
            (Self::Any | Self::V4, IpAddr::V4(address)) => !address.is_link_local(),
            (Self::Any | Self::V6, IpAddr::V6(address)) => !address.is_unicast_link_local(),
            _ => false,
        }
    }
}

impl FromStr for WantedAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "any" => Ok(Self::Any),
            "ipv4" => Ok(Self::V4),
            "ipv6" => Ok(Self::V6),
            other => (other.parse().ok().or_else(|| other.parse::<IpAddr>().ok().map(IpNet::from)))
                .map(Self::Within)
                .ok_or_else(|| {
                    format!("`{text}` is not any, ipv4, ipv6, an address or a subnet such as 10.0.0.0/8")
                }),
        }
    }
}

impl Display for WantedAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Any => f.write_str("address"),
            Self::V4 => f.write_str("IPv4 address"),
            Self::V6 => f.write_str("IPv6 address"),
            Self::Within(subnet) => write!(f, "address in {subnet}"),
        }
    }
}
