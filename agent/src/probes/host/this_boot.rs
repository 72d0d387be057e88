//! Whether what the API shows is of this boot. After a reboot it keeps a node's pods, CSI drivers and
//! ResourceSlices as they were, until something writes them again.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;

use super::cluster::Cluster;
use super::root::{Host, is_in_this_boot};
use super::tasks;
use super::worker::Worker;
use crate::probes::outcome::{Outcome, Problem};

/// How often the host is looked at while a pass is in doubt.
const POLL: Duration = Duration::from_secs(1);
/// Enough for a hierarchy of cgroup v1, a cgroup root of kubelet's own, a QoS class, a pod and a container.
const CGROUP_DEPTH: u32 = 8;
/// The flag of a listening socket in /proc/net/unix.
const LISTENING: &str = "00010000";

/// What the API shows would pass, if it is of this boot.
#[derive(Clone)]
pub struct Claim {
    pub message: String,
    /// When it began, by the API.
    pub since: Option<Timestamp>,
    /// What decides if that time does not. A time can be old on a healthy node, and a clock can have been set.
    pub trace: Trace,
    /// The message if it is the last boot's.
    pub stale: String,
}

/// Something on the host that no reboot leaves behind.
#[derive(Clone, PartialEq)]
pub enum Trace {
    /// The cgroup of the container with this ID.
    Container(String),
    /// The socket by which the CSI or DRA driver of this name registers with kubelet.
    Driver(String),
}

/// Passes each claim once it is known to be of this boot.
pub fn confirm(
    claims: BoxStream<'static, Result<Claim, Problem>>,
    cluster: &Cluster,
) -> BoxStream<'static, Outcome> {
    let (host, boot) = (cluster.host.clone(), cluster.boot.time);
    let confirmer = Confirmer { claims, host, boot, worker: Worker::default(), doubted: None, found: None };
    stream::unfold(confirmer, |mut it| async { Some((it.next().await?, it)) }).boxed()
}

struct Confirmer {
    claims: BoxStream<'static, Result<Claim, Problem>>,
    host: Host,
    boot: Timestamp,
    worker: Worker,
    doubted: Option<Claim>,
    /// Once is enough: from then on kubelet keeps the API up to date.
    found: Option<Trace>,
}

impl Confirmer {
    async fn next(&mut self) -> Option<Outcome> {
        let claim = match self.doubted.take() {
            Some(doubted) => {
                tokio::time::timeout(POLL, self.claims.next()).await.unwrap_or(Some(Ok(doubted)))
            }
            None => self.claims.next().await,
        };
        Some(match claim? {
            Ok(claim) => self.judge(claim).await,
            Err(problem) => Err(problem),
        })
    }

    async fn judge(&mut self, claim: Claim) -> Outcome {
        let is_dated = claim.since.is_some_and(|since| is_since_boot(since, self.boot));
        if is_dated || self.found.as_ref() == Some(&claim.trace) {
            return Ok(claim.message);
        }
        let (host, trace) = (self.host.clone(), claim.trace.clone());
        match self.worker.run(move || Ok(trace.is_on(&host))).await {
            Ok(true) => {
                self.found = Some(claim.trace);
                Ok(claim.message)
            }
            looked => {
                let problem = looked.err().unwrap_or_else(|| Problem::fail("Stale", &claim.stale));
                self.doubted = Some(claim);
                Err(problem)
            }
        }
    }
}

/// By the clock both as it was when the agent started and as it is now. The API keeps whole seconds.
fn is_since_boot(time: Timestamp, boot: Timestamp) -> bool {
    (boot.as_second()..=Timestamp::now().as_second()).contains(&time.as_second())
        && is_in_this_boot(time.into())
}

impl Trace {
    /// Blocks. It needs no privilege.
    fn is_on(&self, host: &Host) -> bool {
        match self {
            Self::Container(id) => {
                !id.is_empty() && has_cgroup(&host.local(Path::new("/sys/fs/cgroup")), id, CGROUP_DEPTH)
            }
            Self::Driver(name) => may_be_registered(host, name),
        }
    }
}

fn has_cgroup(folder: &Path, id: &str, depth: u32) -> bool {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut cgroups = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    cgroups.any(|it| {
        it.file_name().to_string_lossy().contains(id) || depth > 1 && has_cgroup(&it.path(), id, depth - 1)
    })
}

/// Only root may look into kubelet's folder of such sockets, but anyone may list those of a network namespace.
///
/// Where processes are hidden, nothing speaks against the API.
fn may_be_registered(host: &Host, driver: &str) -> bool {
    let Ok(processes) = tasks::processes(host) else { return true };
    let mut namespaces = HashSet::new();
    // The file has one inode for each namespace.
    let tables = processes.map(|process| process.join("net/unix"));
    let mut tables = tables.filter(|table| fs::metadata(table).is_ok_and(|it| namespaces.insert(it.ino())));
    let is_drivers = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [_, _, _, LISTENING, _, _, _, path] => may_register(path, driver),
        _ => false,
    };
    tables.any(|table| String::from_utf8_lossy(&fs::read(table).unwrap_or_default()).lines().any(is_drivers))
}

/// By custom such a socket is `/registration/DRIVER-reg.sock` or in `plugins_registry`, and a driver's name has
/// dots. One that is named after no driver may be any driver's.
fn may_register(socket: &str, driver: &str) -> bool {
    let (folder, name) = socket.rsplit_once('/').unwrap_or(("", socket));
    let is_for_registration = name.ends_with("-reg.sock")
        || folder.ends_with("/registration")
        || folder.contains("/plugins_registry");
    let names_the_driver = name.strip_prefix(driver).is_some_and(|rest| rest.starts_with(['-', '.']));
    let names_another = name.strip_suffix("-reg.sock").is_some_and(|stem| stem.contains('.'));
    is_for_registration && (names_the_driver || !names_another)
}
