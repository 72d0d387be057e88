use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::values::{Name, scalar};

/// Passes when a network link is up.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Interface {
    /// The link's name or altname, such as bond0.
    pub name: Name,
    /// It must have an address: `any`, `ipv4`, `ipv6`, a given one, or one in a given subnet.
    pub address: Option<WantedAddress>,
}

impl Validate for Interface {}

#[derive(Clone, PartialEq)]
pub enum WantedAddress {
    Any,
    V4,
    V6,
    Within(IpNet),
}
scalar!(WantedAddress, {"type": "string", "examples": ["any", "ipv4", "ipv6", "10.0.0.0/8"]});

impl WantedAddress {
    pub fn accepts(&self, address: IpAddr) -> bool {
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
