//! Connections to the host's servers.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsRawFd, OwnedFd};

use futures_util::future::select_ok;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use probe_config::address::{Address, Socket};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::context::Context;
use super::mounts::path_problem;
use crate::probes::outcome::{Problem, cause};

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub async fn connect(address: &Address, cx: &mut Context) -> Result<Box<dyn Stream>, Problem> {
    let (host, port) = match address {
        Address::Unix(socket) => return Ok(Box::new(connect_unix(socket, cx).await?)),
        Address::Tcp { host, port } => (host.clone(), *port),
    };
    let peers = match host.parse() {
        Ok(ip) => vec![SocketAddr::new(ip, port)],
        // Hosts files often have only the first, and a server with IPv4 off has only the second.
        Err(_) if host.eq_ignore_ascii_case("localhost") => {
            vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
        }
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
    let (stream, _) = select_ok(attempts).await.map_err(|error| connect_problem(cx, address, &error))?;
    let _only_slower = stream.set_nodelay(true);
    Ok(Box::new(stream))
}

/// Even `connect` asks the file system about the socket, so all of it happens off the runtime's thread.
pub async fn connect_unix(socket: &Socket, cx: &mut Context) -> Result<UnixStream, Problem> {
    let path = socket.0.clone();
    let connected = cx.on_host(move |host| {
        let open = |found| Ok(rustix::fs::open(found, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        let found = host.resolve(&path).map(|found| host.local(&found));
        let handle = found.and_then(open).map_err(|error| path_problem(host, &path, &error))?;
        // A socket's address holds 107 bytes, which the host root in front of its path might exceed.
        Ok(connect_without_waiting(&format!("/proc/self/fd/{}", handle.as_raw_fd())))
    });
    let stream = connected.await?.and_then(|stream| UnixStream::from_std(stream.into()));
    stream.map_err(|error| connect_problem(cx, socket, &error))
}

/// std would wait for as long as the server's backlog is full.
fn connect_without_waiting(path: &str) -> io::Result<OwnedFd> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let stream = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&stream, &SocketAddrUnix::new(path)?)?;
    Ok(stream)
}

/// At least one address.
fn look_up(host: &str, port: u16) -> Result<Vec<SocketAddr>, Problem> {
    let unresolved = |why: &str| Problem::fail("NameNotResolved", format!("cannot resolve {host}: {why}"));
    let peers: Vec<_> = (host, port).to_socket_addrs().map_err(|error| unresolved(&cause(&error)))?.collect();
    if peers.is_empty() { Err(unresolved("it has no address")) } else { Ok(peers) }
}

fn connect_problem(cx: &Context, peer: &dyn Display, error: &io::Error) -> Problem {
    let message = format!("cannot connect to {peer}: {}", cause(error));
    let own_limits = [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS];
    match error.kind() {
        ErrorKind::PermissionDenied => cx.shared.host.denied(&format!("connect to {peer}")),
        _ if Errno::from_io_error(error).is_some_and(|errno| own_limits.contains(&errno)) => {
            Problem::unknown("CannotStart", message)
        }
        _ => Problem::fail("CannotConnect", message),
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
