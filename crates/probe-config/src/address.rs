//! Addresses as people write them.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use crate::values::{HostPath, Name, scalar, whole_number};

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix(Socket),
}
scalar!(Address, {"type": ["string", "integer"], "examples": ["127.0.0.1:3128", "[::1]:80", "/run/app.sock"]});

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.starts_with('/') || text.starts_with("unix:") {
            return text.parse().map(Self::Unix);
        }
        let text = text.strip_prefix("tcp://").unwrap_or(text);
        match text.rsplit_once(':') {
            None if text.parse::<u64>().is_ok() => Self::tcp("", text.parse()?),
            // In `::1:80` there is no telling where the port begins.
            Some((host, port))
                if !text.contains(['/', '@']) && (!host.contains(':') || host.ends_with(']')) =>
            {
                Self::tcp(host, port.parse()?)
            }
            _ => Err("an address is host:port, [IPv6]:port, or the absolute path of a Unix socket".into()),
        }
    }
}

impl Address {
    /// An empty `host` is this machine.
    pub fn tcp(host: &str, Port(port): Port) -> Result<Self, String> {
        let host = match host.trim_start_matches('[').trim_end_matches(']') {
            "" => Ipv4Addr::LOCALHOST.to_string(),
            host => host.into(),
        };
        let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let is_ip = host.split('%').next().is_some_and(|ip| ip.parse::<IpAddr>().is_ok());
        if is_name || is_ip {
            Ok(Self::Tcp { host, port })
        } else {
            Err("the host is neither a name nor an IP address".into())
        }
    }

    /// From `address`, or from `host` and `port` as a pod probe has them.
    pub fn either(address: &Option<Self>, host: &Option<Name>, port: Option<Port>) -> Result<Self, String> {
        match (address, host, port) {
            (Some(address), None, None) => Ok(address.clone()),
            (None, host, Some(port)) => Self::tcp(host.as_ref().map_or("", |host| &host.0), port),
            _ => Err("give either `address`, or `port` with an optional `host`".into()),
        }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(socket) => socket.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Port(pub u16);
scalar!(Port, {"type": ["integer", "string"], "minimum": 1, "maximum": 65535});

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port = whole_number(text).filter(|&port| port > 0);
        port.map(Self).ok_or_else(|| "a port is a number from 1 to 65535".into())
    }
}

/// A Unix socket on the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Socket(pub HostPath);
scalar!(Socket, {"type": "string", "pattern": "^(unix:)?/"});

impl FromStr for Socket {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.strip_prefix("unix://").or(text.strip_prefix("unix:")).unwrap_or(text).parse().map(Self)
    }
}

impl Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        let cases = [
            ("10.0.0.1:80", "10.0.0.1:80"),
            ("tcp://db.local:5432", "db.local:5432"),
            ("[::1]:80", "[::1]:80"),
            ("3128", "127.0.0.1:3128"),
            (":3128", "127.0.0.1:3128"),
            ("unix:///run/a.sock", "/run/a.sock"),
            ("unix:/run/a.sock", "/run/a.sock"),
        ];
        for (text, shown) in cases {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), shown);
        }
        for text in
            ["db", "::1:80", "db:0", "db:65536", "db:http", "http://db:80", "u:p@db:80", "a b:1", "unix:a"]
        {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
