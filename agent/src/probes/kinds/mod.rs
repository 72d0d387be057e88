//! How each kind of probe runs, a file each. Its fields are in `probe_config::kinds`.
//!
//! A kind implements one of the traits here. One that implements none does not compile.

mod clock;
mod cri;
mod csi;
mod disk;
mod dra;
mod ethernet;
mod exec;
mod file;
mod grpc;
mod http;
mod hung;
mod interface;
mod memory;
mod metric;
mod mount;
mod nvidia;
mod pci;
mod pod;
mod process;
mod rdma;
mod resource;
pub mod restarts;
mod storage;
mod systemd;
mod tcp;
mod usage;

use std::collections::BTreeMap;

use agent_core::probes::Sample;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use probe_config::Check;
use probe_config::kinds::all::All;
use probe_config::kinds::log::Log;
use probe_config::kinds::restarts::Restarts;
use rules::duration::Human;

use crate::probes::host::cluster::Cluster;
use crate::probes::host::context::Context;
use crate::probes::outcome::{Outcome, Problem};

/// Where a probe's answer comes from.
pub enum Kind<'a> {
    Local(&'a dyn Local),
    Sampled(&'a dyn Sampled),
    Watched(&'a dyn Watched),
    Reported(&'a dyn Reported),
    Restarts(&'a Restarts),
    /// A log is followed rather than run, and `all` is only its members.
    Other,
}

/// It asks the host, each time that it runs.
pub trait Local: Sync {
    /// Boxed, so that an idle task does not carry the state of the largest kind.
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome>;

    /// What it means that a run took longer than `limit`.
    fn timed_out(&self, limit: Human) -> Problem;

    fn kind(&self) -> Kind<'_>
    where
        Self: Sized,
    {
        Kind::Local(self)
    }
}

/// Likewise, and it gives the core counters or devices to compare with those of earlier runs.
pub trait Sampled: Sync {
    fn sample<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Result<Sample, Problem>>;

    fn timed_out(&self, limit: Human) -> Problem;

    fn kind(&self) -> Kind<'_>
    where
        Self: Sized,
    {
        Kind::Sampled(self)
    }
}

/// It follows objects in the cluster.
pub trait Watched: Sync {
    fn outcomes(&self, cluster: &Cluster) -> BoxStream<'static, Outcome>;

    fn kind(&self) -> Kind<'_>
    where
        Self: Sized,
    {
        Kind::Watched(self)
    }
}

/// It judges what kubelet reports on the Node.
pub trait Reported: Sync {
    fn judge(&self, allocatable: &BTreeMap<String, String>) -> Outcome;

    fn kind(&self) -> Kind<'_>
    where
        Self: Sized,
    {
        Kind::Reported(self)
    }
}

/// The core works out its outcome.
trait Derived {
    fn kind(&self) -> Kind<'_> {
        Kind::Other
    }
}

impl Derived for All {}
impl Derived for Log {}
impl Derived for Restarts {
    fn kind(&self) -> Kind<'_> {
        Kind::Restarts(self)
    }
}

macro_rules! kind_of {
    ($($name:ident: $kind:ident,)*) => {
        pub fn kind_of(check: &Check) -> Kind<'_> {
            match check {
                $(Check::$kind(it) => it.kind(),)*
            }
        }
    };
}
probe_config::with_kinds!(kind_of);
