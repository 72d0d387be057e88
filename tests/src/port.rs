//! TCP ports that stay ours while their server is down.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener};

/// A free port, reserved against every other user of this type until it is dropped.
#[derive(Debug)]
pub struct Port {
    pub number: u16,
    _reservation: UnixListener,
}

impl Port {
    pub fn free() -> Self {
        // Below the kernel's ephemeral range, where any outgoing connection could take the port.
        (0..1000)
            .find_map(|_| Self::reserve(fastrand::u16(20_000..30_000)))
            .expect("no free port on loopback")
    }

    pub fn loopback(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }

    fn reserve(number: u16) -> Option<Self> {
        // An abstract socket is a lock with the scope of a port, and it goes when its process does.
        let name = net::SocketAddr::from_abstract_name(format!("node-readiness-port-{number}")).ok()?;
        let reservation = UnixListener::bind_addr(&name).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        Some(Self { number, _reservation: reservation })
    }
}
