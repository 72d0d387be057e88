//! Addresses, and connecting to them.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::str::FromStr;

use futures_util::future::select_ok;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::outcome::{Problem, cause};
use super::runner::Context;
use super::values::{HostPath, Name, scalar, whole_number};

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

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

    pub async fn connect(&self, cx: &mut Context) -> Result<Box<dyn Stream>, Problem> {
        let (host, port) = match self {
            Self::Unix(socket) => return Ok(Box::new(socket.connect(cx).await?)),
            Self::Tcp { host, port } => (host.clone(), *port),
        };
        let peers = match host.parse() {
            Ok(ip) => vec![SocketAddr::new(ip, port)],
            Err(_) => cx.worker.run(move || look_up(&host, port)).await?,
        };
        // In turn, but a silent first address must not use up the whole timeout.
        let attempts = peers.into_iter().zip(0..).map(|(peer, turn)| {
            Box::pin(async move {
                if turn > 0 {
                    tokio::time::sleep(std::time::Duration::from_millis(50 * turn)).await;
                }
                TcpStream::connect(peer).await
            })
        });
        let (stream, _) = select_ok(attempts).await.map_err(|error| refusal(cx, self, &error))?;
        let _only_slower = stream.set_nodelay(true);
        Ok(Box::new(stream))
    }
}

/// At least one address.
fn look_up(host: &str, port: u16) -> Result<Vec<SocketAddr>, Problem> {
    let unresolved = |why: &str| Problem::fail("NameNotResolved", format!("cannot resolve {host}: {why}"));
    let peers: Vec<_> = (host, port).to_socket_addrs().map_err(|error| unresolved(&cause(&error)))?.collect();
    if peers.is_empty() { Err(unresolved("it has no address")) } else { Ok(peers) }
}

fn refusal(cx: &Context, peer: &dyn Display, error: &io::Error) -> Problem {
    let message = format!("cannot connect to {peer}: {}", cause(error));
    let own_lack = [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS];
    match error.kind() {
        ErrorKind::PermissionDenied => cx.shared.host.denied(&format!("connect to {peer}")),
        _ if Errno::from_io_error(error).is_some_and(|errno| own_lack.contains(&errno)) => {
            Problem::unknown("CannotStart", message)
        }
        _ => Problem::fail("CannotConnect", message),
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
pub struct Socket(HostPath);
scalar!(Socket, {"type": "string", "pattern": "^(unix:)?/"});

impl FromStr for Socket {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.strip_prefix("unix://").or(text.strip_prefix("unix:")).unwrap_or(text).parse().map(Self)
    }
}

impl Socket {
    pub async fn connect(&self, cx: &mut Context) -> Result<UnixStream, Problem> {
        let path = self.0.clone();
        let handle = cx.on_host(move |host| {
            let open = |found| Ok(rustix::fs::open(found, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
            let found = host.resolve(&path).map(|found| host.local(&found));
            found.and_then(open).map_err(|error| host.problem(&path, &error))
        });
        let handle = handle.await?;
        // A socket's address holds 107 bytes, which the host root in front of its path might exceed.
        let short = format!("/proc/self/fd/{}", handle.as_raw_fd());
        UnixStream::connect(short).await.map_err(|error| refusal(cx, self, &error))
    }
}

impl Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Awaits `exchange` while driving the `connection` that it runs on, so that dropping it closes the socket.
pub async fn drive<T>(connection: impl Future, exchange: impl Future<Output = T>) -> T {
    let mut exchange = std::pin::pin!(exchange);
    tokio::select! {
        done = &mut exchange => return done,
        // The exchange learns of an error by itself, and may have data left to read.
        _ = connection => {}
    }
    exchange.await
}

/// The first `limit` bytes of a body, and its trailers if it ends before that.
pub async fn read_body(mut body: Incoming, limit: usize) -> hyper::Result<(Vec<u8>, HeaderMap)> {
    let (mut bytes, mut trailers) = (Vec::new(), HeaderMap::new());
    while bytes.len() < limit
        && let Some(frame) = body.frame().await
    {
        match frame?.into_data() {
            Ok(data) => bytes.extend_from_slice(&data[..data.len().min(limit - bytes.len())]),
            Err(frame) => trailers = frame.into_trailers().unwrap_or_default(),
        }
    }
    Ok((bytes, trailers))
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
