//! The kinds of probe, a file each: its fields as a probe file has them, and how it runs.
//!
//! The doc comments on those fields become the descriptions in the JSON schema.

pub mod cri;
pub mod csi;
pub mod disk;
pub mod exec;
pub mod file;
pub mod grpc;
pub mod http;
pub mod interface;
pub mod memory;
pub mod mount;
pub mod pod;
pub mod process;
pub mod resource;
pub mod systemd;
pub mod tcp;

use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, ready};
use rules::duration::Human;

use super::host::Host;
use super::outcome::{Outcome, Problem};
use super::runner::Context;

#[derive(Clone, PartialEq)]
pub enum Check {
    Http(Box<http::Http>),
    Tcp(tcp::Tcp),
    Grpc(grpc::Grpc),
    Exec(exec::Exec),
    File(file::File),
    Process(process::Process),
    Systemd(systemd::Systemd),
    Cri(cri::Cri),
    Mount(mount::Mount),
    Disk(disk::Disk),
    Memory(memory::Memory),
    Interface(interface::Interface),
    Pod(pod::Pod),
    Csi(csi::Csi),
    Resource(resource::Resource),
}

impl Check {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Http(_) => "http",
            Self::Tcp(_) => "tcp",
            Self::Grpc(_) => "grpc",
            Self::Exec(_) => "exec",
            Self::File(_) => "file",
            Self::Process(_) => "process",
            Self::Systemd(_) => "systemd",
            Self::Cri(_) => "cri",
            Self::Mount(_) => "mount",
            Self::Disk(_) => "disk",
            Self::Memory(_) => "memory",
            Self::Interface(_) => "interface",
            Self::Pod(_) => "pod",
            Self::Csi(_) => "csi",
            Self::Resource(_) => "resource",
        }
    }

    /// The checks that span fields. Each field has checked itself while it was read.
    pub fn validate(&self) -> Result<(), String> {
        match self {
            Self::Http(http) => http.validate(),
            Self::Tcp(tcp) => tcp.address().map(drop),
            Self::Grpc(grpc) => grpc.address().map(drop),
            Self::Exec(exec) => exec.validate(),
            Self::File(file) => file.validate(),
            Self::Process(process) => process.validate(),
            Self::Disk(disk) => disk.validate(),
            Self::Memory(memory) => memory.validate(),
            Self::Pod(pod) => pod.validate(),
            _ => Ok(()),
        }
    }

    /// Boxed, so that an idle task does not carry the state of the largest kind.
    pub fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        match self {
            Self::Http(http) => http.run(cx).boxed(),
            Self::Tcp(tcp) => tcp.run(cx).boxed(),
            Self::Grpc(grpc) => grpc.run(cx).boxed(),
            Self::Exec(exec) => exec.run(cx).boxed(),
            Self::File(file) => file.clone().run(cx).boxed(),
            Self::Systemd(systemd) => systemd.run(cx).boxed(),
            Self::Cri(cri) => cri.run(cx).boxed(),
            Self::Process(process) => blocking(cx, process, process::Process::look),
            Self::Mount(mount) => blocking(cx, mount, mount::Mount::look),
            Self::Disk(disk) => blocking(cx, disk, disk::Disk::look),
            Self::Memory(memory) => blocking(cx, memory, |memory, _| memory.look()),
            Self::Interface(interface) => blocking(cx, interface, |interface, _| interface.look()),
            Self::Pod(_) | Self::Csi(_) | Self::Resource(_) => {
                ready(Err(Problem::unknown("NoCluster", "needs the cluster, so only `run` can probe it")))
                    .boxed()
            }
        }
    }

    /// A server that does not answer has failed. Any other silence leaves the question open.
    pub fn timed_out(&self, limit: Duration) -> Problem {
        let limit = Human(limit);
        let silent = |peer: String| Problem::fail("Timeout", format!("{peer} did not answer within {limit}"));
        let open = |message: String| Problem::unknown("Timeout", message);
        let hung = |path: &dyn std::fmt::Display| {
            open(format!("looking at {path} took over {limit}; is its file system hung?"))
        };
        match self {
            Self::Http(http) => silent(http.to_string()),
            Self::Tcp(tcp) => silent(tcp.address().map_or_else(|error| error, |it| it.to_string())),
            Self::Grpc(grpc) => silent(grpc.address().map_or_else(|error| error, |it| it.to_string())),
            Self::Cri(cri) => silent(cri.socket.to_string()),
            Self::Exec(exec) => open(format!("{} did not finish within {limit}", exec.program())),
            Self::Systemd(_) => open(format!("systemd did not answer within {limit}")),
            Self::File(file) => hung(&file.path),
            Self::Mount(mount) => hung(&mount.path),
            Self::Disk(disk) => hung(&disk.path),
            _ => open(format!("the kernel did not answer within {limit}")),
        }
    }
}

fn blocking<'a, K: Clone + Send + 'static>(
    cx: &'a mut Context,
    kind: &K,
    look: fn(&K, &Host) -> Outcome,
) -> BoxFuture<'a, Outcome> {
    let kind = kind.clone();
    cx.on_host(move |host| look(&kind, host)).boxed()
}
